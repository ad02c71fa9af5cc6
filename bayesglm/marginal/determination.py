"""Why there is no estimate, or a doubtful one: variances that the data does not bound, or does not determine."""

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing, show
from bayesglm.marginal import search
from bayesglm.marginal.joint import Joint
from bayesglm.marginal.laplace import Laplace
from bayesglm.marginal.limits import idle
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.quadrature import Quadrature
from bayesglm.marginal.search import Summit

# On a log or logit scale no real sd is this large. Laplace's method alone can exaggerate one to several times that.
UNBOUNDED, UNBOUNDED_BY_LAPLACE = 15.0, 50.0
UNDETERMINED = 0.05  # the relative change in a covariance along a direction in which the likelihood is flat
MOST_ROUNDING = 1e-4  # of the gradient, in standard errors; degrees of freedom are then off by a few per cent
LEVEL = 1e5  # the variance that a coefficient gives a typical row's η, where the likelihood has levelled off
PERFECT = 0.01  # minus the log of the probability of all the responses together
ZERO_VARIANCE = 1e-4  # in the square of η's unit


def is_perfect(problem: GroupedProblem, marginal: Marginal) -> bool:
    """Whether, at the last point evaluated, the penalized coefficients leave no doubt about any row."""
    solution = marginal.integrator.solution if isinstance(marginal.integrator, Joint) else None
    return bool(problem.family.discrete and solution and solution.loglik + problem.log_base > -PERFECT)


def require_bounded(problem: GroupedProblem, marginal: Marginal, summit: Summit) -> None:
    if is_perfect(problem, marginal) and not problem.penalties.prior.stated.all():
        raise BayesGLMError(
            f"the data does not bound the scale of {problem.names}, since the response is then predicted perfectly; "
            'lower k=, use fewer terms, or use sample() with priors="weak"'
        )
    largest = UNBOUNDED if isinstance(marginal.integrator, Quadrature) else UNBOUNDED_BY_LAPLACE
    family = problem.family
    for prior, (f, root) in zip(problem.priors, marginal.arguments(summit.x)[1].items()):
        is_unitless = problem.predictor_of(f) or (family.discrete and not family.link.has_units)
        if is_unitless and (np.linalg.norm(root, axis=1)[~prior.stated] > largest).any():
            raise BayesGLMError(
                f"the data does not bound the sd of {show(prior.name)}, since within its levels the response is "
                'constant or predicted perfectly; model one row for each level, or use priors="weak"'
            )


def require_parts_bounded(problem: GroupedProblem, directions: NDArray) -> None:
    """Once the effects explain some rows' spread or zeros, a part may head for its limit in those rows alone."""
    for member in problem.plain.members:
        if member.predictor and member.aux.levels_off:
            variances = (directions[member.positions] ** 2).sum(1) * ~problem.penalties.penalized[member.positions]
            if (variances * problem.plain.squares[member.positions] > LEVEL * problem.plain.nobs).any():
                raise BayesGLMError(
                    f"with the effects of {problem.names}, the data does not bound the coefficients of "
                    f"{show(member.aux.name)}, which heads for its limit in some rows; simplify its formula, or use "
                    'priors="weak"'
                )


def require_resolved(problem: GroupedProblem, marginal: Marginal, summit: Summit) -> None:
    if problem.family.quadratic and marginal.rounding(summit.x, summit.value) > MOST_ROUNDING:
        for_groups = "check that the response varies within the levels, or make the factor a fixed term, as C(g)"
        advice = for_groups if problem.order else "use ns() for s(), or fewer columns with flat priors"
        raise BayesGLMError(
            f"the residuals are so small beside the effects of {problem.names} that rounding error hides the "
            f"variances; {advice}, since nothing would be shrunk"
        )


def require_curved(problem: GroupedProblem, marginal: Marginal, summit: Summit) -> None:
    if marginal.poles and not summit.converged:
        nodes = "leave out quadrature=1, " if isinstance(marginal.integrator, Laplace) else ""
        raise BayesGLMError(
            f"Laplace's approximation has no maximum for the effects of {listing(own.name for own in problem.priors)}, "
            f"since those of some level have two modes or a flat one; {nodes}try fewer group terms, or use sample()"
        )


def undetermined(problem: GroupedProblem, marginal: Marginal, summit: Summit) -> str:
    """Names the factors whose covariance can change with no change in the likelihood, if there are any."""
    roots, names = marginal.arguments(summit.x)[1], {}
    for direction in search.flat_directions(marginal, summit).T:
        direction[marginal.is_phi] *= ~idle(problem, marginal)
        up, down = (marginal.arguments(summit.x + sign * direction)[1] for sign in (1, -1))
        for f, root in roots.items():
            changes = abs(up[f] @ up[f].T - down[f] @ down[f].T).max(1)
            for row in np.flatnonzero(changes > UNDETERMINED * max((root**2).sum(), ZERO_VARIANCE)):
                names[problem.variances[f].name or problem.penalties.names[row]] = True
    if not names:
        return ""
    if names.keys() <= set(problem.penalties.names):
        return (
            f"the data does not determine {listing(names)}: other scales fit as well, as when a curve's level has only "
            "one or two distinct values; merge such levels"
        )
    return (
        f"the data does not determine the variances of {listing(names)}: others fit as well as those shown, as when a "
        "factor is a fixed term too, two factors are the same, or a slope's column is constant within each level; "
        "leave out the term that repeats"
    )


def not_converged(problem: GroupedProblem) -> BayesGLMError:
    family = problem.family
    link = f", or the {family.unbounded_link} link, under which normal effects cannot leave the domain"
    advice = (
        "check that the response varies within the levels, and try fewer group terms"
        if problem.order
        else "try fewer terms"
    )
    if problem.plain.interpolates and family.parts:
        advice = "columns that can fit every row leave a formula for the spread no maximum, so try without it"
    return BayesGLMError(
        f"the optimizer did not converge for the {family} with effects of {problem.names}, so there is no estimate; "
        f'{advice}, or priors="weak"' + (link if family.bounded else "")
    )
