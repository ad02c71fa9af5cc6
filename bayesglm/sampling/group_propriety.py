"""The ways in which group effects can leave a model with no posterior: at a large sd, or at no residual."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import lsqr

from bayesglm.data.rows import Block, Membership
from bayesglm.errors import BayesGLMError, listing, show
from bayesglm.linalg.matrices import Matrix, dense
from bayesglm.marginal.pattern import sum_by
from bayesglm.model.observations import Observations
from bayesglm.optimize.problem import INFINITE_LOG, Problem
from bayesglm.priors.distributions import Flat
from bayesglm.priors.groups import GroupPrior

RANK_TOLERANCE = 1e-12  # the eigenvalue, of a Gram matrix with a unit diagonal, that is only rounding error
SOLVED, ITERATIONS = 1e-13, 500  # of least squares on the coefficients and the effects together
EXACT = 1e-9  # a residual that is rounding error, beside the spread of the response
LEVEL_SHARE = 0.01  # of the response's own size, which counts as spread since least squares errs in proportion to it


class LevelBasis(NamedTuple):
    """Orthonormal columns that span a factor's part of Z."""

    columns: sparse.csr_array
    ranks: NDArray  # within each level

    @classmethod
    def of(cls, codes: NDArray, columns: NDArray) -> "LevelBasis":
        (k, n), levels = columns.shape, codes.max() + 1
        grams = np.stack([sum_by(codes, levels, column * columns).T for column in columns], axis=1)
        norms = np.sqrt(np.einsum("jkk->jk", grams))
        norms[norms == 0] = 1.0
        values, vectors = np.linalg.eigh(grams / norms[:, :, None] / norms[:, None, :])
        spanning = values > RANK_TOLERANCE
        maps = vectors / norms[:, :, None] / np.sqrt(np.where(spanning, values, np.inf))[:, None, :]
        entries = sum(column[:, None] * maps[codes, i] for i, column in enumerate(columns))
        indices = (k * codes[:, None] + np.arange(k)).ravel()
        return cls(
            sparse.csr_array((np.ravel(entries), indices, k * np.arange(n + 1)), (n, k * levels)), spanning.sum(1)
        )


def require_proper_groups(problem: Problem, data: Observations, flat: int) -> None:
    """`flat` coefficients, for each outcome, have no prior."""
    family, block = problem.family, data.rows.gather()
    block = block if problem.basis.matrix is None else problem.basis.recode(block)
    for prior, grouping, membership in zip(problem.prior.groups, data.spec.groups, block.groups):
        if Flat() in prior.sds:
            _require_enough_levels(problem, prior, block, membership, flat)
        is_binary = family.discrete and family.bounds == (0, 1) and not family.bounded and not grouping.predictor
        if is_binary and "Intercept" in grouping.columns:
            intercepts = family.mean_width * grouping.columns.index("Intercept") + np.arange(family.mean_width)
            _require_mixed_level(problem, prior, block, membership, intercepts, flat)
    if family.resolution and family.plain and not problem.prior.held:
        with np.errstate(all="ignore"):
            _require_residuals(problem, block)


def _require_enough_levels(problem: Problem, prior: GroupPrior, block: Block, member: Membership, flat: int) -> None:
    """A linear model's likelihood falls by a power of an sd for each level that no flat coefficient takes up.

    With more such powers than flat sds it can be integrated, as Gelman (2006) shows for one: three levels suffice.
    """
    key = show(f"sd_{prior.name}")
    remedy = "keep its default prior, or give it a wide one such as HalfCauchy"
    if not (problem.family.quadratic and problem.family.width == 1):
        raise BayesGLMError(
            f"Flat() on {key} can leave the posterior improper for the {problem.family}, and only a linear model can "
            f"be checked; {remedy}"
        )
    needed = 1 + sum(own.sds.count(Flat()) for own in problem.prior.groups)
    for terms in prior.blocks:
        if Flat() not in [prior.sds[i] for i in terms]:
            continue
        # Correlated effects can grow in any one direction, which only a level of full rank is sure to show.
        basis = LevelBasis.of(member.codes, member.columns[terms])
        levels, taken = int((basis.ranks == len(terms)).sum()), min(flat, _shared_dimensions(block, basis))
        if levels - taken < needed:
            raise BayesGLMError(
                f"Flat() on {key} needs {needed + taken} levels that determine their effects, or the posterior can be "
                f"improper, but {show(prior.name)} has {levels}; {remedy}"
            )


