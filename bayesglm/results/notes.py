"""What the reader of a fit or a posterior should know about how the data scatters, within and between groups."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.smooths import Smoothness
from bayesglm.classical.uncertainty import has_dispersion, held_parameters, holds_aux, residual_df
from bayesglm.data.rows import Block
from bayesglm.errors import listing, show
from bayesglm.families import Family
from bayesglm.families.kinship import inflated_family, wider_family
from bayesglm.model.layout import layout_of
from bayesglm.model.model import Model
from bayesglm.priors.groups import term_names

MATERIAL = 1.2  # a variance this many times too large makes errors a tenth too small
MATERIAL_TAILS = 1.5  # higher, as skewed responses make Pearson's statistic vary more than χ² does
MATERIAL_SHARE = 0.02  # of the rows; fewer extra zeros change little
LEVEL = 0.01  # of the χ² test, which keeps the chance scatter of small data from being noted
SINGULAR = 1e-12  # a singular value of Λ with unit rows that is zero but for rounding
FEW_LEVELS = 20  # with two halves of this many levels, a 5% z test of their difference rejects about 8% of the time


def may_be_overdispersed(model: Model) -> bool:
    """Whether the likelihood can misstate the variance. Under least squares it is Pearson's own, unless it is held."""
    family = model.family
    if has_dispersion(family):
        return holds_aux(model) or not (family.quadratic or model.spec.groups or model.spec.scales)
    return bool(family.overdispersion_remedy) and not model.spec.plan.is_censored


def overdispersion(model: Model, parameters: NDArray, pearson: float) -> list[str]:
    """A note if Pearson's unscaled statistic is too large for the likelihood at `parameters`.

    It is for results whose uncertainty rests on the likelihood alone: not for errors that are robust, or that are
    already scaled by Pearson's dispersion. Group effects must be in the statistic. Their degrees of freedom are not
    counted, nor any beside a learned scale, which makes the note cautious.
    """
    family = model.family
    spare = residual_df(family, model.nobs, 0 if model.spec.scales else len(model.columns) - len(model.aliased))
    if spare <= 0 or not may_be_overdispersed(model):
        return []
    material, remedy = MATERIAL, family.overdispersion_remedy
    if has_dispersion(family):
        pearson *= np.exp(model.layout.read("aux", parameters).item() * family.aux.power)
        material, remedy = MATERIAL_TAILS, 'fit() with priors="flat" widens the errors to match, as does se="robust"'
    if family.plain and holds_aux(model):
        remedy = f"let {show(family.aux.name)} be estimated, or add a group term with a level for each row"
    elif model.spec.groups or model.spec.scales:  # which take no quasi-likelihood
        wider = wider_family(family)
        remedy = "add a group term with a level for each row" + (f', or use family="{wider}"' if wider else "")
    if not (pearson > material * spare and special.chdtrc(spare, pearson) < LEVEL):
        return []
    return [
        f"the data is over-dispersed (Pearson's statistic is {pearson / spare:.2f} times its degrees of freedom), so "
        f"these standard errors are too small; {remedy}"
    ]


def count_zeros(family: Family, parameters: NDArray, block: Block) -> NDArray:
    """How many responses are zero, and the mean and variance of that number under the model."""
    coef, aux = layout_of(family, block.X.shape[1]).split(parameters)
    chance = np.exp(family.log_tails(np.zeros(len(block)), block.eta(coef), aux, block.sizes)[0])
    return np.stack([family.recorded(block.y, block.sizes) == 0, chance, chance * (1 - chance)]) @ block.counts


def excess_zeros(model: Model, seen: float, expected: float, variance: float) -> list[str]:
    """A note, from `count_zeros`. The variance ignores that the model was fitted, which makes it cautious."""
    excess = seen - expected
    if not excess > max(
        (MATERIAL - 1) * expected, MATERIAL_SHARE * model.nobs, -special.ndtri(LEVEL) * variance**0.5 + 1
    ):
        return []
    return [
        f"{seen:,.0f} responses are zero where the model expects {expected:,.0f}; if some rows could only be zero, "
        f'use family="{inflated_family(model.family)}"'
    ]


def as_one(notes: list[str]) -> list[str]:
    """Over-dispersion and extra zeros each bring the other's symptom, so they make one note."""
    return ["; also, ".join(notes)] if notes else []


def is_zero(sds: NDArray) -> NDArray:
    """Which of one factor's sds are zero but for rounding."""
    return sds <= SINGULAR * sds.max()


def boundaries(model: Model, parameters: NDArray) -> list[str]:
    """Notes on the sds that a fit puts at zero, and on the correlations that it puts at ±1."""
    notes = []
    for group, shape in zip(model.spec.groups, model.layout.groups):
        root, name = model.layout.read(shape.root, parameters), show(group.name)
        sds, terms = np.linalg.norm(root, axis=1), np.array(term_names(group, model.family.predictors))
        if (zero := is_zero(sds)).any():
            notes.append(
                f"the sd of {listing(terms[zero])} in {name} is estimated at zero, since the levels differ no more "
                "than chance would make them, so its effects are zero too; sample() shows how large they may be"
            )
        if np.linalg.matrix_rank(root[~zero] / sds[~zero, None], SINGULAR) < (~zero).sum():
            found = "have a correlation of ±1" if (~zero).sum() == 2 else "have a singular correlation matrix"
            notes.append(
                f"the effects of {name} {found}, which is common where the data says little about it; "
                "(x || g) leaves correlations out, and sample() averages over them"
            )
    return notes


def few_levels(model: Model) -> list[str]:
    """A note for a fit whose z intervals take as known an sd that rests on few levels."""
    held = held_parameters(model)
    few = [group.name for group in model.layout.groups if group.levels < FEW_LEVELS and f"sd_{group.name}" not in held]
    if not few:
        return []
    return [
        f"with under {FEW_LEVELS} levels of {listing(few)}, the intervals of what varies only between levels are too "
        "short, since they take the sds as known; sample() allows for their uncertainty"
    ]


def small_bases(model: Model, smoothness: Smoothness) -> list[str]:
    return [
        f"the residuals follow a pattern that {smooth.name} is too stiff for; try k={2 * max(smooth.term.call.knots)}, "
        "and if that does not mend it, look for a missing term or for dependence between neighbouring rows"
        for smooth, own in zip(model.spec.smooths, smoothness.smooths)
        if own.too_stiff
    ]
