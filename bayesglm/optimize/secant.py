"""BFGS steps from an old Hessian, where a new one costs several gradients."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import Objective, Point
from bayesglm.optimize.newton import TOLERANCE, VALUE_ROUNDING

COSTLY = 2_000_000  # multiplications in a Hessian; with fewer, a pass costs about the same whatever it computes
NEWTON_GAIN = 1000.0  # the factor by which a typical Newton step cuts the decrement


def hessian_cost(objective: Objective) -> float:
    """Roughly, in gradients. Rows that are loaded in each pass cost the same for both."""
    size = objective.layout.size - objective.family.mean_width * len(objective.diagonal)
    return 2 + size / 10 if objective.explicit and objective.rows.is_held and objective.rows.n * size**2 > COSTLY else 1


def secant_steps(objective: Objective, start: NDArray | Point, solve: Callable[[NDArray], NDArray]) -> NDArray:
    """Climb for as long as that gains more for its cost than Newton's method would."""
    x = start.parameters if isinstance(start, Point) else start
    value, gradient = (start.value, start.gradient) if isinstance(start, Point) else objective.gradient(x)
    previous, worthwhile = np.inf, NEWTON_GAIN ** (1 / hessian_cost(objective))
    while TOLERANCE < (decrement := gradient @ (step := solve(gradient))) < previous / worthwhile:
        if objective.longest(step) < 1 or objective.reach(x, step) < 1:
            break
        if previous < np.inf and decrement**2 / previous < TOLERANCE / 10:  # at this rate the step is the last
            return x + step
        higher, slope = objective.gradient(x + step)
        if not (higher >= value - VALUE_ROUNDING * abs(value) and 0 < (gradient - slope) @ step < np.inf):
            break
        solve = partial(_updated, solve, step, gradient - slope)
        x, value, gradient, previous = x + step, higher, slope, decrement
    return x


def _updated(solve: Callable[[NDArray], NDArray], step: NDArray, change: NDArray, gradient: NDArray) -> NDArray:
    """Solve with the BFGS update of a curvature, which takes `change` in the gradient to `step`."""
    share = (step @ gradient) / (step @ change)
    rest = solve(gradient - share * change)
    return rest + step * (share - (change @ rest) / (step @ change))
