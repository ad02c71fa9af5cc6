"""Seeded properties of the whole path from a frame to a prediction."""

import re

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from scipy import optimize, special

import bayesglm as bg

MODELS = pytest.mark.parametrize(("family", "link"), samples.FAMILY_LINKS)
PRIORS = pytest.mark.parametrize("priors", ["flat", "weak"])


def assert_same_predictions(first, second, rtol=1e-6):
    np.testing.assert_allclose(first, second, rtol=rtol, atol=1e-9 * np.abs(first).max(axis=None))


@MODELS
@PRIORS
def test_shuffling_rows_changes_nothing(family, link, priors):
    data = samples.simulate(family, link, seed=1)
    fits = [
        samples.model(family, link, data=d, priors=priors).fit() for d in (data, data.sample(frac=1, random_state=1))
    ]
    assert_same_predictions(fits[0].predict(), fits[1].predict().sort_index())
    np.testing.assert_allclose(fits[0].se, fits[1].se, rtol=1e-5)


@MODELS
@PRIORS
@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_the_predictors_units_change_nothing(family, link, priors, factor):
    data = samples.simulate(family, link, seed=2)
    changed = data.assign(x=data["x"] * factor, u=data["u"] / factor)
    fits = [samples.model(family, link, data=d, terms="x * g + u", priors=priors).fit() for d in (data, changed)]
    assert_same_predictions(fits[0].predict(), fits[1].predict())
    np.testing.assert_allclose(fits[0].se.loc["x"], fits[1].se.loc["x"] * factor, rtol=1e-5)


@pytest.mark.parametrize(
    "term", ["scale(x)", "poly(x, 4)", "bs(x, df=5)", "cr(x, df=4, constraints='center')", "cc(x, df=4) - 1"]
)
@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_transforms_do_not_depend_on_units(term, factor):
    data = samples.simulate("poisson")
    fits = [bg.GLM(f"y ~ {term}", d, "poisson").fit() for d in (data, data.assign(x=data["x"] * factor))]
    assert_same_predictions(fits[0].predict(), fits[1].predict())


@pytest.mark.parametrize(
    ("family", "link"), [pair for pair in samples.FAMILY_LINKS if pair[0] in ("normal", "gamma", "inverse_gaussian")]
)
@PRIORS
@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_predictions_follow_the_responses_units(family, link, priors, factor):
    data = samples.simulate(family, link, seed=3)
    fits = [samples.model(family, link, data=d, priors=priors).fit() for d in (data, data.assign(y=data["y"] * factor))]
    assert_same_predictions(fits[0].predict(), fits[1].predict() / factor)


@MODELS
def test_relabelling_levels_changes_nothing(family, link):
    data = samples.simulate(family, link, seed=4)
    changed = data.assign(g=data["g"].map({"p": "z", "q": "a b", "r": "[m]"}))
    fits = [samples.model(family, link, data=d, terms="x * g").fit() for d in (data, changed)]
    assert_same_predictions(fits[0].predict(), fits[1].predict())


def test_the_reference_class_changes_no_probability():
    fits = [samples.model("categorical", levels={"y": list(order)}).fit() for order in ("abc", "cab")]
    assert_same_predictions(fits[0].predict(), fits[1].predict()[list("abc")])


@MODELS
@PRIORS
def test_frequency_weights_are_repeated_rows(family, link, priors):
    data = samples.simulate(family, link, seed=5).assign(w=lambda d: d["w"] - 1)
    options = {"terms": "scale(u) + bs(x, df=4) + g", "priors": priors}
    weighted = samples.model(family, link, data=data, frequency_weights="w", **options).fit()
    repeated = samples.model(family, link, data=data.loc[data.index.repeat(data["w"])], **options).fit()
    new = data[data["w"] > 0]
    assert_same_predictions(weighted.predict(new), repeated.predict(new))
    np.testing.assert_allclose(weighted.se, repeated.se, rtol=1e-5)
    assert (weighted.loglik, weighted.bic) == pytest.approx((repeated.loglik, repeated.bic))


# ---- random awkward frames and formulas

