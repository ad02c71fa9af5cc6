"""A result's diagnostics in plain words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from bayesglm.errors import listing
from bayesglm.families import Family
from bayesglm.families.kinship import inflated_family
from bayesglm.plots.observed import Replicates, caveat, number_of_effects, replicate
from bayesglm.results.base import Result
from bayesglm.results.figures import has_robust_errors, notes_scatter, point_estimate, why_no_replicates
from bayesglm.results.fit import BaseFit
from bayesglm.results.notes import boundaries
from bayesglm.results.posterior import BasePosterior
from bayesglm.results.trained import Trained
from bayesglm.sampling.diagnostics import LARGEST_EFFECTS_RHAT, LARGEST_RHAT, Diagnostics

MATERIAL = 1.2  # the ratio of observed to simulated under which a misfit is not worth a reader's time
MATERIAL_SHARE = 0.02  # the same for a difference of shares


class Finding(NamedTuple):
    grade: Literal["good", "note", "poor"]
    text: str


def findings(result: Result) -> list[Finding]:
    model, notes = result.model, result.notes
    if not isinstance(result, BasePosterior):
        found = [Finding("good", "The search for the estimates converged.")]
    elif result.diagnostics.method == "prior":
        return [Finding("note", "These draws come from the prior alone. They show what the model assumes.")]
    elif result.diagnostics.method == "importance":
        found = [_importance(result.diagnostics)]
    else:
        found = list(_chains(result.diagnostics))
    # A variance on its boundary is an ordinary estimate.
    ordinary = boundaries(model, point_estimate(result)) if isinstance(result, BaseFit) else []
    found += [Finding("note" if note in ordinary else "poor", f"{note[0].upper()}{note[1:]}.") for note in notes]
    found += _left_out(model)
    if not has_rows(result):
        return [*found, Finding("note", "The rows are not at hand, so the model was not checked against them.")]
    return [*found, *_misfit(result)]


def has_rows(result: Result) -> bool:
    """False for a Dask frame, and for a result saved without its data."""
    data = result.model.data
    return data is not None and data.table is not None


def _graded(holds: bool, good: str, poor: str) -> Finding:
    return Finding("good", good) if holds else Finding("poor", poor)


def _chains(run: Diagnostics) -> Iterator[Finding]:
    rhat = np.nan if run.rhat is None else run.rhat
    if np.isnan(rhat):
        yield Finding("poor", f"{run.draws:,} draws are too few to tell whether the chains agree. Sample for longer.")
        return
    yield _graded(
        rhat <= LARGEST_RHAT,
        f"The chains agree: the largest R-hat is {rhat:.3f}, and up to {LARGEST_RHAT} is fine.",
        f"The chains disagree: the largest R-hat is {rhat:.3f}, above {LARGEST_RHAT}. Sample for longer.",
    )
    if run.effects_rhat is not None:
        largest = f"on the group effects and shrunk coefficients: their largest R-hat is {run.effects_rhat:.3f}"
        yield _graded(
            run.effects_rhat <= LARGEST_EFFECTS_RHAT,
            f"The chains agree {largest}, and up to {LARGEST_EFFECTS_RHAT} is fine.",
            f"The chains disagree {largest}, above {LARGEST_EFFECTS_RHAT}. Sample for longer.",
        )
    worth = f"For every parameter, the {run.draws:,} draws are worth at least {run.ess:,.0f} independent ones."
    yield _graded(
        run.ess >= max(run.required_ess, 100),
        worth,
        f"The {run.draws:,} draws are worth as few as {run.ess:,.0f} independent ones. Sample for longer.",
    )
    yield _graded(
        not run.divergences,
        "The sampler had no divergences, which would show a part of the posterior that it cannot reach.",
        f"The sampler diverged in {run.divergences:,} of its steps, so it may have missed part of the posterior. "
        'Firmer priors, such as priors="weak", often help.',
    )
    if run.rerun:
        yield Finding("note", "A first run was poor, so these draws come from a second, more careful one.")


def _importance(run: Diagnostics) -> Finding:
    return Finding(
        "good",
        f"The correction to the normal approximation is reliable (Pareto k-hat {run.k_hat:.2f}), and the "
        f"{run.draws:,} draws are worth {run.ess:,.0f} independent ones.",
    )


def _left_out(model: Trained) -> Iterator[Finding]:
    selection = model.selection
    if selection.incomplete:
        yield Finding(
            "note",
            f"{selection.incomplete:,} of {selection.total:,} rows miss a value and were left out. "
            "If such rows differ from the rest, the estimates may be biased.",
        )
    if names := listing(model.columns[j] for j in model.aliased if not model.spec.is_basis[j]):
        yield Finding("note", f"The data cannot tell {names} apart from earlier columns, so no estimate is given.")


def _misfit(result: Result) -> Iterator[Finding]:
    """The data against data simulated from the model. Labels are passed over, since any fit matches their shares.

    So are lifetimes, whose scatter depends on when they were censored.
    """
    family = result.model.family
    if family.response == "labels" or "event" in result.model.spec.plan.roles or why_no_replicates(result):
        return
    data = replicate(result, "predictive")
    if not notes_scatter(result):
        yield from _scatter(result, data)
    if family.discrete and ((data.observed == 0).any() or (data.simulated == 0).any()):
        found, doubt = _zeros(data, family), caveat(result)
        yield Finding("note", f"{found.text} {doubt}") if doubt and found.grade == "poor" else found


def _standardized_squares(data: Replicates) -> np.ndarray:
    """Pearson's statistic for the data and each replicate. All share in a row's moments, so they compare fairly."""
    squares = np.concatenate([data.observed[:, None], data.simulated], axis=1)
    squares -= np.nanmean(squares, axis=1, keepdims=True)
    squares **= 2
    variances = np.nanmean(squares, axis=1, keepdims=True)
    squares *= data.weights / np.where(variances > 0, variances, np.inf)
    return np.nansum(squares, axis=(0, 2))


def _scatter(result: Result, data: Replicates) -> Iterator[Finding]:
    model = result.model
    observed, *simulated = _standardized_squares(data)
    if not 0 < np.median(simulated) < np.inf:
        return
    ratio = observed / np.median(simulated)
    # The fit has bent towards the data, whose scatter is therefore expected to fall short of a replicate's.
    # A group effect counts as a whole coefficient, which is the most that it can be worth.
    leverage = min((len(model.columns) + number_of_effects(model)) / model.nobs, 1)
    too_little = observed < (1 - leverage) / (1 + leverage) * min(*simulated, np.median(simulated) / MATERIAL)
    if not (too_little or (observed > max(simulated) and ratio > MATERIAL)):
        yield Finding("good", "The data scatters about the fitted values as much as data simulated from the model.")
        return
    amount = "less" if too_little else "more"
    found = f"The data scatters {amount} about the fitted values than any of {len(simulated)} simulated data sets."
    if has_robust_errors(result):
        yield Finding("note", f"{found} The robust standard errors allow for that, but predictive intervals do not.")
    else:
        advice = "see the predictive check and the residuals"
        remedy = advice if too_little or model.spec.groups else model.family.overdispersion_remedy or advice
        yield Finding("poor", f"{found} The intervals may be too {'wide' if too_little else 'narrow'}; {remedy}.")


def _zeros(data: Replicates, family: Family) -> Finding:
    seen, drawn = ((y == 0).mean(0) @ data.weights / data.weights.sum() for y in (data.observed, data.simulated))
    inflated = inflated_family(family) if seen > drawn.mean() else ""
    remedy = f' If some rows could only be zero, use family="{inflated}".' if inflated else ""
    return _graded(
        drawn.min() <= seen <= drawn.max() or abs(seen - drawn.mean()) < MATERIAL_SHARE,
        f"Zeros make up {seen:.1%} of the counts, which agrees with the {drawn.mean():.1%} that the model expects.",
        f"Zeros make up {seen:.1%} of the counts, but the model expects {drawn.mean():.1%}.{remedy}",
    )
