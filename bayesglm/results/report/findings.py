"""A result's diagnostics in plain words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from bayesglm.errors import listing
from bayesglm.inference.diagnostics import LARGEST_RHAT, SMALLEST_ESS_SHARE, Diagnostics
from bayesglm.results.base import Result
from bayesglm.results.context import Context
from bayesglm.results.plots.observed import replicate
from bayesglm.results.posterior import Posterior

MATERIAL = 1.2  # the ratio of observed to simulated under which a misfit is not worth a reader's time


class Finding(NamedTuple):
    grade: Literal["good", "note", "poor"]
    text: str


def findings(result: Result, notes: list[str]) -> list[Finding]:
    """`notes` are those that the result prints."""
    context = result._context
    if not isinstance(result, Posterior):
        found = [Finding("good", "The search for the estimates converged.")]
    elif result.diagnostics.method == "prior":
        return [Finding("note", "These draws come from the prior alone. They show what the model assumes.")]
    elif result.diagnostics.method == "importance":
        found = [_importance(result.diagnostics)]
    else:
        found = list(_chains(result.diagnostics))
    found += [Finding("poor", f"{note[0].upper()}{note[1:]}.") for note in notes]
    found += _left_out(context)
    if context.data is None or context.data.table is None:
        return [*found, Finding("note", "The rows are not at hand, so the model was not checked against them.")]
    return [*found, *_misfit(result)]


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
    worth = f"For every parameter, the {run.draws:,} draws are worth at least {run.ess:,.0f} independent ones."
    yield _graded(
        run.ess >= max(SMALLEST_ESS_SHARE * run.draws, 100),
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


def _left_out(context: Context) -> Iterator[Finding]:
    selection = context.selection
    if selection.incomplete:
        yield Finding(
            "note",
            f"{selection.incomplete:,} of {selection.total:,} rows miss a value and were left out. "
            "If such rows differ from the rest, the estimates may be biased.",
        )
    if len(context.aliased):
        names = listing(context.columns[j] for j in context.aliased)
        yield Finding("note", f"The data cannot tell {names} apart from earlier columns, so no estimate is given.")


def _misfit(result: Result) -> Iterator[Finding]:
    """The scatter and the zeros of the data against those of simulated data. For labels, a fit matches both."""
    family = result._context.family
    if family.response == "labels":
        return
    data = replicate(result, "predictive")
    centre = np.nanmean(data.simulated, axis=1, keepdims=True)

    def scatter(y: np.ndarray) -> np.ndarray:
        return np.nansum((y - centre) ** 2 * data.weights, axis=(0, 2))

    observed, simulated = scatter(data.observed[:, None])[0], scatter(data.simulated)
    if not 0 < np.median(simulated) < np.inf:
        return
    ratio = observed / np.median(simulated)
    # The fit has bent towards the data, so its scatter is expected to fall short of a replicate's.
    share = min(len(result._context.columns) / result._context.nobs, 1)
    too_little = observed < simulated.min() and ratio < (1 - share) / (1 + share) / MATERIAL
    yield _graded(
        not (too_little or (observed > simulated.max() and ratio > MATERIAL)),
        "The data scatters about the fitted values as data simulated from the model does.",
        f"The data's variance about the fitted values is {ratio:.2g} times that of data simulated from the model. "
        "Intervals that rest on the family's variance may mislead; see the predictive check and the residuals.",
    )
    if family.discrete:
        seen, drawn = ((y == 0).mean(0) @ data.weights / data.weights.sum() for y in (data.observed, data.simulated))
        outside = not drawn.min() <= seen <= drawn.max()
        yield _graded(
            not (outside and abs(seen - drawn.mean()) > 0.02),
            f"Zeros make up {seen:.1%} of the counts, and the model expects about as many ({drawn.mean():.1%}).",
            f"Zeros make up {seen:.1%} of the counts, but the model expects {drawn.mean():.1%}.",
        )
