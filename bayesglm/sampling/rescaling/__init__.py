"""Coordinates in which a posterior with group effects or learned scales is nearly a standard normal.

Centred effects make a funnel with their sd when the data is weak, and standardized ones when it is strong. Here the
effects and coefficients are sampled relative to their normal approximation given θ, which is φ and any dispersion.
u holds θ, whitened by the curvature of its marginal, and then the noise of `kernel.sweep`.

`centre` finds where the posterior lies, with `horseshoe` for the one prior that has no mode. `system` gives the normal
equations there, `stages` eliminates them, and `stretch` corrects what that leaves out. `cells` holds the scales,
and `rows` the density that the sweep calls.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.linalg.root import Root
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.sampling import probes
from bayesglm.sampling.kernel import sweep
from bayesglm.sampling.kernel.kernel import Native
from bayesglm.sampling.kernel.native import compile_function
from bayesglm.sampling.rescaling.cells import Cells
from bayesglm.sampling.rescaling.centre import find_centre
from bayesglm.sampling.rescaling.rows import GroupedRows
from bayesglm.sampling.rescaling.stages import as_record, eliminate
from bayesglm.sampling.rescaling.stretch import find_stretch
from bayesglm.sampling.rescaling.system import System
from bayesglm.sampling.whitening import Whitening

FILL_PER_ROW, FREE_FILL = 2, 20_000  # products that a crossed factor may add to a sweep
PIECE = 2_000_000  # values of the draws that are transformed at once


class Point(NamedTuple):
    """What some u stand for. The first axis runs over them."""

    w: NDArray
    roots: ByFactor
    log_scales: NDArray
    log_jacobian: NDArray  # from u to the common parameters, φ and v = Λ⁻¹ b, up to a constant


class Rescaling:
    """w holds the changes from the centre: the common parameters' in `whitening`, and then the effects'."""

    def __init__(self, problem: GroupedProblem) -> None:
        nearby, centre = find_centre(problem)
        self.problem, self.centre, self.cells = problem, centre, Cells(problem, centre)
        layout, pattern, system = problem.plain.layout, problem.pattern, System(self.cells)
        self.rows = GroupedRows.of(problem, centre)
        dispersion, budget = self.rows.dispersion(centre.common), max(FILL_PER_ROW * problem.rows.n, FREE_FILL)
        precision = system.precision(nearby, dispersion.shares * dispersion.powers)
        stages, root = eliminate(precision, system.order, system.followed, layout.size, budget)
        self.whitening = Whitening(centre.common, Root.of(system.units[:, None] * root))
        self.inner = self.rows.density(self.whitening, centre.marginal.prior, pattern.size)
        variances, noises = self.cells.variances(), sum(stage.k * stage.levels for stage in stages)
        self.thetas, self.size = len(centre.theta), len(centre.theta) + noises
        own = [stage.first + j for stage in reversed(stages) if not stage.prior for j in range(stage.levels)]
        self._coefficients, self._unpenalized = self.thetas + np.array(own, int), system.unpenalized  # in u, and in w
        placed = np.r_[np.arange(layout.size), self.inner.size + self.cells.of_phi][centre.theta]
        to_theta = sparse.eye_array(self.inner.size + variances.cells, format="csc")[:, placed] @ centre.theta_root
        record = sweep.Sweep(
            warp=sweep.Warp(self.thetas, *centre.warps),
            linear_map=as_record(sparse.block_diag([to_theta, sparse.eye_array(noises)])),
            stretch=sweep.Stretch(),
            variances=variances,
            horseshoe_count=len(centre.horseshoes),
            horseshoes=self.cells.horseshoes,
            dispersion=dispersion,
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
        w, cells = np.split(out, [self.inner.size], axis=1)
        return Point(w, self.cells.roots(cells), self.cells.log_scales(cells), log_jacobian)

    def parameters(self, u: NDArray) -> NDArray:
        """The result's parameters, for each row of u."""
        parameters, step = np.empty((len(u), self.problem.layout.size)), PIECE // self.size + 1
        for start in range(0, len(u), step):
            self._fill(parameters[start : start + step], u[start : start + step])
        return parameters

    def _fill(self, parameters: NDArray, u: NDArray) -> None:
        problem, layout, (w, roots, log_scales, _) = self.problem, self.problem.layout, self.point(u)
        common, changes = np.split(w, [problem.plain.layout.size], axis=1)
        changes += problem.pattern.join(self.centre.effects)
        parameters[:, layout.common] = problem.plain.basis.parameters(self.whitening.parameters(common))
        parameters[:, layout.slices["scales"]] = log_scales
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
            u[:, self._coefficients] = points[:, self._unpenalized]
            return u[u.any(1)]

        def drops(points: NDArray) -> NDArray:
            sides = [self.target(u)[0] - self.target.values(u + points) for u in (self._typical, -self._typical)]
            return np.nan_to_num(np.mean(sides, axis=0), nan=np.inf)

        root = self.whitening.root.panel * np.isin(np.arange(plain.layout.size), self._unpenalized)
        of_parameters, of_rows = map(as_noise, probes.tail_probes(plain, Whitening(self.centre.common, Root.of(root))))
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
