"""The figures of `Result.plot`. Importing this package imports matplotlib."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesglm.errors import BayesGLMError, listing, require_choice, silenced
from bayesglm.plots.chains import energy, rank, trace
from bayesglm.plots.effect import effect
from bayesglm.plots.estimates import forest, posterior
from bayesglm.plots.groups import groups
from bayesglm.plots.predictive import predictive
from bayesglm.plots.residuals import residuals
from bayesglm.plots.smooths import smooths
from bayesglm.plots.survival import survival
from bayesglm.results.base import Result

KINDS: dict[str, Callable[..., Figure]] = {
    "forest": forest,
    "posterior": posterior,
    "trace": trace,
    "rank": rank,
    "energy": energy,
    "predictive": predictive,
    "ppc": predictive,
    "residuals": residuals,
    "effect": effect,
    "groups": groups,
    "smooths": smooths,
    "survival": survival,
}


def draw(result: Result, kind: str, **options: Any) -> Figure:
    require_choice("kind of plot", kind, KINDS)
    known = list(inspect.signature(KINDS[kind]).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise BayesGLMError(f"plot({kind!r}) has no option {listing(unknown)}; it takes {listing(known) or 'none'}")
    with silenced(), np.errstate(all="ignore"):
        return KINDS[kind](result, **options)
