"""Where a horseshoe's scales lie. Its density has no mode to expand around, so normal priors stand in for it.

As in expectation propagation, each coefficient takes its likelihood from the normal approximation, with the others
integrated out under their stand-ins. That gives the posterior of its scale on a grid, and its stand-in becomes the
normal prior that shrinks it as much. Scales and coefficients are in the units of `cells`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.linalg.cholesky import Cholesky
from bayesglm.priors.distributions import Normal
from bayesglm.priors.latent import Regularized, Shrinkage

SPACING = 0.25
LOG_GLOBALS, LOG_PRODUCTS = np.arange(-8, 8, SPACING), np.arange(-16, 20, SPACING)  # the grids of log g and log g λ
STEPS, DAMPING = 8, 0.5
NEARLY_HELD = Normal(1.0, 0.01)  # the prior of the stand-ins' common factor
STRONG, MOST_STRONG = 0.1, 30  # the share of a coefficient's precision that the data gives, and how many count as that
LOCAL_GROWTH = 0.5  # for the two exponential tails of log λ
SLAB_SD, SLAB_SKEW = 0.4, 0.25  # of log(1/c) under its prior, which a few coefficients hardly change


class Spread(NamedTuple):
    """Of the logarithms of g, 1/c and each λ."""

    centre: NDArray
    root: sparse.csr_array
    growths: NDArray
    skews: NDArray


@dataclass(frozen=True, eq=False)
class StandIn:
    term: Regularized
    variances: NDArray
    precisions: NDArray  # the data's, for each coefficient
    pulls: NDArray  # those, times the data's estimates

    @classmethod
    def of(cls, term: Regularized) -> "StandIn":
        """A start that shrinks little, so that no large coefficient is missed."""
        nothing = np.zeros(len(term.positions))
        return cls(term, nothing + (term.slab / term.typical) ** 2 / (4 * len(nothing)), nothing, nothing)

    @property
    def prior(self) -> Shrinkage:
        term = self.term
        units = term.units * term.typical * np.sqrt(self.variances)
        return Shrinkage(term.name, term.positions, units, 1.0, NEARLY_HELD, True, term.scale)

    @property
    def shares(self) -> NDArray:
        """Of each coefficient's precision, that which the data gives."""
        return 1 - 1 / (1 + self.variances * self.precisions)

    @property
    def order(self) -> NDArray:
        """The strongest first."""
        return np.argsort(-self.shares, kind="stable")

    @property
    def strong(self) -> int:
        """How many are large enough to move one another."""
        return min(int((self.shares > STRONG).sum()), MOST_STRONG)

    def given(self, information: NDArray, mode: NDArray, own: NDArray) -> "StandIn":
        """With the data's say, from all coefficients' `information` and `mode` under it. Its own lie at `own`."""
        return self._observed(Cholesky(information), mode, own)

    def improved(self, information: NDArray, mode: NDArray, own: NDArray) -> "StandIn":
        """The fixed point, as far as the likelihood is normal."""
        current = self
        for _ in range(STEPS):
            current = replace(current, variances=current.variances**DAMPING * current._matching() ** (1 - DAMPING))
            change = np.zeros(len(mode))
            change[own] = 1 / current.variances - 1 / self.variances
            factor = Cholesky(information + np.diag(change))
            current = current._observed(factor, mode - factor.solve(change * mode), own)
        return current

    def _observed(self, factor: Cholesky, mode: NDArray, own: NDArray) -> "StandIn":
        posterior = factor.root.variances[own]
        precisions = np.maximum(1 / posterior - 1 / self.variances, 1e-12 / self.variances)
        return replace(self, precisions=precisions, pulls=mode[own] / posterior)

    def _grid(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """The variance at each g λ; each coefficient's likelihood there; the prior of g λ given g; g's posterior."""
        variances = 1 / (np.exp(-2 * LOG_PRODUCTS) + (self.term.typical / self.term.slab) ** 2)
        inflation = 1 + variances * self.precisions[:, None]
        logs = (self.pulls[:, None] ** 2 * variances / inflation - np.log(inflation)) / 2
        likelihood = np.exp(logs - logs.max(1, keepdims=True))
        prior = 1 / np.cosh(LOG_PRODUCTS[:, None] - LOG_GLOBALS)  # of a half-Cauchy's logarithm
        of_global = np.log(likelihood @ prior).sum(0) - np.log(np.cosh(LOG_GLOBALS))
        of_global = np.exp(of_global - of_global.max())
        return variances, likelihood, prior, of_global / of_global.sum()

    def _matching(self) -> NDArray:
        """The variances that give each coefficient its expected shrinkage."""
        variances, likelihood, prior, of_global = self._grid()
        weights = likelihood * ((of_global / (likelihood @ prior)) @ prior.T)
        weights /= 1 + variances * self.precisions[:, None]
        return weights @ variances / weights.sum(1)

    def spread(self) -> Spread:
        """A large coefficient fixes g λ and a small one leaves λ its prior, so each log λ is regressed on log g."""
        _, likelihood, prior, of_global = self._grid()
        totals, local = likelihood @ prior, LOG_PRODUCTS[:, None] - LOG_GLOBALS
        means, second, third = (likelihood @ (prior * local**power) / totals for power in (1, 2, 3))
        variances = (second - means**2) @ of_global
        skewness = (third - 3 * means * second + 2 * means**3) @ of_global / variances**1.5
        centred = LOG_GLOBALS - (middle := of_global @ LOG_GLOBALS)
        sd = np.sqrt(of_global @ centred**2 + SPACING**2 / 12)
        root = sparse.diags_array(np.r_[sd, SLAB_SD, np.sqrt(variances)], format="lil")
        root[2:, [0]] = means @ (of_global * centred)[:, None] / sd
        centre = np.r_[middle, np.log(self.term.typical / self.term.slab), means @ of_global]
        # z = u − skew u²/2 has a skewness of about −3 skew.
        skews = np.r_[-of_global @ (centred / sd) ** 3 / 3, SLAB_SKEW, -skewness / 3]
        return Spread(centre, root.tocsr(), np.r_[0, 0, np.full(len(means), LOCAL_GROWTH)], skews)
