"""A change of variables that makes a whitened posterior normal along the few directions in which it is skewed.

A rare level has a wall on one side and a long tail on the other. With unit directions as the rows of A, and z = A v,

    u = v + A⁺ (g(z) − z),

so that A u = g(z), and the rest of v is left alone. Each gₖ is an increasing cubic spline through the quantiles of the
density along its direction. The Jacobian, Π gₖ′(zₖ), is counted, so a poor fit costs speed and never accuracy.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm.sampling.kernel import driver
from bayesglm.sampling.kernel.driver import KNOT_SPACING
from bayesglm.sampling.kernel.kernel import Callback, Native
from bayesglm.sampling.kernel.native import compiled
from bayesglm.sampling.probes import Tails
from bayesglm.sampling.target import Density, values_at

KNOTS = KNOT_SPACING * np.arange(-9, 10)  # the splines are straight beyond them
REACH = np.r_[-(4.0 ** np.arange(5, -2, -1)), 0, 4.0 ** np.arange(-1, 6)]  # where a profile is first evaluated
# Then it is evaluated at the quantiles found so far. A chord underrates the tail at a wall, so they are first those of
# the density flattened by a temperature.
ROUNDS = (KNOTS[::3], 4.0), (KNOTS[::2], 2.0), (KNOTS, 1.0)
VANISHED = 25.0  # a fall of the log density; a tail that falls less within reach is too heavy to tabulate
FLOOR = 30.0  # any greater fall counts as this
NEARLY_LEVEL = 1e-12  # stands for a rise of zero, by which a quantile would be divided
APART = 0.25  # the least sine of a wall's angle with those before it
NEARLY_NORMAL = 11.3  # a fall at a probe that leaves nothing to gain
MOSTLY = 0.7  # the cosine within which two directions stand for the same skew
MOST_SKEWS = 40
TURNS, TURN_AT = 2, 2.0  # steps towards the greatest skew, and the distance at which it is measured
# From four coefficients of a uniform cubic B-spline to the powers of one piece.
POWERS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6


class Warp(NamedTuple):
    directions: NDArray  # A
    duals: NDArray  # the transpose of A⁺
    cubics: NDArray  # (directions, pieces, 4)

    def __call__(self, v: NDArray) -> NDArray:
        z, (count, pieces, _) = v @ self.directions.T, self.cubics.shape
        place = z / KNOT_SPACING + pieces / 2
        piece = np.clip(place, 0, pieces - 1).astype(int)
        c, t = self.cubics.reshape(-1, 4).T.take(piece + pieces * np.arange(count), axis=1), place - piece
        return v + (c[0] + t * (c[1] + t * (c[2] + t * c[3])) - z) @ self.duals

    def before(self, density: Density) -> Native:
        """The density of v, from that of u."""
        (count, size), pieces = self.directions.shape, self.cubics.shape[1]
        inner = density if isinstance(density, Native) else Callback(density, size)
        record = driver.Warped(
            inner.address, inner.record_address, count, self.directions, self.duals, pieces, self.cubics
        )
        return Native(compiled().warped_density.address, record, size, inner)


def fit_warp(density: Density, tails: Tails) -> Warp | None:
    """None where the posterior is nearly normal along every probe."""
    walls = _walls(tails)
    directions = np.vstack([walls, _skews(density, tails, np.linalg.qr(walls.T)[0].T)])
    if not len(directions):
        return None

    def profile(x: NDArray) -> NDArray:
        return values_at(density, (x[..., None] * directions[:, None]).reshape(x.size, -1)).reshape(x.shape)

    x = np.tile(REACH, (len(directions), 1))
    values = profile(x)
    is_light = values.max(1) - values[:, [0, -1]].max(1) > VANISHED
    for scores, temperature in ROUNDS:
        more = _quantiles(x, values, scores, temperature)
        x, values = np.hstack([x, more]), np.hstack([values, profile(more)])
    quantiles = _quantiles(x, values, KNOTS)
    is_usable = is_light & (np.diff(quantiles) > 0).all(1)
    duals = np.linalg.solve(directions @ directions.T, directions)
    return Warp(directions, duals, _cubics(np.where(is_usable[:, None], quantiles, KNOTS)))


def _walls(tails: Tails) -> NDArray:
    """The directions of those rows whose likelihood cuts the posterior off, less any that others shield.

    Walls enclose a polyhedron. Its faces are the corners among the points direction / distance, and the longest
    such point, with those before it projected out, is always a corner.
    """
    directions, nearness = tails.directions[tails.walls], tails.nearness[tails.walls]
    left, chosen = directions.copy(), []
    while (is_apart := (sines := np.linalg.norm(left, axis=1)) > APART).any():
        chosen.append(np.argmax(is_apart * sines * nearness))
        new = left[chosen[-1]] / sines[chosen[-1]]
        left -= np.outer(left @ new, new)
    return directions[chosen]


def _skews(density: Density, tails: Tails, basis: NDArray) -> NDArray:
    """Directions with a long tail, the longest first, at right angles to one another and to the rows of `basis`."""
    known, drops = len(basis), tails.drops.min(0)
    left = tails.directions[np.argsort(drops)[: np.sum(drops < NEARLY_NORMAL)]]
    left = left - left @ basis.T @ basis
    while len(left := left[(left**2).sum(1) > MOSTLY**2]) and len(basis) - known < MOST_SKEWS:
        direction = left[0] / np.linalg.norm(left[0])
        for _ in range(TURNS):
            # The even part of the gradient is the third derivative applied twice, so this is the power method.
            even = density(TURN_AT * direction)[1] + density(-TURN_AT * direction)[1]
            even -= basis @ even @ basis
            if abs(even @ direction) > MOSTLY * (length := np.linalg.norm(even)):
                direction = even / length
        basis = np.vstack([basis, direction])
        left = left[1:] - np.outer(left[1:] @ direction, direction)
    return basis[known:]


def _quantiles(x: NDArray, values: NDArray, scores: NDArray, temperature: float = 1.0) -> NDArray:
    """At normal `scores`, for each row's density, whose logarithm is taken as linear between the points."""
    line, order = np.arange(len(x))[:, None], np.argsort(x)
    x, values = x[line, order], np.fmax((values - values.max(1, keepdims=True)) / temperature, -FLOOR)[line, order]
    widths, rises = np.diff(x), np.diff(values)
    rises[rises == 0] = NEARLY_LEVEL
    masses = widths * np.exp(values[:, :-1]) * special.exprel(rises)
    ends = masses.cumsum(1)
    wanted = special.ndtr(scores) * ends[:, -1:]
    cell = line, (ends[:, None] < wanted[..., None]).sum(2)
    share = 1 - (ends[cell] - wanted) / masses[cell]
    return x[cell] + widths[cell] * np.log1p(share * np.expm1(rises[cell])) / rises[cell]


def _cubics(quantiles: NDArray) -> NDArray:
    """A B-spline increases if its coefficients do. Those added at each end make its outer pieces straight."""
    c, steps = quantiles.copy(), np.diff(quantiles)
    # At a knot it is off by a sixth of their second difference, which is undone as far as keeps their order.
    room = np.minimum(steps[:, :-1], steps[:, 1:]) / 3
    c[:, 1:-1] -= np.clip(np.diff(steps) / 6, -room, room)
    below, above = c[:, :1] - [2, 1] * np.diff(c[:, :2]), c[:, -1:] + [1, 2] * np.diff(c[:, -2:])
    cubics = np.lib.stride_tricks.sliding_window_view(np.hstack([below, c, above]), 4, axis=1) @ POWERS
    cubics[:, [0, -1], 2:] = 0  # where rounding left anything, since these pieces go on for ever
    return cubics
