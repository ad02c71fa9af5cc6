"""The functions that a formula may call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm import limits
from bayesglm.errors import BayesGLMError


def _of_one(name: str) -> Callable[[NDArray], NDArray]:
    return lambda x: getattr(np, name)(x)


# Each takes exactly these arguments: a further one would be NumPy's `out`.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: _of_one(name) for name in ("log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "cbrt", "square")},
    **{name: _of_one(name) for name in ("abs", "sign", "floor", "ceil", "sin", "cos", "tan", "tanh")},
    **{name: _of_one(name) for name in ("arcsin", "arcsinh")},
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "exp10": lambda x: 10.0**x,
    "logit": lambda x: special.logit(x),
    "round": lambda x, digits=0: np.round(x, int(digits)),
    "power": lambda x, y: np.power(x, y),
    "minimum": lambda x, y: np.minimum(x, y),
    "maximum": lambda x, y: np.maximum(x, y),
    "clip": lambda x, lower, upper: np.clip(x, lower, upper),
    "where": lambda condition, yes, no: np.where(np.isnan(condition), np.nan, np.where(condition, yes, no)),
}
SYNONYMS = {
    **{"pmin": "minimum", "pmax": "maximum", "ifelse": "where", "ceiling": "ceil"},
    **{"asin": "arcsin", "asinh": "arcsinh", "qlogis": "logit"},
}
MOMENTS = ("center", "scale")
BASES = ("bs", "cr", "cc", "ns", "poly")
FACTOR_FUNCTIONS = ("C", "factor", "as.factor")
BOUNDING = ("where", "clip", "minimum", "maximum", "sign", *FACTOR_FUNCTIONS)  # these can tame any value
CONTRASTS = {
    spelling: kind
    for kind in ("treatment", "sum", "helmert", "diff", "poly")
    for spelling in (f"contr.{kind}", kind.capitalize())
}
FUNCTION_NAMES = (*ELEMENTWISE, *SYNONYMS, *MOMENTS, *BASES, *FACTOR_FUNCTIONS, "I", "Q", "c", "s", "offset", "cbind")
POINTERS = {
    "mean": "a mean would be taken anew on new data, so use center(x) or scale(x), which remember it",
    **dict.fromkeys(("std", "sd", "standardize"), "use scale(x), which remembers the mean and the standard deviation"),
    **dict.fromkeys(
        ("min", "max", "median", "sum", "quantile"),
        "it would be taken anew on new data, so write the number; row by row, use minimum(a, b) or maximum(a, b)",
    ),
    **dict.fromkeys(("p", "prop", "proportion", "trials"), "for successes out of a total, use trials="),
    **dict.fromkeys(("character", "str", "astype"), "to treat a column as labels, write C(g)"),
    **dict.fromkeys(("numeric", "integer"), "convert the column before the fit, as pd.to_numeric does"),
    **dict.fromkeys(("na", "isna", "isnan"), "rows with missing values are left out; to keep them, fill them in first"),
    "interaction": "write a:b",
    **dict.fromkeys(("te", "t2", "ti"), "for a smooth of two columns write s(x, z)"),
    "Surv": "write the time as the response, and give the other column as event=",
    "relevel": "set the reference with levels={'g': [...]} or C(g, Treatment('b'))",
    "ordered": "declare the order with levels={'g': [...]}",
    "cut": "bin the column before the fit, as pd.cut does",
}


def plain_name(name: str) -> str:
    name = name.removeprefix("np.").removeprefix("numpy.")
    return SYNONYMS.get(name, name)


@dataclass(frozen=True)
class Expansion:
    """The columns that a spline or a polynomial makes of one."""

    values: NDArray
    fields: tuple[Any, ...]


def standardize(name: str, x: NDArray, state: dict[str, Any], center: Any = True, scale: Any = None) -> NDArray:
    """Apply `center` or `scale`, given the mean and the standard deviation in `state`."""
    scale = name == "scale" if scale is None else scale
    if scale is True and center is not True:
        raise BayesGLMError("scale() divides by the standard deviation only after centring; write I(x / number)")
    if scale is True and not state["sd"] > 0:
        raise BayesGLMError("the column is constant, so it cannot be scaled; leave it out")
    return (x - (state["mean"] if center is True else center)) / (state["sd"] if scale is True else scale or 1.0)


def expand_basis(name: str, x: NDArray, state: dict[str, Any], *args: Any, **options: Any) -> Expansion:
    """A spline or polynomial basis, which learns its knots into `state` if that is empty."""
    if any(option.startswith("_") for option in options):
        raise BayesGLMError("an argument's name cannot begin with an underscore")
    stated = args[:3:2] if name == "bs" else args[:1]  # bs(x, df, knots, degree)
    for size in (*stated, options.get("df"), options.get("degree")):
        if isinstance(size, int | float):
            limits.require_within(size, limits.BASIS_COLUMNS, "its size", "use a smaller one")
    if name == "ns":
        return _natural_spline(x, state, *args, **options)
    from formulaic.transforms import TRANSFORMS

    if name == "poly":
        degree = args[0] if args else options.get("degree", 1)
        if degree < 1:
            raise BayesGLMError("the degree must be at least 1")
        if not state and not options.get("raw") and degree >= len(np.unique(x)):
            raise BayesGLMError("the degree must be less than the number of distinct values")
    learned = {key: np.array(value) if key == "constraints" and value else value for key, value in state.items()}
    result = TRANSFORMS[name](x, *args, **options, _state=learned)
    for key, value in learned.items():
        state.setdefault(
            key, np.asarray([value[k] for k in sorted(value)] if isinstance(value, dict) else value).tolist()
        )
    raw = getattr(result, "__wrapped__", result)
    if isinstance(raw, dict):
        return Expansion(np.column_stack(list(raw.values())), tuple(raw))
    return Expansion(raw, tuple(range(raw.shape[1]) if raw is result else range(1, raw.shape[1] + 1)))


def _natural_spline(x: NDArray, state: dict[str, Any], df: int = 1, knots: Any = None) -> Expansion:
    """R's: the cubic B-splines but the first, in the combinations that have no curvature at the ends."""
    from scipy.interpolate import BSpline

    if not state:
        if not isinstance(df, int) or df < 1:
            raise BayesGLMError("df must be a whole number of at least 1")
        inner = np.quantile(x, np.arange(1, df) / df) if knots is None else np.sort(np.ravel(knots))
        state["knots"] = np.r_[x.min(), inner, x.max()].tolist()
        if not (np.diff(state["knots"]) > 0).all():
            raise BayesGLMError("its knots must differ, and lie within the column's range; lower df, or give knots=")
    ends, padded = [state["knots"][0], state["knots"][-1]], np.pad(state["knots"], 3, "edge")
    splines = BSpline(padded, np.eye(len(padded) - 4)[:, 1:], 3)
    natural = np.linalg.qr(splines(ends, 2).T, "complete")[0][:, 2:]
    inside = x.clip(*ends)
    values = (splines(inside) + (x - inside)[:, None] * splines(inside, 1)) @ natural
    return Expansion(values, tuple(range(1, values.shape[1] + 1)))
