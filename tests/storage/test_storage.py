import json
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
import samples
import xarray
from scipy import sparse

import bayesglm as bg


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.nc"


@pytest.fixture(scope="module")
def fit():
    return bg.GLM("k ~ x + g", samples.small_table(), "poisson").fit()


def reloaded(result, path, include_data=False):
    result.save(path, include_data=include_data)
    return bg.load(path)


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs)
    assert ours == theirs if isinstance(ours, str) else ours.equals(theirs)


def assert_alike(loaded, result, new, **given):
    observable = result.model.family.name != "categorical"
    calls = [repr, lambda r: r.coef, lambda r: r.predict(new, **given), lambda r: r.interval(new, **given)]
    calls += [lambda r: r.summary(), lambda r: r.interval(new, kind="observation", **given)][: 1 + observable]
    for call in calls:
        assert_identical(call(loaded), call(result))


def assert_alike_on_training_rows(loaded, result):
    calls = [lambda r: r.predict(), lambda r: r.rows_used, lambda r: r.effects()]
    if isinstance(result, bg.Fit):
        calls += [lambda r: r.residuals(), lambda r: r.influence()]
    else:
        calls += [lambda r: r.check("mean", draws=20)]
    for call in calls:
        assert_identical(call(loaded), call(result))


@pytest.mark.parametrize(("family", "link"), samples.FAMILY_LINKS)
def test_fits(family, link, path):
    result, new = samples.model(family, link).fit(), samples.simulate(family, link, n=6, seed=1)
    loaded = reloaded(result, path)
    assert_alike(loaded, result, new)
    assert_identical(loaded.cov, result.cov)
    assert_identical(*(own.simulate(new, draws=5, seed=1) for own in (loaded, result)))
    assert_identical(loaded.effects("g", data=new), result.effects("g", data=new))
    assert_identical(loaded.contrast({result.cov.index[1]: 2}), result.contrast({result.cov.index[1]: 2}))
    for name in ("n", "loglik", "deviance", "null_deviance", "dispersion", "aic", "bic"):
        assert getattr(loaded, name) == getattr(result, name)
    assert_alike_on_training_rows(reloaded(result, path, True), result)


@pytest.mark.parametrize(
    ("family", "method"),
    [(family, "approximate") for family in samples.FAMILIES]
    + [(family, method) for family in ("normal", "dirichlet", "ordinal") for method in ("sample", "sample_prior")],
)
def test_posteriors(family, method, path):
    prior = {"*": bg.priors.Normal(0, 1), **dict.fromkeys(samples.model(family).fit().aux, "weak")}
    result = getattr(samples.model(family, n=600, terms="x + g", priors=prior), method)(300, seed=1)
    new, loaded = samples.simulate(family, n=4, seed=1), reloaded(result, path)
    assert_alike(loaded, result, new)
    assert loaded.diagnostics == result.diagnostics
    assert_identical(loaded.predict_draws(new), result.predict_draws(new))
    for group in ["posterior", *["sample_stats"] * (method == "sample")]:
        assert loaded.trace[group].identical(result.trace[group])
        assert {k: v.dtype for k, v in loaded.trace[group].items()} == {
            k: v.dtype for k, v in result.trace[group].items()
        }


def test_a_posterior_with_its_rows(path):
    result = samples.model("poisson", n=100, frequency_weights="w").sample(300, seed=1)
    loaded = reloaded(result, path, True)
    assert_alike_on_training_rows(loaded, result)
    assert_identical(loaded.loo().elpd_i, result.loo().elpd_i)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ bs(x, df=4) + poly(u, 2)",
        "y ~ cr(x, df=3, constraints='center') + center(u):scale(m)",
        "y ~ 0 + C(g, contr.sum) * x + offset(u / 10)",
        "y ~ C(g, Treatment('q')) + C(w) + C(x > 0) + I(g == 'r'):u",
        "y ~ . - m",
        "y ~ 1",
    ],
)
def test_formulas(formula, path):
    data = samples.simulate("poisson")
    result = bg.GLM(formula, data, "poisson").fit()
    assert_alike(reloaded(result, path), result, data[:5])


@pytest.mark.parametrize(
    "labels",
    [[10, -2, 2**60], [0.5, 1.0, 1e-300], [True, False], ["1/2", "a b", "ü\n'\"\\"], ["a\0b", "None", "chain"]],
    ids=["integers", "floats", "booleans", "punctuation", "reserved"],
)
@pytest.mark.parametrize("method", ["fit", "approximate"])
def test_labels_and_odd_names(labels, method, path):
    rng = np.random.default_rng(0)
    columns = {name: pd.Categorical.from_codes(rng.integers(len(labels), size=900), labels) for name in ("y/n", "a/b")}
    data = pd.DataFrame(columns | {"sigma": rng.normal(size=900), "TRUE": rng.normal(size=900)})
    model = bg.GLM("`y/n` ~ `a/b` + sigma + exp(TRUE / 9)", data, "categorical")
    result = model.fit() if method == "fit" else model.approximate(200, seed=1)
    loaded = reloaded(result, path, True)
    assert_alike(loaded, result, data[:5])
    assert repr(loaded.predict().columns.tolist()) == repr(labels)


