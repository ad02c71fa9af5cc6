"""Coordinates in which a posterior with group effects is nearly a standard normal.

Centred effects make a funnel with their sd when the data is weak, and standardized ones when it is strong. Here the
effects and coefficients are sampled relative to their normal approximation given θ, which is φ and any dispersion.
u holds θ, whitened by the curvature of its marginal, and then the noise of `kernel.sweep`.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Block, Membership, add, concatenate
from bayesglm.density import likelihood
from bayesglm.density.objective import PriorTerms
from bayesglm.errors import BayesGLMError
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import dense, gram
from bayesglm.linalg.root import Root
from bayesglm.marginal.coordinates import Logarithmic
from bayesglm.marginal.laplace import RowsAt
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.mode import sampling_mode
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.rows import GroupedBlock
from bayesglm.marginal.search import Summit
from bayesglm.model.layout import Layout
from bayesglm.priors.distributions import Shape
from bayesglm.sampling import probes
from bayesglm.sampling.kernel import sweep
from bayesglm.sampling.kernel.kernel import Callback, Indexed, Kernel, Native, prior_table, row_loop
from bayesglm.sampling.kernel.native import compile_function
from bayesglm.sampling.merging import merge_equal_rows
from bayesglm.sampling.stages import Unknowns, as_record, eliminate
from bayesglm.sampling.whitening import Whitening
from bayesglm.threads import quietly

FILL_PER_ROW, FREE_FILL = 2, 20_000  # products that a crossed factor may add to a sweep
WIDEST = 1.5  # the largest sd that is assumed for an element of θ that is a logarithm
SHEAR_PAIRS, SHEAR_STEP = 8, 0.5
SKEW_DISTANCE, MOST_SKEW = 2.0, 0.6  # the logarithm of a half-normal needs a skew of 0.5
ON_BOUNDARY, INWARDS = 0.01, 0.2  # shares: of the rows' mean margin, and of the way from a response to the mean
DISPERSION_STEP = 0.01
PIECE = 2_000_000  # values of the draws that are transformed at once


class Centre(NamedTuple):
    """The mode of θ's marginal, and that of the rest given θ."""

    marginal: Marginal
    common: NDArray
    phi: NDArray
    roots: ByFactor
    effects: ByFactor  # b
    is_theta: NDArray  # for the common parameters and φ
    theta_root: NDArray
    skews: NDArray  # of the marginal, along the columns of that root

    @classmethod
    def of(cls, problem: GroupedProblem) -> "Centre":
        marginal, summit, given = sampling_mode(problem)
        layout, (common, phi) = problem.plain.layout, marginal.split(summit.x)
        if isinstance(marginal.integrator, Linear) and marginal.integrator.solution:
            common[layout.coef] = marginal.integrator.solution.coef
        roots = marginal.coordinates.roots(phi)[0]
        effects = {f: roots[f] @ v for f, v in problem.pattern.split(given.v).items()}
        is_theta = np.r_[~layout.located, np.ones(len(phi), bool)] & marginal.free
        own, logged = is_theta[marginal.free], np.r_[layout.logged, np.ones(len(phi), bool)][marginal.free]
        curvature = summit.curvature + np.diag(logged * np.maximum(WIDEST**-2 - np.diag(summit.curvature), 0))
        root = Cholesky(curvature).root.panel[own]
        covariance = Cholesky(curvature).root.panel @ root.T
        theta_root = np.linalg.cholesky(covariance[own])
        skews = [_skew(marginal, summit, axis) for axis in np.linalg.solve(theta_root, covariance.T)]
        return cls(marginal, common, phi, roots, effects, is_theta, theta_root, np.array(skews))


def _inner_centre(problem: GroupedProblem) -> tuple[GroupedProblem, Centre]:
    """The centre, with the problem that it is of. Where a link's boundary holds the mode, that has nearby data.

    Any point in the posterior's bulk will do, but the curvature on the boundary says nothing of the scale.
    """
    family, mean = problem.family, problem.plain.centre[:, None]
    if not (family.bounded and family.discrete):
        return problem, Centre.of(problem)
    with suppress(BayesGLMError):
        centre = Centre.of(problem)
        at = RowsAt(family, *problem.plain.layout.split(centre.common))
        margins = np.hstack(problem.reduce(lambda block: [family.margin(at.eta(centre.effects, block))]))
        if margins.min() > ON_BOUNDARY * margins.mean():
            return problem, centre
    nearby = replace(
        problem, rows=problem.rows.transform(lambda block: replace(block, y=block.y + INWARDS * (mean - block.y)))
    )
    return nearby, Centre.of(nearby)


