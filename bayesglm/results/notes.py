"""What the reader of a fit or a posterior should know about how the data scatters."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.uncertainty import residual_df
from bayesglm.model.model import Model

MATERIAL = 1.2  # a variance this many times too large makes errors a tenth too small
MATERIAL_TAILS = 1.5  # higher, as skewed responses make Pearson's statistic vary more than χ² does
LEVEL = 0.01  # of the χ² test, which keeps the chance scatter of small data from being noted


def may_be_overdispersed(model: Model) -> bool:
    """Whether the likelihood can misstate the variance. Under least squares it is Pearson's own."""
    family = model.family
    return bool(family.overdispersion_remedy) or (family.has_dispersion and not family.quadratic)


def overdispersion(model: Model, parameters: NDArray, pearson: float) -> list[str]:
    """A note if Pearson's unscaled statistic is too large for the likelihood at `parameters`.

    It is for results whose uncertainty rests on the likelihood alone: not for errors that are robust, or that are
    already scaled by Pearson's dispersion.
    """
    family = model.family
    spare = residual_df(family, model.nobs, len(model.columns) - len(model.aliased))
    if spare <= 0 or not may_be_overdispersed(model):
        return []
    material, remedy = MATERIAL, family.overdispersion_remedy
    if family.has_dispersion:
        pearson *= np.exp(model.layout.read("aux", parameters).item() * family.aux.power)
        material, remedy = MATERIAL_TAILS, 'fit() with priors="flat" widens the errors to match, as does se="robust"'
    if not (pearson > material * spare and special.chdtrc(spare, pearson) < LEVEL):
        return []
    return [
        f"the data is over-dispersed (Pearson's statistic is {pearson / spare:.2f} times its degrees of freedom), so "
        f"these standard errors are too small; {remedy}"
    ]
