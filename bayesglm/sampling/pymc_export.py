"""The model that `GLM.to_pymc` hands out. PyMC is slow to import, so it is imported late."""

from typing import TYPE_CHECKING

import numpy as np

from bayesglm.errors import BayesGLMError
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.problem import Problem
from bayesglm.sampling.propriety import require_posterior

if TYPE_CHECKING:
    import pymc


def to_pymc(data: Observations, problem: Problem) -> "pymc.Model":
    from bayesglm.density.pymc_model import translate

    require_posterior(problem.prior, data)
    try:
        start = find_mode(problem, sampling=True).parameters
    except BayesGLMError:  # a model with no mode can still be inspected
        start = np.zeros(problem.layout.size) if problem.exact else problem.start
    return translate(data, problem.prior, problem.basis.aliased, problem.basis.parameters(start)).model
