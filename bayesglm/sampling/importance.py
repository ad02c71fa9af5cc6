"""Draws from the Laplace approximation, corrected by Pareto-smoothed importance sampling (Vehtari et al., 2024)."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block, Rows
from bayesglm.density import likelihood
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.optimize.mode import Mode
from bayesglm.optimize.problem import Problem
from bayesglm.sampling import probes
from bayesglm.sampling.diagnostics import Diagnostics, Draws
from bayesglm.sampling.whitening import Whitening
from bayesglm.threads import cores, in_parallel

LARGEST_K_HAT = 0.7
SMALLEST_ESS_SHARE = 0.1
STEADY_DRAWS, CHEAP_SCORES = 4000, 200_000_000  # the latter counts rows × draws
PROBE_DROP = 7.5  # of the log density at a tail probe: a normal's is 12.5, and a Student t(12)'s is 7.3
ROW_DROP = 6.5  # a row's η is skewed rather than heavy on both sides, and at this drop its sd comes out 2% low
PILOT_DRAWS = 200
NORMAL_DROP, PROBE_SLACK = 12.5, 1.0  # a skewness of 0.05 changes a tail probe's drop by that much
NEGLIGIBLE_ERRORS = 3.0  # the sd of the log weights, in Monte Carlo errors of a mean
NEGLIGIBLE = 500  # a log weight this far below the largest is raised to there, so that ArviZ does not underflow


def approximate(problem: Problem, mode: Mode, draws: int, rng: np.random.Generator) -> Draws:
    root = mode.root(problem)
    if root is None:
        raise BayesGLMError("the model has too many coefficients for a Laplace approximation; use sample()")
    whitening = Whitening.of(mode, root)
    with np.errstate(all="ignore"):
        points = [probes.rounding_probes(whitening.root.size), *probes.tail_probes(problem, whitening)]
        u = _proposals(problem, whitening.root.size, draws, rng)
        has_pilot = len(u) * problem.rows.n > CHEAP_SCORES and len(u) > 2 * PILOT_DRAWS
        values = _log_posterior(mode, whitening, np.vstack([*points, u[:PILOT_DRAWS] if has_pilot else u]))
        central, *along, at_draws = np.split(values - values[0], np.cumsum([len(part) for part in points]))
        probes.require_precision(values[: len(central)], whitening)
        drops = [-own for own in along]
        found = _unweighted(u, at_draws, drops) if has_pilot else None
        if has_pilot and found is None:
            at_draws = np.r_[at_draws, _log_posterior(mode, whitening, u[PILOT_DRAWS:]) - values[0]]
        kept, diagnostics = found or _correct(u, at_draws, drops, draws, rng)
    return Draws(problem.basis.parameters(whitening.parameters(kept))[None], {}, diagnostics)


def approximate_grouped(problem: GroupedProblem, draws: int, rng: np.random.Generator) -> Draws:
    """The proposal is normal in the rescaled coordinates, so that its effects follow its variances."""
    from bayesglm.sampling.rescaling import Rescaling

    with np.errstate(all="ignore"):
        rescaling = Rescaling(problem)
        rescaling.require_precision()
        target, u = rescaling.target, _proposals(problem.plain, rescaling.size, draws, rng)
        top = target(np.zeros(rescaling.size))[0]
        values = np.concatenate(list(in_parallel(target.values, np.array_split(u, cores()), blas=False)))
        drops = rescaling.tail_drops()
    kept, diagnostics = _correct(u, np.where(np.isfinite(values), values - top, -np.inf), drops, draws, rng)
    return Draws(rescaling.parameters(kept)[None], {}, diagnostics)


def _proposals(problem: Problem, size: int, draws: int, rng: np.random.Generator) -> NDArray:
    """From few draws k-hat is noisy enough to refuse sound models by chance, so more are scored while that is cheap."""
    return rng.standard_normal((max(draws, min(STEADY_DRAWS, CHEAP_SCORES // problem.rows.n)), size))


def _unweighted(u: NDArray, pilot: NDArray, drops: list[NDArray]) -> tuple[NDArray, Diagnostics] | None:
    """The draws with no weights, if the log density at the first few shows that weights could not move the answer.

    Log weights r move a quantity's mean by its covariance with r, which is at most sd(r) of its own sd. For the
    parameters that covariance is added, so what is left is a skewness of about the draws' own error.
    """
    first = u[: len(pilot)]
    log_weights = pilot + (first * first).sum(1) / 2
    is_normal = all((abs(own - NORMAL_DROP) < PROBE_SLACK).all() for own in drops)
    if not (is_normal and log_weights.std() < NEGLIGIBLE_ERRORS / np.sqrt(len(u))):
        return None
    if not (k_hat := smooth(log_weights)[1]) <= LARGEST_K_HAT:
        return None
    shift = (log_weights - log_weights.mean()) @ first / len(first)
    return u + shift, Diagnostics("importance", len(u), float(len(u)), k_hat=k_hat)


def _correct(
    u: NDArray, values: NDArray, drops: list[NDArray], draws: int, rng: np.random.Generator
) -> tuple[NDArray, Diagnostics]:
    """Resample standard normal draws by the log density's `values`, or refuse. `drops` are those at the tail probes."""
    with np.errstate(all="ignore"):
        weights, k_hat = smooth(values + (u * u).sum(1) / 2)
    along_parameters, along_rows = drops
    heavy = (along_parameters < PROBE_DROP).any() or (along_rows < ROW_DROP).any()
    counts = resample(weights, draws, rng)
    # Taken from the counts, it includes the noise that resampling adds.
    ess = draws**2 / float(counts @ counts)
    reasons = {
        f"k-hat is {k_hat:.2f}": not k_hat <= LARGEST_K_HAT,
        f"the effective sample size is {ess:.0f} of {draws}": ess < SMALLEST_ESS_SHARE * draws,
        "the posterior's tails are far heavier than a normal's": heavy,
    }
    if any(reasons.values()):
        found = " and ".join(reason for reason, holds in reasons.items() if holds)
        raise BayesGLMError(f"the Laplace approximation cannot be corrected reliably here ({found}); use sample()")
    return rng.permutation(u.repeat(counts, axis=0)), Diagnostics("importance", draws, ess, k_hat=k_hat)


