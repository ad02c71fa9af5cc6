"""A Dask frame must give what the same rows give in memory, which other tests check against R."""

import os
import pickle
import re
import subprocess
import sys
import warnings

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import samples
from distributed import Client, LocalCluster

import bayesglm as bg


def split(data, *cuts):
    """Partitions that end at `cuts`, which may repeat to make empty ones."""
    parts = [data.iloc[start:stop] for start, stop in zip((0, *cuts), (*cuts, len(data)))]
    return dd.from_delayed([dask.delayed(part, traverse=False) for part in parts], meta=data.iloc[:0])


def assert_same_fit(spread, local):
    assert spread.coef.index.equals(local.coef.index)
    for name in ("coef", "se", "n", "loglik", "deviance", "null_deviance", "dispersion", "bic"):
        np.testing.assert_allclose(getattr(spread, name), getattr(local, name), rtol=1e-8, atol=1e-8, err_msg=name)
    for name, value in local.aux.items():
        np.testing.assert_allclose(spread.aux[name], value, rtol=1e-8)


def compare_fits(formula, data, *model, cuts=(0, 7, 60, 60, 130), se="model", **options):
    spread, local = (bg.GLM(formula, rows, *model, **options).fit(se=se) for rows in (split(data, *cuts), data))
    assert_same_fit(spread, local)
    return spread, local


def assert_same_refusal(formula, data, *model, cuts=(3, 3, 8), **options):
    with pytest.raises(bg.BayesGLMError) as local:
        bg.GLM(formula, data, *model, **options).fit()
    with pytest.raises(bg.BayesGLMError, match=re.escape(str(local.value))):
        bg.GLM(formula, split(data, *cuts), *model, **options).fit()


@pytest.mark.parametrize(("family", "link"), samples.FAMILY_LINKS)
def test_every_family_fits_and_predicts(family, link):
    data = samples.simulate(family, link).sort_values("g", ascending=False)
    spread, local = (samples.model(family, link, data=rows).fit() for rows in (split(data, 0, 50, 50, 140), data))
    assert_same_fit(spread, local)
    np.testing.assert_allclose(spread.predict().compute(), local.predict(), rtol=1e-8)


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_every_family_approximates(family):
    data = samples.simulate(family, n=1500)
    models = [samples.model(family, data=rows, priors="weak") for rows in (split(data, 400, 400), data)]
    spread, local = (model.approximate(500, seed=1) for model in models)
    assert repr(models[0]) == repr(models[1])
    # The kernel's single precision can tip the resampling of a draw.
    np.testing.assert_allclose(spread.coef, local.coef, atol=2e-3)
    assert spread.diagnostics.k_hat == pytest.approx(local.diagnostics.k_hat, abs=0.01)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("poisson", {"frequency_weights": "w"}),
        ("poisson", {"sampling_weights": "w"}),
        ("poisson", {"exposure": "m", "offset": "u"}),
        ("poisson", {"se": "robust"}),
        ("poisson", {"se": "quasi"}),
        ("poisson", {"priors": bg.priors.Conjugate(2.0, 5)}),
        ("gamma", {"variance_weights": "w"}),
        ("normal", {"variance_weights": "w", "se": "robust"}),
        ("normal", {"priors": "weak", "frequency_weights": "w"}),
        ("bernoulli", {"priors": "jeffreys"}),
        ("bernoulli", {"priors": {"g": bg.priors.Normal(0, 0.3)}}),
        ("ordinal", {"levels": {"y": [3, 2, 1, 0], "g": ["r", "p", "q"]}}),
    ],
    ids=str,
)
def test_options(family, options):
    data = samples.simulate(family)
    data.loc[:10, "w"] = 0
    compare_fits("y ~ x + g", data, family, **options)


