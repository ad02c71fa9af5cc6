"""The fit of a model with group effects: the maximum, with as many nodes as it needs, and its covariance."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm import limits
from bayesglm.errors import BayesGLMError, listing, show
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import dense
from bayesglm.linalg.root import Root
from bayesglm.marginal import mode, search
from bayesglm.marginal.laplace import Laplace
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.mode import Effects
from bayesglm.marginal.nodes import Nodes
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.quadrature import LARGEST, Quadrature
from bayesglm.marginal.search import Summit

NODES = (1, 5, 9, 15, 25, 41, 65, 101)  # fewer than five cannot give the curvature in the other factors' effects
MOST_POINTS, MOST_CELLS = 2500, 300_000_000  # of one level's grid, and of that times the rows
ACCURACY, ACCURACY_LEVELS = 1e-3, 1000  # of the log-likelihood; with more levels than these, in proportion
BIASED = 0.3  # standard errors, by which a better integral would have to move the estimate to be worth a warning
ZERO_VARIANCE = 1e-4  # in the square of η's unit
AT_ZERO = 0.01  # standard errors; an entry of Λ that is nearer to zero is zero
# On a log or logit scale no real sd is this large. Laplace's method alone can exaggerate one to several times that.
UNBOUNDED, UNBOUNDED_BY_LAPLACE = 15.0, 50.0
UNDETERMINED = 0.05  # the relative change in a covariance along a direction in which the likelihood is flat


class Integration(NamedTuple):
    """How the effects were integrated out."""

    loglik: float  # of the criterion used
    reml: bool
    nodes: int  # for each effect of the largest factor; 1 is Laplace, and 0 says that the integral is exact
    variances: int  # how many variances and correlations were estimated
    doubt: str  # why the estimate may be off, if it may


@dataclass(frozen=True, eq=False)
class GroupedEstimate:
    parameters: NDArray  # in the result's layout, with each effect at its conditional mode
    root: Root  # of their covariance; an effect's includes what the coefficients' uncertainty adds
    integration: Integration
    limit: str  # why `aux` is infinite, if it is
    # For Satterthwaite's degrees of freedom: the change in the coefficients' covariance for one standard error along
    # each independent direction of the variances (directions, coefficients, coefficients). Only a linear model has it.
    covariance_slopes: NDArray | None


class _Progress(NamedTuple):
    marginal: Marginal
    summit: Summit
    nodes: int


def estimate(problem: GroupedProblem, reml: bool = True, quadrature: int | None = None) -> GroupedEstimate:
    with np.errstate(all="ignore"):
        integrator = mode.integrator_for(problem, reml)
        counts = _node_counts(problem, quadrature)
        progress = _Progress(*mode.to_summit(problem, *mode.natural(problem, integrator)), 1)
        doubt = ""
        if isinstance(integrator, Laplace) and not problem.family.quadratic:
            progress, doubt = _with_nodes(problem, integrator, progress, counts, quadrature is None)
        return _conclude(problem, integrator, progress, doubt)


def _node_counts(problem: GroupedProblem, asked: int | None) -> list[int]:
    k, several = problem.pattern.shapes[LARGEST][0], len(problem.pattern.shapes) > 1
    if asked is None:
        return [count for count in NODES[1:] if count**k <= min(MOST_POINTS, MOST_CELLS / problem.rows.n)]
    if asked > 1 and not problem.family.quadratic:
        what = f"the number of nodes in a level of {show(problem.priors[LARGEST].name)}"
        limits.require_within(asked, 2 * NODES[-1], "quadrature=", "ask for fewer nodes")
        limits.require_within(float(asked) ** k, 10 * MOST_POINTS, what, "lower quadrature=, or use sample()")
        if several and asked < NODES[1]:
            raise BayesGLMError(f"with several grouping factors, quadrature= must be 1 or at least {NODES[1]}")
    return [asked] if asked > 1 else []


def _with_nodes(
    problem: GroupedProblem, laplace: Laplace, progress: _Progress, counts: list[int], adaptive: bool
) -> tuple[_Progress, str]:
    """Add nodes until the next count changes the log-likelihood too little to matter."""
    k, levels = problem.pattern.shapes[LARGEST]
    accuracy, settled = ACCURACY * max(1.0, levels / ACCURACY_LEVELS), not adaptive

    def rule(count: int) -> Quadrature:
        current = progress.marginal.integrator
        return Quadrature(
            problem, Nodes.gauss_hermite(count, k), current.v if isinstance(current, Quadrature) else laplace.v
        )

    def integral(count: int) -> float:
        """Of the largest factor alone, at the others' present effects."""
        own = rule(count)
        found = own.integrate(*progress.marginal.arguments(progress.summit.x), own.u)
        return np.nan if found is None else found.value

    while counts:
        if adaptive:
            # The first count whose successor agrees with it here; whether it does at its own maximum is checked next.
            value, chosen = integral(progress.nodes), None
            for count in counts:
                previous, value = value, integral(count)
                if abs(value - previous) < accuracy:
                    break
                chosen = count
            if (settled := chosen is None) and progress.summit.converged:
                break
            counts = [count for count in counts if count >= (chosen or 0)]
        marginal, summit = replace(progress.marginal, integrator=rule(counts[0])), progress.summit
        start = summit._replace(value=np.nan)
        progress, counts = _Progress(*mode.to_summit(problem, marginal, start), counts[0]), counts[1:]
    return progress, "" if settled else _bias(problem, laplace, progress)


