"""Where each parameter lies in a model's parameter vector. Nothing else counts offsets."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from bayesglm.families import Family


@dataclass(frozen=True, eq=False)
class Layout:
    """The coefficients, outcome by outcome, and then the family's unconstrained `aux`.

    Methods take one vector of parameters, or an array whose last axis is one.
    """

    family: Family
    columns: int  # of the design

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The sections of the vector, in order."""
        return {"coef": (self.family.width, self.columns), "aux": (self.family.aux.size,)}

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
