"""Where each parameter lies in a model's parameter vector. Nothing else counts offsets."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.families import Family
from bayesglm.formula.spec import Spec


class GroupShape(NamedTuple):
    name: str
    levels: int
    columns: int
    predictor: int = 0  # the η to which its effects are added, in a model with several formulas

    @property
    def root(self) -> str:
        return f"root_{self.name}"

    @property
    def effects(self) -> str:
        return f"coef_{self.name}"


@dataclass(frozen=True, eq=False)
class Layout:
    """The coefficients, outcome by outcome, the family's unconstrained `aux`, and the logarithms of `scales`.

    Each grouping factor g then has `root_g`, a matrix Λ whose Λ Λᵀ is the covariance of one level's effects. Last come
    the effects, `coef_g` (levels, columns, width). Λ's rows run over a level's columns and, within those, outcomes.

    Methods take one vector of parameters, or an array whose last axis is one.
    """

    family: Family
    columns: int  # of the design
    groups: tuple[GroupShape, ...] = ()
    scales: int = 0  # how many are learned for smooths and shrinkage priors

    @classmethod
    def of(cls, family: Family, spec: Spec) -> "Layout":
        groups = tuple(GroupShape(group.name, group.size, len(group.columns), group.predictor) for group in spec.groups)
        return cls(family, len(spec.predictors.names), groups, sum(len(scale.labels) for scale in spec.scales))

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The sections of the vector, in order."""
        width = self.family.mean_width
        roots = {group.root: (group.columns * width,) * 2 for group in self.groups}
        effects = {group.effects: (group.levels, group.columns, width) for group in self.groups}
        return {
            "coef": (width, self.columns),
            "aux": (self.family.aux.size,),
            "scales": (self.scales,),
            **roots,
            **effects,
        }

    @cached_property
    def slices(self) -> dict[str, slice]:
        slices, start = {}, 0
        for name, shape in self.shapes.items():
            slices[name] = slice(start, start := start + math.prod(shape))
        return slices

    @cached_property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def coef(self) -> slice:
        return self.slices["coef"]

    @property
    def aux(self) -> slice:
        return self.slices["aux"]

    @property
    def common(self) -> slice:
        """The coefficients and `aux`, which are all the parameters of a model without latent terms."""
        return slice(0, self.aux.stop)

    @property
    def largest_first(self) -> list[int]:
        """The positions of the grouping factors, in the order in which their effects are integrated out."""
        return sorted(range(len(self.groups)), key=lambda i: (-self.groups[i].levels, -self.groups[i].columns))

    def read(self, name: str, parameters: NDArray) -> NDArray:
        """A section, in its own shape."""
        return parameters[..., self.slices[name]].reshape(*parameters.shape[:-1], *self.shapes[name])

    def positions(self, name: str) -> NDArray:
        """Where a section's entries lie, in its own shape: `positions("coef")[k, j]` is column j for outcome k."""
        return self.read(name, np.arange(self.size))

    def pack(self, **sections: NDArray | float) -> NDArray:
        """One vector from values that broadcast to their sections. The other sections are zero."""
        parameters = np.zeros(self.size)
        for name, values in sections.items():
            self.read(name, parameters)[...] = values
        return parameters

    def aux_values(self, parameters: NDArray) -> NDArray:
        """`aux` as row functions take it: its components first, and its logarithms exponentiated."""
        return self.family.aux.values(np.moveaxis(parameters[..., self.aux], -1, 0))

    def split(self, parameters: NDArray) -> tuple[NDArray, NDArray]:
        """The coefficients (width, columns) and the values of `aux`."""
        return self.read("coef", parameters), self.aux_values(parameters)

    @cached_property
    def logged(self) -> NDArray:
        """Which parameters are logarithms."""
        return self.pack(aux=self.family.aux.logged).astype(bool)

    @cached_property
    def located(self) -> NDArray:
        """Which parameters set a row's mean: the coefficients, and any cutpoints."""
        return self.pack(coef=True, aux=self.family.aux.is_location).astype(bool)


@lru_cache(maxsize=32)
def layout_of(family: Family, columns: int) -> Layout:
    """Remembered, since each block of each pass asks for it."""
    return Layout(family, columns)