def _shared_dimensions(block: Block, basis: LevelBasis) -> int:
    """Of the spans of X and of the basis: the principal angles whose cosine is one."""
    cosines = np.linalg.svd(basis.columns.T @ np.linalg.qr(dense(block.X))[0], compute_uv=False)
    return int((cosines > 1 - math.sqrt(RANK_TOLERANCE)).sum())


def _require_mixed_level(
    problem: Problem, prior: GroupPrior, block: Block, member: Membership, intercepts: NDArray, flat: int
) -> None:
    """If each level has one outcome, the likelihood stays level as the sd and the coefficients grow in proportion.

    Each flat coefficient then adds a power of the sd, and a Student t(ν) prior on it can outweigh fewer than ν.
    """
    family, layout = problem.family, problem.prior.layout
    growing = flat * family.mean_width + int((layout.located & ~problem.prior.proper)[layout.aux].sum())
    tails = [prior.sds[i]._shape().tail for i in intercepts]  # (ν + 1)/2, or zero for a light tail
    if not all(tails) or growing < sum(2 * tail - 1 for tail in tails):
        return
    levels = member.codes.max() + 1
    shares = sum_by(member.codes, levels, family.observed(block.y)) / np.bincount(member.codes)
    if np.isin(shares, (0, 1)).all():
        raise BayesGLMError(
            f"the response is the same throughout each level of {show(prior.name)}, so flat priors on the coefficients "
            f"leave the posterior of {show(f'sd_{prior.name}')} improper; model one row for each level without that "
            'term, or use priors="weak"'
        )


def _require_residuals(problem: Problem, block: Block) -> None:
    """Where the effects can fit the response exactly, the likelihood does not vanish with the residuals' scale."""
    family, prior = problem.family, problem.prior
    eta = family.link.of_mean(family.observed(block.y)) - (0.0 if block.offset is None else block.offset)
    if not np.isfinite(eta).all():
        return
    design = joint_design(block.X, block.groups)
    # One combination of normal responses with no residual makes their covariance singular. A precision needs all.
    sizes = np.linalg.svd([_relative_residuals(design, own) for own in eta], compute_uv=False)
    if (sizes.min() if family.quadratic else sizes.max()) > EXACT:
        return
    # Each row beyond the design's rank makes the likelihood grow as √precision. With none, it fits any response.
    saturated = problem.nobs == len(block) and fits_anything(design)
    limit = problem.layout.pack(aux=family.aux.logged * INFINITE_LOG / family.aux.power)
    slopes = problem.prior_terms(sampling=True).expand(limit).gradient[problem.layout.logged] / family.aux.power
    weak = any(entry.weak and not prior.is_coefficient(entry) for entry in prior.entries)  # proper, but far too wide
    if not ((slopes < 0).all() if saturated else (slopes + problem.nobs / 2 < 0).all() and not weak):
        name, factors = family.aux.name, listing(own.name for own in prior.groups)
        remedy = 'give it a proper prior, as priors="weak" does' if saturated else "model one row for each level"
        raise BayesGLMError(
            f"the effects of {factors} can fit the response exactly, with no residual, so nothing bounds {name} and "
            f"there is no posterior; {remedy}, or leave out a group term"
        )


def joint_design(X: Matrix, groups: Sequence[Membership]) -> sparse.csr_array:
    """Columns of unit length that span X and Z."""
    X = sparse.csr_array(X)
    scaled = X * (1 / np.sqrt(np.maximum((X * X).sum(0), np.finfo(float).tiny)))
    return sparse.hstack([scaled, *(LevelBasis.of(*member).columns for member in groups)], format="csr")


def fits_anything(design: sparse.csr_array) -> bool:
    """Whether its rank is that of its rows."""
    arbitrary = np.sin(np.arange(1.0, design.shape[0] + 1) ** 2)  # unlike a seed's draws, which columns can hold
    return bool(np.linalg.norm(_relative_residuals(design, arbitrary)) <= EXACT)


def _relative_residuals(design: sparse.csr_array, response: NDArray) -> NDArray:
    """Of least squares, over the spread of the response."""
    fitted = design @ lsqr(design, response, atol=SOLVED, btol=SOLVED, conlim=0, iter_lim=ITERATIONS)[0]
    size = np.linalg.norm(response - response.mean()) + LEVEL_SHARE * np.linalg.norm(response)
    return (response - fitted) / (size or 1.0)