@pytest.mark.parametrize(
    ("options", "fitting"),
    [
        ({"exposure": "m", "offset": "u"}, {"se": "quasi"}),
        ({"frequency_weights": "w"}, {"se": "robust"}),
        ({"sampling_weights": "w"}, {"cluster": "m"}),
        ({"levels": {"g": ["r", "q", "p"]}, "priors": "weak"}, {}),
        ({"priors": "jeffreys"}, {}),
        ({"priors": bg.priors.Conjugate(np.int64(2), 5)}, {}),
        ({"priors": {"x": bg.priors.StudentT(np.int64(4), 0, 1), "g": "weak", "*": bg.priors.Flat()}}, {}),
    ],
    ids=str,
)
def test_options(options, fitting, path):
    data = samples.simulate("poisson")
    result = bg.GLM("y ~ x + g", data, "poisson", **options).fit(**fitting)
    assert_alike(reloaded(result, path), result, data[:5])
    loaded = reloaded(result, path, True)
    assert_alike_on_training_rows(loaded, result)
    if not fitting:
        assert_identical(loaded.summary(interval="profile"), result.summary(interval="profile"))
    if "priors" not in options:
        assert_identical(loaded.anova(), result.anova())


def test_successes_and_failures(path):
    data = samples.simulate("binomial")
    result = bg.GLM("cbind(y, m - y) ~ x", data, "binomial").fit()
    assert_alike(reloaded(result, path, True), result, data[:5])


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, lambda X: pd.DataFrame(X, columns=list("c/xy"))])
def test_arrays(kind, path):
    data = samples.simulate("poisson")
    X = np.c_[np.full(200, 2.0), data[["x", "u"]], data["g"] == "q"]
    X[3, 1] = np.nan
    with pytest.warns(bg.BayesGLMWarning, match="1 of 200"):
        result = bg.GLM.from_arrays(kind(X), data["y"].to_numpy(), "poisson", exposure=data["m"].to_numpy()).fit()
    assert_alike(reloaded(result, path), result, kind(X[:5]), exposure=2.0)
    assert_alike_on_training_rows(reloaded(result, path, True), result)


def test_a_large_factor_keeps_its_compact_covariance(path):
    data = samples.simulate("normal", n=3000).assign(site=np.arange(3000) % 700)
    result = bg.GLM("y ~ x + C(site)", data).fit()
    assert_alike(reloaded(result, path), result, data[:5])
    assert path.stat().st_size < 8 * 700**2 / 10


@pytest.mark.parametrize("family", ["poisson", "ordinal", "categorical"])
@pytest.mark.parametrize("method", ["fit", "approximate"])
def test_collinear_columns(family, method, path):
    data = samples.simulate(family, n=900).eval("v = 2 * x + 1")
    with pytest.warns(bg.BayesGLMWarning, match="'v'"):
        model = samples.model(family, data=data, terms="x + v + u")
        result = model.fit() if method == "fit" else model.approximate(200, seed=1)
    loaded = reloaded(result, path)
    assert_alike(loaded, result, data[:5])
    with pytest.warns(bg.BayesGLMWarning, match="not estimable"):
        assert np.isnan(loaded.predict({"x": [0.0], "v": [5.0], "u": [0.0]}).to_numpy()).all()


