"""Evaluating a PyMC model at a point, without compiling it."""

import numpy as np
import pytensor
from pytensor.compile.mode import Mode

INTERPRETED = Mode(linker="py", optimizer=None)


def evaluator(model, outputs):
    """The outputs as a function of one vector of all the free variables, and the initial point as such a vector."""
    start = [model.initial_point()[variable.name] for variable in model.value_vars]
    function = pytensor.function(model.value_vars, outputs, mode=INTERPRETED, on_unused_input="ignore")
    ends = np.cumsum([own.size for own in start])[:-1]

    def evaluate(x):
        return function(*(part.reshape(own.shape) for part, own in zip(np.split(x, ends), start)))

    return evaluate, np.hstack([own.ravel() for own in start])


def log_volume(function, x, step=1e-5):
    return np.linalg.slogdet([(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))])[1]
