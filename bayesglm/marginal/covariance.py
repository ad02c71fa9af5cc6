"""The covariance of a grouped fit's parameters, with the error of each level's effects.

Given the estimated Λ, an effect's error is far too small where the levels are few, and is zero if its sd is. So its
variance is taken at E[Λ Λᵀ] under the estimate's own uncertainty, and the change in its mode for one standard error of
the variances is added (Kass and Steffey, 1989). With many levels both corrections vanish.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.errors import BayesGLMError
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.elimination import block_diagonal
from bayesglm.linalg.matrices import triangle
from bayesglm.linalg.root import Root
from bayesglm.marginal.effects import Conditioner, effects_given
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem


def conditional_sds(problem: GroupedProblem, roots: ByFactor, factor: Cholesky) -> NDArray:
    """Of each effect given all the other parameters, in the result's layout, as lme4 reports them."""
    sds, blocks = problem.layout.pack(), problem.pattern.inverse(factor)
    for f, (i, prior) in enumerate(zip(problem.order, problem.priors)):
        to_raw = prior.basis @ roots[f]
        variances = np.einsum("ia,abj,ib->ji", to_raw, blocks[f, f], to_raw)
        sds[problem.layout.slices[problem.layout.groups[i].effects]] = np.sqrt(abs(variances)).ravel()
    return sds


def covariance_root(
    problem: GroupedProblem,
    integrator: Conditioner,
    marginal: Marginal,
    x: NDArray,
    directions: NDArray,
    v: NDArray,
) -> Root:
    """Columns for θ's `directions`, which the effects follow; for their change with Λ; and for their own errors.

    `v` is the effects' mode at x.
    """
    layout, (common, phi), count, penalties = problem.layout, marginal.split(x), directions.shape[1], problem.penalties
    on_common, on_phi, factors = directions[: len(common)], directions[len(common) :], marginal.coordinates.entries[0]
    above = np.zeros((layout.size - problem.pattern.size, count))
    above[layout.common] = problem.plain.basis.parameters(on_common.T).T if on_common.size else 0.0
    is_scale = factors == penalties.factor
    to_logs = np.divide(1, phi[is_scale], out=np.zeros(len(penalties)), where=phi[is_scale] != 0)
    above[layout.positions("scales")[penalties.places]] = to_logs[:, None] * on_phi[is_scale]
    if not problem.order:
        return Root.of(above)
    wide, shifts = _under_uncertain_roots(problem, integrator, marginal, x, on_phi, v)
    effects = effects_given(problem, integrator, common, wide)
    own, ends = effects.factor.root, count + len(shifts)
    on_roots = marginal.coordinates.expand(phi).on_roots
    panel, scatter = np.zeros((layout.size, ends + own.panel.shape[1])), {}
    panel[: len(above), :count] = above
    for f, (i, prior) in enumerate(zip(problem.order, problem.priors)):
        group, (k, levels) = layout.groups[i], problem.pattern.shapes[f]
        on_own = (prior.basis @ on_roots[f]).reshape(-1, k * k)
        panel[layout.slices[group.root], :count] = on_own.T @ on_phi[factors == f]
        rows = slice(start := problem.pattern.positions[f][0, 0], start + k * levels)
        to_raw, target = prior.basis @ wide[f], panel[layout.slices[group.effects]].reshape(levels, k, -1)
        np.matmul(to_raw, (effects.response[rows] @ on_common).reshape(levels, k, -1), out=target[..., :count])
        for column, shift in enumerate(shifts, count):
            target[..., column] = (prior.basis @ shift[f]).T
        np.einsum("ab,jbc->jac", to_raw, own.panel[rows].reshape(levels, k, -1), out=target[..., ends:])
        scatter[i] = block_diagonal(np.broadcast_to(to_raw, (levels, k, k))) @ own.scatter[rows]
    empty = sparse.csr_array((len(above), own.scatter.shape[1]))
    whole = sparse.csr_array(sparse.vstack([empty, *(scatter[i] for i in sorted(scatter))], format="csr"))
    # A file gives back sorted entries and no empty last columns, and a loaded fit must draw the same numbers.
    return Root(panel, whole[:, : whole.indices.max(initial=-1) + 1].sorted_indices())


def _under_uncertain_roots(
    problem: GroupedProblem, integrator: Conditioner, marginal: Marginal, x: NDArray, on_phi: NDArray, v: NDArray
) -> tuple[ByFactor, list[ByFactor]]:
    """A root of E[Λ Λᵀ], and the change in b for a standard error along each independent direction of φ."""
    (common, roots), pattern, coef = marginal.arguments(x), problem.pattern, problem.plain.layout.coef
    roots, of_factors = {f: roots[f] for f in pattern.shapes}, marginal.coordinates.entries[0] < len(pattern.shapes)
    parts, shifts, v_at_mode = {f: [root.T] for f, root in roots.items()}, [], pattern.split(v)
    for direction in triangle(on_phi[of_factors].T):
        step = np.zeros(len(x))
        step[np.flatnonzero(marginal.is_phi)[of_factors]] = direction
        step *= 1 if step @ x >= 0 else -1  # away from zero
        moved = marginal.arguments(x + step * marginal.longest(x, step))[1]
        try:
            effects = effects_given(problem, integrator, common, moved)
        except BayesGLMError:  # so wide an sd would take η out of the link's domain
            continue
        there = effects.v
        if isinstance(integrator, Linear) and integrator.solution:  # its coefficients have moved too
            there = there - effects.response[:, coef] @ (integrator.solution.coef - common[coef])
        shifts.append({f: moved[f] @ own - roots[f] @ v_at_mode[f] for f, own in pattern.split(there).items()})
        for f in roots:
            parts[f].append((moved[f] - roots[f]).T)
    return {f: triangle(*own).T for f, own in parts.items()}, shifts
