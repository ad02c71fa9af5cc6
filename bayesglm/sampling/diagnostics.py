"""The convergence diagnostics of Vehtari et al. (2021), for all parameters at once.

They equal ArviZ's, which treats one parameter at a time and would take longer than most runs of the sampler do.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from bayesglm.threads import in_parallel

LARGEST_RHAT = 1.01
SMALLEST_ESS_SHARE = 0.25
ENOUGH_WITH_GROUPS = 400  # effective draws; a variance mixes more slowly than a coefficient, however sound the run
LARGEST_EFFECTS_RHAT = 1.05  # the largest of thousands passes 1.01 by chance, but not this with enough effective draws
FEWEST_DRAWS = 8  # in a chain; each half needs four for an autocorrelation
BATCH_PARAMETERS, BATCH_VALUES = 16, 200_000  # a thread's share at a time, which stays in the cache


@dataclass(frozen=True)
class Diagnostics:
    """How far a set of draws can be trusted.

    Attributes
    ----------
    method : {"nuts", "importance", "prior"}
    draws : int
        In all chains together.
    ess : float
        The smallest bulk or tail effective sample size; for importance sampling, that of the resampled draws.
    rhat : float or None
        The largest rank-normalized split R-hat, apart from the levels' own effects.
    divergences, boundary_hits : int
        Transitions that diverged, and those that only stepped outside the link's domain, which is harmless.
    k_hat : float or None
        The Pareto shape of the importance weights.
    rerun : bool
        Whether a poor first run was replaced by a more careful one.
    scheme : {"short trees", "ordinary", "careful"} or None
        How NUTS ran. It is None for other methods, and for a file that does not say.
    lengthened : bool
        Whether a slow run was made five times as long, and thinned.
    effects_rhat : float or None
        The largest R-hat of the levels' own effects, and of any coefficients whose scale is learned.
    """

    method: str
    draws: int
    ess: float
    rhat: float | None = None
    divergences: int = 0
    boundary_hits: int = 0
    k_hat: float | None = None
    rerun: bool = False
    scheme: str | None = None
    lengthened: bool = False
    effects_rhat: float | None = None

    @property
    def required_ess(self) -> float:
        """The smallest effective sample size with which a run of NUTS passes."""
        return min(SMALLEST_ESS_SHARE * self.draws, np.inf if self.effects_rhat is None else ENOUGH_WITH_GROUPS)

    @property
    def problems(self) -> list[str]:
        """What is wrong with a run of NUTS, in words."""
        if self.method != "nuts":
            return []
        of_effects = self.effects_rhat or 1
        checks = {
            f"{self.divergences} divergent transition{'s' if self.divergences > 1 else ''}": self.divergences > 0,
            f"an R-hat of {self.rhat or 0:.3f}, above {LARGEST_RHAT}": not (self.rhat or 1) <= LARGEST_RHAT,
            f"an effective sample size of only {self.ess:.0f}": not self.ess >= self.required_ess,
            f"an R-hat of {of_effects:.3f} for a group or shrunk effect": not of_effects <= LARGEST_EFFECTS_RHAT,
        }
        return [problem for problem, found in checks.items() if found]

    def __str__(self) -> str:
        if self.method == "prior":
            return f"{self.draws:,} draws from the prior"
        if self.method == "importance":
            quality = f"effective sample size {self.ess:,.0f}, k-hat {self.k_hat:.2f}"
            return f"{self.draws:,} importance-corrected Laplace draws: {quality}"
        boundary = f", {self.boundary_hits} steps rejected at the link's boundary" if self.boundary_hits else ""
        scheme = f" ({self.scheme}{', lengthened' if self.lengthened else ''})" if self.scheme else ""
        return (
            f"{self.draws:,} NUTS draws: smallest effective sample size {self.ess:,.0f}, "
            f"largest R-hat {self.rhat:.3f}, {self.divergences} divergences{boundary}{scheme}"
        )


class Draws(NamedTuple):
    parameters: NDArray  # (chains, draws, size); an aliased coefficient is zero
    statistics: dict[str, NDArray]
    diagnostics: Diagnostics


def chain_statistics(draws: NDArray) -> NDArray:
    """Bulk ESS, tail ESS and R-hat (3, parameters), from draws (chains, draws, parameters)."""
    if draws.shape[1] < FEWEST_DRAWS:
        return np.full((3, draws.shape[2]), np.nan)
    step = max(1, min(BATCH_PARAMETERS, -(-draws.shape[2] // 2), BATCH_VALUES // draws[..., 0].size))
    return np.hstack(
        list(in_parallel(_statistics, [draws[..., j : j + step] for j in range(0, draws.shape[2], step)], blas=False))
    )


def _statistics(draws: NDArray) -> NDArray:
    half, whole = draws.shape[1] // 2, np.ascontiguousarray(np.moveaxis(draws, 2, 0))
    split = np.concatenate([whole[..., :half], whole[..., -half:]], axis=1)
    flat = split.reshape(len(split), -1)
    scores, ordered = _normal_scores(flat)
    median = ordered[:, [flat.shape[1] // 2 - 1, flat.shape[1] // 2]].mean(1, keepdims=True)
    if draws.shape[1] % 2:  # as in ArviZ, the middle draw counts for the tails alone
        ordered = np.sort(whole.reshape(len(whole), -1))
    size = ordered.shape[1]
    folded = _normal_scores(abs(flat - median))[0].reshape(split.shape)
    tails = [split <= ordered[:, int(prob * (size - 1)), None, None] for prob in (0.05, 0.95)]
    bulk, low, high = effective_size(np.stack([scores.reshape(split.shape), *tails], dtype=np.float32))
    return np.stack([bulk, np.minimum(low, high), np.maximum(_rhat(scores.reshape(split.shape)), _rhat(folded))])


@lru_cache(maxsize=2)
def _quantiles(size: int) -> NDArray:
    """The normal score of each rank and half rank."""
    return special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _normal_scores(values: NDArray) -> tuple[NDArray, NDArray]:
    """Each row's scores by rank, with ties averaged, and the row sorted."""
    size = values.shape[1]
    order = (np.argsort(values) + size * np.arange(len(values))[:, None]).ravel()
    ordered = values.ravel()[order]
    new = np.append(True, ordered[1:] != ordered[:-1])
    new[::size] = True
    starts = np.flatnonzero(new)
    lengths = np.diff(starts, append=len(order))
    scores = np.empty(len(order))
    scores[order] = np.repeat(_quantiles(size)[2 * (starts % size) + lengths - 1], lengths)
    return scores.reshape(values.shape), ordered.reshape(values.shape)


