"""Draws from a model's prior."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.errors import BayesGLMError
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.problem import Problem, imagine, prepare
from bayesglm.priors.draws import draw_prior
from bayesglm.priors.joint import JointPrior
from bayesglm.sampling import nuts
from bayesglm.sampling.diagnostics import Diagnostics

ATTEMPTS = 2000


def sample_prior(
    data: Observations, prior: JointPrior, draws: int, rng: np.random.Generator
) -> tuple[nuts.Draws, Problem | None]:
    """The draws and, if they needed one, the problem that says which columns are aliased."""
    diagnostics = Diagnostics("prior", draws, float(draws))
    if prior.conjugate:  # the prior is the posterior given the imagined observations alone
        data.local_table("sample_prior()")
        rows = data.rows.transform(partial(imagine, prior.conjugate.mean, prior.conjugate.weight / data.nobs, False))
        problem = prepare(replace(data, rows=rows), replace(prior, conjugate=None))
        engine = nuts.NativeEngine(problem, find_mode(problem, sampling=True), 1)
        chain = nuts.sample(engine, problem, 1, 5 * max(draws, 200), rng).parameters
        return nuts.Draws(chain[:, ::5][:, :draws], {}, diagnostics), problem
    kept = np.zeros((0, prior.size))
    for _ in range(ATTEMPTS):
        points = draw_prior(prior, data.family.aux, max(draws, 1000) if data.family.bounded else draws, rng)
        if data.family.bounded:  # the model has no density elsewhere, so its prior is truncated
            points = points[data.rows.reduce(partial(_inside, points[:, : len(prior.names)]), operator.and_)]
        kept = np.vstack([kept, points])
        if len(kept) >= draws:
            return nuts.Draws(kept[None, :draws], {}, diagnostics), None
    raise BayesGLMError(
        f"the prior almost never makes every mean positive under the {data.family.link.name} link; use link='log'"
    )


def _inside(coef: NDArray, block: Block) -> NDArray:
    inside = np.ones(len(coef), bool)
    for start in range(0, len(block), 1024):
        inside[inside] = (block.take(slice(start, start + 1024)).eta(coef[inside]) > 0).all(1)
    return inside
