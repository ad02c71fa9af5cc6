"""Damped Newton's method. It knows a function by its value, gradient and curvature alone.

Progress is measured by the Newton decrement gᵀH⁻¹g: the squared distance to the mode, in standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import Point
from bayesglm.linalg.cholesky import Cholesky

TOLERANCE = 1e-12  # a millionth of a standard error, after which one more step is taken unchecked
NOISE = 1e-7  # a decrement under this that no longer falls is rounding error; a true one at least halves
STALLED = 0.9  # of the previous decrement
TRUSTED = 1e-4  # the gain of a smaller step can be lost in the rounding of the value, so it is not checked
COARSEST = 1e-2  # however coarse the floating-point numbers are, the estimate is within a tenth of a standard error
SPACING = 1e-29  # the square of about 15 steps between neighbouring doubles, relative to their size
VALUE_ROUNDING = 1e-13  # of a sum over many rows, relative to it
ARMIJO = 1e-4  # the share of the predicted gain that a step must achieve
SMALLEST_GAIN = 1e-11  # a line search gives up when it predicts less
HALVINGS = 60
STUCK = 1e-6  # a step that gains less than this share of its promise, and only by rounding, ends the climb


class Function(Protocol):
    def evaluate(self, parameters: NDArray) -> Point: ...

    def longest(self, step: NDArray) -> float:
        """The share of a step that is worth trying."""


@dataclass(frozen=True, eq=False)
class Ascent:
    point: Point  # the last one evaluated
    step: NDArray  # from there to the mode
    converged: bool

    @property
    def parameters(self) -> NDArray:
        return self.point.parameters + self.step if self.converged else self.point.parameters


def maximize(
    function: Function,
    start: NDArray,
    *,
    tolerance: float = TOLERANCE,
    iterations: int = 200,
    held: NDArray | None = None,
    give_up: Callable[[NDArray], bool] = lambda _: False,
    shortcut: Callable[[Point], NDArray] | None = None,
) -> Ascent:
    """Climb from `start`, keeping the linear combination `held` of the parameters as it is there.

    A `shortcut` is a cheaper way up from a point. Where it does not move, Newton's own step is taken.
    """
    with np.errstate(all="ignore"):
        point = function.evaluate(start)
        step, previous = np.zeros_like(point.gradient), np.inf
        for _ in range(iterations if point.finite else 0):
            step = point.curvature.solve(point.gradient)
            if held is not None:
                along = point.curvature.solve(held)
                step -= along * (held @ step) / (held @ along)
            decrement = point.gradient @ step
            if decrement < tolerance or STALLED * previous < decrement < NOISE:
                return Ascent(point, step, point.curvature.definite or held is not None)
            if shortcut and decrement > TRUSTED and (higher := shortcut(point)) is not point.parameters:
                point, previous = function.evaluate(higher), decrement
                if not point.finite or give_up(higher):
                    break
                continue
            unresolved = NOISE < decrement < COARSEST and decrement < _resolution(point)
            if unresolved or (following := _line_search(function, point, step, decrement)) is None:
                return Ascent(point, step, decrement < min(_resolution(point), COARSEST))
            if following.value - point.value <= VALUE_ROUNDING * abs(point.value) < STUCK * (decrement - COARSEST):
                break
            point, previous = following, decrement
            if give_up(point.parameters):
                break
        return Ascent(point, step, False)


def _resolution(point: Point) -> float:
    """The decrement that the spacing of floating-point numbers alone can cause."""
    curvature = point.curvature
    return SPACING * abs(curvature.diagonal) @ point.parameters**2 if isinstance(curvature, Cholesky) else 0.0


def _line_search(function: Function, point: Point, step: NDArray, decrement: float) -> Point | None:
    length = min(function.longest(step), point.reach(step) if point.reach else 1.0)
    slack = VALUE_ROUNDING * abs(point.value) + (TRUSTED if decrement < TRUSTED else 0.0)
    for _ in range(HALVINGS):
        trial = function.evaluate(point.parameters + length * step)
        if trial.finite and trial.value >= point.value + ARMIJO * length * decrement - slack:
            return trial
        length /= 2
        if length * decrement < SMALLEST_GAIN:
            break
    return None
