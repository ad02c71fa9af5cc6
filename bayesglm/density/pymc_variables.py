"""PyMC's free variables, each of which it samples as a linear function of the non-centred coordinates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms
from pytensor.tensor import TensorVariable
from scipy import sparse
from scipy.sparse.linalg import splu

from bayesglm.linalg.matrices import Matrix
from bayesglm.model.layout import Layout
from bayesglm.priors.distributions import Prior
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.noncentred import to_coordinates, to_parameters

Dims: TypeAlias = str | tuple[str, ...] | None
Transform: TypeAlias = transforms.Transform | None
Arguments: TypeAlias = Mapping[str, NDArray | float]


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


@dataclass(frozen=True, eq=False)
class Translation:
    """A PyMC model, and the maps between the parameters and its free variables, transformed as PyMC samples them."""

    model: pm.Model
    layout: Layout
    prior: JointPrior
    kept: NDArray  # the columns that are not aliased
    start: NDArray  # in the non-centred coordinates
    reserved: set[str]  # the names that a trace gives to the groups' variables and dimensions
    maps: dict[str, sparse.csr_array] = field(default_factory=dict)  # from those coordinates to each free variable
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def point(self, parameters: NDArray) -> dict[str, NDArray]:
        """The value of each free variable."""
        coordinates = to_coordinates(self.layout, self.prior.groups, parameters)
        return {name: (own @ coordinates).reshape(self.shapes[name]) for name, own in self.maps.items()}

    def parameters(self, points: Mapping[str, NDArray], count: int) -> NDArray:
        """The parameters (count, size) at so many values of the free variables."""
        moves = np.hstack([np.reshape(points[name], (count, -1)) - own @ self.start for name, own in self.maps.items()])
        coordinates, (moved, solve) = np.tile(self.start, (count, 1)), self._inverse
        coordinates[:, moved] += solve(moves.T).T
        return to_parameters(self.layout, self.prior.groups, coordinates)

    @cached_property
    def _inverse(self) -> tuple[NDArray, Callable[[NDArray], NDArray]]:
        """The coordinates that are neither held nor aliased, and the map to them."""
        matrix = sparse.vstack(list(self.maps.values()), format="csc")
        aliased = np.delete(self.layout.positions("coef"), self.kept, axis=1)
        moved = np.setdiff1d(matrix.nonzero()[1], aliased)
        return moved, splu(matrix[:, moved]).solve

    def unused(self, name: str) -> str:
        """A name for a variable or a dimension that no trace has, which gives way to the data's names."""
        taken = {*self.reserved, *self.model.named_vars, *self.model.coords}
        return name if name not in taken else self.unused(f"{name}_free")

    def dimension(self, name: str, labels: Sequence[str | int]) -> str:
        """Add a dimension that no trace has."""
        self.model.add_coord(name := self.unused(name), labels)
        return name

    def selecting(self, positions: NDArray, factors: NDArray | float = 1.0) -> sparse.csr_array:
        """The map that picks some coordinates, and multiplies them."""
        values, rows = (factors * np.ones(positions.shape)).ravel(), np.arange(positions.size)
        return sparse.csr_array((values, (rows, positions.ravel())), (positions.size, self.layout.size))

    def declare(
        self, name: str, kind: str, arguments: Arguments, matrix: Matrix, transform: Transform, dims: Dims = None
    ) -> TensorVariable:
        """A free variable with PyMC's distribution `kind`, whose transformed value is `matrix` times the coordinates.

        The matrix may end at the last coordinate that it uses. The start is the variable's support point, since
        `pm.compute_log_likelihood`, `pm.do` and `pm.observe` reject a model with an `initval`.
        """
        shape = tuple(len(self.model.coords[dim]) for dim in ((dims,) if isinstance(dims, str) else dims or ()))
        matrix = sparse.csr_array(matrix)
        matrix.resize((matrix.shape[0], self.layout.size))
        sampled = pt.constant((matrix @ self.start).reshape(shape))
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
            shape=shape,
            dims=dims,
            default_transform=transform,
        )
        value = self.model.rvs_to_values[variable].name
        self.maps[value], self.shapes[value] = matrix, shape
        return variable
