"""Priors on coefficients whose scale is learned: those of smooths, `Ridge` and `Horseshoe`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, show
from bayesglm.formula.spec import Scale, Spec
from bayesglm.model.observations import Observations
from bayesglm.priors.centring import measure_columns
from bayesglm.priors.distributions import Flat, Horseshoe, Prior, StudentT
from bayesglm.priors.entry import require_ordinary
from bayesglm.priors.groups import default_sd
from bayesglm.priors.weak import ResponseScale, measure_response


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """coef[positions] = sd × `units` × z, with z standard normal."""

    name: str  # of its sd, as a key of `priors=` or in print
    positions: NDArray
    units: NDArray
    typical: float  # the sd at which the term moves η by about one unit
    sd: Prior  # truncated at zero
    stated: bool  # whether that holds in fit() too; otherwise it is flat there
    scale: int  # where log sd lies in the layout's `scales`

    def describe(self) -> dict[str, str]:
        return {self.name: repr(self.sd) if self.stated else f"flat for fit(), {self.sd!r} for sample()"}


@dataclass(frozen=True, eq=False)
class Regularized:
    """The regularized horseshoe (Piironen and Vehtari, 2017): coef[positions] = `sds` × `units` × z.

    τ is half-Cauchy with the scale `typical`, each λ is half-Cauchy(1), and c² is inverse gamma, with the shape
    `slab_df`/2 and the scale `slab_df` × `slab`²/2.
    """

    name: str
    positions: NDArray
    units: NDArray
    typical: float
    slab: float
    scale: int  # where log τ lies in the layout's `scales`
    slab_scale: int  # log c
    local_scales: NDArray  # each log λ
    slab_df: ClassVar[float] = 4.0

    def sds(self, scales: NDArray) -> NDArray:
        """(τ⁻²λ⁻² + c⁻²)^(−½), from the logarithms along the last axis."""
        free = scales[..., [self.scale]] + scales[..., self.local_scales]
        return np.exp(-np.logaddexp(-2 * free, -2 * scales[..., [self.slab_scale]]) / 2)

    def describe(self) -> dict[str, str]:
        slab = StudentT(self.slab_df, 0.0, self.slab)
        return {self.name: f"HalfCauchy(scale={self.typical:.4g}), with a slab of {slab!r}"}


Latent = Shrinkage | Regularized
NO_VARIANCE = 1e-20  # of a column, relative to its square; less is rounding error
SLAB = 2.0  # units of η, for one standard deviation of a column


def keys_of_smooths(spec: Spec) -> list[str]:
    return [f"sd_{smooth.name}" for smooth in spec.smooths]


def resolve_latent(
    priors: Mapping[str, Prior | str], shrunk: Mapping[str, Sequence[int]], names: Sequence[str], data: Observations
) -> tuple[tuple[Latent, ...], tuple[Scale, ...]]:
    """`shrunk` holds the coefficients under each key that has a `Ridge` or a `Horseshoe`."""
    if not shrunk and not data.spec.smooths:
        return (), ()
    response = measure_response(data) if shrunk or data.family.link.has_units else None
    rest = "weak" if priors.get("*") == "weak" else "flat"
    terms: list[Latent] = []
    labels: list[str] = []
    for smooth, key in zip(data.spec.smooths, keys_of_smooths(data.spec)):
        given = priors.get(key, rest)
        unit = response.unit[0] if response and not smooth.predictor else 1.0
        if isinstance(given, Prior):
            require_ordinary(given, key, signed=False)
        by = smooth.term.by and not smooth.term.levels  # the columns then have the units of that number
        for i, columns in enumerate(smooth.penalized):
            typical = unit / _size(data, columns) if by else unit
            sd = given if isinstance(given, Prior) else default_sd(typical)
            labels.append(smooth.name + (f"[{i + 1}]" if len(smooth.penalized) > 1 else ""))
            stated = given not in ("flat", Flat())
            terms.append(Shrinkage(f"sd_{labels[-1]}", columns, np.ones(len(columns)), typical, sd, stated, len(terms)))
    scales = [Scale("sd_smooth", tuple(labels))]
    if response and shrunk:
        scales += _add_shrunk(terms, priors, shrunk, names, data, response)
    return tuple(terms), tuple(scale for scale in scales if scale.labels)


def _size(data: Observations, columns: NDArray) -> float:
    """The root of the columns' mean sum of squares."""
    squares = data.rows.reduce(lambda block: (block.counts @ block.X[:, columns] ** 2).sum())
    return float(np.sqrt(squares / data.nobs)) or 1.0


def _add_shrunk(
    terms: list[Latent],
    priors: Mapping[str, Prior | str],
    shrunk: Mapping[str, Sequence[int]],
    names: Sequence[str],
    data: Observations,
    response: ResponseScale,
) -> list[Scale]:
    """Add a term for each key, the ridges first, and return their scales."""
    moments, spans = measure_columns(data), data.spec.spans
    is_constant = moments.two_valued & (moments.variances < NO_VARIANCE * moments.changes**2)
    sds = np.where(is_constant, moments.changes, np.sqrt(moments.variances))
    sparse = {key: prior for key in shrunk if isinstance(prior := priors[key], Horseshoe)}
    ridges = [key for key in shrunk if key not in sparse]
    local = len(terms) + len(shrunk) + len(sparse)  # each term has one scale; then come the slabs, and each λ
    for key in (*ridges, *sparse):
        positions = np.array(shrunk[key])
        outcomes, columns = np.divmod(positions, len(sds))
        in_mean = not spans or columns[0] < spans[0].stop
        unit, count = float(response.unit[outcomes].mean()) if in_mean else 1.0, len(positions)
        units, place = 1 / sds[columns], len(terms)
        if key not in sparse:
            typical = unit / count**0.5
            terms.append(Shrinkage(f"sd_ridge[{key}]", positions, units, typical, default_sd(typical), False, place))
            continue
        if (expected := sparse[key].expected) >= count:
            raise BayesGLMError(
                f"{sparse[key]!r} expects too many of the {count} coefficients under {show(key)} to be far from zero; "
                "lower expected, or use Ridge()"
            )
        # With τ at the prior odds times a coefficient's standard error, about `expected` escape the shrinkage.
        typical = expected / (count - expected) * (response.error if in_mean else data.nobs**-0.5)
        places = place, place + len(sparse), np.arange(local, local + count)
        terms.append(Regularized(f"horseshoe_global[{key}]", positions, units, typical, SLAB * unit, *places))
        local += count
    return [
        Scale("sd_ridge", tuple(ridges)),
        Scale("horseshoe_global", tuple(sparse)),
        Scale("horseshoe_slab", tuple(sparse)),
        Scale("horseshoe_local", tuple(names[j] for key in sparse for j in shrunk[key])),
    ]
