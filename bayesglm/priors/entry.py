"""One factor of a joint prior."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bayesglm.errors import BayesGLMError, show
from bayesglm.priors.distributions import LKJ, Beta, Fixed, Horseshoe, Prior, Ridge


@dataclass(frozen=True)
class Entry:
    """A proper prior on a linear combination of the parameters and of the exponentials of the logged `aux`."""

    label: str
    prior: Prior
    parameter: int  # the one that it is the prior of; the others in the combination have entries of their own, or none
    linear: Mapping[int, float]
    exponential: Mapping[int, float] = field(default_factory=dict)  # by position within `aux`
    weak: bool = False
    latent: bool = False  # whether it stands in for a prior whose scale is learned


USES = {
    LKJ: "a group's correlations, 'corr_g'",
    Fixed: "a group's sd or one auxiliary parameter",
    Beta: "a probability such as zero",
    Ridge: "coefficients",
    Horseshoe: "coefficients",
}


def require_ordinary(prior: Prior, name: str, signed: bool) -> None:
    """Refuse a prior that is no density on the real line, or on its positive half if the parameter is not `signed`."""
    if use := USES.get(type(prior)):
        advice = "; to hold a coefficient, write its term as an offset" if isinstance(prior, Fixed) else ""
        raise BayesGLMError(f"{prior!r} is for {use}, not for {show(name)}{advice}")
    if signed and prior.positive:
        raise BayesGLMError(
            f"{prior!r} is for positive parameters such as sigma, but {show(name)} can take either sign; "
            "use Normal or StudentT"
        )