TERMS = [
    *("x", "u", "k", "g", "h", "b", "x:g", "g*h", "x*u", "g/u", "b:h", "C(k)", "I(x**2)", "I(2*x + u)", "I(u > 0)"),
    *("log(k)", "np.sqrt(x)", "center(u)", "scale(x)", "poly(x, 2)", "bs(u, df=3)", "C(g, contr.sum)"),
]
SCRAPS = [
    *"~+-*/:^()[]{},.`'\"|&!=<>%01 \\",
    "I(",
    "C(",
    "bs(",
    "cr(",
    "poly(",
    "scale(",
    "offset(",
    "c(",
    "df=",
    "x",
    "g",
]
DENSITIES = {  # a row's log-likelihood, its slope and its curvature in η, and the mean
    "normal": lambda y, eta: (-((y - eta) ** 2) / 2, y - eta, np.ones_like(eta), eta),
    "bernoulli": lambda y, eta: (y * eta - np.logaddexp(0, eta), y - (p := special.expit(eta)), p * (1 - p), p),
    "poisson": lambda y, eta: (y * eta - (mean := np.exp(eta)), y - mean, mean, mean),
    "gamma": lambda y, eta: (-(ratio := y * np.exp(-eta)) - eta, ratio - 1, ratio, np.exp(eta)),
}


def plain_frame(rng, family):
    """Floats and text with gaps, ties, constants and extreme units: what the awkward frame means."""
    n = int(rng.choice([1, 3, 8, 20, 60, 200], p=[0.02, 0.05, 0.13, 0.25, 0.4, 0.15]))
    x = [
        rng.uniform(0, 3, n),
        rng.integers(0, 4, n),
        rng.lognormal(0, 1.5, n),
        2000 + rng.integers(0, 20, n),
        np.ones(n),
    ]
    x, u = x[rng.choice(5, p=[0.4, 0.2, 0.15, 0.2, 0.05])] * 1.0, rng.normal(size=n)
    g, h = rng.choice(list("abc"), n, p=[0.6, 0.3, 0.1]), rng.choice(["no", "yes"], n)
    eta = rng.choice([0.5, 2]) * (np.tanh(u) + (g == "b")) - 0.5
    y = {
        "normal": rng.normal(eta),
        "bernoulli": rng.random(n) < special.expit(eta),
        "poisson": rng.poisson(np.exp(eta)),
    }
    columns = {"y": y.get(family, rng.gamma(4, np.exp(eta))) * 1.0, "x": x * 10.0 ** rng.choice([0, 0, -9, 9]), "u": u}
    columns |= {"k": rng.integers(1, 5, n), "b": rng.integers(0, 2, n), "w": rng.integers(0, 4, n), "o": rng.random(n)}
    frame = pd.DataFrame(columns, dtype=float).assign(g=g, h=h)
    return frame.mask((rng.random(frame.shape) < 0.08) & (rng.random(frame.shape[1]) < 0.2))


def awkward_frame(rng, plain):
    numbers, text = ["float64", "Float64", "double[pyarrow]", "object"], ["str", "string", "object", "category"]
    dtypes = {name: rng.choice(text if name in "gh" else numbers) for name in plain}
    frame = plain.astype(dtypes | {"k": rng.choice(["Int8", "float32", "uint8[pyarrow]"]), "b": "boolean"})
    frame = frame.mask(plain.isna())  # pandas 2 writes a missing "str" as "nan"
    index = [plain.index, np.zeros(len(plain)), plain["g"], pd.MultiIndex.from_frame(plain[["h", "k"]])][
        rng.integers(4)
    ]
    frame = frame.set_axis(index).sample(frac=1, axis=1, random_state=rng)
    return pl.from_pandas(frame) if rng.random() < 0.2 else frame


def span(X):
    """An orthonormal basis of the columns, or None if their rank is too close to call."""
    X = X[:, X.any(0)]
    vectors, values, _ = np.linalg.svd(X / np.linalg.norm(X, axis=0), full_matrices=False)
    return None if ((values > 1e-14) & (values < 1e-8)).any() else vectors[:, values >= 1e-8]


def separated(family, Q, y):
    if family in ("normal", "gamma"):
        return False
    C = np.r_[Q[y > 0], -Q[y < (1 if family == "bernoulli" else np.inf)]]
    return optimize.linprog(-C.sum(0), -C, np.zeros(len(C)), bounds=(-1, 1)).fun < -1e-5


