"""PyMC's free variables, which it samples as multiples of the non-centred coordinates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms
from pytensor.tensor import TensorVariable

from bayesglm.model.layout import Layout
from bayesglm.priors.distributions import Fixed, Prior, StudentT
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.noncentred import to_coordinates, to_parameters

Dims: TypeAlias = str | tuple[str, ...] | None
Transform: TypeAlias = transforms.Transform | None
Arguments: TypeAlias = Mapping[str, NDArray | float]

STANDARD = {"mu": 0.0, "sigma": 1.0}  # of a normal distribution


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


def coordinate(labels: Iterable[object]) -> pd.Index:
    """Labels as nutpie takes them: numbers and times as they are, and anything else, such as periods, as text."""
    index = pd.Index(pd.Index(labels, tupleize_cols=False).tolist(), tupleize_cols=False)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufmM":
        return index
    text = pd.Index([str(label) for label in index])
    return text if text.is_unique else pd.RangeIndex(len(index))


def stacked_arguments(priors: Sequence[Prior], shape: tuple[int, ...]) -> Arguments:
    """The arguments of one PyMC distribution for several priors of one kind."""
    keys = priors[0]._pymc()
    return {key: np.reshape([prior._pymc()[key] for prior in priors], shape) for key in keys}


def _positive_kind(prior: Prior) -> str:
    """PyMC's distribution for a prior on a scale."""
    name = type(prior).__name__
    return f"Half{name}" if name == "Flat" or (isinstance(prior, StudentT) and prior.mu == 0) else name


class Selection(NamedTuple):
    """A free variable's transformed value is `factors` times the coordinates at `positions`, which have its shape."""

    positions: NDArray
    factors: NDArray | float = 1.0


@dataclass(frozen=True, eq=False)
class Translation:
    """A PyMC model, and the maps between the parameters and its free variables, transformed as PyMC samples them."""

    model: pm.Model
    layout: Layout
    prior: JointPrior
    start: NDArray  # in the non-centred coordinates
    reserved: set[str]  # the names that a trace gives to the latent terms' variables and dimensions
    selections: dict[str, Selection] = field(default_factory=dict)

    def point(self, parameters: NDArray) -> dict[str, NDArray]:
        """The value of each free variable."""
        coordinates = to_coordinates(self.layout, self.prior, parameters)
        return {name: np.asarray(coordinates[own.positions] * own.factors) for name, own in self.selections.items()}

    def parameters(self, points: Mapping[str, NDArray], count: int) -> NDArray:
        """The parameters (count, size) at so many values of the free variables."""
        coordinates = np.tile(self.start, (count, 1))
        for name, own in self.selections.items():
            coordinates[:, own.positions] = np.reshape(points[name], (count, *own.positions.shape)) / own.factors
        return to_parameters(self.layout, self.prior, coordinates)

    def unused(self, name: str) -> str:
        """A name for a variable or a dimension that no trace has, which gives way to the data's names."""
        taken = {*self.reserved, *self.model.named_vars, *self.model.coords}
        return name if name not in taken else self.unused(f"{name}_free")

    def dimension(self, name: str, labels: Sequence[str | int]) -> str:
        """Add a dimension that no trace has."""
        self.model.add_coord(name := self.unused(name), labels)
        return name

    def declare(
        self, name: str, kind: str, arguments: Arguments, selection: Selection, transform: Transform, dims: Dims = None
    ) -> TensorVariable:
        """A free variable with PyMC's distribution `kind`.

        The start is its support point, since `pm.compute_log_likelihood`, `pm.do` and `pm.observe` reject a model with
        an `initval`.
        """
        sampled = pt.constant(self.start[selection.positions] * selection.factors, dtype="float64")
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
            shape=selection.positions.shape,
            dims=dims,
            default_transform=transform,
        )
        self.selections[self.model.rvs_to_values[variable].name] = selection
        return variable

    def scales(self, name: str, dim: str, priors: Sequence[Prior], logs: Selection) -> TensorVariable:
        """A vector of positive numbers, with a free variable for each kind of prior. A single one has the name."""
        kinds, labels = np.array([_positive_kind(own) for own in priors]), self.model.coords[dim]
        values = pt.constant(np.array([own.value if isinstance(own, Fixed) else 0.0 for own in priors], float))
        for kind in dict.fromkeys(kinds[kinds != "Fixed"].tolist()):
            chosen, own, dims = np.flatnonzero(kinds == kind), name, dim
            if len(chosen) < len(kinds):
                own = self.unused(f"{name}_{kind.lower()}")
                dims = self.dimension(f"{own}_term", [labels[i] for i in chosen])
            arguments = stacked_arguments([priors[i] for i in chosen.tolist()], chosen.shape)
            arguments = {key: value for key, value in arguments.items() if (kind, key) != ("HalfStudentT", "mu")}
            selection = Selection(logs.positions[chosen], logs.factors)
            variable = self.declare(own, kind, arguments, selection, transforms.log, dims)
            values = variable if dims == dim else values[chosen].set(variable)
        return values

    def named(self, name: str, value: TensorVariable, dims: Dims = None) -> TensorVariable:
        """The variable that a trace has by this name, which may be a free one already."""
        return value if name in self.model.named_vars else pm.Deterministic(name, value, dims=dims)
