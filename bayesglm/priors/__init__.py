"""Priors, as plain data. Pass them to `bayesglm.GLM` in a dict, keyed by coefficient, term or parameter.

Examples
--------
>>> import bayesglm as bg
>>> priors = {"income": bg.priors.Normal(0.5, 0.1), "sigma": bg.priors.HalfNormal(200), "*": "weak"}
>>> model = bg.GLM("foodexp ~ income", bg.datasets.load("engel"), priors=priors)
"""

from bayesglm.priors.distributions import (
    LKJ,
    Beta,
    Cauchy,
    Conjugate,
    Exponential,
    Fixed,
    Flat,
    Gamma,
    HalfCauchy,
    HalfNormal,
    Horseshoe,
    Normal,
    Prior,
    Ridge,
    StudentT,
)

__all__ = [
    "LKJ",
    "Beta",
    "Cauchy",
    "Conjugate",
    "Exponential",
    "Fixed",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "Horseshoe",
    "Normal",
    "Prior",
    "Ridge",
    "StudentT",
]
