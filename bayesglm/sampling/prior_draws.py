"""Draws from a model's prior."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.errors import BayesGLMError
from bayesglm.model.layout import Layout
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.problem import Problem, imagine, prepare
from bayesglm.priors.draws import draw_prior
from bayesglm.priors.joint import JointPrior
from bayesglm.sampling import nuts
from bayesglm.sampling.diagnostics import Diagnostics, Draws
from bayesglm.sampling.margins import margins

ATTEMPTS, BATCH = 2000, 1000  # of draws from a truncated prior
BATCH_VALUES = 2_000_000
THINNING, FEWEST_DRAWS = 5, 200  # for a chain to pass as independent draws, and to be diagnosed
PIECE = 1024  # rows; the first pieces reject most draws, which the rest then skip


def sample_prior(
    data: Observations, prior: JointPrior, draws: int, rng: np.random.Generator
) -> tuple[Draws, Problem | None]:
    """The draws and, if they needed one, the problem that says which columns are aliased."""
    diagnostics = Diagnostics("prior", draws, float(draws))
    if prior.conjugate:  # the prior is the posterior given the imagined observations alone
        from bayesglm.sampling.native_engine import NativeEngine

        data.local_table("sample_prior()")
        rows = data.rows.transform(partial(imagine, prior.conjugate.mean, prior.conjugate.weight / data.nobs, False))
        problem = prepare(replace(data, rows=rows), replace(prior, conjugate=None))
        engine = NativeEngine(problem, find_mode(problem, sampling=True), 1)
        chain = nuts.sample(engine, problem, 1, THINNING * max(draws, FEWEST_DRAWS), rng).parameters
        return Draws(chain[:, ::THINNING][:, :draws], {}, diagnostics), problem
    layout = Layout.of(data.family, data.spec)
    kept = np.zeros((0, layout.size))
    batch = max(draws, min(BATCH, BATCH_VALUES // layout.size)) if data.family.bounded else draws
    for _ in range(ATTEMPTS):
        points = draw_prior(prior, layout, batch, rng)
        if data.family.bounded:  # the model has no density elsewhere, so its prior is truncated
            points = points[data.rows.reduce(partial(_inside, layout, points), operator.and_)]
        kept = np.vstack([kept, points])
        if len(kept) >= draws:
            return Draws(kept[None, :draws], {}, diagnostics), None
    raise BayesGLMError(
        f"the prior almost never keeps every mean within its range for the {data.family}; centre the intercept's prior "
        "inside that range and narrow the others, or use a link with no boundary"
    )


def _inside(layout: Layout, points: NDArray, block: Block) -> NDArray:
    inside = np.ones(len(points), bool)
    for start in range(0, len(block), PIECE):
        inside[inside] = (margins(layout, block.take(slice(start, start + PIECE)), points[inside]) > 0).all(1)
    return inside