def _bias(problem: GroupedProblem, laplace: Laplace, progress: _Progress) -> str:
    """Where no further grid is affordable, how far another integral would move the estimate, if that matters."""
    (k, _), summit = problem.pattern.shapes[LARGEST], progress.summit
    nodes = Nodes.scattered(k) if progress.nodes == 1 else Nodes.gauss_hermite(progress.nodes + 2, k)
    gradient = replace(progress.marginal, integrator=Quadrature(problem, nodes, laplace.v)).gradient(summit.x)[1]
    distance = np.linalg.norm(gradient @ search.inverse_root(progress.marginal, summit))
    if distance < BIASED:
        return ""
    method = "Laplace's approximation" if progress.nodes == 1 else f"quadrature with {progress.nodes} nodes"
    size = f"by about {distance:.1f} standard errors" if np.isfinite(distance) else "by an unknown amount"
    return (
        f"{method} is not accurate for the effects of {show(problem.priors[LARGEST].name)}, and more nodes would cost "
        f"too much, so the estimates may be off {size}; use sample()"
    )


def _require_bounded(problem: GroupedProblem, progress: _Progress) -> None:
    family, largest = problem.family, UNBOUNDED if progress.nodes > 1 else UNBOUNDED_BY_LAPLACE
    for prior, root in zip(problem.priors, progress.marginal.arguments(progress.summit.x)[1].values()):
        if (
            family.discrete
            and not family.link.has_units
            and (np.linalg.norm(root, axis=1)[~prior.stated] > largest).any()
        ):
            raise BayesGLMError(
                f"the data does not bound the sd of {show(prior.name)}, since within its levels the response is constant "
                'or predicted perfectly; model one row for each level, or use priors="weak"'
            )


def _undetermined(problem: GroupedProblem, marginal: Marginal, summit: Summit) -> str:
    """Names the factors whose covariance can change with no change in the likelihood, if there are any."""
    roots, names = marginal.arguments(summit.x)[1], {}
    for direction in search.flat_directions(marginal, summit).T:
        up, down = (marginal.arguments(summit.x + sign * direction)[1] for sign in (1, -1))
        for f, root in roots.items():
            if abs(up[f] @ up[f].T - down[f] @ down[f].T).max() > UNDETERMINED * max((root**2).sum(), ZERO_VARIANCE):
                names[problem.priors[f].name] = True
    if not names:
        return ""
    return (
        f"the data does not determine the variances of {listing(names)}: others fit as well as those shown, as when a "
        "factor is a fixed term too, two factors are the same, or a slope's column is constant within each level; "
        "leave out the term that repeats"
    )


def _conclude(
    problem: GroupedProblem, integrator: Linear | Laplace, progress: _Progress, doubt: str
) -> GroupedEstimate:
    """Measure the curvature, and climb on until it shows a maximum."""
    marginal, summit, nodes = progress
    for _ in range(mode.ROUNDS):
        _require_bounded(problem, _Progress(marginal, summit, nodes))
        if not np.isfinite(summit.value):
            break
        steps: list[tuple[NDArray, NDArray]] = []

        def observe(step: NDArray, steps: list[tuple[NDArray, NDArray]] = steps) -> None:
            if isinstance(integrator, Linear) and integrator.solution:
                steps.append((step, _inverse(integrator.solution.information)))

        summit = search.measured(marginal, summit, np.ones(len(summit.x), bool), observe)
        spread = search.inverse_root(marginal, summit)
        distances = summit.gradient @ spread
        if (higher := search.escape(marginal, summit)) is None and distances @ distances < mode.SETTLED:
            doubt = _undetermined(problem, marginal, summit) or doubt
            return _result(problem, integrator, _Progress(marginal, summit, nodes), spread, steps, doubt)
        marginal, summit = mode.to_summit(problem, marginal, higher or summit)
    raise mode.not_converged(problem)


