"""Coordinates in which the posterior is nearly a standard normal."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.objective import PriorTerms
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.iterative import Operator
from bayesglm.linalg.root import Root
from bayesglm.optimize.mode import Mode
from bayesglm.optimize.problem import NEWTON_LIMIT, Problem

FUNNEL_ROWS = 40  # for each coefficient; with more, the dispersion is known too well to matter


class Funnel(NamedTuple):
    """How the coefficients' posterior follows the precision τ = exp(rate · u[dispersion]), relative to the centre's.

    Where the curvatures of the data and of the prior are diagonal, `shares` and 1 − `shares`, coefficient j given τ
    has the precision ρ = 1 + shares[j] (τ − 1) and the mean scores[j] (τ − 1)/ρ. Sampling what is left after
    standardizing by these removes the dependence, exactly so for a linear model with normal priors.
    """

    dispersion: int  # the position of its coordinate
    rate: float
    shares: NDArray
    scores: NDArray  # the likelihood's, at the centre


@dataclass(frozen=True, eq=False)
class Whitening:
    """The internal parameters are centre + root w, where w is u unless there is a funnel."""

    centre: NDArray
    root: Root
    funnel: Funnel | None = None

    @classmethod
    def of(cls, mode: Mode, root: Root) -> "Whitening":
        """From a root of the inverse curvature, less the columns that belong to held parameters alone."""
        if mode.objective.held.any():
            root = root.scaled(mode.objective.free)
            root = Root(root.panel[:, root.panel.any(0)], root.scatter[:, abs(root.scatter).sum(0) > 0])
        return cls(mode.parameters, root)

    def parameters(self, u: NDArray) -> NDArray:
        if self.funnel:
            dispersion, rate, shares, scores = self.funnel
            excess, u = np.expm1(rate * u[..., dispersion, None]), u.copy()
            precision, coef = 1 + shares * excess, u[..., : len(shares)]
            coef[...] = scores * excess / precision + coef / np.sqrt(precision)
        return self.centre + self.root.apply(u)

    @property
    def is_diagonal(self) -> bool:
        return not self.root.panel.size


def whiten(problem: Problem, mode: Mode) -> Whitening:
    assert mode.point is not None
    curvature, size = mode.point.curvature, len(mode.parameters)
    if isinstance(curvature, Operator) or problem.dense_size > NEWTON_LIMIT:
        # A dense root would cost more in each step than the rows do. The sampler's warm-up refines these scales.
        return Whitening.of(mode, Root.diagonal(abs(curvature.diagonal) ** -0.5))
    family = problem.family
    is_loose = family.has_dispersion and family.aux.size == 1 and not family.parts and not mode.objective.held.any()
    if is_loose and curvature.root.is_dense and problem.nobs < FUNNEL_ROWS * size:
        return _with_funnel(problem, mode)
    return Whitening.of(mode, curvature.root)


def _with_funnel(problem: Problem, mode: Mode) -> Whitening:
    coef, (dispersion,) = problem.layout.coef, problem.layout.positions("aux")
    centre, power = mode.parameters, problem.family.aux.power
    given_aux = mode.objective.holding(problem.layout.aux)
    curvature = given_aux.evaluate(centre).curvature
    assert isinstance(curvature, Cholesky)
    root = curvature.root.panel[coef, coef]
    shares, scores = np.ones(len(root)), np.zeros(len(root))
    terms: PriorTerms = mode.objective.prior
    _, slope, jacobian, curvatures, _ = terms.expand(centre)
    if jacobian is not None:
        spread = jacobian[:, coef] @ root
        from_prior, rotation = np.linalg.eigh(spread.T @ (spread * curvatures[:, None]))
        root = root @ rotation
        shares, scores = np.clip(1 - from_prior, 0, 1), -slope[coef] @ root
    # With d rows left over by the coefficients, log τ has the variance 2/d. Without any, the prior bounds it.
    sd = min(np.sqrt(2 / max(problem.nobs - (2 * shares - shares**2).sum(), 1e-9)), 2.0) / abs(power)
    panel = np.zeros((len(centre), len(centre)))
    panel[coef, coef], panel[dispersion, dispersion] = root, sd
    return Whitening(centre, Root.of(panel), Funnel(dispersion, power * sd, shares, scores))
