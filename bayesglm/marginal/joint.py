"""Laplace's approximation to the integral over the effects and the coefficients together, and its exact gradient.

This is the REML of a model with penalized coefficients (Wood, 2011). For ML the mode is the same, and the unpenalized
coefficients are left out of the determinant. The fixed priors are part of the integrand.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import Objective, Point, PriorTerms
from bayesglm.linalg.matrices import NOWHERE, dense, gram, row_products
from bayesglm.marginal.laplace import MODE_TOLERANCE, Integral, near_pole
from bayesglm.marginal.passes import RowsAt
from bayesglm.marginal.pattern import ByFactor, sandwiched
from bayesglm.marginal.precision import Precision, Products, Roles, Solution
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.rows import THIRD_STEP, Slopes
from bayesglm.optimize.limits import reached
from bayesglm.optimize.members import Member
from bayesglm.optimize.newton import maximize
from bayesglm.priors.distributions import Shape, log_density


@dataclass(frozen=True, eq=False, kw_only=True)
class JointPeak(Point):
    """The integrand at some [v, w], with the expansion of the rows and the fixed priors in b and the common ones."""

    effects: NDArray  # b
    common: NDArray
    loglik: float
    on_effects: NDArray
    on_common: NDArray
    sums: Products

    @property
    def precision(self) -> Precision:
        assert isinstance(self.curvature, Precision)
        return self.curvature


@dataclass(frozen=True, eq=False)
class Integrand:
    """The log density of [v, w], given `aux` and the variances."""

    problem: GroupedProblem
    prior: PriorTerms
    origin: NDArray  # the common parameters where w is zero
    roots: ByFactor
    sds: NDArray
    roles: Roles

    def longest(self, step: NDArray) -> float:
        return 1.0

    def moved(self, z: NDArray) -> tuple[NDArray, NDArray]:
        """What [v, w] adds to b and to the common parameters."""
        pattern, common = self.problem.pattern, np.zeros(len(self.origin))
        common[: len(self.sds)] = self.sds * z[pattern.size :]
        return pattern.scaled(self.roots, z[: pattern.size]), common

    def standardized(self, on_effects: NDArray, on_common: NDArray) -> NDArray:
        """The transpose of that."""
        on_v = self.problem.pattern.scaled(self.roots, on_effects, transposed=True)
        return np.concatenate([on_v, self.sds * on_common[: len(self.sds)]])

    def precision(self, sums: Products) -> Precision:
        return Precision(self.problem.pattern, sums, self.roots, self.sds, self.roles)

    def evaluate(self, parameters: NDArray, expected: bool = False) -> JointPeak:
        problem, pattern, (b, common) = self.problem, self.problem.pattern, self.moved(parameters)
        common += self.origin
        at = RowsAt.of(self.prior.layout, common)
        of_rows = partial(at.joint_expansion, list(pattern.pairs), pattern.split(b), expected)
        loglik, (on_common, slopes), G, (own, crosses) = problem.reduce(of_rows, problem.columns.rows)
        prior, on_effects = self.prior.expand(common), pattern.join(slopes)
        if prior.jacobian is not None:
            own = own + dense(gram(prior.jacobian, prior.curvatures)) + np.diag(prior.diagonal)
        sums, on_common = Products(G, pattern.stacked(crosses, len(own)), own), on_common + prior.gradient
        pull = parameters.copy()
        pull[pattern.size :] *= self.roles.standard
        value = loglik + prior.value - pull @ pull / 2 if np.isfinite(own.sum()) else np.nan
        found = {"effects": b, "common": common, "on_effects": on_effects, "on_common": on_common, "sums": sums}
        gradient = self.standardized(on_effects, on_common) - pull
        return JointPeak(parameters, value, gradient, partial(self.precision, sums), loglik=loglik, **found)

    def predicted(self, last: JointPeak) -> NDArray:
        """The mode of the expansion at another peak, which costs no pass over the rows."""
        on_effects, on_common = last.sums.times(self.problem.pattern, last.effects, last.common - self.origin)
        return self.precision(last.sums).solve(
            self.standardized(last.on_effects + on_effects, last.on_common + on_common)
        )

    def nearest(self, effects: NDArray, coef: NDArray) -> NDArray:
        """[v, w] for these b and coefficients, as far as the sds allow."""
        pattern = self.problem.pattern
        v = pattern.scaled({f: np.linalg.pinv(self.roots[f]) for f in pattern.shapes}, effects)
        return np.concatenate([v, np.divide(coef, self.sds, out=0 * coef, where=self.sds != 0)])

    def trace(self, peak: JointPeak) -> tuple[NDArray, NDArray]:
        """The slopes of −½ log det H in b and in the common parameters, through the curvature of rows and priors."""
        problem, pattern, precision = self.problem, self.problem.pattern, peak.precision
        root, p = precision.integrated_root, len(self.sds)
        following = pattern.scaled(self.roots, -precision.explained[:, :p] @ root)
        columns = root, {f: following[own].swapaxes(1, 2) for f, own in pattern.positions.items()}
        at, C = RowsAt.of(self.prior.layout, peak.common), sandwiched(self.roots, precision.effects_inverse)
        of_rows = partial(at.joint_trace, pattern.split(peak.effects), C, *columns)
        on_common, slopes = Slopes(*problem.reduce(of_rows, problem.columns.rows))
        if len(prior := self.prior):
            step, values = THIRD_STEP * Shape(*prior.shapes).scale, prior.quantities(peak.common)
            up, down = (log_density(prior.shapes, values + sign * step)[2] for sign in (1, -1))
            spread = prior.linear[:, :p] @ root
            on_common = on_common - (row_products(spread, spread) * (up - down) / (4 * step)) @ prior.linear
        return pattern.join(slopes), on_common


class Joint:
    """It remembers the last mode, from which it finds the next in a step or two."""

    def __init__(self, problem: GroupedProblem, restricted: bool, prior: PriorTerms) -> None:
        self.problem, self.restricted, self.columns = problem, restricted, problem.columns
        self.prior, self.degrees = self.columns.prior(prior), problem.residual_df(restricted)
        self.objective = Objective(problem.plain.rows, prior, NOWHERE).holding(prior.layout.aux)
        self.held = self.objective.held[prior.layout.coef]  # the coefficients that stay as they are given
        self.missed: list[dict[Member, str]] = []  # for each call that found no mode but a part's limit
        self.poles = 0  # as in `Laplace`
        self.peak: JointPeak | None = None
        self.solution: Solution | None = None
        self._given: list[bytes] = []  # what the peak was found for

    def holding(self, positions: slice) -> "Joint":
        other = copy(self)
        other.objective, other.missed, other.peak = self.objective.holding(positions), [], None
        other.held = other.objective.held[: len(self.held)]
        return other

    @property
    def sharpest(self) -> float:
        return 1.0 if self.peak is None else self.peak.precision.diagonal.max()

    def integrand(self, common: NDArray, roots: ByFactor) -> Integrand:
        columns, p = self.columns, len(self.held)
        held, origin = columns.chosen(self.held), np.concatenate([columns.narrowed(common[:p] * self.held), common[p:]])
        standard = columns.penalties.penalized | held
        sds, roles = columns.penalties.sds(roots) * ~held, Roles(standard, standard | self.restricted)
        return Integrand(self.problem, self.prior, origin, roots, sds, roles)

    def _starts(self, integrand: Integrand, common: NDArray) -> Iterator[NDArray]:
        if (last := self.peak) is not None:
            yield integrand.predicted(last)
            yield integrand.nearest(last.effects, last.common[: len(integrand.sds)])
        yield integrand.nearest(np.zeros(self.problem.pattern.size), self.columns.narrowed(common[: len(self.held)]))

    def _find(self, integrand: Integrand, common: NDArray) -> JointPeak | None:
        p, size = len(integrand.sds), self.problem.pattern.size
        given = [own.tobytes() for own in (integrand.origin, *integrand.roots.values())]
        if self.peak is not None and given == self._given:
            return self.peak

        def limits(z: NDArray) -> dict[Member, str]:
            if not self.problem.family.parts:
                return {}
            coef = self.columns.widened((integrand.origin + integrand.moved(z)[1])[:p])
            return reached(self.problem.plain, self.objective, np.concatenate([coef, common[len(coef) :]]))

        for start in self._starts(integrand, common):
            ascent = maximize(integrand, start, tolerance=MODE_TOLERANCE, give_up=lambda z: bool(limits(z)))
            if ascent.converged and isinstance(peak := ascent.point, JointPeak):
                v, score = peak.parameters[:size], peak.on_common[:p]
                self.peak, self._given = peak, given
                self.solution = Solution(peak.common[:p], v, peak.precision, score, peak.loglik, self.degrees)
                return peak
        if found := limits(ascent.parameters):
            self.missed.append(found)
        return None

    def solve(self, common: NDArray, roots: ByFactor) -> Solution | None:
        """The coefficients among `common` serve as a start."""
        return self.solution if self._find(self.integrand(common, roots), common) else None

    def __call__(self, common: NDArray, roots: ByFactor) -> Integral | None:
        """The mode follows the parameters, and one solve for its adjoint carries every derivative through it."""
        integrand, pattern = self.integrand(common, roots), self.problem.pattern
        if (peak := self._find(integrand, common)) is None:
            return None
        if near_pole(self.problem.family, peak.precision.effects_inverse):
            self.poles += 1
            return None
        precision, z, p, size = peak.precision, peak.parameters, len(integrand.sds), pattern.size
        trace = integrand.trace(peak)
        adjoint = precision.solve(integrand.standardized(*trace) + peak.gradient)
        falls = peak.sums.times(pattern, *integrand.moved(adjoint))
        on_effects, on_common = peak.on_effects + trace[0] - falls[0], peak.on_common + trace[1] - falls[1]
        slopes, on_sds = precision.slopes()
        for f, own in pattern.positions.items():
            slopes[f] += on_effects[own] @ z[own].T + peak.on_effects[own] @ adjoint[own].T
        on_sds += on_common[:p] * z[size:] + peak.on_common[:p] * adjoint[size:]
        value = peak.value + precision.log_volume + self.restricted * self.problem.log_volume
        on_aux = self.problem.plain.layout.pack(aux=on_common[p:])
        return Integral(value, on_aux, slopes | self.columns.penalties.slopes(on_sds))
