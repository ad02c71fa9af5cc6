"""How often a fit's tests and intervals err on small, unbalanced data: python -m benchmarks.error_rates [--runs N]

Each data set has 30 rows: a skewed predictor x that matters, and a factor g, with levels of 18, 8 and 4 rows, that does
not. Grouped data sets, which --only groups chooses, have 70 rows in 8 unequal levels, and those of --only smooths have
200 rows. Data comes from NumPy and SciPy, never from bayesglm. For posteriors, see benchmarks/calibration.py.
"""

import argparse
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats

import bayesglm as bg
from bayesglm.errors import silenced

LEVELS, CLUSTERS = (18, 8, 4), (6, 5, 4, 3, 3, 3, 2, 2, 1, 1)
SLOPE, TRIALS, NEW_X, PERIODS = 0.5, 5, 1.0, 6
PROFILE_EVERY = 3  # runs; a profile costs more than all the rest together
COLUMNS = ["coefficient", "term", "profile", "mean", "effect", "observation", "refused"]
GROUPS, GROUP_SD = (20, 15, 12, 8, 6, 4, 3, 2), 0.7
GROUPED_COLUMNS = ["within", "between", "term", "variance", "level", "mean", "new mean", "observation"]
GROUPED_COLUMNS += ["new observation", "refused"]
SMOOTH_ROWS, CYCLES = 200, 6  # the cycles of a curve that the default basis is too small for
SMOOTH_COLUMNS = ["noise at 5%", "noise at 50%", "cyclic noise", "curve", "false note", "missed note", "refused"]

Draw = Callable[[np.random.Generator, NDArray], NDArray]  # responses, from their means


class Case(NamedTuple):
    family: str
    link: str
    draw: Draw
    se: str = "model"
    design: tuple[str, ...] = ()  # the clusters, whose rows share a part of η, or "stratum" and then those
    varying: str = "1"  # what varies by level, in a grouped case


def softmax(eta: NDArray) -> NDArray:
    return special.softmax(np.c_[eta, np.zeros((len(eta), 2))], axis=1)


def cumulative(eta: NDArray) -> NDArray:
    return np.diff(special.expit(np.array([-np.inf, -0.7, 0.7, np.inf]) - eta[:, None]))


def normal(rng: np.random.Generator, mean: NDArray) -> NDArray:
    return rng.normal(mean)


def poisson(rng: np.random.Generator, mean: NDArray) -> NDArray:
    return rng.poisson(mean)


def label(rng: np.random.Generator, shares: NDArray) -> NDArray:
    return rng.multinomial(1, shares).argmax(1)


def dirichlet(rng: np.random.Generator, shares: NDArray) -> NDArray:
    drawn = rng.gamma(15 * shares)
    return drawn / drawn.sum(1, keepdims=True)


MEANS = {"identity": np.positive, "log": lambda eta: np.exp(1.5 + eta), "logit": special.expit, "softmax": softmax}
CASES = {
    "normal": Case("normal", "identity", normal),
    "multivariate normal": Case("multivariate_normal", "identity", lambda rng, mean: rng.normal(np.c_[mean, mean])),
    "gamma": Case("gamma", "log", lambda rng, mean: rng.gamma(4, mean / 4)),
    "inverse Gaussian": Case("inverse_gaussian", "log", lambda rng, mean: rng.wald(mean, 40)),
    "Bernoulli": Case("bernoulli", "logit", lambda rng, mean: rng.binomial(1, mean)),
    "binomial": Case("binomial", "logit", lambda rng, mean: rng.binomial(TRIALS, mean)),
    "multinomial": Case("multinomial", "softmax", lambda rng, shares: rng.multinomial(TRIALS, shares)),
    "ordinal": Case("ordinal", "logit", label),
    "Poisson": Case("poisson", "log", poisson),
    "negative binomial": Case("negative_binomial", "log", lambda rng, mean: rng.negative_binomial(3, 3 / (3 + mean))),
    "beta": Case("beta", "logit", lambda rng, mean: rng.beta(15 * mean, 15 * (1 - mean))),
    "Dirichlet": Case("dirichlet", "softmax", dirichlet),
    "quasi-Poisson": Case("poisson", "log", lambda rng, mean: rng.negative_binomial(mean / 2, 1 / 3), "quasi"),
    "normal, robust": Case("normal", "identity", normal, "robust"),
    "Poisson, robust": Case("poisson", "log", poisson, "robust"),
    "normal, 10 clusters": Case("normal", "identity", normal, design=("cluster",)),
    "normal, jackknife": Case("normal", "identity", normal, "jackknife"),
    "Poisson, jackknife": Case("poisson", "log", poisson, "jackknife"),
    "normal, 10 clusters, jackknife": Case("normal", "identity", normal, "jackknife", ("cluster",)),
    "normal, 10 by 6 clusters": Case("normal", "identity", normal, design=("cluster", "period")),
    "normal, 10 clusters in 2 strata": Case("normal", "identity", normal, design=("stratum", "cluster")),
}
GROUPED_CASES = {
    "normal": CASES["normal"],
    "normal, with slopes": CASES["normal"]._replace(varying="x"),
    "Bernoulli": CASES["Bernoulli"],
    "Poisson": CASES["Poisson"],
}
SMOOTH_CASES = {name: CASES[name] for name in ("normal", "gamma", "Bernoulli", "Poisson", "negative binomial")}


