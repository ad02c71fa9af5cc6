"""What a trace and a PyMC model call the variables and dimensions of latent terms."""

from collections.abc import Sequence
from typing import NamedTuple

from bayesglm.formula.spec import Scale

SMOOTH_COEF, BASIS = "coef_smooth", "basis"  # the coefficients of the smooths' columns, and their dimension
LOCAL_SCALES = "horseshoe_local"
SCALE_DIMS = {
    "sd_smooth": "smooth",
    "sd_ridge": "ridge",
    "horseshoe_global": "horseshoe",
    "horseshoe_slab": "horseshoe",
    LOCAL_SCALES: "horseshoe_term",
}


class GroupNames(NamedTuple):
    sd: str
    corr: str
    coef: str
    level: str
    term: str
    other_term: str


def group_names(factors: Sequence[str], scales: Sequence[Scale]) -> list[GroupNames]:
    """A name cannot hold "/". One that is taken, as g_2 takes term_g_2 from g, gets an underscore."""
    taken = {scale.name for scale in scales}
    taken |= {SMOOTH_COEF} if "sd_smooth" in taken else set()
    found: dict[str, list[str]] = {factor: [] for factor in factors}
    for pattern in ("sd_{}", "corr_{}", "coef_{}", "level_{}", "term_{}", "term_{}_2"):
        for factor in sorted(factors, key=lambda factor: "/" in factor):
            name = pattern.format(factor.replace("/", "_over_"))
            while name in taken:
                name += "_"
            taken.add(name)
            found[factor].append(name)
    return [GroupNames(*found[factor]) for factor in factors]
