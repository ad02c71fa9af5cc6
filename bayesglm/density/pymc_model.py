"""The model in PyMC's own distributions. This defines what the fast path must compute."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms
from pytensor import sparse
from pytensor.tensor import TensorVariable
from scipy.sparse import csr_matrix

from bayesglm.data.rows import Block
from bayesglm.families import Family
from bayesglm.families.auxiliary import Auxiliary
from bayesglm.linalg.matrices import dense, is_sparse
from bayesglm.model.layout import Layout, layout_of
from bayesglm.model.observations import Observations
from bayesglm.priors.distributions import Flat, Prior
from bayesglm.priors.joint import JointPrior

SAFE_JITTER = 20.0  # how far PyMC's random start may move η before its densities underflow

Dims: TypeAlias = str | tuple[str, ...] | None
Transform: TypeAlias = transforms.Transform | None


class Translation(NamedTuple):
    """A PyMC model, and the linear map from the parameters to each of its free variables, as PyMC samples it."""

    model: pm.Model
    maps: dict[str, NDArray]


class Scaled(transforms.Transform):
    """Sample a variable in other units."""

    name = "scaled"

    def __init__(self, unit: NDArray) -> None:
        self.unit = unit

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value / self.unit

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value * self.unit

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(pt.specify_shape(value, self.unit.shape)) + np.log(self.unit)


def translate(data: Observations, prior: JointPrior, aliased: NDArray, start: NDArray) -> Translation:
    """The `aliased` columns are left out, and `start` becomes the model's initial point."""
    family, names = data.family, data.spec.predictors.names
    layout, kept = layout_of(family, len(names)), np.delete(np.arange(len(names)), aliased)
    block, index = data.rows.gather(), data.local_table("to_pymc()").index
    if block.count is not None:  # a potential would defeat predictive sampling, so the rows are repeated
        block = block.take(np.arange(len(block)).repeat(block.count.astype(int)))
    labelled = len(index) == len(block) and index.is_unique and index.nlevels == 1
    coords = {
        "row": _coordinate(index) if labelled else range(len(block)),
        "term": [names[j] for j in kept],
        **family.aux.coords,
    }
    if family.predictors:
        coords["outcome"] = _coordinate(family.predictors)
    with pm.Model(coords=coords) as model:
        builder = _Builder(Translation(model, {}), layout, prior, start, _sampling_units(layout, block, start))
        coef = builder.coefficients(kept)
        aux = builder.auxiliary(coef, kept)
        _observe(data, prior, block, _linear_predictor(family, block, kept, coef), aux)
    return builder.translation


def _coordinate(labels: Iterable[object]) -> pd.Index:
    """Labels as nutpie takes them: numbers and times as they are, and anything else, such as periods, as text."""
    index = pd.Index(pd.Index(labels, tupleize_cols=False).tolist(), tupleize_cols=False)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufmM":
        return index
    text = pd.Index([str(label) for label in index])
    return text if text.is_unique else pd.RangeIndex(len(index))


def _sampling_units(layout: Layout, block: Block, start: NDArray) -> NDArray | None:
    """A unit for each coefficient, where its own is too coarse for `pm.sample`.

    That adds up to ±1 to each, which with an inverse link or a predictor in thousands starts at a density of zero.
    """
    family, largest = layout.family, dense(abs(block.X).max(0)).ravel()
    never_underflows = family.quadratic or (family.canonical and family.link.name == "logit")
    if not family.bounded and (never_underflows or largest.sum() < SAFE_JITTER):
        return None
    room = family.margin(block.eta(layout.read("coef", start))).min() / 2 if family.bounded else 1.0
    return np.tile(room / len(largest) / np.where(largest > 0, largest, 1.0), family.width)


def _linear_predictor(family: Family, block: Block, kept: NDArray, coef: TensorVariable) -> TensorVariable:
    X = block.X[:, kept]
    if is_sparse(X):
        eta = sparse.structured_dot(sparse.as_sparse_variable(csr_matrix(X)), coef.reshape((len(kept), family.width)))
        eta = eta if family.predictors else eta[:, 0]
    else:
        eta = pt.dot(pt.constant(X, name="X"), coef) if len(kept) else pt.zeros(len(X))
    return eta if block.offset is None else eta + block.offset


def _observe(data: Observations, prior: JointPrior, block: Block, eta: TensorVariable, aux: TensorVariable) -> None:
    family, model = data.family, pm.modelcontext(None)
    if prior.conjugate:
        mean = np.atleast_1d(prior.conjugate.mean)[: family.width]
        linear = pt.dot(eta, mean) if family.predictors else eta * mean[0]
        imagined = linear - family.symbolic_log_partition(pm.math, eta)
        pm.Potential("conjugate_prior", prior.conjugate.weight * imagined.mean())
    observed, dims = family.recorded(block.y, block.sizes), ["row"]
    if observed.ndim > 1:
        model.add_coord("response", _coordinate(family.outcomes))
        dims.append("response")
    # A slash would nest the trace's groups, and PyMC reserves double colons and trailing double underscores.
    name = data.spec.plan.response_name.replace("/", "_over_").replace("::", "_")
    taken = name in model.named_vars or name in model.coords or name in ("chain", "draw") or name.endswith("__")
    observed = observed.astype(np.int64) if family.discrete else observed
    family.likelihood(pm, f"{name}_observed" if taken else name, eta, aux, block.sizes, observed=observed, dims=dims)


