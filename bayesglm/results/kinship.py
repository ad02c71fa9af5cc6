"""Which families are limits of which, so that a note can name a wider one and compare() can test against it."""

from bayesglm.families import FAMILIES, Family
from bayesglm.families.binomial import Shares
from bayesglm.families.wrapper import Wrapper
from bayesglm.model.model import Model
from bayesglm.optimize.start import without_parts

INFLATED = "zero_inflated_"
# What a family, or one that wraps it, becomes when this member of its `aux` is infinite
LIMITING = {
    ("negative_binomial", "theta"): "poisson",
    ("beta_binomial", "precision"): "binomial",
    ("student_t", "nu"): "normal",
}


def _is_users(family: Family) -> bool:
    """Whether it is, or wraps, a family of the user's own, whose name tells nothing of it."""
    return _is_users(family.base) if isinstance(family, Wrapper) else type(family) not in {*FAMILIES.values(), Shares}


def inflated_family(model: Model) -> str:
    """The name of the family that adds zeros to this one, if there is one."""
    name = INFLATED + model.family.name
    return name if name in FAMILIES and not (_is_users(model.family) or model.spec.plan.bounds) else ""


def wider_family(family: Family) -> str:
    """The name of the family that adds spread to this one, if there is one."""
    names = (family.name.replace(narrow, wide) for (wide, _), narrow in LIMITING.items() if narrow in family.name)
    return "" if _is_users(family) else next((name for name in names if name in FAMILIES), "")


def members_at_limits(small: Family, large: Family) -> set[str] | None:
    """The members of `aux` at whose limits the large family is the small one, or None if it never is."""
    if _is_users(small) or _is_users(large):
        return set() if type(without_parts(small)) is type(without_parts(large)) else None
    name, members = large.name, set()
    if name.startswith(INFLATED) and not small.name.startswith(INFLATED):
        name, members = name.removeprefix(INFLATED), {"zero"}
    for (wide, member), narrow in LIMITING.items():
        if name != small.name and name.endswith(wide):
            name, members = name.removesuffix(wide) + narrow, members | {member}
    # Where a formula gives such a member, its other coefficients mean nothing at the limit, and no χ² law holds.
    return members if name == small.name and members.isdisjoint(large.parts) else None
