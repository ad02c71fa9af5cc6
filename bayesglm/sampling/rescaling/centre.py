"""Where a posterior with learned scales lies, and its shape in θ: their φ, and any dispersion."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.errors import BayesGLMError
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.marginal.mode import sampling_mode
from bayesglm.marginal.objective import Marginal
from bayesglm.marginal.passes import RowsAt
from bayesglm.marginal.pattern import ByFactor
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.search import Summit
from bayesglm.optimize.problem import Problem
from bayesglm.priors.latent import Latent, Regularized
from bayesglm.sampling.rescaling.horseshoe import Approximation, Placed, StandIn

WIDEST = 1.5  # the largest sd that is assumed for an element of θ that is a logarithm or a logit
ROUNDS, SETTLED = 5, 0.15  # of the search for stand-ins, and the change in a shrinkage that ends it
SKEW_DISTANCE, MOST_SKEW = 2.0, 0.6  # the logarithm of a half-normal needs a skew of 0.5
SHARP = 0.04  # the skew of a log sd is about its own sd, and below this does not repay two passes over the levels
TAIL_DISTANCE, MOST_GROWTH = 6.0, 0.8
ON_BOUNDARY, INWARDS = 0.01, 0.2  # shares: of the rows' mean margin, and of the way from a response to the mean


class Centre(NamedTuple):
    """The mode of θ's marginal, and that of the rest given θ."""

    marginal: Marginal
    common: NDArray
    phi: NDArray  # the factors' elements, and then the logarithms of the scales as `cells` holds them
    roots: ByFactor
    effects: ByFactor  # b
    information: NDArray  # the data's, in the common parameters, with the effects integrated out
    theta: NDArray  # its positions among the common parameters and φ
    theta_root: sparse.csr_array
    warps: NDArray  # (2, θ): the growths and the skews of `sweep.Warp`, along the columns of that root
    horseshoes: tuple[Placed, ...] = ()

    @classmethod
    def of(cls, problem: GroupedProblem) -> "Centre":
        marginal, summit, given = sampling_mode(problem)
        layout, (common, phi) = problem.plain.layout, marginal.split(summit.x)
        roots = marginal.coordinates.roots(phi)[0]
        effects = problem.pattern.effects(roots, given.v)
        is_theta = np.r_[~layout.located, np.ones(len(phi), bool)] & marginal.free
        own = is_theta[marginal.free]
        is_unitless = own | np.r_[layout.logged, np.ones(len(phi), bool)][marginal.free]
        curvature = summit.curvature + np.diag(is_unitless * np.maximum(WIDEST**-2 - np.diag(summit.curvature), 0))
        root = Cholesky(curvature).root.panel
        covariance = root @ root[own].T
        theta_root = np.linalg.cholesky(covariance[own])
        axes, first = np.linalg.solve(theta_root, covariance.T), len(theta_root) - len(problem.plain.prior.latent)
        warps = [(_skewed if i < first else _grown)(marginal, summit, axis) for i, axis in enumerate(axes)]
        shape = np.flatnonzero(is_theta), sparse.csr_array(theta_root), np.reshape(warps, (-1, 2)).T
        return cls(marginal, common, phi, roots, effects, given.information, *shape)

    @property
    def entries(self) -> NDArray:
        """The factor, the row and the column (3, size) of each of the grouping factors' elements of φ."""
        entries = self.marginal.coordinates.entries
        return entries[:, entries[0] < len(self.effects)]

    def log_scale(self, term: Latent) -> float:
        return self.phi[self.entries.shape[1] + term.scale]


def find_centre(problem: GroupedProblem) -> tuple[GroupedProblem, Centre]:
    """The centre, with the problem that it is of. There normal priors stand in for each horseshoe."""
    prior = problem.plain.prior
    horseshoes = [StandIn.of(term) for term in prior.latent if isinstance(term, Regularized)]
    if not horseshoes:
        return _inner_centre(problem)
    for _ in range(ROUNDS):
        latent = *prior.latent[: -len(horseshoes)], *(own.prior for own in horseshoes)
        plain = replace(problem.plain, prior=replace(prior, latent=latent))
        nearby, centre = _inner_centre(replace(problem, plain=plain))
        normals = [_normal(nearby.plain, centre, own.term) for own in horseshoes]
        held = [own.under(normal) for own, normal in zip(horseshoes, normals)]
        horseshoes = [own.improved(normal) for own, normal in zip(held, normals)]
        if max(abs(old.shares - new.shares).max() for old, new in zip(held, horseshoes)) < SETTLED:
            break
    placed = tuple(Placed(own.term, own.variances, own.sets(normal)) for own, normal in zip(held, normals))
    return nearby, _with_scales(centre, horseshoes, problem.layout.scales)._replace(horseshoes=placed)


