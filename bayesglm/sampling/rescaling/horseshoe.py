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
from bayesglm.sampling.rescaling.stages import Form

SPACING = 0.25
LOG_GLOBALS, LOG_PRODUCTS = np.arange(-8, 8, SPACING), np.arange(-16, 20, SPACING)  # the grids of log g and log g λ
STEPS, DAMPING = 8, 0.5
NEARLY_HELD = Normal(1.0, 0.01)  # the prior of the stand-ins' common factor
STRONG, MOST_STRONG = 0.1, 30  # the share of a coefficient's precision that the data gives, and how many count as that
RIVAL, MOST_RIVALS = 0.85, 6  # the correlation of columns that can stand in for one another, and the size of a set
LEAST_SHARE = 1e-12  # of a coefficient's precision that the data gives, where rounding leaves none
LOCAL_GROWTH = 0.5  # for the two exponential tails of log λ
SLAB_SD, SLAB_SKEW = 0.4, 0.25  # of log(1/c) under its prior, which a few coefficients hardly change


class Spread(NamedTuple):
    """Of the logarithms of g, 1/c and each λ."""

    centre: NDArray
    root: sparse.csr_array
    growths: NDArray
    skews: NDArray


class Approximation(NamedTuple):
    """The normal one to all coefficients, of which those at `own` have stand-ins with these `variances`."""

    information: NDArray
    mode: NDArray
    own: NDArray
    variances: NDArray


class Set(NamedTuple):
    members: NDArray  # (levels, k), of the horseshoe's coefficients
    form: Form


class Placed(NamedTuple):
    """A horseshoe at the centre."""

    term: Regularized
    variances: NDArray  # of its stand-ins
    sets: list[Set]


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

    def sets(self, normal: Approximation) -> list[Set]:
        """The coefficients in the order of their elimination: rivals, the other strong ones, and the many weak ones.

        Where columns can stand in for one another, each one's precision hangs on the others' scales. So a strong
        coefficient and its rivals are one level, which the sweep factors anew at every step.
        """
        root = Cholesky(normal.information).root.panel[normal.own]
        data = np.linalg.inv(root @ root.T) - np.diag(1 / self.variances)
        norms, order = np.sqrt(abs(np.diag(data))), np.argsort(-self.shares, kind="stable")
        strong, weak = np.split(order, [min(int((self.shares > STRONG).sum()), MOST_STRONG)])
        found, is_left = [], np.ones(len(root), bool)
        for j in strong:
            likeness = np.nan_to_num(abs(data[j]) / (norms * norms[j])) * is_left * is_left[j]
            rivals = np.argsort(-likeness)[: min(int((likeness > RIVAL).sum()), MOST_RIVALS)]
            if len(rivals) > 1:
                found.append(Set(rivals[None], Form.NESTED))
                is_left[rivals] = False
        return [*found, Set(strong[is_left[strong], None], Form.IN_TURN), Set(weak[is_left[weak], None], Form.APART)]

    def under(self, normal: Approximation) -> "StandIn":
        """With the variances that this approximation has, and what the data then says."""
        held = replace(self, variances=normal.variances)
        return held._observed(Cholesky(normal.information), normal.mode, normal.own)

    def improved(self, normal: Approximation) -> "StandIn":
        """The fixed point, as far as the likelihood is normal."""
        current, change = self, np.zeros(len(normal.mode))
        for _ in range(STEPS):
            current = replace(current, variances=current.variances**DAMPING * current._matching() ** (1 - DAMPING))
            change[normal.own] = 1 / current.variances - 1 / normal.variances
            factor = Cholesky(normal.information + np.diag(change))
            current = current._observed(factor, normal.mode - factor.solve(change * normal.mode), normal.own)
        return current

    def _observed(self, factor: Cholesky, mode: NDArray, own: NDArray) -> "StandIn":
        posterior = factor.root.variances[own]
        precisions = np.maximum(1 / posterior - 1 / self.variances, LEAST_SHARE / self.variances)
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
