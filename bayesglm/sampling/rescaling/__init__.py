"""Coordinates in which a posterior with group effects is nearly a standard normal.

Centred effects make a funnel with their sd when the data is weak, and standardized ones when it is strong. Here the
effects and coefficients are sampled relative to their normal approximation given θ, which is φ and any dispersion.
u holds θ, whitened by the curvature of its marginal, and then the noise of `kernel.sweep`.

`centre` finds where the posterior lies, `stages` eliminates the effects there, `stretch` corrects what that leaves out,
and `rows` gives the density that the sweep calls.
"""

from functools import cached_property, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.linalg.matrices import dense, gram
from bayesglm.linalg.root import Root
from bayesglm.marginal.coordinates import Logarithmic
from bayesglm.marginal.laplace import RowsAt
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.priors.distributions import Shape
from bayesglm.sampling import probes
from bayesglm.sampling.kernel import sweep
from bayesglm.sampling.kernel.kernel import Native, prior_table
from bayesglm.sampling.kernel.native import compile_function
from bayesglm.sampling.rescaling.centre import Centre, find_centre
from bayesglm.sampling.rescaling.rows import GroupedRows
from bayesglm.sampling.rescaling.stages import Unknowns, as_record, eliminate
from bayesglm.sampling.rescaling.stretch import find_stretch
from bayesglm.sampling.whitening import Whitening

FILL_PER_ROW, FREE_FILL = 2, 20_000  # products that a crossed factor may add to a sweep
PIECE = 2_000_000  # values of the draws that are transformed at once


class Point(NamedTuple):
    """What some u stand for. The first axis runs over them."""

    w: NDArray
    roots: ByFactor
    log_jacobian: NDArray  # from u to the common parameters, φ and v = Λ⁻¹ b, up to a constant


class Rescaling:
    """w holds the changes from the centre: the common parameters' in `whitening`, and then the effects'."""

    def __init__(self, problem: GroupedProblem) -> None:
        nearby, centre = find_centre(problem)
        self.problem, self.centre = problem, centre
        layout, pattern = problem.plain.layout, problem.pattern
        sizes = [*(k for k, _ in pattern.shapes.values()), 1]  # the coefficients' Λ is a constant, 1
        self.cells = np.cumsum([0, *np.square(sizes)])
        self.rows = GroupedRows.of(problem, centre)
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
        record = sweep.Sweep(
            warp=sweep.Warp(self.thetas, abs(centre.skews), centre.skews),
            linear_map=as_record(sparse.block_diag([to_theta, sparse.eye_array(noises)])),
            stretch=sweep.Stretch(),
            variances=variances,
            horseshoe_count=0,
            horseshoes=[],
            dispersion=self.rows.dispersion(centre.common),
            stage_count=len(stages),
            stages=stages,
            kept=sum(map(sweep.kept_size, stages)),
            widest=max(stage.k**2 * stage.levels for stage in stages),
            inner_size=self.inner.size,
            inner=self.inner.address,
            inner_record=self.inner.record_address,
        )
        self.target = Native(compile_function(sweep.log_density).address, record, self.size, self.inner)
        if len(pattern.shapes) > 1:
            self.target = self.target.changed(stretch=find_stretch(self.target, self.thetas))

    def point(self, u: NDArray) -> Point:
        out = np.empty((len(u), self.inner.size + self.target.record.variances.cells))
        log_jacobian = self.target.changed(inner=0).fill(u, out)
        w, *cells = np.split(out, self.inner.size + self.cells[:-1], axis=1)
        roots = {f: cells[f].reshape(len(u), k, k) for f, (k, _) in self.problem.pattern.shapes.items()}
        return Point(w, roots, log_jacobian)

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

    @cached_property
    def _typical(self) -> NDArray:
        """A point with θ and the coefficients' noise at the centre, and a draw of the rest inside the link's domain."""
        u = np.random.default_rng(0).standard_normal(self.size)
        u[: self.thetas] = u[self._coefficients] = 0
        while not np.isfinite(self.target.values(np.array([u, -u])).sum()) and u.any():
            u /= 2
        return u

    def tail_drops(self) -> list[NDArray]:
        """The log density's falls far out along θ and the coefficients, and along the rows, as in `probes`."""
        plain = self.problem.plain

        def as_noise(points: NDArray) -> NDArray:
            u = np.zeros((len(points), self.size))
            u[:, self._coefficients] = points[:, plain.layout.located]
            return u[u.any(1)]

        def drops(points: NDArray) -> NDArray:
            sides = [self.target(u)[0] - self.target.values(u + points) for u in (self._typical, -self._typical)]
            return np.nan_to_num(np.mean(sides, axis=0), nan=np.inf)

        of_parameters, of_rows = map(as_noise, probes.tail_probes(plain, self.whitening))
        return [drops(np.vstack([probes.far_along(np.eye(self.thetas, self.size)), of_parameters])), drops(of_rows)]

    def require_precision(self) -> float:
        """The density's rounding error. It is measured off the centre, where effects and coefficients cancel in η."""
        return probes.require_precision(
            self.target.values(self._typical + probes.rounding_probes(self.size)), self.whitening
        )

    def eta(self, w: NDArray) -> NDArray:
        """For the merged rows, with their effects."""
        size = self.whitening.root.size
        coef = self.problem.plain.layout.read("coef", self.whitening.parameters(w[:size]))
        return self.rows.moved(w[size:]).eta(coef)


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
        inverse = np.linalg.inv(centre.roots[f])
        is_nested = all(
            pattern.meetings[pair].shape[1] == pattern.shapes[pair[0]][1] for pair in combinations(range(f + 1), 2)
        )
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
