"""Link functions, and the maps from the linear predictor to a family's own parameter that families share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import exp, expm1, log, maximum, where
from scipy import special

from bayesglm.families.special import Real

Reparametrization = Callable[[Real], tuple[Real, Real, Real]]  # η ↦ a family's parameter, and two derivatives


@dataclass(frozen=True)
class Link:
    """The map between the mean and the linear predictor."""

    name: str
    of_mean: Callable[[Real], Real]
    inverse: Callable[[Real], Real]
    symbolic: Callable[[Any, Any], Any]  # the inverse, from `pymc.math` and a tensor
    has_units: bool = False  # whether η changes scale with the units of the response
    ratio: str = ""  # what exp(coefficient) is called


def _softmax(eta: Real) -> Real:
    return special.softmax(np.concatenate([eta, np.zeros_like(eta[:1])]), axis=0)


def _symbolic_softmax(math: Any, eta: Any) -> Any:
    return math.softmax(math.concatenate([eta, math.zeros_like(eta[:, :1])], axis=1), axis=1)


LINKS = {
    link.name: link
    for link in (
        Link("identity", np.positive, np.positive, lambda _, eta: eta, has_units=True),
        Link("log", np.log, np.exp, lambda math, eta: math.exp(eta), ratio="ratio"),
        Link("inverse", np.reciprocal, np.reciprocal, lambda _, eta: 1 / eta, has_units=True),
        Link("inverse_squared", lambda mu: mu**-2.0, lambda eta: eta**-0.5, lambda _, eta: eta**-0.5, has_units=True),
        Link("sqrt", np.sqrt, np.square, lambda _, eta: eta * abs(eta), has_units=True),
        Link("logit", special.logit, special.expit, lambda math, eta: math.sigmoid(eta), ratio="odds ratio"),
        Link("probit", special.ndtri, special.ndtr, lambda math, eta: math.erfc(-eta / np.sqrt(2)) / 2),
        Link(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            lambda eta: -np.expm1(-np.exp(eta)),
            lambda math, eta: math.exp(math.log1mexp(-math.exp(eta))),
            ratio="hazard ratio",
        ),
        Link("softmax", lambda mu: np.log(mu[:-1] / mu[-1]), _softmax, _symbolic_softmax, ratio="odds ratio"),
    )
}


def unchanged(eta: Real) -> tuple[Real, Real, Real]:
    return eta, 1.0, 0.0


def negated(eta: Real) -> tuple[Real, Real, Real]:
    return -eta, -1.0, 0.0


def logit_of_probit(eta: Real) -> tuple[Real, Real, Real]:
    """logit Φ(η), from the scaled tail so that neither end underflows."""
    scaled_tail = 0.5 * special.erfcx(abs(eta) * 0.7071067811865476)
    bulk = 1 - scaled_tail * exp(-0.5 * eta * eta)
    reciprocal = 1 / (scaled_tail * bulk)
    slope = 0.3989422804014327 * reciprocal
    sign = where(eta < 0, -1.0, 1.0)
    logit = sign * (log(bulk * bulk * reciprocal) + 0.5 * eta * eta)
    return logit, slope, slope * (sign * slope * (2 * bulk - 1) - eta)


def logit_of_cloglog(eta: Real) -> tuple[Real, Real, Real]:
    """logit(1 − exp(−exp η)). The bounds on the hazard only keep it representable: no probability is clipped."""
    hazard = exp(-maximum(-maximum(eta, -300.0), -300.0))
    probability = -expm1(-hazard)
    slope = hazard / probability
    logit = where(eta < -300, eta, hazard + log(probability))
    return logit, slope, slope * (1 - slope * (1 - probability))


TO_LOGIT: dict[str, Reparametrization] = {"logit": unchanged, "probit": logit_of_probit, "cloglog": logit_of_cloglog}
