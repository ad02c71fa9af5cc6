"""The links of a user's family, which follow from its cumulants and the range of its mean."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy import exp

from bayesglm.errors import BayesGLMError
from bayesglm.families.links import LINKS, Link, Reparametrization, negated, unchanged
from bayesglm.families.special import Real, logistic

STEP = 1e-5  # of η on a log or logit scale


def own_links(family: Any) -> dict[str, tuple[Link, Reparametrization]]:
    """Each link with its map to the natural parameter. The default comes first."""
    sign = _sign_of_natural_parameter(family)
    # A negative natural parameter has its sign turned, as the gamma's has under the inverse link.
    turn, name = (-1.0, "negative_canonical") if sign < 0 else (1.0, "canonical")
    link = Link(
        name,
        lambda mean: turn * family.parameter(mean),
        lambda eta: family.mean(turn * eta),
        lambda _, eta: turn * eta,
        has_units=bool(sign),
    )
    links: dict[str, tuple[Link, Reparametrization]] = {name: (link, negated if sign < 0 else unchanged)}
    if tuple(family.bounds) == (0, np.inf):
        links["log"] = LINKS["log"], partial(_through_mean, family, lambda eta: (exp(eta), exp(eta)))
    if tuple(family.bounds) == (0, 1):
        links["logit"] = LINKS["logit"], partial(_through_mean, family, lambda eta: logistic(eta)[1:])
    return links


def _through_mean(family: Any, inverse: Callable[[Real], tuple[Real, Real]], eta: Real) -> tuple[Real, Real, Real]:
    def natural(eta: Real) -> tuple[Real, Real]:
        mean, slope = inverse(eta)
        t = family.parameter(mean)
        return t, slope / family.cumulants(t)[2]

    # The second derivative would need a‴. It enters only the curvature, for which a difference is accurate enough.
    return *natural(eta), (natural(eta + STEP)[1] - natural(eta - STEP)[1]) / (2 * STEP)


def _sign_of_natural_parameter(family: Any) -> int:
    """Zero if it takes both signs. A family whose functions contradict each other is refused."""
    low, high = family.bounds
    spread = 10.0 ** np.arange(-2, 3)
    if np.isfinite(low) and np.isfinite(high):
        means = low + (high - low) * spread / (1 + spread)
    else:
        means = low + spread if np.isfinite(low) else high - spread if np.isfinite(high) else np.log(spread)
    with np.errstate(all="ignore"):
        t = family.parameter(means)
        step = 1e-4 * abs(np.gradient(t))
        claims = {
            "parameter() must undo the mean that cumulants() returns": (family.mean(t), means),
            "the mean must be the derivative of a(η)": (_slope(family.log_partition, t, step), means),
            "the variance must be the derivative of the mean": (_slope(family.mean, t, step), family.variance(t)),
        }
        undefined = ~np.isfinite(family.log_partition(np.array([-1.0, 1.0])))
    for claim, (found, expected) in claims.items():
        if not np.allclose(found, expected, rtol=1e-3, atol=1e-7):
            raise BayesGLMError(f"in family {family.name!r}, {claim}; check cumulants(), parameter() and bounds")
    return -1 if undefined[1] and (t < 0).all() else 1 if undefined[0] and (t > 0).all() else 0


def _slope(function: Callable[[Real], Real], t: Real, step: Real) -> Real:
    return (function(t + step) - function(t - step)) / (2 * step)
