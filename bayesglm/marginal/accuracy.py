"""How many quadrature nodes a fit needs, and what it may be off by if it cannot have them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.errors import BayesGLMError, listing, show
from bayesglm.marginal import search
from bayesglm.marginal.effects import conditioner
from bayesglm.marginal.joining import Joining
from bayesglm.marginal.laplace import Laplace
from bayesglm.marginal.limits import to_summit
from bayesglm.marginal.node_passes import LARGEST
from bayesglm.marginal.nodes import Nodes
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.quadrature import Quadrature
from bayesglm.marginal.search import Summit

NODES = (5, 9, 15, 25, 41, 65, 101)  # fewer than five cannot give the curvature in the other factors' effects
FIRST_NODES = 15  # at most; Laplace's maximum may lie where the integral is far harder than at the true one
# A level may always have the first number of points, and up to the second while rows × points and the values held for
# all levels stay within the next two.
CHEAP_POINTS, MOST_POINTS, MOST_CELLS, MOST_VALUES = 25, 2500, 300_000_000, 30_000_000
MOST_NODES, MOST_POINTS_ASKED = 200, 25_000  # of an explicit quadrature=
SCATTERED_POINTS = 400
ACCURACY, ACCURACY_LEVELS = 1e-3, 1000  # of the log-likelihood; with more levels than these, in proportion
WIDE, ASTRAY = 4.0, 0.05  # an sd of η, and Laplace's error for each level, past which its maximum is a poor start
BIASED = 0.3  # standard errors, by which a better integral would have to move the estimate to be worth a warning


class Progress(NamedTuple):
    marginal: Marginal
    summit: Summit
    nodes: int = 1
    doubt: str = ""


def _shape(problem: GroupedProblem) -> tuple[int, int]:
    """How many effects a level's grid has, and how many levels there are."""
    return Joining.of(problem.pattern).pattern.shapes[LARGEST]


def require_affordable(problem: GroupedProblem, nodes: int) -> None:
    if nodes == 1 or problem.family.quadratic or not problem.order:
        return
    if problem.penalties:
        raise BayesGLMError(
            f"a model with {listing(problem.penalties.names)} is fitted by Laplace's method, which is quadrature=1; "
            "leave quadrature= out, or use sample()"
        )
    what = f"the number of points in a level of {show(problem.priors[LARGEST].name)}"
    points = float(nodes) ** _shape(problem)[0]
    limits.require_within(nodes, MOST_NODES, "quadrature=", "ask for fewer nodes")
    limits.require_within(points, MOST_POINTS_ASKED, what, "lower quadrature=, or use sample()")
    if len(Joining.of(problem.pattern).pattern.shapes) > 1 and nodes < NODES[0]:
        raise BayesGLMError(f"with several grouping factors, quadrature= must be 1 or at least {NODES[0]}")


def _affordable_points(problem: GroupedProblem) -> float:
    k, levels = _shape(problem)
    return max(CHEAP_POINTS, min(MOST_POINTS, MOST_CELLS / problem.rows.n, MOST_VALUES / (k * levels)))


def _scattered_points(problem: GroupedProblem) -> int:
    return min(SCATTERED_POINTS, int(_affordable_points(problem)))


def _rule(problem: GroupedProblem, progress: Progress, nodes: int | Nodes) -> Quadrature:
    """It starts from the effects that the present integrator last found."""
    present = progress.marginal.integrator
    assert isinstance(present, Laplace | Quadrature)
    rule = Nodes.gauss_hermite(nodes, _shape(problem)[0]) if isinstance(nodes, int) else nodes
    return Quadrature(problem, rule, present.v)


def with_nodes(problem: GroupedProblem, progress: Progress, nodes: int) -> Progress:
    marginal = replace(progress.marginal, integrator=_rule(problem, progress, nodes))
    start = _tempered(problem, progress, nodes) if progress.nodes == 1 else progress.summit
    return Progress(*to_summit(problem, marginal, start._replace(value=np.nan)), nodes)