def _rhat(chains: NDArray) -> NDArray:
    n = chains.shape[-1]
    return np.sqrt(chains.mean(-1).var(-1, ddof=1) / chains.var(-1, ddof=1).mean(-1) + (n - 1) / n)


def effective_size(chains: NDArray) -> NDArray:
    m, n = chains.shape[-2:]
    means, length = chains.mean(-1, keepdims=True), fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(chains - means, length)
    autocovariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(-2), length)[..., :n].astype(float) / n
    variance = autocovariance[..., :1] + means.var(-2, ddof=1)
    rho = 1 - (autocovariance[..., :1] * n / (n - 1) - autocovariance) / variance
    rho[..., 0] = 1
    # Geyer's initial monotone sequence: sums of pairs, up to the first that is not positive.
    count = (n - 1) // 2
    pairs = rho[..., : 2 * count : 2] + rho[..., 1 : 2 * count : 2]
    before = np.logical_and.accumulate(pairs > 0, axis=-1)
    before[..., -1] = False
    following = np.take_along_axis(rho, 2 * before.sum(-1, keepdims=True), -1)[..., 0]
    tau = -1 + 2 * (np.minimum.accumulate(pairs, axis=-1) * before).sum(-1) + np.maximum(following, 0)
    return np.where(variance[..., 0] > 0, m * n / np.maximum(tau, 1 / np.log10(m * n)), m * n)