def _inverse(factor: Cholesky) -> NDArray:
    return factor.solve(np.eye(factor.size))


def _result(
    problem: GroupedProblem,
    integrator: Linear | Laplace,
    progress: _Progress,
    spread: NDArray,
    steps: list[tuple[NDArray, NDArray]],
    doubt: str,
) -> GroupedEstimate:
    marginal, summit, nodes = progress
    plain, layout, pattern = problem.plain, problem.plain.layout, problem.pattern
    common, phi = marginal.split(summit.x)
    loglik = summit.value - marginal.prior.expand(common).value - marginal.coordinates.roots(phi)[1]
    slopes, directions = None, np.zeros((len(marginal.base), spread.shape[1]))
    directions[marginal.free] = spread
    if isinstance(integrator, Linear):
        integrator(*marginal.arguments(summit.x))
        assert integrator.solution is not None
        covariance = _inverse(integrator.solution.information)
        by_parameter = np.reshape(
            [(moved - covariance) / step.sum() for step, moved in steps], (len(steps), *covariance.shape)
        )
        raw = (
            np.eye(layout.columns)
            if plain.basis.matrix is None
            else dense(plain.basis.matrix)[problem.layout.coef, layout.coef]
        )
        slopes = raw @ np.tensordot(spread.T, by_parameter, 1) @ raw.T
    x = summit.x + spread @ (summit.gradient @ spread)
    x[marginal.is_phi & (abs(x) < AT_ZERO * search.scales_of(marginal, summit))] = 0
    common, roots = marginal.arguments(x)
    effects = mode.effects_given(problem, integrator, common, roots)
    if isinstance(integrator, Linear):
        assert integrator.solution is not None
        common[layout.coef] = integrator.solution.coef
        own = np.zeros((len(directions), layout.columns))
        own[layout.coef] = integrator.solution.information.root.panel
        directions = np.hstack([own, directions])
    b = {f: roots[f] @ v for f, v in pattern.split(effects.v).items()}
    reml = isinstance(integrator, Linear) and integrator.restricted
    return GroupedEstimate(
        problem.parameters(common, roots, b),
        _root(problem, marginal, x, directions, roots, effects),
        Integration(float(loglik), reml, 0 if problem.family.quadratic else nodes, int(marginal.is_phi.sum()), doubt),
        mode.limit_of(problem, marginal)(x),
        slopes,
    )


def _root(
    problem: GroupedProblem, marginal: Marginal, x: NDArray, directions: NDArray, roots: ByFactor, effects: Effects
) -> Root:
    """Columns for θ's `directions`, which the effects follow, and then for the effects given θ."""
    layout, own, count = problem.layout, effects.factor.root, directions.shape[1]
    on_common, on_phi = np.split(directions, [problem.plain.layout.size])
    on_roots, factors = marginal.coordinates.derivatives(marginal.split(x)[1])[0], marginal.coordinates.entries[0]
    panel, scatter = np.zeros((layout.size, count + own.panel.shape[1])), {}
    panel[layout.common, :count] = problem.plain.basis.parameters(on_common.T).T if count else 0.0
    for f, (i, prior) in enumerate(zip(problem.order, problem.priors)):
        group, (k, levels) = layout.groups[i], problem.pattern.shapes[f]
        for j in np.flatnonzero(factors == f):
            panel[layout.slices[group.root], :count] += np.outer(prior.basis @ on_roots[j], on_phi[j])
        rows = slice(start := problem.pattern.positions[f][0, 0], start + k * levels)
        to_raw, target = prior.basis @ roots[f], panel[layout.slices[group.effects]].reshape(levels, k, -1)
        np.matmul(to_raw, (effects.response[rows] @ on_common).reshape(levels, k, -1), out=target[..., :count])
        np.einsum("ab,jbc->jac", to_raw, own.panel[rows].reshape(levels, k, -1), out=target[..., count:])
        scatter[i] = sparse.kron(sparse.eye_array(levels), to_raw, "csr") @ own.scatter[rows]
    above = sparse.csr_array((layout.size - problem.pattern.size, own.scatter.shape[1]))
    return Root(panel, sparse.csr_array(sparse.vstack([above, *(scatter[i] for i in sorted(scatter))], format="csr")))