def misses(interval: pd.DataFrame, truth: float) -> float:
    """Whether the first interval misses the truth, or NaN if there is none."""
    lower, upper = (float(np.ravel(interval[end])[0]) for end in ("lower", "upper"))
    return np.nan if np.isnan(lower + upper) else float(not lower <= truth <= upper)


def one_run(case: Case, rng: np.random.Generator, profile: bool) -> dict[str, float]:
    n = sum(LEVELS)
    x = np.append(rng.permutation(stats.gamma.ppf((np.arange(n) + 0.5) / n, 4, -2, 0.5)), NEW_X)  # the last row is new
    g = np.append(rng.permutation(np.repeat(list("abc"), LEVELS)), "a")
    cluster = np.repeat(np.arange(len(CLUSTERS) + 1), [*CLUSTERS, 1])
    labels = {"cluster": cluster, "period": np.append(np.arange(n) % PERIODS, PERIODS), "stratum": cluster % 2}
    ways = [name for name in case.design if name != "stratum"]
    shared = sum(rng.standard_normal(labels[name][-1] + 1)[labels[name]] for name in ways)
    mean: Any = cumulative if case.family == "ordinal" else MEANS[case.link]
    y = case.draw(rng, mean(SLOPE * x + shared)).reshape(n + 1, -1)
    responses = [f"y{k}" for k in range(y.shape[1])]
    data = pd.DataFrame(y, columns=responses).assign(x=x, g=g, trials=TRIALS, **labels)
    trials = "trials" if case.family == "binomial" else None
    try:
        model = bg.GLM(f"{' + '.join(responses)} ~ x + g", data[:n], case.family, case.link, trials=trials)
        fit = model.fit(se=case.se, cluster=ways or None, strata="stratum" if "stratum" in case.design else None)
    except bg.BayesGLMError:  # separation, which leaves no estimate to test
        return {"refused": 1.0}
    table, new, p_value = fit.summary(), data[n:], fit.anova().loc["g", "p_value"]
    smallest = [name for name in table.index if name.endswith("g[T.c]")]
    effects = fit.effects("x", values=[0, NEW_X]).query("quantity == 'difference'")
    low, high = (np.ravel(mean(np.array([SLOPE * at])))[0] for at in (0, NEW_X))
    errors = {
        "coefficient": misses(table.loc[smallest], 0),
        "term": np.nan if np.isnan(p_value) else float(p_value < 0.05),
        "mean": misses(fit.interval(new), high),
        "effect": misses(effects, high - low),
        "observation": misses(fit.interval(new, kind="observation"), y[n, 0]),
        "refused": 0.0,
    }
    if profile and case.se in ("model", "quasi") and not case.design:
        errors["profile"] = misses(fit.summary(interval="profile").loc[smallest], 0)
    return errors


