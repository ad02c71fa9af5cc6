"""Simulation-based calibration of `sample()`: python -m benchmarks.calibration [--runs N] [MODEL ...]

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
from benchmarks.calibration_cases import CASES, X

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
        shares.append(rank_shares(table, rng))
    return np.array(shares)


def rank_shares(gaps: NDArray, rng: np.random.Generator) -> NDArray:
    """The rank of zero in each column, as a share that is exactly uniform if the rank is."""
    return ((gaps < 0).sum(0) + rng.random(gaps.shape[1])) / (len(gaps) + 1)


class Hierarchy(NamedTuple):
    """y ~ x with group effects. The first factor, g, may have slopes; a second, h, is crossed with it."""

    family: str
    link: str
    levels: tuple[int, ...]
    rows: int
    sd: float  # the scale of every sd's half-normal prior
    slopes: bool = False

    @property
    def terms(self) -> str:
        return " + ".join(["(x | g)" if self.slopes else "(1 | g)", "(1 | h)"][: len(self.levels)])


LKJ_SHAPE = 2.0
HIERARCHIES = {
    "five groups": Hierarchy("normal", "identity", (5,), 20, 1.0),
    "linear, sd near zero": Hierarchy("normal", "identity", (8,), 32, 0.03),
    "linear slopes": Hierarchy("normal", "identity", (8,), 40, 1.0, slopes=True),
    "linear, crossed": Hierarchy("normal", "identity", (7, 4), 28, 1.0),
    "binary, five groups": Hierarchy("bernoulli", "logit", (5,), 40, 1.5),
    "binary slopes": Hierarchy("bernoulli", "logit", (10,), 60, 1.0, slopes=True),
    "binary, crossed": Hierarchy("bernoulli", "logit", (11, 5), 55, 1.0),
    "counts, sd near zero": Hierarchy("poisson", "log", (5,), 20, 0.03),
    "count slopes": Hierarchy("poisson", "log", (8,), 40, 0.7, slopes=True),
    "counts, crossed": Hierarchy("negative_binomial", "log", (7, 5), 35, 0.7),
}


def grouped_ranks(name: str, runs: int, seed: int = 0, sd_factor: float = 1.0) -> tuple[NDArray, int]:
    """The ranks as `ranks` gives them, and how many runs warned. `sd_factor` misstates the sds' prior."""
    case, rng = HIERARCHIES[name], np.random.default_rng([seed, *name.encode()])
    family, link, x = FAMILIES[case.family], LINKS[case.link], np.linspace(-1, 1, case.rows)
    # The numbers of levels have no common divisor, so the factors are fully crossed.
    X, codes = np.c_[np.ones(case.rows), x], {g: np.arange(case.rows) % n for g, n in zip("gh", case.levels)}
    shares, warned = [], 0
    for _ in range(runs):
        aux, priors = draw_aux(family, rng)
        truth = {"coef": rng.normal([link.intercept, 0], link.scale)} | ({family.aux: aux} if family.aux else {})
        priors |= {"Intercept": bg.priors.Normal(link.intercept, link.scale), "x": bg.priors.Normal(0, link.scale)}
        for g, levels in zip(codes, case.levels):
            k = 2 if case.slopes and g == "g" else 1
            sd, corr = abs(rng.normal(0, case.sd, k)), np.eye(k)
            priors[f"sd_{g}"] = bg.priors.HalfNormal(sd_factor * case.sd)
            if k == 2:
                corr[0, 1] = corr[1, 0] = 2 * rng.beta(LKJ_SHAPE, LKJ_SHAPE) - 1
                truth[f"corr_{g}"], priors[f"corr_{g}"] = corr, bg.priors.LKJ(LKJ_SHAPE)
            truth |= {f"sd_{g}": sd, f"coef_{g}": sd * rng.multivariate_normal(np.zeros(k), corr, levels)}
        y = family.draw(rng, link.inverse(grouped_eta(truth, X, codes)), aux)
        model = bg.GLM(f"y ~ x + {case.terms}", {"x": x, "y": y, **codes}, case.family, case.link, priors)
        with warnings.catch_warnings(action="ignore", category=bg.BayesGLMWarning):
            posterior = model.sample(DRAWS, chains=2, seed=int(rng.integers(2**31)))
        warned += bool(posterior.diagnostics.problems)
        draws = {key: np.concatenate(posterior.trace.posterior[key].to_numpy()[:, ::THINNING]) for key in truth}
        quantities = [grouped_quantities(own, X, codes, y, link) for own in (draws, truth)]
        shares.append(rank_shares(quantities[0] - quantities[1], rng))
    return np.array(shares), warned


def grouped_eta(values: dict[str, NDArray], X: NDArray, codes: dict[str, NDArray]) -> NDArray:
    effects = [values[f"coef_{g}"][..., own, :] for g, own in codes.items()]
    return values["coef"] @ X.T + sum((own * X[:, : own.shape[-1]]).sum(-1) for own in effects)