@pytest.mark.parametrize(
    "terms",
    [
        "center(x) * scale(u)",
        "I(scale(log(m)) ** 2) + offset(center(u) / 10)",
        "bs(x, knots=[-0.3, 0.4])",
        "cr(x, knots=[-0.3, 0.4]) - 1",
        "poly(x, 2, raw=True)",
        "C(m) + C(x > 0):u",
        "C(g, contr.sum) * x",
        ".",
    ],
)
def test_transforms_and_levels_come_from_all_partitions(terms):
    data = samples.simulate("poisson").sort_values("x")
    spread, local = compare_fits(f"y ~ {terms}", data, "poisson", frequency_weights="w")
    np.testing.assert_allclose(spread.predict(data[::20]), local.predict(data[::20]), rtol=1e-8)


@pytest.mark.parametrize(
    "terms",
    ["bs(x, df=4)", "poly(x, 2)", "poly(x, 2, raw=False)", "scale(center(x) ** 2)", "C(center(x) > 0)", "cr(x, df=3)"],
)
def test_transforms_that_need_all_rows_at_once_are_refused(terms):
    with pytest.raises(bg.BayesGLMError, match="cannot be learned"):
        bg.GLM(f"y ~ {terms}", split(samples.simulate("normal"), 100))


@pytest.mark.parametrize("seed", range(6))
def test_the_cuts_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    data = samples.simulate("categorical", seed=seed).sort_values(["y", "g"] if seed % 2 else "g", ascending=False)
    compare_fits("y ~ scale(x) + g", data, "categorical", cuts=np.sort(rng.integers(0, 201, 2 + 3 * seed)))


def test_categoricals_keep_their_declared_order():
    data = samples.simulate("ordinal").sort_values("y")
    data["y"] = pd.Categorical.from_codes(data["y"], ["none", "low", "medium", "high"])
    data["g"] = pd.Categorical(data["g"], ["unused", "r", "q", "p"])
    spread, _ = compare_fits("y ~ x + g", data, "ordinal")
    assert spread.coef.index.tolist() == ["x", "g[T.q]", "g[T.p]"]


def test_categories_that_each_partition_found_for_itself():
    data = samples.simulate("ordinal").sort_values("g", ascending=False)
    data["label"] = np.array(["none", "low", "medium", "high"])[data["y"]]
    frame = split(data, 50, 140).astype({"g": "category", "label": "category"})
    assert_same_fit(bg.GLM("y ~ x + g", frame, "ordinal").fit(), bg.GLM("y ~ x + g", data, "ordinal").fit())
    with pytest.raises(bg.BayesGLMError, match="levels="):
        bg.GLM("label ~ x", frame, "ordinal")


