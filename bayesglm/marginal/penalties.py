"""The priors with a learned scale, of smooths and `Ridge`, on the internal coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bayesglm.marginal.pattern import ByFactor
from bayesglm.optimize.problem import Problem
from bayesglm.priors.distributions import LKJ
from bayesglm.priors.groups import GroupPrior
from bayesglm.priors.latent import Shrinkage

UNPENALIZED = -1


@dataclass(frozen=True, eq=False)
class Penalties:
    """Coefficient j is `units[j]` × s[`term[j]`] × w, with w standard normal. An unpenalized one is w, which is flat.

    To the search, the scales s are the uncorrelated sds of one more factor, whose Λ is diag(s).
    """

    factor: int  # its number, after the grouping factors
    prior: GroupPrior  # a term's sd is s times its `units` here
    places: list[int]  # of each term's log sd, among the result's `scales`
    term: NDArray
    units: NDArray

    @classmethod
    def of(cls, plain: Problem) -> "Penalties":
        latent = [own for own in plain.prior.latent if isinstance(own, Shrinkage)]
        assert len(latent) == len(plain.prior.latent), "a horseshoe has no mode"
        term, units = np.full(plain.layout.coef.stop, UNPENALIZED), np.ones(plain.layout.coef.stop)
        for i, own in enumerate(latent):
            places = plain.internal(own.positions)
            term[places], units[places] = i, own.typical * own.units
        names, alone = [own.name for own in latent], list(np.arange(len(latent))[:, None])
        typical, stated = np.array([own.typical for own in latent]), np.array([own.stated for own in latent], bool)
        prior = GroupPrior("", names, alone, np.eye(len(latent)), typical, [own.sd for own in latent], LKJ(1.0), stated)
        return cls(len(plain.prior.groups), prior, [own.scale for own in latent], term, units)

    def __len__(self) -> int:
        return len(self.prior.terms)

    @property
    def names(self) -> list[str]:
        return [name.removeprefix("sd_") for name in self.prior.terms]

    @cached_property
    def penalized(self) -> NDArray:
        return self.term != UNPENALIZED

    def sds(self, roots: ByFactor) -> NDArray:
        """Each coefficient over its w."""
        return self.units * np.append(roots[self.factor].diagonal(), 1.0)[self.term] if self else self.units

    def slopes(self, on_sds: NDArray) -> ByFactor:
        """In diag(s), from those in `sds`."""
        return {self.factor: np.diag(np.bincount(self.term + 1, on_sds * self.units)[1:])} if self else {}