def grouped_run(case: Case, rng: np.random.Generator) -> dict[str, float]:
    """Neither z, which half of the levels have, nor the crossed factor h matters. The last level is new."""
    n, count = sum(GROUPS), len(GROUPS)
    g = np.append(np.repeat(np.arange(count), GROUPS), [count - 1, count])
    x, effects = np.append(rng.standard_normal(n), [NEW_X, NEW_X]), GROUP_SD * rng.standard_normal(count + 1)
    slopes = SLOPE + (case.varying == "x") * GROUP_SD * rng.standard_normal(count + 1)
    mean: Any = MEANS[case.link]
    means = mean(effects[g] + slopes[g] * x)
    data = pd.DataFrame({"y": case.draw(rng, means), "x": x, "z": g % 2, "g": g, "h": np.arange(n + 2) % 5})
    formula = f"y ~ x + z + ({case.varying} | g)"
    try:
        fit, larger = (bg.GLM(own, data[:n], case.family).fit() for own in (formula, f"{formula} + (1 | h)"))
        variance = bg.compare({"fit": fit, "larger": larger}).loc["larger", "p_value"]
    except bg.BayesGLMError:
        return {"refused": 1.0}
    table, level = fit.summary(), fit.groups["g"].interval().loc[[count - 1]]
    errors = {
        "within": misses(table.loc[["x"]], SLOPE),
        "between": misses(table.loc[["z"]], 0),
        "term": float(fit.anova().loc["z", "p_value"] < 0.05),
        "variance": float(variance < 0.05),
        "level": misses(level, effects[count - 1]),
        "refused": 0.0,
    }
    for prefix, row in (("", n), ("new ", n + 1)):
        errors[f"{prefix}mean"] = misses(fit.interval(data[row : row + 1]), means[row])
        errors[f"{prefix}observation"] = misses(fit.interval(data[row : row + 1], kind="observation"), data["y"][row])
    return errors


def smooth_run(case: Case, rng: np.random.Generator) -> dict[str, float]:
    """The response follows a curve in x, and z is noise. The interval's figure is its mean over the rows."""
    (x, z), mean = rng.random((2, SMOOTH_ROWS)), MEANS[case.link]
    means, fast = (np.asarray(mean(np.sin(2 * np.pi * cycles * x))) for cycles in (1, CYCLES))
    data = pd.DataFrame({"x": x, "z": z, "y": case.draw(rng, means), "fast": case.draw(rng, fast)})
    formulas = ("y ~ s(x) + s(z)", "y ~ s(x) + s(z, cyclic=True)", "fast ~ s(x)")
    try:
        fit, cyclic, stiff = (bg.GLM(formula, data, case.family, case.link).fit() for formula in formulas)
    except bg.BayesGLMError:
        return {"refused": 1.0}
    bounds, p_value = fit.interval(), fit.smooths["p_value"]["s(z)"]
    return {
        "noise at 5%": float(p_value < 0.05),
        "noise at 50%": float(p_value < 0.5),
        "cyclic noise": float(cyclic.smooths["p_value"]["s(z)"] < 0.05),
        "curve": float(np.mean((means < bounds["lower"]) | (means > bounds["upper"]))),
        "false note": float(any("k=" in note for note in fit.notes)),
        "missed note": float(not any("k=" in note for note in stiff.notes)),
        "refused": 0.0,
    }


def report(
    cases: Mapping[str, Case], columns: list[str], runs: int, run: Callable[[Case, np.random.Generator, int], object]
) -> None:
    print(f"| Model | {' | '.join(map(str.capitalize, columns))} |\n|{' --- |' * (len(columns) + 1)}")
    for seed, (name, case) in enumerate(cases.items()):
        rng = np.random.default_rng(seed)
        with silenced():
            found = [run(case, rng, number) for number in range(runs)]
        rates = 100 * pd.DataFrame(found, columns=columns).mean()
        print(f"| {name} | {' | '.join('–' if np.isnan(rate) else f'{rate:.1f}' for rate in rates)} |", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=700, help="half as many for groups and smooths")
    parser.add_argument("--only", choices=("plain", "groups", "smooths"))
    options = parser.parse_args()
    if options.only in (None, "plain"):
        report(CASES, COLUMNS, options.runs, lambda case, rng, run: one_run(case, rng, run % PROFILE_EVERY == 0))
    if options.only in (None, "groups"):
        report(GROUPED_CASES, GROUPED_COLUMNS, options.runs // 2, lambda case, rng, _: grouped_run(case, rng))
    if options.only in (None, "smooths"):
        report(SMOOTH_CASES, SMOOTH_COLUMNS, options.runs // 2, lambda case, rng, _: smooth_run(case, rng))


if __name__ == "__main__":
    main()
