"""Bayesian generalized linear models: R's numbers, and a posterior in about a second.

Examples
--------
>>> import bayesglm as bg
>>> model = bg.GLM("vote ~ selfLR + age + income", bg.datasets.load("anes96"), family="bernoulli")
>>> fit = model.fit()
>>> posterior = model.sample(seed=1)
"""

from bayesglm import datasets, families, priors
from bayesglm.errors import BayesGLMError, BayesGLMWarning, ConvergenceWarning, SeparationError
from bayesglm.model import GLM
from bayesglm.results.comparison import compare
from bayesglm.results.fit import Fit
from bayesglm.results.posterior import Posterior
from bayesglm.results.storage import load
from bayesglm.version import __version__

__all__ = [
    "GLM",
    "BayesGLMError",
    "BayesGLMWarning",
    "ConvergenceWarning",
    "Fit",
    "Posterior",
    "SeparationError",
    "__version__",
    "compare",
    "datasets",
    "families",
    "load",
    "priors",
]