def test_an_exact_fit_is_strict_json(path):
    with pytest.warns(bg.BayesGLMWarning, match="exact"):
        result = bg.GLM("y ~ x", {"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}).fit()
    loaded = reloaded(result, path)
    assert repr(loaded) == repr(result)
    assert loaded.loglik == np.inf
    with h5py.File(path) as file:
        json.loads(file.attrs["specification"], parse_constant=pytest.fail)


DAYS = pd.date_range("2020-01-01", periods=12, name="day")


@pytest.mark.parametrize(
    "index",
    [
        *(pd.RangeIndex(30, 6, -2), pd.Index([5] * 12, name=0), pd.Index(np.arange(12) / 3)),
        *(pd.Index([*"abcdefghijk", None]), DAYS, DAYS.tz_localize("Europe/Oslo"), DAYS - DAYS[0], DAYS.to_period()),
        pd.MultiIndex.from_product([["a", "b"], DAYS[:6]], names=["site", None]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_the_index_of_the_rows(index, path):
    data = samples.small_table().assign(x=lambda table: table["x"].where(table["x"] != 4)).set_axis(index)
    with pytest.warns(bg.BayesGLMWarning, match="1 of 12"):
        result = bg.GLM("k ~ x", data, "poisson").fit()
    loaded = reloaded(result, path, True)
    pd.testing.assert_series_equal(loaded.residuals(), result.residuals(), check_freq=False)
    known = result.rows_used if isinstance(index, pd.RangeIndex) else result.rows_used[result.rows_used]
    pd.testing.assert_series_equal(loaded.rows_used, known, check_freq=False)


@pytest.mark.parametrize("method", ["fit", "approximate"])
def test_no_row_is_saved_unless_asked(method, path):
    data = samples.simulate("gamma", n=2000).assign(w=lambda table: 1 + table["u"] ** 2, secret_column=0)
    data.index = [f"patient-{i}" for i in range(2000)]
    data.loc["patient-7", "x"] = np.nan
    with pytest.warns(bg.BayesGLMWarning, match="1 of 2,000"):
        model = bg.GLM("y ~ x + g", data, "gamma", variance_weights="w")
    result = model.fit() if method == "fit" else model.approximate(1000, seed=1)
    result.residuals() if method == "fit" else result.loo()
    cells = [b"patient-", *(data[name].to_numpy()[11].tobytes() for name in ("x", "y", "w"))]
    for include_data in (True, False):
        loaded = reloaded(result, path, include_data)
        assert [cell in path.read_bytes() for cell in cells] == [include_data] * 4
        assert b"secret_column" not in path.read_bytes()
    assert not {1999, 2000} & {size for group in xarray.load_datatree(path).subtree for size in group.sizes.values()}
    calls = [loaded.predict, loaded.effects, loaded.simulate, lambda: loaded.rows_used]
    calls += [loaded.residuals, loaded.anova] if method == "fit" else [loaded.loo, lambda: loaded.check("mean")]
    for call in [*calls, lambda: loaded.save(path, include_data=True)]:
        with pytest.raises(bg.BayesGLMError, match="include_data=True"):
            call()


def test_loaded_fits_can_be_compared_and_saved_again(fit, path):
    small = bg.GLM("k ~ x", samples.small_table(), "poisson").fit()
    loaded = reloaded(reloaded(small, path), path)
    assert_identical(bg.compare({"small": loaded, "large": fit}), bg.compare({"small": small, "large": fit}))
    other = bg.GLM("k ~ x", samples.small_table()[1:], "poisson").fit()
    with pytest.raises(bg.BayesGLMError, match="different rows"):
        bg.compare({"small": loaded, "other": other})


def test_a_new_process_predicts_the_same_without_heavy_imports(path):
    result, new = samples.model("poisson", terms="bs(x, df=4) + scale(u) + g").fit(), {"x": [0.1], "u": [1], "g": ["q"]}
    result.save(path)
    code = f"import sys, bayesglm as bg; r = bg.load(sys.argv[1]); print(r, r.predict({new}).tolist(), sep='\\n')"
    code += "; sys.exit(bool({'xarray', 'arviz', 'numba', 'pymc'} & set(sys.modules)))"
    run = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert run.stdout == f"{result}\n{result.predict(new).tolist()}\n"


class Geometric(bg.families.Canonical):
    name, bounds, discrete = "poisson", (0.0, np.inf), True

    @staticmethod
    def cumulants(eta):
        mean = 1 / np.expm1(-eta)
        return -np.log(-np.expm1(eta)), mean, mean * (1 + mean)

    @staticmethod
    def parameter(mean):
        return -np.log1p(1 / mean)

    def log_base_measure(self, y):
        return 0 * y

    def draw(self, rng, mean, aux, size):
        return rng.geometric(1 / (1 + mean)) - 1


def test_a_family_of_ones_own_is_never_taken_for_its_namesake(path):
    result = bg.GLM("k ~ g", samples.small_table(), Geometric).fit()
    result.save(path)
    assert_alike(bg.load(path, family=Geometric), result, samples.small_table())
    with pytest.raises(bg.BayesGLMError, match="family="):
        bg.load(path)
    with pytest.raises(bg.BayesGLMError, match="not 'gamma'"):
        bg.load(path, family="gamma")


def test_arviz_opens_a_posterior(path):
    with warnings.catch_warnings(action="ignore"):
        import arviz
    result = samples.model("multivariate_normal").sample(300, seed=1)
    result.save(path, include_data=True)
    opened = arviz.from_netcdf(path)
    for group in ("posterior", "sample_stats"):
        for name, values in result.trace[group].items():
            assert opened[group][name].equals(values)
    assert opened.sample_stats["diverging"].dtype == bool
    assert arviz.summary(opened, var_names="coef", kind="stats").shape[0] == 10
