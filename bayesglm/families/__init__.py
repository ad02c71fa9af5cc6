"""The families, by name. Each lives in one file; `Canonical` is the base for a family of your own."""

import re
from collections.abc import Sequence
from typing import Any

from bayesglm.errors import BayesGLMError, require_choice, show
from bayesglm.families.base import Family
from bayesglm.families.beta import Beta
from bayesglm.families.beta_binomial import BetaBinomial
from bayesglm.families.binomial import Bernoulli, Binomial
from bayesglm.families.canonical import Canonical
from bayesglm.families.dirichlet import Dirichlet
from bayesglm.families.gamma import Gamma
from bayesglm.families.inverse_gaussian import InverseGaussian
from bayesglm.families.lognormal import Lognormal
from bayesglm.families.multinomial import Categorical, Multinomial
from bayesglm.families.multivariate_normal import MultivariateNormal
from bayesglm.families.negative_binomial import NegativeBinomial
from bayesglm.families.normal import Normal
from bayesglm.families.ordinal import Ordinal
from bayesglm.families.poisson import Poisson
from bayesglm.families.student_t import StudentT
from bayesglm.families.tweedie import Tweedie
from bayesglm.families.weibull import Weibull
from bayesglm.families.zeros import ZERO_FAMILIES

__all__ = ["FAMILIES", "Canonical", "Family", "get"]

FAMILIES: dict[str, type[Family]] = {
    "normal": Normal,
    "gaussian": Normal,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "categorical": Categorical,
    "multinomial": Multinomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "beta": Beta,
    "dirichlet": Dirichlet,
    "multivariate_normal": MultivariateNormal,
    "ordinal": Ordinal,
    "student_t": StudentT,
    "lognormal": Lognormal,
    "weibull": Weibull,
    "tweedie": Tweedie,
    "beta_binomial": BetaBinomial,
    **ZERO_FAMILIES,
}

FamilyLike = str | type[Family] | Family


def lookup(family: FamilyLike) -> type[Family]:
    kind = type(family) if isinstance(family, Family) else family
    if not (isinstance(kind, type) and issubclass(kind, Family)):
        if (quasi := re.fullmatch(r"quasi[-_ ]?(poisson|binomial)", str(kind).lower())) is not None:
            raise BayesGLMError(f"{show(kind)} changes only the errors; use family={quasi[1]!r} and fit(se='quasi')")
        require_choice("family", kind, FAMILIES)
        return FAMILIES[str(kind)]
    if kind.__abstractmethods__ or not hasattr(kind, "name"):
        raise BayesGLMError(f"{kind.__name__} must define {', '.join(sorted(kind.__abstractmethods__)) or 'name'}")
    return kind


def get(name: str, link: str | None = None, outcomes: Sequence[Any] = ()) -> Any:
    """A family by name, for its theory.

    Parameters
    ----------
    name : str
    link : str, optional
        As for `bayesglm.GLM`. The theory is in the natural parameter, whatever the link.
    outcomes : sequence, optional
        The classes of a categorical or multinomial response.

    Examples
    --------
    >>> import bayesglm as bg
    >>> float(bg.families.get("bernoulli").mean(0.0))
    0.5
    """
    return lookup(name)(link, outcomes) if len(outcomes) else lookup(name)(link)