def fitted_means(family, Q, y, offset):
    """By the textbook's Newton method, halving the steps that overshoot."""
    eta = offset
    for _ in range(100):
        value, slope, curvature, mean = DENSITIES[family](y, eta)
        step = Q @ np.linalg.lstsq(Q.T * curvature @ Q, slope @ Q)[0]
        if abs(step).max() < 1e-10:
            break
        with np.errstate(over="ignore"):
            while DENSITIES[family](y, eta + step)[0].sum() < value.sum() - 1e-9:
                step /= 2
        eta = eta + step
    return mean


def check_random_model(seed):
    """Returns what came of the model. Anything but the independent solver's fit or a due refusal fails."""
    rng = np.random.default_rng(seed)
    family = str(rng.choice(list(DENSITIES)))
    plain = plain_frame(rng, family)
    terms = " + ".join(rng.choice(TERMS, rng.integers(1, 5))) + rng.choice(["", "", " - 1"])
    options = {keyword: name for keyword, name in (("frequency_weights", "w"), ("offset", "o")) if rng.random() < 0.25}
    rows = plain.dropna(
        subset=["y", *options.values(), *(name for name in "xukghb" if re.search(rf"\b{name}\b", terms))]
    )
    rows = rows.reset_index(drop=True)
    counts = rows["w"].to_numpy(int) if "frequency_weights" in options else np.ones(len(rows), int)
    repeated = rows.loc[rows.index.repeat(counts)].reset_index(drop=True)
    try:
        link = "log" if family == "gamma" else None
        fit = bg.GLM(f"y ~ {terms}", awkward_frame(rng, plain), family, link, **options).fit()
    except bg.SeparationError:
        fit = None
    except bg.BayesGLMError as error:
        assert re.search("single level|no row is left|distinct values|is constant|design is zero", str(error)), error
        return "refused"
    Q, y = span(formulaic.model_matrix(terms, repeated).to_numpy(float)), repeated["y"].to_numpy()
    if Q is None:
        return "undecided"
    assert separated(family, Q, y) == (fit is None)
    if fit is None:
        return "separated"
    expected = fitted_means(family, Q, y, repeated["o"].to_numpy() if "offset" in options else 0 * y)
    assert fit.coef.count() == Q.shape[1]
    np.testing.assert_allclose(fit.predict().repeat(counts[counts > 0]), expected, rtol=1e-5, atol=1e-6)
    return "fitted"


@pytest.mark.filterwarnings("error", "ignore::bayesglm.BayesGLMWarning")
def test_a_random_model_matches_an_independent_solver_or_is_refused():
    outcomes = [check_random_model(seed) for seed in range(150)]
    assert outcomes.count("fitted") > 90 and {"separated", "refused"} <= set(outcomes)


def check_mangled_model(seed):
    """Scraps in the formula and in the cells, under any family. Returns whether there was a fit."""
    rng = np.random.default_rng(seed)
    family, link = samples.FAMILY_LINKS[rng.integers(len(samples.FAMILY_LINKS))]
    data = samples.simulate(family, link, int(rng.choice([2, 6, 40])), seed).rename(columns={"w": "k"})
    data = data.assign(h=np.resize(["no", "yes"], len(data)), **({} if "b" in data else {"b": data["u"] > 0}))
    formula = f"{samples.RESPONSES.get(family, 'y')} ~ " + " + ".join(rng.choice(TERMS, rng.integers(1, 4)))
    for _ in range(rng.choice([0, 0, 1, 2])):
        cut = rng.integers(len(formula) + 1)
        formula = formula[:cut] + rng.choice(SCRAPS) + formula[cut + rng.integers(2) :]
    cells = [None, np.inf, -1, 0, 0.5, 1e30, "n/a", "", "P", True, pd.Timestamp("2024"), [1], 1j, b"p"]
    for name in rng.choice(data.columns, rng.integers(3)):
        data[name] = pd.Series([cells[rng.integers(len(cells))], *data[name][1:]], dtype=object)
    try:
        fit = bg.GLM(formula, data, family, link, **({"trials": "m"} if family == "binomial" else {})).fit()
    except bg.BayesGLMError:
        return False
    assert np.isfinite(fit.predict()).all(axis=None) and str(fit)
    return True


@pytest.mark.filterwarnings("error", "ignore::bayesglm.BayesGLMWarning")
def test_a_mangled_model_fits_or_is_refused():
    assert 30 < sum(map(check_mangled_model, range(300))) < 270