def _tempered(problem: GroupedProblem, progress: Progress, nodes: int) -> Summit:
    """Laplace's maximum, drawn back to where nodes work if it has run far out.

    With a few binary rows in each level it may put an sd of 7 at 24, and the coefficients grow in proportion.
    """
    marginal, summit, family = progress.marginal, progress.summit, problem.family
    root = marginal.arguments(summit.x)[1][LARGEST]
    sd = np.linalg.norm(root[~problem.priors[LARGEST].fixed], axis=1).max(initial=0)
    if sd <= WIDE or not family.discrete or family.link.has_units:
        return summit
    error = abs(_integral(problem, progress, nodes) - _integral(problem, progress, 1))
    if error < ASTRAY * _shape(problem)[1]:
        return summit
    shrink = np.where(marginal.is_coef | marginal.is_phi, WIDE / sd, 1.0)
    return summit._replace(x=summit.x * shrink, curvature=summit.curvature / shrink / shrink[:, None])


def _integral(problem: GroupedProblem, progress: Progress, nodes: int) -> float:
    """At the present maximum, with the other factors' effects held."""
    rule, (common, roots) = _rule(problem, progress, nodes), progress.marginal.arguments(progress.summit.x)
    levels = rule.integrate(common, rule.joining.roots(roots), rule.u)
    return np.nan if levels is None else levels.value


def with_enough_nodes(problem: GroupedProblem, progress: Progress) -> Progress:
    """Add nodes until, at the maximum, the next count changes the log-likelihood too little to matter."""
    k, affordable = _shape(problem)[0], _affordable_points(problem)
    while more := [count for count in NODES if count > progress.nodes and count**k <= affordable]:
        needed = _needed(problem, progress, [count for count in more if progress.nodes > 1 or count <= FIRST_NODES])
        if needed == progress.nodes and progress.summit.converged:
            return progress
        progress = with_nodes(problem, progress, max(needed, more[0]))
        if progress.marginal.poles and not progress.summit.converged:  # of the other factors, which nodes do not help
            return progress
    return progress._replace(doubt=_bias(problem, progress))


def _needed(problem: GroupedProblem, progress: Progress, more: list[int]) -> int:
    """The first count, from the present one on, with which the next agrees."""
    accuracy = ACCURACY * max(1.0, _shape(problem)[1] / ACCURACY_LEVELS)
    needed, value = progress.nodes, _integral(problem, progress, progress.nodes)
    for count in more:
        previous, value = value, _integral(problem, progress, count)
        if abs(value - previous) < accuracy:
            break
        needed = count
    return needed


def _bias(problem: GroupedProblem, progress: Progress) -> str:
    """How far another integral would move the estimate, if that matters."""
    marginal, summit, nodes, _ = progress
    # Rules with nearly as many nodes make nearly the same error, so the other has about half as many points again.
    k = _shape(problem)[0]
    other = Nodes.scattered(_scattered_points(problem), k) if nodes == 1 else nodes + max(2, nodes // (2 * k))
    gradient = replace(marginal, integrator=_rule(problem, progress, other)).gradient(summit.x)[1]
    distance = np.linalg.norm(gradient @ search.inverse_root(marginal, summit))
    return _doubt(problem, nodes, distance, "more nodes would cost too much")


def doubt_of_laplace(problem: GroupedProblem, marginal: Marginal, x: NDArray, directions: NDArray) -> str:
    """The same beside penalized coefficients, which are held at their mode. `directions` are the root for all of θ."""
    laplace, k, points = conditioner(problem, marginal), _shape(problem)[0], _scattered_points(problem)
    assert isinstance(laplace, Laplace)
    nodes = Nodes.gauss_hermite(NODES[0], k) if NODES[0] ** k <= points else Nodes.scattered(points, k)
    whole, theta = replace(marginal, free=np.ones(len(marginal.base), bool)), marginal.theta(x)
    rough, fine = (
        replace(whole, integrator=own).gradient(theta)[1] for own in (laplace, Quadrature(problem, nodes, laplace.v))
    )
    return _doubt(problem, 1, np.linalg.norm((fine - rough) @ directions), "a learned scale allows no other")


def _doubt(problem: GroupedProblem, nodes: int, distance: np.floating, obstacle: str) -> str:
    if distance < BIASED:
        return ""
    method = "Laplace's approximation" if nodes == 1 else f"quadrature with {nodes} nodes"
    size = f"by about {distance:.1f} standard errors" if np.isfinite(distance) else "by an unknown amount"
    return (
        f"{method} is not accurate for the effects of {show(problem.priors[LARGEST].name)}, and {obstacle}, "
        f"so the estimates may be off {size}; use sample()"
    )
