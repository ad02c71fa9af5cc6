"""What each smooth alone adds to its linear predictor, and how flexible a posterior's is."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import require_choice
from bayesglm.model.model import Model
from bayesglm.results.population import by_heading
from bayesglm.results.summary import require_probability
from bayesglm.results.uncertain import Uncertain

POINTS = {1: 100, 2: 30}  # along each column of a smooth of so many
DEGREE = 4  # of the regression in `smooth_table`, in sd / (sd + its median)


def partial_effect(result: Uncertain, name: str, prob: float = 0.95) -> pd.DataFrame:
    """A curve of `spec.smooths` on a grid between its outer knots, as mgcv's plot shows it.

    The table has a column for each input, of which the last varies fastest, and then those of an `Estimate`. A curve
    that multiplies a number is given where that number is one.
    """
    require_probability(prob)
    smooths = {smooth.name: smooth for smooth in result.model.spec.smooths}
    require_choice("smooth", name, smooths)
    term, columns = smooths[name].term, smooths[name].columns
    axes = [np.linspace(own.knots[0], own.knots[-1], POINTS[len(term.inputs)]) for own in term.basis.margins]
    grid = [x.ravel() for x in np.meshgrid(*axes, indexing="ij")]
    weights = np.zeros((len(result.model.columns), len(grid[0])))
    weights[columns] = term.basis(grid).T
    inputs = {by_heading(x.name): values for x, values in zip(term.call.inputs, grid)}
    return pd.DataFrame(inputs | result._summarize(result._combine(weights), prob)._asdict())


@np.errstate(all="ignore")
def smooth_table(model: Model, points: NDArray) -> pd.DataFrame:
    """The effective degrees of freedom of a posterior's smooths, from the draws alone.

    Given its sd, a penalized coefficient counts for 1 − Var(z), where z is the coefficient over that sd. This is its
    entry in the diagonal of (XᵀWX + S)⁻¹XᵀWX. The posterior mean of Var(z) is what a regression of z on the sds leaves.
    """
    sds, start, edf = np.exp(model.layout.read("scales", points)), 0, {}  # the smooths' come first, in order
    for smooth in model.spec.smooths:
        own = sds[:, start : (start := start + len(smooth.penalized))]
        z = np.hstack([points[:, columns] / sd[:, None] for columns, sd in zip(smooth.penalized, own.T)])
        shares = own / (own + np.median(own, axis=0))
        powers = np.hstack([np.ones((len(z), 1)), *(shares**k for k in range(1, DEGREE + 1))])
        fitted, _, rank, _ = np.linalg.lstsq(powers, z)
        variances = ((z - powers @ fitted) ** 2).sum() / (len(z) - rank if len(z) > rank else np.nan)
        edf[smooth.name] = model.estimated[smooth.columns].sum() - np.minimum(variances, z.shape[1])
    return pd.DataFrame({"edf": pd.Series(edf, dtype=float)})
