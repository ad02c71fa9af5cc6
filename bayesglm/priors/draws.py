"""Independent draws from a proper prior."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.errors import BayesGLMError, listing
from bayesglm.families.auxiliary import Auxiliary
from bayesglm.priors.joint import JointPrior


def draw_prior(prior: JointPrior, aux: Auxiliary, draws: int, rng: np.random.Generator) -> NDArray:
    """Draws of the parameters, one in each row."""
    from scipy import stats
    from scipy.sparse.linalg import splu

    if not prior.proper.all():
        names = [*prior.names, *[aux.name] * aux.size]
        flat = listing(dict.fromkeys(names[j] for j in np.flatnonzero(~prior.proper)), 6)
        raise BayesGLMError(
            f'the prior is improper for {flat}, so it has no draws; use priors="weak", or "*": "weak" in a dict'
        )
    entries, first = prior.entries, prior.layout.aux.start
    values = np.empty((len(entries), draws))
    for value, entry in zip(values, entries):
        distribution = entry.prior._scipy(stats)
        # The prior on a positive parameter is truncated at zero.
        mass = distribution.sf(0) if entry.exponential and not entry.linear else 1.0
        if mass < 1e-200:
            raise BayesGLMError(f"{entry.label} is positive, but its prior {entry.prior!r} has no mass above zero")
        value[:] = distribution.isf(mass * rng.uniform(1e-16, 1, draws))
    if aux.is_location and not entries[-1].weak:
        values[-aux.size :].sort(axis=0)
    # The entries are linear in the parameters, or in the exponentials of those that have a prior on that scale.
    natural = first + np.flatnonzero(prior.exponential.any(0))
    system = prior.linear + sparse.hstack(
        [sparse.csr_array((len(entries), first)), sparse.csr_array(prior.exponential)]
    )
    parameters = splu(system.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0.0).solve(values)
    parameters[natural] = np.log(np.maximum(parameters[natural], 1e-300))
    return parameters.T
