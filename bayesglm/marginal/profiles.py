"""The criterion along one learned scale, over its whole range, for a start and to find other maxima.

In the normal approximation at some solution, and with the other scales held, a term's coefficients have independent
combinations with the information d and the score c. The scale s then adds ½ Σ (c² s² / (1 + d s²) − log(1 + d s²)).
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.linalg.cholesky import Cholesky
from bayesglm.marginal.penalties import Penalties
from bayesglm.marginal.precision import Solution
from bayesglm.priors.distributions import log_density

POINTS = 80
REACH = 100.0  # the grid runs from where d s² is under its reciprocal for all, to where it is over this for all
NO_INFORMATION = 1e-11  # of the largest d
LEAST_SQUARES = 1e-12  # the share of the sum of squares that rounding may leave
CLEAR_GAIN = 0.05  # a point that is so much higher may lie beyond a valley that the approximation hides
MOST_EXCHANGED = 8  # scales; trying each pair of more would cost as much as the fit
RIVAL = 2.0  # a maximum that is lower by less may be the higher once the other parameters follow


class Proposal(NamedTuple):
    """The scales, to be multiplied by `stretch`, as are the other sds and that of the response."""

    scales: NDArray
    stretch: float


class Profile(NamedTuple):
    """At zero, on a grid, and at the present scale, in increasing order."""

    scales: NDArray
    present: int
    heights: NDArray
    squares: NDArray
    stretches: NDArray
    curvatures: NDArray  # as expected, in log s


class Profiles:
    """`degrees` are those of the residuals, if the response has a scale to be estimated; it is then profiled out."""

    def __init__(self, solution: Solution, penalties: Penalties, scales: NDArray, degrees: float | None) -> None:
        precision, p = solution.precision, len(solution.coef)
        self.term, self.degrees, self.standard = penalties.term, degrees, precision.roles.standard
        self.scales, self.squares = abs(scales), solution.squares
        units = penalties.units * (self.standard == penalties.penalized)  # without the coefficients that are held
        self.products = precision.products[:p, :p] * units * units[:, None]
        self.right = units * (solution.score + precision.products[:p, :p] @ (solution.coef * penalties.penalized))

    def _combinations(self, i: int) -> tuple[NDArray, NDArray]:
        """d and c²."""
        own, rest = self.term == i, self.term != i
        sds = np.append(self.scales, 1.0)[self.term[rest]]
        others = Cholesky(self.products[rest][:, rest] * sds * sds[:, None] + np.diag(self.standard[rest]))
        cross = sds[:, None] * self.products[rest][:, own]
        solved = others.solve(cross)
        d, vectors = np.linalg.eigh(self.products[own][:, own] - cross.T @ solved)
        informed = d > NO_INFORMATION * self.products.diagonal()[own].max()
        return d[informed], ((self.right[own] - (sds * self.right[rest]) @ solved) @ vectors[:, informed]) ** 2

    def along(self, i: int) -> Profile:
        (d, c2), grid = self._combinations(i), np.zeros(0)
        if len(d):
            grid = np.exp(np.linspace(-np.log(REACH * d[-1]), np.log(REACH * max(1 / d[0], *c2 / d**2)), POINTS) / 2)
        scales = np.sort(np.concatenate([[0.0, self.scales[i]], grid]))
        present, ratios = int(np.searchsorted(scales, self.scales[i])), scales[:, None] ** 2 * d
        left = (c2 / d / (1 + ratios)).sum(1)
        squares, stretches = self.squares + left - left[present], np.ones(len(scales))
        if self.degrees is not None:
            squares = np.maximum(squares, LEAST_SQUARES * squares[0])
            stretches = np.sqrt(squares / self.degrees)
        fit = squares if self.degrees is None else self.degrees * np.log(squares)
        heights, curvatures = -(fit + np.log1p(ratios).sum(1)) / 2, 2 * ((ratios / (1 + ratios)) ** 2).sum(1)
        return Profile(scales, present, heights, squares, stretches, curvatures)

    def sweep(self, penalties: Penalties) -> tuple[Proposal, NDArray]:
        """Move each scale in turn to the mode of its logarithm under its prior. Also gives the curvatures there."""
        curvatures, stretch = np.zeros(len(penalties)), 1.0
        for i, (prior, unit) in enumerate(zip(penalties.prior.sds, penalties.prior.units)):
            profile, shape = self.along(i), prior._shape()
            sds = unit * profile.scales * profile.stretches
            best = np.argmax(profile.heights + log_density(shape, sds)[0] + (shape.power + 1) * np.log(sds))
            self.scales[i], self.squares = profile.scales[best], profile.squares[best]
            curvatures[i], stretch = profile.curvatures[best], profile.stretches[best]
        return Proposal(self.scales, stretch), curvatures

    def nearest_peaks(self) -> NDArray:
        """For each scale, where the criterion stops rising if that one alone moves. It is often zero."""
        peaks = np.zeros(len(self.scales))
        for i, own in enumerate(map(self.along, range(len(peaks)))):
            rises = np.diff(own.heights) >= 0
            below, above = np.append(True, rises[: own.present]), np.append(rises[own.present :], False)
            point = np.flatnonzero(below)[-1]
            peaks[i] = own.scales[point + np.argmin(above) * (point == own.present)]
        return peaks

    def rivals(self) -> Iterator[Proposal]:
        """The other maxima along each scale that are nearly as high as the present one, or higher."""
        for i, scale in enumerate(self.scales):
            profile = self.along(i)
            heights, rises = profile.heights - profile.heights[profile.present], np.diff(profile.heights) > 0
            peaks = np.flatnonzero(np.append(True, rises) & np.append(~rises, True))
            valleys = 1 + np.flatnonzero(~rises[:-1] & rises[1:])
            apart = np.searchsorted(valleys, peaks) != np.searchsorted(valleys, profile.present)
            least = np.where(apart, -RIVAL, CLEAR_GAIN)
            for peak in peaks[(heights[peaks] > least) & (profile.scales[peaks] != scale)]:
                yield Proposal(self._moved(i, profile, peak).scales, profile.stretches[peak])
            if scale and rises[0] and heights[0] > -2 * RIVAL and 1 < len(self.scales) <= MOST_EXCHANGED:
                yield from self._moved(i, profile, 0)._exchanged(i, heights[0])

    def _moved(self, i: int, profile: Profile, point: int) -> "Profiles":
        other = copy(self)
        other.scales, other.squares = self.scales.copy(), profile.squares[point]
        other.scales[i] = profile.scales[point]
        return other

    def _exchanged(self, i: int, height: float) -> Iterator[Proposal]:
        """Zero may be a maximum for scale i only once the other curves have taken over what it explained."""
        state = self
        for j in (j for j in range(len(self.scales)) if j != i):
            profile = state.along(j)
            state = state._moved(j, profile, best := int(np.argmax(profile.heights)))
            height += profile.heights[best] - profile.heights[profile.present]
        profile = state.along(i)
        if height > -RIVAL and (profile.heights[profile.scales > 0][:1] < profile.heights[0]).all():
            yield Proposal(state.scales, profile.stretches[0])


def scale_curvature(solution: Solution, penalties: Penalties, scales: NDArray) -> NDArray:
    """Minus the Hessian in scales that are not zero. It is exact for a linear model, and else holds the weights.

    With F = I − Cov w, the slope in log s_j is |w_j|² − tr F_jj, and the variances s² have the curvature
    (w_j F_jk w_k − ½ |F_jk|²) / (s_j² s_k²).
    """
    precision, members = solution.precision, (penalties.term == np.arange(len(scales))[:, None]).astype(float)
    w = np.divide(solution.coef, precision.sds, out=0 * solution.coef, where=precision.sds != 0)
    F = np.eye(len(w)) - precision.coefficients.inverse()
    curvature = members @ (4 * F * w * w[:, None] - 2 * F**2) @ members.T - np.diag(members @ (w**2 - F.diagonal()))
    return curvature / scales / scales[:, None]
