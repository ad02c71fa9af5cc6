"""One density over all of a model's parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.formula.spec import Scale
from bayesglm.model.layout import Layout
from bayesglm.priors.distributions import Conjugate, Shape
from bayesglm.priors.entry import Entry
from bayesglm.priors.groups import GroupPrior
from bayesglm.priors.latent import Latent, Shrinkage


@dataclass(frozen=True, eq=False)
class JointPrior:
    layout: Layout
    names: list[str]  # of the coefficients
    entries: list[Entry]
    mode_slope: NDArray  # the log density is the entries' plus slope·aux
    draw_slope: NDArray  # the same for draws, which includes the Jacobian of the logarithms
    notes: Mapping[str, str] = field(default_factory=dict)  # what holds for each member of `aux` that has no entry
    jeffreys: bool = False
    conjugate: Conjugate | None = None
    held: Mapping[int, float] = field(default_factory=dict)  # unconstrained values, by position within `aux`
    groups: tuple[GroupPrior, ...] = ()  # their parameters are not in `layout`
    latent: tuple[Latent, ...] = ()  # nor are their scales
    scales: tuple[Scale, ...] = ()
    is_basis: NDArray | bool = False  # which coefficients are a smooth's
    with_defaults: "Callable[[], JointPrior] | None" = None

    @cached_property
    def of_posterior(self) -> "JointPrior":
        """With proper priors where none is given and the likelihood levels off, so that a flat one has no posterior."""
        return self.with_defaults() if self.with_defaults else self

    @cached_property
    def outer(self) -> "JointPrior":
        """Without the entries that stand in for the `latent` priors."""
        return replace(self, entries=[entry for entry in self.entries if not entry.latent]) if self.latent else self

    @property
    def size(self) -> int:
        return self.layout.size

    def is_coefficient(self, entry: Entry) -> bool:
        return entry.parameter < self.layout.coef.stop

    @cached_property
    def proper(self) -> NDArray:
        """Which parameters have an entry, or are held."""
        proper = np.zeros(self.size, bool)
        proper[[*(entry.parameter for entry in self.entries), *(self.layout.aux.start + k for k in self.held)]] = True
        return proper

    @property
    def is_flat(self) -> bool:
        """Whether the mode is the maximum of the likelihood, with any group effects and smooths integrated out."""
        shaped = any(not isinstance(own, Shrinkage) or own.stated for own in self.latent)
        return not (self.outer.entries or self.jeffreys or self.conjugate or shaped) and all(
            own.is_flat for own in self.groups
        )

    @cached_property
    def shapes(self) -> NDArray:
        return np.array([entry.prior._shape() for entry in self.entries], float).reshape(-1, len(Shape._fields)).T

    @cached_property
    def linear(self) -> sparse.csr_array:
        cells = [(i, j, factor) for i, entry in enumerate(self.entries) for j, factor in entry.linear.items()]
        rows, columns, factors = np.array(cells).reshape(-1, 3).T
        return sparse.csr_array((factors, (rows.astype(int), columns.astype(int))), (len(self.entries), self.size))

    @cached_property
    def exponential(self) -> NDArray:
        matrix = np.zeros((len(self.entries), self.layout.family.aux.size))
        for line, entry in zip(matrix, self.entries):
            line[list(entry.exponential)] = list(entry.exponential.values())
        return matrix

    def describe(self) -> dict[str, str]:
        """Each prior with its resolved numbers."""
        rest = "Jeffreys' prior" if self.jeffreys else repr(self.conjugate) if self.conjugate else "flat"
        stated = {entry.parameter: entry for entry in self.entries if self.is_coefficient(entry)}
        is_basis = np.broadcast_to(self.is_basis, len(self.names))
        lines = {
            stated[j].label if j in stated else name: repr(stated[j].prior) if j in stated else rest
            for j, name in enumerate(self.names)
            if not (stated[j].latent if j in stated else is_basis[j])
        }
        lines = lines if any(not entry.latent for entry in stated.values()) else {"coefficients": rest}
        own = {entry.label: repr(entry.prior) for entry in self.entries if not self.is_coefficient(entry)}
        own |= self.notes
        own |= {label: line for term in (*self.latent, *self.groups) for label, line in term.describe().items()}
        return {f"{name} (coefficient)" if name in own else name: prior for name, prior in lines.items()} | own

    def describe_both(self) -> dict[str, str]:
        """The same, with what only a posterior has."""
        fit, draws = self.describe(), self.of_posterior.describe()
        flat = fit.get("coefficients", "flat")
        return {
            label: line if fit.get(label, flat) == line else f"flat for fit(), {line} for sample()"
            for label, line in draws.items()
        }
