"""What a trace and a PyMC model call a grouping factor's variables and dimensions."""

from collections.abc import Sequence
from typing import NamedTuple


class GroupNames(NamedTuple):
    sd: str
    corr: str
    coef: str
    level: str
    term: str
    other_term: str


def group_names(factors: Sequence[str]) -> list[GroupNames]:
    """A name cannot hold "/". One that another factor has taken, as g_2 takes term_g_2 from g, gets an underscore."""
    taken: set[str] = set()
    found: dict[str, list[str]] = {factor: [] for factor in factors}
    for pattern in ("sd_{}", "corr_{}", "coef_{}", "level_{}", "term_{}", "term_{}_2"):
        for factor in sorted(factors, key=lambda factor: "/" in factor):
            name = pattern.format(factor.replace("/", "_over_"))
            while name in taken:
                name += "_"
            taken.add(name)
            found[factor].append(name)
    return [GroupNames(*found[factor]) for factor in factors]