def _skew(marginal: Marginal, summit: Summit, axis: NDArray) -> float:
    """The `sweep.Warp` that evens out the marginal's falls on the two sides of its mode."""
    up, down = (summit.value - marginal.gradient(summit.x + sign * SKEW_DISTANCE * axis)[0] for sign in (1, -1))
    return float(np.clip(np.nan_to_num(np.log(up / down) / (2 * SKEW_DISTANCE)), -MOST_SKEW, MOST_SKEW))


class Point(NamedTuple):
    """What some u stand for. The first axis runs over them."""

    w: NDArray
    roots: ByFactor
    log_jacobian: NDArray  # from u to the common parameters, φ and v = Λ⁻¹ b, up to a constant


class Rescaling:
    """w holds the changes from the centre: the common parameters' in `whitening`, and then the effects'."""

    def __init__(self, problem: GroupedProblem) -> None:
        nearby, centre = _inner_centre(problem)
        self.problem, self.centre = problem, centre
        layout, pattern = problem.plain.layout, problem.pattern
        sizes = [*(k for k, _ in pattern.shapes.values()), 1]  # the coefficients' Λ is a constant, 1
        self.cells = np.cumsum([0, *np.square(sizes)])
        self.rows = _Rows.of(problem, centre)
        budget = max(FILL_PER_ROW * problem.rows.n, FREE_FILL)
        stages, located_root = eliminate(_precision(nearby, centre), *_unknowns(problem, centre, self.cells), budget)
        root = np.eye(layout.size)
        root[np.ix_(layout.located, layout.located)] = located_root
        self.whitening = Whitening(centre.common, Root.of(root))
        self.inner = self.rows.density(self.whitening, centre.marginal.prior, pattern.size)
        variances, cell_of_phi = _variances(problem, centre, sizes, self.cells)
        self.thetas, noises = len(centre.theta_root), pattern.size + len(located_root)
        self.size, before_noise = self.thetas + noises, self.inner.size + variances.cells
        own = [stage.first + np.arange(stage.levels) for stage in reversed(stages) if not stage.prior]
        self._coefficients = self.thetas + np.concatenate(own)  # their noise, in u
        placed = np.r_[np.arange(layout.size), self.inner.size + cell_of_phi][centre.is_theta]
        to_theta = sparse.eye_array(before_noise, format="csc")[:, placed] @ sparse.csr_array(centre.theta_root)

        def target(shear: NDArray) -> Native:
            linear_map = sparse.block_array([[to_theta, None], [sparse.csr_array(shear), sparse.eye_array(noises)]])
            record = sweep.Sweep(
                sweep.Warp(self.thetas, centre.skews),
                as_record(linear_map),
                variances,
                dispersion,
                len(stages),
                stages,
                sum(map(sweep.kept_size, stages)),
                max(stage.k**2 * stage.levels for stage in stages),
                self.inner.size,
                self.inner.address,
                self.inner.record_address,
            )
            return Native(compile_function(sweep.log_density).address, record, self.size, self.inner)

        dispersion = self.rows.dispersion(centre.common)
        self.target = target(_shear(target(np.zeros((noises, self.thetas))), self.thetas))

    def point(self, u: NDArray) -> Point:
        out = np.empty((len(u), self.inner.size + self.target.record.variances.cells))
        log_jacobian = self.target.changed(inner=0).fill(u, out)
        w, *cells = np.split(out, self.inner.size + self.cells[:-1], axis=1)
        return Point(
            w, {f: cells[f].reshape(len(u), k, k) for f, (k, _) in self.problem.pattern.shapes.items()}, log_jacobian
        )

    def parameters(self, u: NDArray) -> NDArray:
        """The result's parameters, for each row of u."""
        parameters, step = np.empty((len(u), self.problem.layout.size)), PIECE // self.size + 1
        for start in range(0, len(u), step):
            self._fill(parameters[start : start + step], u[start : start + step])
        return parameters

    def _fill(self, parameters: NDArray, u: NDArray) -> None:
        problem, layout, (w, roots, _) = self.problem, self.problem.layout, self.point(u)
        common, changes = np.split(w, [problem.plain.layout.size], axis=1)
        changes += problem.pattern.join(self.centre.effects)
        parameters[:, layout.common] = problem.plain.basis.parameters(self.whitening.parameters(common))
        for f, (i, prior) in enumerate(zip(problem.order, problem.priors)):
            group, own = layout.groups[i], problem.pattern.positions[f]
            effects = changes[:, own.min() : own.max() + 1].reshape(-1, len(own)) @ prior.basis.T
            parameters[:, layout.slices[group.root]] = (prior.basis @ roots[f]).reshape(len(u), -1)
            parameters[:, layout.slices[group.effects]] = effects.reshape(len(u), -1)

    def tail_probes(self) -> probes.TailProbes:
        """Far out along each element of θ, and along the coefficients as in a model without groups."""
        plain = self.problem.plain

        def as_noise(points: NDArray) -> NDArray:
            u = np.zeros((len(points), self.size))
            u[:, self._coefficients] = points[:, plain.layout.located]
            return u[u.any(1)]

        of_parameters, of_rows = map(as_noise, probes.tail_probes(plain, self.whitening))
        return probes.TailProbes(np.vstack([probes.far_along(np.eye(self.thetas, self.size)), of_parameters]), of_rows)

    def require_precision(self) -> float:
        """The density's rounding error. It is measured off the centre, where effects and coefficients cancel in η."""
        typical = np.random.default_rng(0).standard_normal(self.size)
        typical[: self.thetas] = 0
        while not np.isfinite(self.target(typical)[0]) and typical.any():  # outside a link's domain
            typical /= 2
        return probes.require_precision(self.target.values(typical + probes.rounding_probes(self.size)), self.whitening)

    def eta(self, w: NDArray) -> NDArray:
        size = self.whitening.root.size
        coef = self.problem.plain.layout.read("coef", self.whitening.parameters(w[:size]))
        return self.rows.moved(w[size:]).eta(coef)