def test_many_levels_stay_sparse():
    data = samples.simulate("poisson", n=3000).assign(site=np.arange(3000) // 20)
    spread, _ = compare_fits("y ~ x + C(site)", data, "poisson", cuts=(1000, 2000))
    assert spread.model.spec.predictors.is_sparse


def test_missing_values():
    data = samples.simulate("poisson")
    data.loc[:6, "x"], data.loc[[3, 100], "g"], data.loc[150, "y"] = np.nan, None, np.nan
    with pytest.warns(bg.BayesGLMWarning, match="9 of 200 rows") as caught:
        spread, local = compare_fits("y ~ x + g", data, "poisson")
    assert len({str(warning.message).split(";")[0] for warning in caught}) == 1
    assert repr(spread) == repr(local)
    pd.testing.assert_series_equal(spread.predict().compute(), local.predict())
    pd.testing.assert_frame_equal(spread.interval(split(data, 7, 7)).compute(), local.interval(data))


@pytest.mark.parametrize(
    ("formula", "column", "value", "options"),
    [
        ("k ~ x", "k", 2.5, {}),
        ("k ~ x", "k", -1.0, {}),
        ("k ~ x", "x", np.inf, {}),
        ("k ~ log(x)", "x", 0.0, {}),
        ("k ~ x", "t", 0.0, {"exposure": "t"}),
        ("k ~ x", "w", 0.5, {"frequency_weights": "w"}),
        ("k ~ g", "g", "z", {"levels": {"g": ["a", "b", "c"]}}),
    ],
)
def test_a_bad_value_is_refused_at_its_first_row(formula, column, value, options):
    data = samples.small_table().astype({column: type(value)})
    data.loc[[5, 10], column] = value
    assert_same_refusal(formula, data, "poisson", **options)


def test_other_refusals():
    data = samples.small_table()
    assert_same_refusal("k ~ x", data.assign(x=np.nan))
    assert_same_refusal("k ~ x", data[:0], cuts=(0,))
    assert_same_refusal("k ~ xx", data)
    assert_same_refusal("k ~ g", data.assign(g="a"))
    assert_same_refusal("k ~ scale(x)", data.assign(x=1.0))
    assert_same_refusal("k ~ g", data.assign(g=[*"aaaaaaaaaab", "B"]))
    assert_same_refusal("g ~ x", data, "ordinal")
    assert_same_refusal("g ~ x", data, "bernoulli")
    assert_same_refusal("k ~ x", data.assign(x=pd.date_range("2020-01-01", periods=12)))
    assert_same_refusal("y ~ g", pd.DataFrame({"y": np.arange(2000.0), "g": [f"id{i}" for i in range(2000)]}))


def test_a_refusal_names_the_partition_when_the_index_cannot():
    data = samples.small_table()
    data.loc[7, "k"] = -1
    with pytest.raises(bg.BayesGLMError, match=r"row 1 is -1.*partition 2"):
        bg.GLM("k ~ x", split(data, 3, 6).reset_index(drop=True), "poisson")


def test_collinear_columns():
    data = samples.simulate("poisson").eval("v = 2 * x + 1")
    with pytest.warns(bg.BayesGLMWarning, match="'v'"):
        spread, _ = compare_fits("y ~ x + v + g", data, "poisson")
    assert np.isnan(spread.coef["v"])


def test_separation():
    data = samples.simulate("bernoulli")
    data.loc[data["g"] == "q", "y"] = 1
    with pytest.raises(bg.SeparationError) as caught:
        bg.GLM("y ~ x + g", split(data, 50, 50, 120), "bernoulli").fit()
    assert caught.value.columns == ["g[T.q]"]
    compare_fits("y ~ x + g", data, "bernoulli", priors="weak")


def test_separation_within_each_partition_is_none():
    compare_fits("b ~ x", samples.small_table().sort_values("b"), "bernoulli", cuts=(6,))


def test_tests_and_profiles():
    spread, local = compare_fits("y ~ x + g", samples.simulate("poisson"), "poisson", cuts=(90,))
    pd.testing.assert_frame_equal(spread.anova(), local.anova())
    pd.testing.assert_frame_equal(spread.summary(interval="profile"), local.summary(interval="profile"))


def test_comparison_tells_other_rows_but_not_other_cuts():
    data = samples.simulate("poisson")
    small, large = (
        bg.GLM(f"y ~ {terms}", split(data, cut), "poisson").fit() for terms, cut in [("x", 9), ("x + g", 99)]
    )
    assert bg.compare({"small": small, "large": large}).loc["large", "against"] == "small"
    other = bg.GLM("y ~ x", split(data.assign(y=data["y"] + (data.index == 5)), 9), "poisson").fit()
    with pytest.raises(bg.BayesGLMError, match="different rows"):
        bg.compare({"small": small, "other": other})


def test_calls_that_would_gather_the_rows_refuse(tmp_path):
    frame = split(samples.simulate("poisson", n=600), 100)
    model = bg.GLM("y ~ x", frame, "poisson")
    fit, posterior = model.fit(), model.approximate(500, seed=1)
    calls = [model.sample, model.to_pymc, lambda: model.fit(cluster="g"), fit.residuals, fit.effects, posterior.loo]
    calls += [fit.simulate, lambda: fit.simulate(frame), lambda: fit.effects(data=frame)]
    for call in [*calls, lambda: posterior.check("mean"), lambda: fit.save(tmp_path / "fit.nc", include_data=True)]:
        with pytest.raises(bg.BayesGLMError, match=r"compute\(\)"):
            call()


def test_a_saved_result_predicts_a_dask_frame(tmp_path):
    data = samples.simulate("poisson")
    spread, local = compare_fits("y ~ scale(x) + g", data, "poisson")
    spread.save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(local)
    pd.testing.assert_series_equal(loaded.predict(split(data, 0, 20)).compute(), local.predict())


def test_later_changes_to_the_frame_do_not_reach_the_model():
    data = samples.simulate("poisson")
    frame = split(data, 100)
    model = bg.GLM("y ~ x", frame, "poisson")
    frame["x"] = 0.0
    np.testing.assert_allclose(model.fit().predict().compute(), bg.GLM("y ~ x", data, "poisson").fit().predict())


def test_files_that_change_under_a_model_are_refused(tmp_path):
    data, paths = samples.simulate("poisson"), [tmp_path / "a.pkl", tmp_path / "b.pkl"]
    for path in paths:
        data.to_pickle(path)
    model = bg.GLM("y ~ x", dd.from_map(pd.read_pickle, paths), "poisson")
    data[:50].to_pickle(paths[1])
    with pytest.raises(bg.BayesGLMError, match="other rows"):
        model.fit()


def test_a_fit_takes_few_passes_and_moves_few_bytes(tmp_path):
    data, sent, received = samples.simulate("bernoulli", n=300_000), [], []
    dd.from_pandas(data, 3).to_parquet(tmp_path)

    def scheduler(graph, keys, **options):
        result = dask.get(graph, keys, **options)
        sent.append(len(cloudpickle.dumps(graph)))
        received.append(len(pickle.dumps(result)))
        return result

    with dask.config.set(scheduler=scheduler):
        fit = bg.GLM("y ~ x + u + g", dd.read_parquet(tmp_path), "bernoulli").fit()
    assert len(sent) <= 8
    assert sum(sent) + sum(received) < 0.05 * 300_000 * 6 * 8
    assert_same_fit(fit, bg.GLM("y ~ x + u + g", data, "bernoulli").fit())


def test_dask_is_not_imported_for_other_data():
    code = "import sys, bayesglm as bg; bg.GLM('y ~ 1', {'y': [1, 2, 4]}).fit(); sys.exit('dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="class")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        yield client


class TestOnWorkerProcesses:
    @pytest.mark.parametrize("family", ["normal", "categorical"])
    def test_equals_the_fit_in_memory(self, client, family, tmp_path):
        data = samples.simulate(family, n=20_000).sort_values("g", ignore_index=True)
        dd.from_pandas(data, 5).to_parquet(tmp_path)
        rows = dd.read_parquet(tmp_path), data
        spread, local = (samples.model(family, data=own, terms="scale(x) + u + g") for own in rows)
        with warnings.catch_warnings(action="error"):
            assert_same_fit(spread.fit(se="robust"), local.fit(se="robust"))
            posteriors = [model.approximate(200, seed=1) for model in (spread, local)]
        np.testing.assert_allclose(posteriors[0].coef, posteriors[1].coef, atol=1e-3)
        np.testing.assert_allclose(posteriors[1].predict(rows[0]).compute(), posteriors[1].predict(data))
        assert all(client.run(lambda: "bayesglm.model.partitions" in sys.modules).values())

    def test_refusals_come_back_whole(self, client):
        data = samples.simulate("bernoulli")
        assert_same_refusal("x ~ u", data, "poisson")
        with pytest.raises(bg.SeparationError) as caught:
            bg.GLM(
                "y ~ g", dd.from_pandas(data.assign(y=data["y"] | (data["g"] == "q")), 3).persist(), "bernoulli"
            ).fit()
        assert caught.value.columns == ["g[T.q]"]

    def test_survives_the_death_of_a_worker(self, client, tmp_path):
        data, fuse = samples.simulate("poisson", n=4000), tmp_path / "fuse"

        def read(start):
            if start == 3000 and fuse.exists():
                fuse.rename(fuse.with_name(f"{os.getpid()}.died"))
                os._exit(1)
            return data[start : start + 500]

        model = samples.model("poisson", data=dd.from_map(read, range(0, 4000, 500), meta=data[:0]))
        before = set(client.run(os.getpid).values())
        fuse.touch()
        assert_same_fit(model.fit(), samples.model("poisson", data=data).fit())
        (death,) = tmp_path.glob("*.died")
        assert int(death.stem) in before
