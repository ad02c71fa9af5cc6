"""Bayesian generalized linear models: R's numbers, and a posterior in about a second.

Examples
--------
>>> import bayesglm as bg
>>> model = bg.GLM("vote ~ selfLR + age + income", bg.datasets.load("anes96"), family="bernoulli")
>>> fit = model.fit()
>>> posterior = model.sample(seed=1)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesglm.errors import BayesGLMError, BayesGLMWarning, ConvergenceWarning, SeparationError
from bayesglm.version import __version__

__all__ = [
    "GLM",
    "BayesGLMError",
    "BayesGLMWarning",
    "ConvergenceWarning",
    "Diagnostics",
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

if TYPE_CHECKING:
    from bayesglm import datasets, families, priors
    from bayesglm.api.glm import GLM
    from bayesglm.api.results import Fit, Posterior, load
    from bayesglm.results.comparison import compare
    from bayesglm.sampling.diagnostics import Diagnostics
else:
    # Each name is imported at its first use, so that the command starts without waiting for pandas and SciPy.
    _HOMES = {
        "GLM": "api.glm",
        "Diagnostics": "sampling.diagnostics",
        "Fit": "api.results",
        "Posterior": "api.results",
        "compare": "results.comparison",
        "load": "api.results",
    }

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'bayesglm' has no attribute {name!r}")
        module = import_module(f"bayesglm.{_HOMES.get(name, name)}")
        return getattr(module, name) if name in _HOMES else module

    def __dir__() -> list[str]:
        return __all__