def grouped_quantities(
    values: dict[str, NDArray], X: NDArray, codes: dict[str, NDArray], y: NDArray, link: Link
) -> NDArray:
    """The parameters, with the first level for all the effects; two checks of their joint law; and the misfit."""
    lead, parts = values["coef"].shape[:-1], []
    for key, value in values.items():
        kind = key.partition("_")[0] if "_" in key else ""
        parts.append(value[..., 1, 0] if kind == "corr" else value[..., 0, :] if kind == "coef" else value)
    eta = grouped_eta(values, X, codes)
    spread = values["coef_g"][..., 0].std(-1) / values["sd_g"][..., 0]
    parts += [spread, eta[..., 0], ((y - link.inverse(eta)) ** 2).sum(-1)]
    return np.concatenate([np.reshape(part, (*lead, -1)) for part in parts], axis=-1)


def case_ranks(name: str, runs: int, seed: int = 0) -> tuple[NDArray, int, int]:
    """The ranks as `ranks` gives them, how many runs warned, and how many more were refused."""
    rng, shares, warned, refused = np.random.default_rng([seed, *name.encode()]), [], 0, 0
    while len(shares) < runs:
        truth, y, model = CASES[name](rng)
        try:
            with warnings.catch_warnings(action="ignore", category=bg.BayesGLMWarning):
                posterior = model().sample(DRAWS, chains=2, seed=int(rng.integers(2**31)))
        except bg.BayesGLMError:  # as when every row is censored; that selects on the response alone
            if (refused := refused + 1) > runs:
                raise
            continue
        warned += bool(posterior.diagnostics.problems)
        gaps = [posterior.trace.posterior[key].to_numpy()[:, ::THINNING] - value for key, value in truth.items()]
        table = np.concatenate([gap.reshape(2 * DRAWS // THINNING, -1) for gap in gaps], axis=1)
        shares.append(rank_shares(np.c_[table, table[:, 1] * np.copysign(1, X @ y)], rng))
    return np.array(shares), warned, refused


def p_values(shares: NDArray) -> NDArray:
    """Neyman's smooth test of each column's uniformity, which sees a wrong centre, spread, skew or tail."""
    degrees = np.arange(1, 5)[:, None, None]
    components = (np.sqrt(2 * degrees + 1) * special.eval_sh_legendre(degrees, shares)).mean(1)
    return stats.chi2.sf(len(shares) * (components**2).sum(0), len(degrees))


def print_header(*columns: str) -> None:
    columns += ("Quantities", "Smallest p", "90% interval covers")
    print("\n|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "families", nargs="*", default=list(FAMILIES), help=f"or groups; parts; or of those {list(CASES)}"
    )
    parser.add_argument("--runs", type=int, default=200, help="for each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--prior-shift", type=float, default=0.0, help="misstate the slope's prior by this many sds")
    parser.add_argument("--sd-factor", type=float, default=1.0, help="misstate the scale of the sds' prior")
    options = parser.parse_args()
    found: list[float] = []

    def report(shares: NDArray, *cells: object) -> None:
        p, coverage = p_values(shares), (abs(shares - 0.5) < 0.45).mean()
        found.extend(p)
        print("|", " | ".join(map(str, cells)), f"| {len(p)} | {p.min():.2g} | {coverage:.1%} |", flush=True)

    if families := [name for name in options.families if name not in ("groups", "parts", *CASES)]:
        print_header("Family", "Link", "Rows")
        small = [(name, link, ROWS) for name in families for link in bg.families.FAMILIES[name].links]
        for name, link, rows in small + [case for case in LARGE if case[0] in families]:
            report(ranks(name, link, rows, options.runs, options.seed, options.prior_shift), name, link, f"{rows:,}")
    if "groups" in options.families:
        print_header("Family", "Group terms", "Levels", "Rows", "Scale of the sds", "Runs that warn")
        for name, case in HIERARCHIES.items():
            shares, warned = grouped_ranks(name, options.runs, options.seed, options.sd_factor)
            terms, levels = case.terms.replace("|", r"\|"), " × ".join(map(str, case.levels))
            report(shares, case.family, f"`{terms}`", levels, case.rows, case.sd, warned)
    if cases := [name for name in CASES if {"parts", name} & {*options.families}]:
        print_header("Model", "Runs that warn", "Refused")
        for name in cases:
            shares, warned, refused = case_ranks(name, options.runs, options.seed)
            report(shares, name, warned, refused)
    adjusted = min(min(found) * len(found), 1.0)
    print(
        f"\nThe smallest of {len(found)} p values is {min(found):.2g}, or {adjusted:.2g} after Bonferroni's correction."
    )
    return int(adjusted < ALARM)


if __name__ == "__main__":
    sys.exit(main())
