"""The way in which a formula for a dispersion leaves no posterior: a level whose rows the mean can fit exactly.

As such a level's variance vanishes, its likelihood grows just as fast as the mean's room shrinks, so their integral
stays level. That holds whatever the priors of the mean, and however badly the other rows then fit.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block, concatenate
from bayesglm.errors import BayesGLMError, show
from bayesglm.families import Family
from bayesglm.families.parts import Distributional
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.matrices import dense, gram
from bayesglm.model.observations import Observations
from bayesglm.optimize.problem import Problem
from bayesglm.sampling.group_propriety import fits_anything, joint_design

WHOLE = 1 - 1e-6  # the leverage of rows that have a coefficient to themselves


def require_proper_parts(problem: Problem, data: Observations) -> None:
    family, prior = problem.family, problem.prior
    if not isinstance(family, Distributional):
        return
    for member, span in zip(family.members, data.spec.spans[1:]):
        flat = np.setdiff1d(np.arange(span.start, span.stop), [*np.flatnonzero(prior.proper), *problem.basis.aliased])
        if len(flat) and (member.levels_off or family.levels_off):
            raise BayesGLMError(
                f"Flat() on {show(prior.names[flat[0]])} leaves the posterior improper, since the likelihood does not "
                f'vanish at an end of {member.name}; keep its default prior, or use priors="weak"'
            )
        if len(flat) and (rows := _exact_level(data, flat)):
            raise BayesGLMError(
                f"the formula for {member.name} has a level whose rows the mean can fit exactly ({rows} of them), so "
                "flat priors leave the posterior improper; merge rare levels, or give its coefficients Normal priors"
            )


def _exact_level(data: Observations, flat: NDArray) -> int:
    """The size of a level that the `flat` columns can move alone and the mean can fit exactly, or zero."""
    family, mean = data.family, data.spec.spans[0]
    in_mean = [i for i, grouping in enumerate(data.spec.groups) if not grouping.predictor]
    rank = mean.stop + sum(data.spec.groups[i].size * len(data.spec.groups[i].columns) for i in in_mean)
    root = Cholesky(dense(data.rows.reduce(lambda block: gram(block.X[:, flat], _has_density(family, block))))).root
    # Equal rows that have a coefficient to themselves share a leverage of one, so a small level's rows stand out.
    block = concatenate(data.rows.reduce(partial(_prominent, family, flat, root.panel, WHOLE / rank)))
    lines, level, sizes = np.unique(dense(block.X[:, flat]), axis=0, return_inverse=True, return_counts=True)
    for own in np.flatnonzero(sizes * ((lines @ root.panel) ** 2).sum(1) > WHOLE):
        rows = np.flatnonzero(level == own)
        if fits_anything(joint_design(block.X[rows][:, mean], [block.groups[i].take(rows) for i in in_mean])):
            return len(rows)
    return 0


def _has_density(family: Family, block: Block) -> NDArray:
    return np.where(family.masses(block.y), 0.0, np.ones(len(block)))


def _prominent(family: Family, flat: NDArray, root: NDArray, least: float, block: Block) -> list[Block]:
    leverage = ((block.X[:, flat] @ root) ** 2).sum(1) * _has_density(family, block)
    return [block.take(np.flatnonzero(leverage > least), 1.0)]