def _normal(plain: Problem, centre: Centre, term: Regularized) -> Approximation:
    precisions, units = np.zeros(plain.layout.size), np.ones(plain.layout.size)
    for own in plain.prior.latent:
        precisions[plain.internal(own.positions)] = (np.exp(centre.log_scale(own)) * own.typical * own.units) ** -2.0
    places, located = plain.internal(term.positions), np.flatnonzero(plain.layout.located)
    units[places] = term.typical * term.units
    information = centre.information + centre.marginal.prior_curvature(centre.common) + np.diag(precisions)
    information = information * units * units[:, None]
    variances = 1 / (precisions * units**2)[places]
    return Approximation(information[np.ix_(located, located)], (centre.common / units)[located], places, variances)


def _with_scales(centre: Centre, horseshoes: Sequence[StandIn], scales: int) -> Centre:
    """With the horseshoes' own scales in θ, in the place of their stand-ins', which come last."""
    first, kept = centre.entries.shape[1], len(centre.theta) - len(horseshoes)
    phi = np.r_[centre.phi[:first], np.zeros(scales)]
    phi[: len(centre.phi)] = centre.phi
    theta, roots, warps = [centre.theta[:kept]], [centre.theta_root[:kept, :kept]], [centre.warps[:, :kept]]
    for own in horseshoes:
        places, spread = first + np.r_[own.term.scale, own.term.slab_scale, own.term.local_scales], own.spread()
        phi[places] = spread.centre
        theta.append(len(centre.common) + places)
        roots.append(spread.root)
        skews = np.clip(spread.skews, -MOST_SKEW, MOST_SKEW)
        warps.append(np.stack([np.maximum(abs(skews), spread.growths), skews]))
    root = sparse.block_diag(roots, format="csr")
    return centre._replace(phi=phi, theta=np.hstack(theta), theta_root=root, warps=np.hstack(warps))


def _inner_centre(problem: GroupedProblem) -> tuple[GroupedProblem, Centre]:
    """Where a link's boundary holds the mode, the centre is that of nearby data.

    Any point in the posterior's bulk will do, but the curvature on the boundary says nothing of the scale.
    """
    family, mean = problem.family, problem.plain.centre[:, None]
    if not (family.bounded and family.discrete):
        return problem, Centre.of(problem)
    with suppress(BayesGLMError):
        centre = Centre.of(problem)
        at = RowsAt.of(problem.plain.layout, centre.common)
        margins = np.hstack(problem.reduce(lambda block: [family.margin(at.eta(centre.effects, block)[:1])]))
        if margins.min() > ON_BOUNDARY * margins.mean():
            return problem, centre
    nearby = replace(
        problem, rows=problem.rows.transform(lambda block: replace(block, y=block.y + INWARDS * (mean - block.y)))
    )
    return nearby, Centre.of(nearby)


def _falls(marginal: Marginal, summit: Summit, step: NDArray) -> NDArray:
    return np.array([summit.value - marginal.gradient(summit.x + sign * step)[0] for sign in (1, -1)])


def _skewed(marginal: Marginal, summit: Summit, axis: NDArray) -> tuple[float, float]:
    """The warp that evens out the marginal's falls on the two sides of its mode."""
    if abs(axis[~marginal.is_coef]).max() < SHARP:
        return 0.0, 0.0
    up, down = _falls(marginal, summit, SKEW_DISTANCE * axis)
    skew = float(np.clip(np.nan_to_num(np.log(up / down) / (2 * SKEW_DISTANCE)), -MOST_SKEW, MOST_SKEW))
    return abs(skew), skew


def _grown(marginal: Marginal, summit: Summit, axis: NDArray) -> tuple[float, float]:
    """The warp that makes both far falls a normal's. Few columns inform a smooth's sd, so both its tails are long."""
    u = np.sqrt(2 * _falls(marginal, summit, TAIL_DISTANCE * axis))
    if not (u > 0).all():
        return _skewed(marginal, summit, axis)
    slopes = np.c_[(u * np.hypot(1, u) + np.arcsinh(u)) / 2 - u, u * u * [-0.5, 0.5]]  # of |z|, in growth and skew
    growth, skew = np.linalg.solve(slopes, TAIL_DISTANCE - u)
    skew = np.clip(skew, -MOST_SKEW, MOST_SKEW)
    return np.clip(growth, abs(skew), MOST_GROWTH), skew
