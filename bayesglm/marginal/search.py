"""The climb to the marginal mode.

A Hessian costs a gradient for each parameter, so Newton's method is given one that secant updates keep current. Only
the columns of the variances are differenced at first; the coefficients' are close to the Laplace approximation's own.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import Point
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.marginal.laplace import MOST_MISSES
from bayesglm.marginal.objective import Marginal
from bayesglm.optimize.newton import COARSEST, maximize

DIFFERENCE = 3e-4  # standard errors; the forward difference errs by about as much, and the gradient's noise by less
FLAT = (
    1e-3  # the curvature, in `Marginal.phi_scales` or else standard errors, below which a direction is not determined
)
NOISY_STEP = 4.0  # times the root of the gradient's rounding error, since third derivatives are small
ROUNDINGS = 30.0  # a step or a gain under so many rounding errors tells nothing
COLLINEAR = 1e-8  # the least share of its curvature that a combination of coefficients is taken to keep
DAMPING = 0.2  # Powell's: a secant update may cut the curvature along a step to this share, and no further
ESCAPES = 0.5 ** np.arange(8)  # lengths of the steps that are tried away from a saddle
GAIN = 1e-7  # that such a step must bring


class Summit(NamedTuple):
    x: NDArray
    value: float
    gradient: NDArray
    curvature: NDArray  # minus the Hessian, or an approximation
    converged: bool


class Secant:
    """A marginal for `maximize`, whose curvature is updated by BFGS at each point that the climb accepts."""

    def __init__(self, marginal: Marginal, start: Summit) -> None:
        self.marginal, self.last = marginal, start

    def evaluate(self, parameters: NDArray) -> Point:
        known = parameters is self.last.x and np.isfinite(self.last.value)
        value, gradient = (self.last.value, self.last.gradient) if known else self.marginal.gradient(parameters)
        return Point(parameters, value, gradient, partial(self._accept, parameters, value, gradient))

    def longest(self, step: NDArray) -> float:
        return self.marginal.longest(self.last.x, step)

    def _accept(self, x: NDArray, value: float, gradient: NDArray) -> Cholesky:
        B, step, change = self.last.curvature, x - self.last.x, self.last.gradient - gradient
        expected = B @ step
        if step @ expected > (ROUNDINGS * self.marginal.rounding(x, value)) ** 2:
            if step @ change < DAMPING * step @ expected:
                change = expected + (change - expected) * (1 - DAMPING) / (1 - step @ change / (step @ expected))
            B = B + np.outer(change, change) / (step @ change) - np.outer(expected, expected) / (step @ expected)
        self.last = Summit(x, value, gradient, B, False)
        return Cholesky(B)


def climb(
    marginal: Marginal, start: Summit, tolerance: float, give_up: Callable[[NDArray], bool] = lambda _: False
) -> Summit:
    """A `start` whose value is NaN is evaluated first."""
    values, vectors, scales = spectrum(marginal, start)
    sizes = (vectors * np.maximum(abs(values), FLAT)) @ vectors.T
    secant = Secant(marginal, start._replace(curvature=sizes / scales / scales[:, None]))
    tolerance, most = attainable(marginal, start, tolerance), marginal.poles + MOST_MISSES
    ascent = maximize(secant, start.x, tolerance=tolerance, give_up=lambda x: give_up(x) or marginal.poles >= most)
    point = ascent.point
    return Summit(point.parameters, point.value, point.gradient, secant.last.curvature, ascent.converged)


def attainable(marginal: Marginal, summit: Summit, tolerance: float) -> float:
    """The `tolerance` for a decrement, or the least gain that a line search can tell from rounding if that is more."""
    return float(np.fmax(tolerance, np.minimum(ROUNDINGS * marginal.rounding(summit.x, summit.value), COARSEST)))


def scales_of(marginal: Marginal, summit: Summit) -> NDArray:
    """Each parameter's standard error given the others, or a large change in it if that is less."""
    scales = 1 / np.sqrt(np.maximum(abs(np.diag(summit.curvature)), 1e-300))
    scales[marginal.is_logged] = np.minimum(scales[marginal.is_logged], 1.0)
    scales[marginal.is_phi] = np.minimum(scales[marginal.is_phi], marginal.phi_scales(summit.x))
    return scales