def smooth(log_weights: NDArray) -> tuple[NDArray, float]:
    """Pareto-smoothed weights that sum to one, and k-hat."""
    from arviz_stats.base import array_stats

    floor = log_weights.max() - NEGLIGIBLE
    bounded = np.maximum(log_weights, floor)
    if np.mean(log_weights > floor) < 0.25:  # too few draws have any weight for a tail to be fitted
        return np.eye(1, len(bounded), int(bounded.argmax()))[0], np.inf
    # ArviZ takes the log-likelihoods of LOO, which are minus the logarithms of its weights.
    smoothed, k_hat = array_stats.psislw(-bounded)
    weights = np.exp(smoothed - smoothed.max()) * np.isfinite(log_weights)
    return weights / weights.sum(), float(k_hat)


def resample(weights: NDArray, draws: int, rng: np.random.Generator) -> NDArray:
    """How often each draw is kept, by systematic resampling, which adds the least noise."""
    total = np.cumsum(weights)
    return np.diff(np.floor(total / total[-1] * draws + rng.random()).astype(int), prepend=0)


def _log_posterior(mode: Mode, whitening: Whitening, u: NDArray) -> NDArray:
    family, rows, prior = mode.objective.family, mode.objective.rows, mode.objective.prior
    if type(rows) is Rows and len(rows.sources) == 1:  # one block would leave the other cores idle
        (block,) = rows.map(lambda block: block)
        values = np.concatenate(
            list(in_parallel(lambda part: _scores(family, whitening, part, block), np.array_split(u, 2)))
        )
    else:
        values = rows.reduce(partial(_scores, family, whitening, u))
    values += prior.values(whitening.parameters(u))
    return np.where(np.isfinite(values), values, -np.inf)


def _scores(family: Family, whitening: Whitening, u: NDArray, block: Block) -> NDArray:
    """One block's log-likelihood at every point, while the block is in the cache."""
    from bayesglm.sampling.arrangement import arrange_rows
    from bayesglm.sampling.kernel.kernel import Kernel, row_loop

    block = arrange_rows(family, block)
    if row_loop(family, len(block.y), scores=False) is None:
        return np.array([likelihood.gradient(family, point, block)[0] for point in whitening.parameters(u)])
    return Kernel(family, block, whitening, None, scores=False).values(u)
