"""Damped Newton's method, with quasi-Newton steps in between where a Hessian costs several gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import Objective, Point
from bayesglm.families import Family

TOLERANCE = 1e-12  # of the Newton decrement: the squared distance to the mode, in standard errors
LARGEST_LOG_STEP = 3.0
NEWTON_GAIN = 1000.0  # the factor by which a typical Newton step cuts the decrement


class Function(Protocol):
    @property
    def family(self) -> Family: ...
    def evaluate(self, parameters: NDArray) -> Point: ...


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
    start: NDArray | Point,
    *,
    tolerance: float = TOLERANCE,
    iterations: int = 200,
    held: NDArray | None = None,
    give_up: Callable[[NDArray], bool] = lambda _: False,
) -> Ascent:
    """Climb from `start`, keeping the linear combination `held` of the parameters as it is there."""
    with np.errstate(all="ignore"):
        point = start if isinstance(start, Point) else function.evaluate(start)
        step, previous = np.zeros_like(point.gradient), np.inf
        for _ in range(iterations if point.finite else 0):
            step = point.curvature.solve(point.gradient)
            if held is not None:
                along = point.curvature.solve(held)
                step -= along * (held @ step) / (held @ along)
            decrement = point.gradient @ step
            # Near the mode the decrement at least halves, until it is nothing but rounding error.
            if decrement < tolerance or 0.9 * previous < decrement < 1e-7:
                return Ascent(point, step, point.curvature.definite or held is not None)
            following = None
            if isinstance(function, Objective) and held is None and function.hessian_cost > 1 and decrement > 1e-4:
                reached = glide(function, point.parameters, point.curvature.solve, tolerance, point)
                following = None if reached is point.parameters else function.evaluate(reached)
            if following is None or not following.finite:
                following = _search(function, point, step, decrement)
            if following is None:
                return Ascent(point, step, decrement < _rounding(point))
            point, previous = following, decrement
            if give_up(point.parameters):
                break
        return Ascent(point, step, False)


def glide(
    objective: Objective,
    parameters: NDArray,
    solve: Callable[[NDArray], NDArray],
    tolerance: float = TOLERANCE,
    known: Point | None = None,
) -> NDArray:
    """Climb by BFGS steps from an old curvature, for as long as they gain more for their cost than Newton's would."""
    value, gradient = (known.value, known.gradient) if known else objective.gradient(parameters)
    history: list[tuple[NDArray, NDArray]] = []
    previous, worthwhile = np.inf, NEWTON_GAIN ** (1 / objective.hessian_cost)
    while True:
        step = _bfgs_step(gradient, history, solve)
        decrement = gradient @ step
        if not tolerance < decrement < previous / worthwhile or _longest(objective, step) < 1:
            return parameters
        if decrement < 1e-3 and decrement**2 / previous < 0.1 * tolerance and history:  # the step will be the last
            return parameters + step
        new_value, new_gradient = objective.gradient(parameters + step)
        change = gradient - new_gradient
        if not (new_value >= value - 1e-13 * abs(value) and 0 < change @ step < np.inf):
            return parameters
        history.append((step, change))
        parameters, value, gradient, previous = parameters + step, new_value, new_gradient, decrement


def _bfgs_step(gradient: NDArray, history: list[tuple[NDArray, NDArray]], solve: Callable[..., NDArray]) -> NDArray:
    if not history:
        return solve(gradient)
    *earlier, (step, change) = history
    share = (step @ gradient) / (step @ change)
    rest = _bfgs_step(gradient - share * change, earlier, solve)
    return rest + step * (share - (change @ rest) / (step @ change))


def _longest(function: Function, step: NDArray) -> float:
    """The share of a step that changes no positive `aux` by more than a moderate factor."""
    logged = function.family.aux.logged
    return LARGEST_LOG_STEP / abs(step[len(step) - len(logged) :][logged]).max(initial=LARGEST_LOG_STEP)


def _rounding(point: Point) -> float:
    """The decrement that the spacing of floating-point numbers alone can cause."""
    variances = point.curvature.root.variances if hasattr(point.curvature, "root") else np.inf
    return min(1e-29 * np.sum(point.parameters**2 / variances), 1e-2)


def _search(function: Function, point: Point, step: NDArray, decrement: float) -> Point | None:
    length = _longest(function, step)
    # A gain this small can be lost in the rounding of the value, so close to the mode the step is trusted.
    slack = 1e-13 * abs(point.value) + (1e-4 if decrement < 1e-4 else 0.0)
    if 1e-7 < decrement < 1e-2 and decrement < _rounding(point):
        return None
    for _ in range(60):
        trial = function.evaluate(point.parameters + length * step)
        if trial.finite and trial.value >= point.value + 1e-4 * length * decrement - slack:
            return trial
        length /= 2
        if length * decrement < 1e-11:
            break
    return None