def spectrum(marginal: Marginal, summit: Summit) -> tuple[NDArray, NDArray, NDArray]:
    """The eigenvalues and vectors of the curvature, with each parameter measured in its scale, and those scales."""
    scales = scales_of(marginal, summit)
    return *np.linalg.eigh(summit.curvature * scales * scales[:, None]), scales


def steps_of(marginal: Marginal, summit: Summit) -> NDArray:
    """A step (x, x) for each parameter's difference.

    A forward difference is best near the root of the gradient's rounding error. The coefficients step along their
    uncorrelated combinations, or collinearity would multiply that error.
    """
    steps, own = np.diag(scales_of(marginal, summit)), np.ix_(marginal.is_coef, marginal.is_coef)
    values, vectors = np.linalg.eigh(steps[own] @ summit.curvature[own] @ steps[own])
    steps[own] = steps[own] @ (vectors / np.sqrt(np.maximum(abs(values), COLLINEAR))) @ vectors.T
    return steps * max(DIFFERENCE, NOISY_STEP * np.sqrt(marginal.rounding(summit.x, summit.value)))


def evaluated(marginal: Marginal, summit: Summit) -> Summit:
    """With its value and gradient, if the value is NaN."""
    if not np.isnan(summit.value):
        return summit
    value, gradient = marginal.gradient(summit.x)
    return summit._replace(value=value, gradient=gradient)


def measured(marginal: Marginal, summit: Summit, chosen: NDArray, observe: Callable[[], None] = lambda: None) -> Summit:
    """With the `chosen` rows and columns of the curvature from differences. `observe` is called after each step."""
    if not chosen.any():
        return summit
    summit = evaluated(marginal, summit)
    steps = steps_of(marginal, summit)
    falls = summit.curvature @ steps
    for i in np.flatnonzero(chosen):
        fall = summit.gradient - marginal.gradient(summit.x + steps[:, i])[1]
        falls[:, i] = np.where(np.isfinite(fall), fall, falls[:, i])
        observe()
    columns, back = steps.T @ falls, np.linalg.inv(steps)
    columns[np.ix_(chosen, ~chosen)] = columns[np.ix_(~chosen, chosen)].T
    return summit._replace(curvature=back.T @ (columns + columns.T) @ back / 2)


def escape(marginal: Marginal, summit: Summit) -> Summit | None:
    """A higher point, if this one is a saddle. The gradient always vanishes at an sd of zero, so it often may be."""
    values, vectors, scales = spectrum(marginal, summit)
    if not len(values) or values[0] > -FLAT:
        return None
    direction = vectors[:, 0] * scales * (1 if vectors[:, 0] * scales @ summit.gradient >= 0 else -1)
    for length in ESCAPES:
        value, gradient = marginal.gradient(x := summit.x + length * direction)
        if value > summit.value + GAIN:
            return Summit(x, value, gradient, summit.curvature, False)
    return None


def inverse_root(marginal: Marginal, summit: Summit) -> NDArray:
    """The root (x, directions) of the inverse curvature, within the directions that the data determines."""
    values, vectors, scales = spectrum(marginal, summit)
    kept = ~_is_flat(marginal, values, vectors)
    return scales[:, None] * vectors[:, kept] / np.sqrt(abs(values[kept]))


def flat_directions(marginal: Marginal, summit: Summit) -> NDArray:
    """The others (x, directions), each as long as the variances' own scales allow."""
    values, vectors, scales = spectrum(marginal, summit)
    directions = scales[:, None] * vectors[:, _is_flat(marginal, values, vectors)]
    lengths = abs(directions[marginal.is_phi] / marginal.phi_scales(summit.x)[:, None]).max(0, initial=0)
    return directions[:, lengths > FLAT] / lengths[lengths > FLAT]


def _is_flat(marginal: Marginal, values: NDArray, vectors: NDArray) -> NDArray:
    """Nearly collinear coefficients have a small eigenvalue too, which is real."""
    return (values < FLAT) & ((vectors[marginal.is_coef] ** 2).sum(0) < 0.5)
