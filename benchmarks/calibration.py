"""Simulation-based calibration of `sample()`: python -m benchmarks.calibration [--runs N] [FAMILY ...]

Draw parameters from the prior and data from the parameters. If `sample()` draws from the posterior, the rank of the
true value among its draws is uniform. Parameters and data come from NumPy and SciPy, never from bayesglm.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats

import bayesglm as bg

ROWS, TRIALS, DRAWS, THINNING = 12, 5, 500, 10
LARGE = [("bernoulli", "logit", 2000), ("negative_binomial", "log", 2000)]  # nearly normal, so with shorter trees
ALARM = 0.01  # the chance that a correct sampler fails, over all the quantities of a run


class Link(NamedTuple):
    inverse: Callable[[NDArray], NDArray]
    intercept: float = 0.0  # the prior's mean
    scale: float = 1.0  # the prior's standard deviation for every coefficient


LINKS = {
    "identity": Link(lambda eta: eta, 3.0),
    "log": Link(np.exp, 1.0, 0.5),
    "inverse": Link(lambda eta: 1 / eta, 2.0, 0.3),
    "inverse_squared": Link(lambda eta: eta**-0.5, 2.0, 0.5),
    "sqrt": Link(np.square, 2.0, 0.5),
    "logit": Link(special.expit),
    "probit": Link(special.ndtr, scale=0.6),
    "cloglog": Link(lambda eta: -np.expm1(-np.exp(eta)), -0.5, 0.5),
    "softmax": Link(lambda eta: special.softmax(np.c_[eta, np.zeros(len(eta))], axis=1)),
}
PROBABILITY_LINKS = {"identity": Link(lambda eta: eta, 0.5, 0.3), "log": Link(np.exp, -0.7, 0.5)}


def link_of(family: str, name: str) -> Link:
    return (LINKS | PROBABILITY_LINKS if family in ("bernoulli", "binomial") else LINKS)[name]


class Family(NamedTuple):
    draw: Callable[[np.random.Generator, NDArray, Any], NDArray]  # from the mean and the auxiliary parameter
    aux: str = ""
    gamma: tuple[float, float] = (1.0, 1.0)  # the shape and the rate of its prior
    width: int = 1


FAMILIES = {
    "normal": Family(lambda rng, mean, sigma: rng.normal(mean, sigma), "sigma", (4, 8)),
    "bernoulli": Family(lambda rng, mean, _: rng.binomial(1, mean)),
    "binomial": Family(lambda rng, mean, _: rng.binomial(TRIALS, mean)),
    "categorical": Family(lambda rng, mean, _: rng.multinomial(1, mean).argmax(1), width=2),
    "multinomial": Family(lambda rng, mean, _: rng.multinomial(TRIALS, mean), width=2),
    "poisson": Family(lambda rng, mean, _: rng.poisson(mean)),
    "negative_binomial": Family(lambda rng, mean, k: rng.negative_binomial(k, k / (k + mean)), "theta", (3, 1)),
    "gamma": Family(lambda rng, mean, shape: rng.gamma(shape, mean / shape), "shape", (4, 1)),
    "inverse_gaussian": Family(lambda rng, mean, shape: rng.wald(mean, shape), "lambda", (4, 0.5)),
    "beta": Family(lambda rng, mean, phi: rng.beta(mean * phi, (1 - mean) * phi), "precision", (6, 0.3)),
    "dirichlet": Family(lambda rng, mean, phi: np.array([*map(rng.dirichlet, mean * phi)]), "precision", (6, 0.2), 2),
    "multivariate_normal": Family(
        lambda rng, mean, cov: mean + rng.multivariate_normal([0, 0], cov, len(mean)), "cov", (4, 4), 2
    ),
    "ordinal": Family(lambda rng, below, _: (below < rng.random((len(below), 1))).sum(1), "cutpoints"),
}


def draw_aux(family: Family, rng: np.random.Generator) -> tuple[Any, dict[str, Any]]:
    """A draw of the auxiliary parameter, and its prior as bayesglm takes it."""
    prior, positive = bg.priors.Gamma(*family.gamma), rng.gamma(family.gamma[0], 1 / family.gamma[1], 2)
    if family.aux == "cutpoints":
        return np.sort(rng.normal(0, 1.5, 2)), {"cutpoints": bg.priors.Normal(0, 1.5)}
    if family.aux == "cov":
        factor = np.array([[positive[0], 0], [rng.standard_normal() * positive[0], positive[1]]])
        return factor @ factor.T, {"conditional_sd": prior, "conditional_slope": bg.priors.Normal(0, 1)}
    return positive[0], {family.aux: prior} if family.aux else {}


def simulate(name: str, link_name: str, x: NDArray, rng: np.random.Generator) -> tuple[dict, NDArray, dict]:
    """The true parameters, the response, and the priors on the auxiliary parameter."""
    family, link = FAMILIES[name], link_of(name, link_name)
    while True:
        aux, priors = draw_aux(family, rng)
        coef = rng.normal([[link.intercept], [0.0]], link.scale, (2, family.width)).squeeze()
        eta = np.c_[np.ones(len(x)), x] @ coef
        if name == "ordinal":
            coef, eta = coef[1:], aux - coef[1] * x[:, None]
        # Where a link lets the mean leave its range, the model's prior is truncated in the same way.
        if name in ("poisson", "gamma", "inverse_gaussian") and link_name != "log" and eta.min() <= 0:
            continue
        if name in ("bernoulli", "binomial") and abs(link.inverse(eta) - 0.5).max() > 0.5:
            continue
        y = family.draw(rng, link.inverse(eta), aux)
        # To select on the response alone leaves the posterior as it is.
        if name in ("categorical", "ordinal") and len(set(y)) < 3:
            continue
        if name not in ("beta", "dirichlet") or 0 < y.min() <= y.max() < 1:
            return {"coef": coef} | ({family.aux: aux} if family.aux else {}), y, priors


def ranks(name: str, link: str, rows: int, runs: int, seed: int = 0, prior_shift: float = 0.0) -> NDArray:
    """For each run and quantity, the true value's rank as a share. `prior_shift` misstates the slope's prior."""
    rng, centre, scale = np.random.default_rng([seed, *(name + link).encode()]), *link_of(name, link)[1:]
    x, shares = np.linspace(-1, 1, rows), []
    for _ in range(runs):
        truth, y, priors = simulate(name, link, x, rng)
        columns = dict(zip("abc", y.reshape(rows, -1).T))
        priors["x"] = bg.priors.Normal(prior_shift * scale, scale)
        if name != "ordinal":
            priors["Intercept"] = bg.priors.Normal(centre, scale)
        trials = "trials" if name == "binomial" else None
        data = pd.DataFrame({"x": x, "trials": TRIALS, **columns})
        model = bg.GLM(f"{' + '.join(columns)} ~ x", data, name, link, priors, trials=trials)
        with warnings.catch_warnings(action="ignore", category=bg.BayesGLMWarning):
            posterior = model.sample(DRAWS, chains=2, seed=int(rng.integers(2**31))).trace.posterior
        gaps = {key: posterior[key].to_numpy()[:, ::THINNING] - value for key, value in truth.items()}
        table = np.concatenate([gap.reshape(2 * DRAWS // THINNING, -1) for gap in gaps.values()], axis=1)
        # The prior itself would pass on the parameters' ranks. It fails on a quantity that involves the data.
        slope = table[:, truth["coef"].size - FAMILIES[name].width]
        table = np.c_[table, slope * np.copysign(1, x @ columns["a"])]
        shares.append(((table < 0).sum(0) + rng.random(table.shape[1])) / (len(table) + 1))
    return np.array(shares)


def p_values(shares: NDArray) -> NDArray:
    """Neyman's smooth test of each column's uniformity, which sees a wrong centre, spread, skew or tail."""
    degrees = np.arange(1, 5)[:, None, None]
    components = (np.sqrt(2 * degrees + 1) * special.eval_sh_legendre(degrees, shares)).mean(1)
    return stats.chi2.sf(len(shares) * (components**2).sum(0), len(degrees))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--runs", type=int, default=200, help="for each family and link")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--prior-shift", type=float, default=0.0, help="misstate the slope's prior by this many sds")
    options = parser.parse_args()
    found: list[float] = []
    small = [(name, link, ROWS) for name in options.families for link in bg.families.FAMILIES[name].links]
    print("| Family | Link | Rows | Quantities | Smallest p | 90% interval covers |\n" + "| --- " * 6 + "|")
    for name, link, rows in small + [case for case in LARGE if case[0] in options.families]:
        shares = ranks(name, link, rows, options.runs, options.seed, options.prior_shift)
        p, coverage = p_values(shares), (abs(shares - 0.5) < 0.45).mean()
        found.extend(p)
        print(f"| {name} | {link} | {rows:,} | {len(p)} | {p.min():.2g} | {coverage:.1%} |", flush=True)
    adjusted = min(min(found) * len(found), 1.0)
    print(
        f"\nThe smallest of {len(found)} p values is {min(found):.2g}, or {adjusted:.2g} after Bonferroni's correction."
    )
    return int(adjusted < ALARM)


if __name__ == "__main__":
    sys.exit(main())