class _Rows(NamedTuple):
    """All the rows, with the centre's effects in their offset, and the columns of Z."""

    layout: Layout
    block: Block
    columns: list[Indexed]

    @classmethod
    def of(cls, problem: GroupedProblem, centre: Centre) -> "_Rows":
        block, columns = merge_equal_rows(problem.family, concatenate(problem.reduce(_with_internal_groups))), []
        for positions, (codes, lines) in zip(problem.pattern.positions.values(), block.groups):
            design = lines.reshape(problem.family.width, len(positions), -1)
            columns += [Indexed(a, positions[c, codes], design[a, c]) for a, c in np.argwhere(design.any(-1))]
        rows = cls(problem.plain.layout, block, columns)
        return rows._replace(block=rows.moved(problem.pattern.join(centre.effects)))

    def moved(self, effects: NDArray) -> Block:
        offset = np.zeros((self.layout.family.width, len(self.block)))
        for predictor, indices, values in self.columns:
            offset[predictor] += values * effects[indices]
        return replace(self.block, offset=offset if self.block.offset is None else offset + self.block.offset)

    def density(self, whitening: Whitening, prior: PriorTerms, effects: int) -> Kernel | Callback:
        """The log density of w, without the effects' prior."""
        family, size = self.layout.family, self.layout.size
        if row_loop(family, len(self.block.y)):
            return Kernel(family, self.block, whitening, prior, effects=effects, columns=self.columns)

        def interpreted(w: NDArray) -> tuple[float, NDArray]:
            common, block = whitening.parameters(w[:size]), self.moved(w[size:])
            value, gradient = add(likelihood.gradient(family, common, block), prior.expand(common)[:2])
            coef, aux = self.layout.split(common)
            score = family.value_and_score(block.y, block.eta(coef), aux)[1]
            on_effects = sum(np.bincount(at, block.weigh(score[a] * z), effects) for a, at, z in self.columns)
            return value, np.r_[whitening.root.transposed(gradient), on_effects]

        return Callback(partial(quietly, interpreted), size + effects)

    def dispersion(self, common: NDArray) -> sweep.Dispersion:
        """The share of the rows' variance that each positive `aux` governs, from how it changes their information."""
        layout, block, family = self.layout, self.block, self.layout.family
        eta = block.eta(layout.read("coef", common))

        def log_information(parameters: NDArray) -> float:
            information = family.information(block.y, eta, layout.aux_values(parameters))
            return float(np.mean([np.log(abs(block.total(information[a][a]))) for a in range(family.width)]))

        shares = np.zeros(layout.size)
        for j in np.flatnonzero(layout.logged & ~layout.located):
            change = log_information(common + DISPERSION_STEP * np.eye(layout.size)[j]) - log_information(common)
            shares[j] = np.clip(change / (DISPERSION_STEP * family.aux.power), 0, 1)
        return sweep.Dispersion(
            layout.aux.start, family.aux.size, family.aux.power, shares[layout.aux] / max(shares.sum(), 1)
        )


