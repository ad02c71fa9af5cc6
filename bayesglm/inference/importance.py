"""Draws from the Laplace approximation, corrected by Pareto-smoothed importance sampling (Vehtari et al., 2024)."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.design.rows import Block, Rows, in_parallel
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.inference import likelihood
from bayesglm.inference.diagnostics import Diagnostics
from bayesglm.inference.mode import Mode
from bayesglm.inference.nuts import Draws
from bayesglm.inference.problem import Problem
from bayesglm.inference.whitening import Whitening
from bayesglm.priors.distributions import log_density

LARGEST_K_HAT = 0.7
SMALLEST_ESS_SHARE = 0.1
PROBE = 5.0  # standard deviations, past where any draw falls
PROBE_DROP = 7.5  # of the log density there: a normal's is 12.5, and a Student t(12)'s is 7.3


def approximate(problem: Problem, mode: Mode, draws: int, rng: np.random.Generator) -> Draws:
    from arviz_stats.base import array_stats

    root = mode.root(problem)
    if root is None:
        raise BayesGLMError("the model has too many coefficients for a Laplace approximation; use sample()")
    whitening = Whitening(mode.parameters, root)
    u = rng.standard_normal((draws, root.size))
    # Draws say nothing about tails that they never reach, so the least certain directions are probed as well.
    uncertain = np.argsort(-root.variances[: problem.rank] * problem.squares)[:20]
    directions = root.sparse()[np.r_[uncertain, root.size - problem.family.aux.size : root.size].astype(int)].toarray()
    probes = PROBE * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    values = _log_posterior(mode, whitening, np.vstack([np.zeros(root.size), probes, -probes, u]))
    drops, log_weights = values[0] - values[1:-draws], values[-draws:] - values[0] + (u * u).sum(1) / 2
    with np.errstate(all="ignore"):
        smoothed, k_hat = array_stats.psislw(-np.maximum(log_weights, log_weights.max() - 500))
    weights = np.exp(smoothed - smoothed.max()) * np.isfinite(log_weights)
    # Systematic resampling adds the least noise. What it does add is in the effective size of its counts.
    chosen = np.searchsorted(np.cumsum(weights / weights.sum()), (rng.random() + np.arange(draws)) / draws).clip(
        0, draws - 1
    )
    ess = draws**2 / float((np.bincount(chosen) ** 2).sum())
    reasons = {
        f"k-hat is {float(k_hat):.2f}": not k_hat <= LARGEST_K_HAT,
        f"the effective sample size is {ess:.0f} of {draws}": ess < SMALLEST_ESS_SHARE * draws,
        "the posterior's tails are far heavier than a normal's": drops.min() < PROBE_DROP,
    }
    if any(reasons.values()):
        found = " and ".join(reason for reason, holds in reasons.items() if holds)
        raise BayesGLMError(f"the Laplace approximation cannot be corrected reliably here ({found}); use sample()")
    parameters = problem.basis.parameters(whitening.parameters(u[rng.permutation(chosen)]))
    return Draws(parameters[None], {}, Diagnostics("importance", draws, ess, k_hat=float(k_hat)))


def _log_posterior(mode: Mode, whitening: Whitening, u: NDArray) -> NDArray:
    family, rows, prior = mode.objective.family, mode.objective.rows, mode.objective.prior
    if type(rows) is Rows and len(rows.sources) == 1:  # one block would leave the other cores idle
        (block,) = rows.map(lambda block: block)
        values = np.concatenate(
            list(in_parallel(lambda part: _scores(family, whitening, part, block), np.array_split(u, 2)))
        )
    else:
        values = rows.reduce(partial(_scores, family, whitening, u))
    parameters = whitening.parameters(u)
    aux = parameters[:, parameters.shape[1] - family.aux.size :]
    values += aux @ prior.slope
    if len(prior):
        v = prior.linear @ parameters.T + prior.exponential @ family.aux.values(aux.T)
        values += log_density(prior.shapes[..., None], v)[0].sum(0)
    return np.where(np.isfinite(values), values, -np.inf)


def _scores(family: Family, whitening: Whitening, u: NDArray, block: Block) -> NDArray:
    """One block's log-likelihood at every point, while the block is in the cache."""
    from bayesglm.inference.kernel.kernel import Kernel, row_loop
    from bayesglm.inference.merging import merge_equal_rows

    block = merge_equal_rows(family, block)
    if row_loop(family, len(block.y), scores=False) is None:
        return np.array([likelihood.gradient(family, point, block)[0] for point in whitening.parameters(u)])
    return Kernel(family, block, whitening, None, scores=False).values(u)
