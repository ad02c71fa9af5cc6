"""The residuals of a result."""

from numpy.typing import NDArray

from bayesglm.classical import residuals as classical
from bayesglm.results.trained import Trained


def residuals(model: Trained, parameters: NDArray, kind: str) -> NDArray:
    return classical.residuals(model.observations("residuals()"), parameters, kind)