def _with_internal_groups(block: GroupedBlock) -> list[Block]:
    groups = (Membership(block.index[f, f], own.reshape(-1, len(block))) for f, own in enumerate(block.designs))
    return [replace(block, groups=tuple(groups))]


def _precision(problem: GroupedProblem, centre: Centre) -> sparse.csr_array:
    """Minus the Hessian in the common parameters and b, without the effects' prior."""
    layout, pattern = problem.plain.layout, problem.pattern
    at, prior = RowsAt(problem.family, *layout.split(centre.common)), centre.marginal.prior.expand(centre.common)
    G = problem.reduce(partial(at.expansion, list(pattern.pairs), centre.effects))[2]
    own, crosses = problem.reduce(partial(at.cross, centre.effects))
    if prior.jacobian is not None:
        own = own + dense(gram(prior.jacobian, abs(prior.curvatures)))
    cross = sparse.csr_array(
        np.concatenate([part.transpose(2, 0, 1).reshape(-1, layout.size) for part in crosses.values()])
    )
    return sparse.block_array([[sparse.csr_array(own), cross.T], [cross, pattern.matrix(G)]], format="csr")


def _unknowns(problem: GroupedProblem, centre: Centre, cells: NDArray) -> tuple[list[Unknowns], Unknowns]:
    """The factors, and the coefficients with any cutpoints."""
    layout, pattern = problem.plain.layout, problem.pattern
    factors: list[Unknowns] = []
    for f, positions in pattern.positions.items():
        inverse, is_nested = (
            np.linalg.inv(centre.roots[f]),
            any(stage[0, 0] == positions[0, 0] for stage in pattern.stages),
        )
        is_nested &= all(factor.is_nested for factor in factors)
        factors.append(
            Unknowns(layout.size + positions.T, centre.effects[f].T, inverse.T @ inverse, cells[f], is_nested)
        )
    located = np.flatnonzero(layout.located)[:, None]
    return factors, Unknowns(located, np.zeros(located.shape), np.zeros((1, 1)), cells[-2], False)


def _variances(
    problem: GroupedProblem, centre: Centre, sizes: list[int], cells: NDArray
) -> tuple[sweep.Variances, NDArray]:
    """The kernel's record of φ, and the cell of each of its elements."""
    coordinates = centre.marginal.coordinates
    assert isinstance(coordinates, Logarithmic)
    values, shapes = np.zeros(cells[-1]), np.tile(np.array(Shape()), (cells[-1], 1))
    powers = np.concatenate([*(own.ravel() for own in coordinates.powers), [0.0]])
    for f, prior in enumerate(problem.priors):
        for i, (sd, unit) in enumerate(zip(prior.sds, prior.units)):
            cell, shape = cells[f] + i * (sizes[f] + 1), sd._shape()
            if prior.fixed[i]:
                values[cell] = np.log(coordinates.held[f][i])
            else:
                shapes[cell] = shape._replace(
                    centre=shape.centre / unit, scale=shape.scale / unit, rate=shape.rate * unit
                )
                powers[cell] = shape.power + 1  # with the logarithm's Jacobian
    factors, rows, columns = coordinates.entries
    cell_of_phi = cells[factors] + rows * np.take(sizes, factors) + columns
    values[cell_of_phi] = centre.phi
    table = prior_table(shapes.T, np.zeros(len(shapes)))
    return sweep.Variances(len(sizes), np.array(sizes), table.rows, values, powers, table.loop, table.data), cell_of_phi


def _shear(density: Native, thetas: int) -> NDArray:
    """How the noise's mean follows θ, where the sweep does not foresee it, as when the effects are skewed.

    The noise's own curvature is about the identity, so this is the mixed second derivative, averaged over its draws.
    """
    half = np.random.default_rng(0).standard_normal((SHEAR_PAIRS, density.size - thetas))
    shear = np.zeros((half.shape[1], thetas))
    for noise in (*half, *-half):
        for i, move in enumerate(SHEAR_STEP * np.eye(thetas)):
            (high, up), (low, down) = (density(np.r_[sign * move, noise]) for sign in (1, -1))
            if np.isfinite(high + low):
                shear[:, i] += (up - down)[thetas:] / (4 * SHEAR_PAIRS * SHEAR_STEP)
    return shear
