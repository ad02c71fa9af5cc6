"""Which families are limits of which, so that a note can name a wider one and compare() can test against it."""

from bayesglm.families.base import Family
from bayesglm.families.beta_binomial import BetaBinomial
from bayesglm.families.binomial import Binomial
from bayesglm.families.limited import Limited
from bayesglm.families.negative_binomial import NegativeBinomial
from bayesglm.families.normal import Normal
from bayesglm.families.parts import without_parts
from bayesglm.families.poisson import Poisson
from bayesglm.families.student_t import StudentT
from bayesglm.families.zeros import (
    HurdleNegativeBinomial,
    HurdlePoisson,
    ZeroInflatedBinomial,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)

# A family, a member of its `aux`, and the family that it becomes at that member's limit. A subclass is no kin.
LIMITS: tuple[tuple[type[Family], str, type[Family]], ...] = (
    (NegativeBinomial, "theta", Poisson),
    (BetaBinomial, "precision", Binomial),
    (StudentT, "nu", Normal),
    (HurdleNegativeBinomial, "theta", HurdlePoisson),
    (ZeroInflatedNegativeBinomial, "theta", ZeroInflatedPoisson),
    (ZeroInflatedNegativeBinomial, "zero", NegativeBinomial),
    (ZeroInflatedPoisson, "zero", Poisson),
    (ZeroInflatedBinomial, "zero", Binomial),
)


def _kind(family: Family) -> type[Family]:
    """What family= named."""
    family = without_parts(family)
    return type(family.base if isinstance(family, Limited) else family)


def inflated_family(family: Family) -> str:
    """The name of the family that adds zeros to this one, if there is one. None takes censoring or truncation."""
    own = type(without_parts(family))
    return next((wide.name for wide, member, narrow in LIMITS if narrow is own and member == "zero"), "")


def wider_family(family: Family) -> str:
    """The name of the family that adds spread to this one, if there is one."""
    return next((wide.name for wide, member, narrow in LIMITS if narrow is _kind(family) and member != "zero"), "")


def members_at_limits(small: Family, large: Family) -> set[str] | None:
    """The members of `aux` at whose limits the large family is the small one, or None if it never is."""
    members = _path(_kind(large), _kind(small))
    # Where a formula gives such a member, its other coefficients mean nothing at the limit, and no χ² law holds.
    return members if members is not None and members.isdisjoint(large.parts) else None


def _path(start: type[Family], end: type[Family]) -> set[str] | None:
    if start is end:
        return set()
    for wide, member, narrow in LIMITS:
        if wide is start and (rest := _path(narrow, end)) is not None:
            return {member, *rest}
    return None
