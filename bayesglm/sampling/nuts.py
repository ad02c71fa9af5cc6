"""Sampling by NUTS, with either engine: one run, lengthened if it is slow, and a careful one if that fails.

A run that reaches far into a tail tends to have worse diagnostics than one that does not, so discarding such runs
would thin the tails. The scheme is therefore chosen on trial draws, and a run is replaced only where it would
otherwise end in a warning.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import ConvergenceWarning, warn
from bayesglm.model.layout import Layout
from bayesglm.optimize.problem import Problem
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.latent import Regularized
from bayesglm.sampling.diagnostics import Diagnostics, Draws, chain_statistics

LENGTHENING = 5  # a slow run becomes this many times as long, and is thinned by as much
MANY = 1500  # the worst of this many parameters fails the diagnostics by chance, unless the draws are thinned
HELD = 1e-12  # the relative range that rounding may give a held sd


class Scheme(NamedTuple):
    name: str
    tune: int
    target_accept: float
    thin: int = 1
    depth: int = 0  # of short trees
    warped: bool = True  # whether the engine's warp is used, if it has one


ORDINARY = Scheme("ordinary", 100, 0.8)
AMONG_WALLS = 0.9  # the target acceptance where a level may have no events, since longer steps diverge at its wall
CAREFUL = Scheme("careful", 300, 0.99, thin=LENGTHENING, warped=False)  # a poor warp can be why chains are slow


class Chains(NamedTuple):
    """`statistics` has ArviZ's names. For a bounded link, ``at_boundary`` marks the divergences that it explains."""

    parameters: NDArray  # (chains, draws, size)
    statistics: dict[str, NDArray]  # (chains, draws)

    def followed_by(self, other: "Chains") -> "Chains":
        statistics = {name: np.hstack([values, other.statistics[name]]) for name, values in self.statistics.items()}
        return Chains(np.hstack([self.parameters, other.parameters]), statistics)

    def thinned(self, step: int) -> "Chains":
        """A flag is kept if any draw of its stretch has it, so that thinning cannot hide a divergence."""
        statistics = {
            name: values.reshape(len(values), -1, step).any(2) if values.dtype == bool else values[:, ::step]
            for name, values in self.statistics.items()
        }
        return Chains(np.ascontiguousarray(self.parameters[:, ::step]), statistics)


class Engine(Protocol):
    noise: float  # the rounding error of the log density

    def choose(self, ordinary: Scheme, rng: np.random.Generator) -> Scheme:
        """The scheme that suits the posterior, judged without any draw that will be returned."""

    def run(self, scheme: Scheme, chains: int, draws: int, seed: int) -> Chains: ...


def sample(
    engine: Engine, problem: Problem, chains: int, draws: int, rng: np.random.Generator, layout: Layout | None = None
) -> Draws:
    """`layout` is that of the engine's draws, where they have more than the prior's coefficients and `aux`."""
    layout = layout or problem.prior.layout
    diagnose = partial(_diagnose, layout, _numerous(layout, problem.prior))

    def run(scheme: Scheme, length: int) -> Chains:
        # Rounding error lowers the acceptance at any step size, and a target out of reach shrinks steps without end.
        reachable = scheme._replace(target_accept=min(scheme.target_accept, 1 - 2 * engine.noise))
        found = engine.run(reachable, chains, length * scheme.thin, int(rng.integers(2**31)))
        found.statistics["diverging"] &= ~found.statistics.get("at_boundary", np.False_)
        return found.thinned(scheme.thin)

    def attempt(scheme: Scheme) -> tuple[Chains, Diagnostics]:
        found = run(scheme, draws)
        diagnostics = diagnose(found, scheme)
        if diagnostics.problems and not diagnostics.divergences and scheme.thin < LENGTHENING:
            found = found.followed_by(run(scheme, (LENGTHENING - 1) * draws)).thinned(LENGTHENING)
            diagnostics = replace(diagnose(found, scheme), lengthened=True)
        return found, diagnostics

    judged = problem.layout.size - sum(len(term.positions) for term in problem.prior.latent)
    scheme = engine.choose(ORDINARY._replace(thin=2) if judged > MANY else ORDINARY, rng)
    found, diagnostics = attempt(scheme)
    if diagnostics.problems:
        has_mixed = not replace(diagnostics, divergences=0).problems
        found, diagnostics = attempt(CAREFUL._replace(thin=scheme.thin, warped=True) if has_mixed else CAREFUL)
        diagnostics = replace(diagnostics, rerun=True)
    if problems := diagnostics.problems:
        warn(
            f"the draws may not represent the posterior: even a careful rerun had {' and '.join(problems)}; "
            + _advice(problem.prior),
            ConvergenceWarning,
        )
    return Draws(*found, diagnostics)


def _advice(prior: JointPrior) -> str:
    if any(isinstance(term, Regularized) for term in prior.latent):
        return (
            "a horseshoe can have several modes, where columns stand in for one another, and chains seldom cross "
            "between them; merge or drop such columns, or use Ridge()"
        )
    priors = 'priors="weak"' if prior.is_flat else "tighter priors"
    return f"use {priors}, fewer coefficients, or more draws"


def _numerous(layout: Layout, prior: JointPrior) -> NDArray:
    """Which parameters are judged as the levels' effects are: shrunk coefficients, and a horseshoe's local scales."""
    numerous = np.zeros(layout.slices["scales"].stop, bool)
    for term in prior.latent:
        numerous[term.positions] = True
        if isinstance(term, Regularized):
            numerous[layout.slices["scales"]][term.local_scales] = True
    return numerous


def _diagnose(layout: Layout, numerous: NDArray, found: Chains, scheme: Scheme) -> Diagnostics:
    parameters, statistics = found
    leading = parameters[..., : len(numerous)]
    spreads = [_sds_and_correlations(layout.read(group.root, parameters)) for group in layout.groups]
    common = leading[..., ~numerous] if numerous.any() else leading
    shared = np.hstack([_of_varying(common), *(_of_varying(own, HELD) for own in spreads)])
    effects = [_of_varying(parameters[..., layout.slices[group.effects]]) for group in layout.groups]
    effects += [_of_varying(leading[..., numerous])] if numerous.any() else []
    return Diagnostics(
        "nuts",
        draws=statistics["diverging"].size,
        ess=float(np.hstack([shared, *effects])[:2].min()),
        rhat=float(shared[2].max()),
        divergences=int(statistics["diverging"].sum()),
        boundary_hits=int(np.sum(statistics.get("at_boundary", 0))),
        scheme=scheme.name,
        effects_rhat=float(np.hstack(effects)[2].max()) if effects else None,
    )


def _sds_and_correlations(roots: NDArray) -> NDArray:
    sds = np.linalg.norm(roots, axis=-1)
    directions, (rows, columns) = roots / sds[..., None], np.tril_indices(sds.shape[-1], -1)
    return np.concatenate([sds, (directions @ directions.swapaxes(-1, -2))[..., rows, columns]], axis=-1)


def _of_varying(draws: NDArray, rounding: float = 0.0) -> NDArray:
    """The statistics of those quantities that are neither held nor aliased."""
    varies = ~(np.ptp(draws, axis=(0, 1)) <= rounding * abs(draws[0, 0]))
    if not varies.any():  # all are held, or the chains never moved, which the common parameters then show
        return np.zeros((3, 0)) if rounding else np.full((3, 1), np.nan)
    return chain_statistics(draws if varies.all() else draws[..., varies])