@dataclass
class _Builder:
    translation: Translation
    layout: Layout
    prior: JointPrior
    start: NDArray
    units: NDArray | None

    def __post_init__(self) -> None:
        self.entries = {entry.parameter: entry for entry in self.prior.entries}

    def _prior(self, j: int) -> Prior:
        return self.entries[j].prior if j in self.entries else Flat()

    def _row(self, j: int) -> NDArray:
        """The combination of the parameters on which parameter j's prior is stated."""
        row, entry = np.zeros(self.prior.size), self.entries.get(j)
        linear = entry.linear if entry and (entry.weak or self.prior.is_coefficient(entry)) else {j: 1.0}
        row[list(linear)] = list(linear.values())
        return row

    def _declare(
        self, name: str, kind: str, arguments: dict[str, Any], matrix: NDArray, transform: Transform, dims: Dims = None
    ) -> TensorVariable:
        """A free variable with PyMC's distribution `kind`, whose transformed value is `matrix` times the parameters.

        The start is the variable's support point, since `pm.compute_log_likelihood`, `pm.do` and `pm.observe` reject
        a model with an `initval`.
        """
        sampled = pt.constant(matrix @ self.start)
        initial = sampled if transform is None else transform.backward(sampled)

        def distribution(*values: Any) -> Any:
            base = getattr(pm, kind).dist(**dict(zip(arguments, values)), size=values[-1])
            truncated = transform is transforms.log and kind in ("Normal", "StudentT", "Cauchy")
            return pm.Truncated.dist(base, lower=0) if truncated else base

        variable = pm.CustomDist(
            name,
            *arguments.values(),
            dist=distribution,
            support_point=lambda *_: initial,
            class_name=kind,
            shape=matrix.shape[:-1],
            dims=dims,
            default_transform=transform,
        )
        self.translation.maps[self.translation.model.rvs_to_values[variable].name] = matrix
        return variable

    def _prior_variable(
        self, name: str, indices: NDArray, dims: Dims = None, transform: Transform = None
    ) -> TensorVariable:
        """One variable for parameters whose priors are of one kind."""
        priors = [self._prior(j) for j in indices.ravel()]
        first = priors[0] if priors else Flat()
        arguments = {key: np.reshape([prior._pymc()[key] for prior in priors], indices.shape) for key in first._pymc()}
        matrix = np.reshape([self._row(j) for j in indices.ravel()], (*indices.shape, self.prior.size))
        if self.units is not None and np.isin(indices, self.layout.positions("coef")).all():
            transform, matrix = Scaled(self.units[indices]), matrix / self.units[indices, None]
        return self._declare(name, type(first).__name__, arguments, matrix, transform, dims)

    def coefficients(self, kept: NDArray) -> TensorVariable:
        indices, by_outcome = self.layout.positions("coef").T[kept], self.layout.family.predictors
        indices, dims = (indices, ("term", "outcome")) if by_outcome else (indices[:, 0], ("term",))
        flat = indices.ravel()
        kinds = np.array([type(self._prior(j)).__name__ for j in flat])
        centred = any(len(self.entries[j].linear) > 1 for j in flat if j in self.entries)
        if not len(flat):
            return pm.Deterministic("coef", pt.zeros(0), dims=dims)
        if len(set(kinds)) == 1 and not centred:
            return self._prior_variable("coef", indices, dims)
        values = pt.zeros(len(flat))
        for kind in dict.fromkeys(kinds):
            chosen = np.flatnonzero(kinds == kind)
            name = "coef_centred" if centred else "coef"
            name = f"{name}_{kind.lower()}" if len(set(kinds)) > 1 else name
            self.translation.model.add_coord(f"{name}_term", [self.prior.names[j] for j in flat[chosen]])
            values = values[chosen].set(self._prior_variable(name, flat[chosen], f"{name}_term"))
        if centred:
            values = pt.dot(np.linalg.inv(np.array([self._row(j)[flat] for j in flat])), values)
        return pm.Deterministic("coef", values.reshape(indices.shape), dims=dims)

    def auxiliary(self, coef: TensorVariable, kept: NDArray) -> TensorVariable | None:
        aux, positions = self.layout.family.aux, self.layout.positions("aux")
        if not aux.size:
            return None
        entry = self.entries.get(positions[0])
        if aux.is_location and not (entry and entry.weak):
            return self._prior_variable(aux.name, positions, aux.dims, transforms.ordered)
        values = [self._component(aux, k, j) for k, j in enumerate(positions)]
        if aux.is_location:
            values[0] = values[0] - (self._row(positions[0])[kept] * coef).sum()
        if aux.name in self.translation.model.named_vars:
            return values[0]
        return pm.Deterministic(aux.name, aux.symbolic(pt, values), dims=aux.dims or None)

    def _component(self, aux: Auxiliary, k: int, j: int) -> TensorVariable:
        """The value of component k of `aux`, which is parameter j."""
        entry, name = self.entries.get(j), aux.components[k]
        if not aux.logged[k]:
            return self._prior_variable(f"{name}_centred" if aux.is_location else name, np.array(j))
        if entry and not entry.weak:
            return self._declare(name, type(entry.prior).__name__, entry.prior._pymc(), self._row(j), transforms.log)
        power = self.prior.draw_slope[k]
        if not power:
            return pt.exp(self._prior_variable(f"log_{name}", np.array(j)))
        # A density of exp(power · log value) is flat in value^power. Stated so, it leaves find_MAP's answer alone.
        flat_name = name if power == 1 else next(iter(aux.derived(np.ones(1))), f"{name}_power")
        variable = self._declare(flat_name, "HalfFlat", {}, power * self._row(j), transforms.log)
        return variable if power == 1 else variable ** (1 / power)
