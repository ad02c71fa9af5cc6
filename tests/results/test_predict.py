import tracemalloc

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import stats

import bayesglm as bg

DATA = samples.small_table()
KINDS = ["fit", "posterior"]
INDEXES = {
    "repeated": pd.Index(["b", "a", "b"]),
    "levels": pd.MultiIndex.from_tuples([("u", 2), ("u", 1), ("v", 1)], names=["site", "visit"]),
    "dates": pd.date_range("2020-01-01", periods=3, tz="UTC", name="x"),
    "categories": pd.CategoricalIndex(["z", "y", "z"]),
    "missing": pd.Index([np.nan, 1.5, np.nan]),
}


def poisson(terms="x", **options):
    return bg.GLM(f"k ~ {terms}", DATA, "poisson", **options)


def test_an_unseen_level_is_refused(infer):
    with pytest.raises(bg.BayesGLMError, match=r"'g'.*'d'"):
        infer(poisson("x + g")).predict({"x": [1], "g": ["d"]})


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_missing_value_gives_nan_on_the_callers_index(index):
    fit, new = poisson().fit(), pd.DataFrame({"x": [2, None, 4]}, index)
    assert_allclose(fit.predict(new), [2.552740, np.nan, 3.712921], rtol=1e-6)
    for found in (fit.predict(new), fit.interval(new)["lower"], fit.interval(new, kind="observation")["upper"]):
        assert found.index.equals(index)
        assert found.isna().tolist() == [False, True, False]
    assert fit.simulate(new, draws=5, seed=0).isnull().all("draw").values.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [("bs(x, df=4)", [2.186487, 2.855642, 3.848902]), ("poly(x, 2)", [2.526301, 3.063809, 3.711441])],
)
def test_a_basis_is_the_one_learned_in_training(terms, expected):
    assert_allclose(poisson(terms).fit().predict({"x": [2, 3, 4]}), expected, rtol=1e-6)


def test_centring_is_learned_in_training():
    assert_allclose(poisson("center(x)").fit().predict({"x": [2]}), [2.552740], rtol=1e-6)
    with pytest.raises(bg.BayesGLMError, match=r"center\(x\)"):
        poisson("I(x - x.mean())")


def test_exposure():
    fit, expected = poisson(exposure="t").fit(), [2.03311, 20.3311]
    assert_allclose(fit.predict({"x": [5, 5], "t": [1, 10]}), expected, rtol=1e-5)
    assert_allclose(fit.predict({"x": [5, 5]}, exposure=[1, 10]), expected, rtol=1e-5)
    assert_allclose(poisson("x + offset(log(t))").fit().predict({"x": [5, 5], "t": [1, 10]}), expected, rtol=1e-5)
    assert_allclose(fit.predict(exposure=1) * DATA["t"], fit.predict())
    arrays = bg.GLM.from_arrays(np.c_[np.ones(12), DATA["x"]], DATA["k"], "poisson", exposure=DATA["t"]).fit()
    assert_allclose(arrays.predict([[1, 5], [1, 5]], exposure=[1, 10]), expected, rtol=1e-5)
    for call, message in [
        (lambda: fit.predict({"x": [5]}), "no column 't'"),
        (lambda: arrays.predict([[1, 5]]), "pass exposure="),
        (lambda: fit.predict({"x": [5], "t": [0]}), "positive"),
        (lambda: fit.predict(DATA, exposure=DATA["t"][::-1]), "different indexes"),
        (lambda: fit.predict(DATA, exposure=np.ones((12, 2))), "one value for each row"),
        (lambda: fit.predict(DATA, offset=1), "has no offset"),
    ]:
        with pytest.raises(bg.BayesGLMError, match=message):
            call()


@pytest.mark.parametrize("call", ["predict", "interval", "simulate"])
def test_a_mean_outside_the_links_domain_is_nan_with_a_warning(infer, call):
    result = infer(bg.GLM("z ~ x", DATA, "gamma"))
    with pytest.warns(bg.BayesGLMWarning, match="1 of the rows.*inverse link"):
        found = np.asarray(getattr(result, call)({"x": [5, 40]}))
    inside, outside = found.T if call == "simulate" else found
    assert np.all(inside > 0)
    assert np.isnan(outside).mean() > 0.99


def test_a_fits_mean_just_past_the_links_domain_is_nan():
    fit = bg.GLM("z ~ x", DATA, "gamma").fit()
    with pytest.warns(bg.BayesGLMWarning, match="inverse link"):
        assert fit.predict({"x": [20]}).isna().all()


def test_a_fit_simulates_up_to_the_boundary_of_its_link():
    fit, new = bg.GLM("z ~ x", DATA, "gamma").fit(), {"x": [14]}
    assert (fit.simulate(new, draws=2000, seed=0) > 0).all()
    assert fit.interval(new).loc[0, "upper"] == np.inf


def test_multinomial_probabilities_and_trials():
    data = {"x": [1, 2, 3, 4], "a": [6, 4, 3, 1], "b": [3, 4, 4, 3], "c": [1, 4, 5, 8]}
    fit = bg.GLM("a + b + c ~ x", data, "multinomial").fit()
    assert_allclose(fit.predict({"x": [2.5]})[["a", "b", "c"]], [[0.2913449, 0.3430378, 0.3656173]], rtol=1e-6)
    assert (fit.simulate(data, draws=9).sum("outcome") == [10, 12, 12, 12]).all()
    assert (fit.simulate({"x": [2.5]}, draws=9, trials=50).sum("outcome") == 50).all()
    with pytest.raises(bg.BayesGLMError, match="trials="):
        fit.simulate({"x": [2.5]})


def test_new_binomial_observations_need_trials(result_of):
    fit, new = result_of("binomial"), {"x": [0], "u": [0], "g": ["p"]}
    assert 0 < fit.predict(new)[0] < 1
    assert fit.interval(new, kind="observation", trials=1000).loc[0, "lower"] > 100
    with pytest.raises(bg.BayesGLMError, match="no column 'm'"):
        fit.simulate(new)
    with pytest.raises(bg.BayesGLMError, match="whole"):
        fit.simulate(new, trials=2.5)


def test_a_row_that_breaks_a_collinearity_is_not_estimable(infer):
    with pytest.warns(bg.BayesGLMWarning, match="'u'"):
        result = infer(bg.GLM("k ~ x + u", DATA.assign(u=2 * DATA["x"] + 1), "poisson"))
    with pytest.warns(bg.BayesGLMWarning, match="not estimable"):
        found = result.predict({"x": [2, 2], "u": [5, 6]})
    assert_allclose(found, [2.552740, np.nan], rtol=0.03)
    assert result.summary().iloc[:, 0].isna().tolist() == [False, False, True]


def test_an_exact_fit_predicts_and_says_why_it_has_no_interval():
    with pytest.warns(bg.BayesGLMWarning, match="exact"):
        fit = bg.GLM("y ~ x", DATA.assign(y=3 * DATA["x"])).fit()
    assert_allclose(fit.predict({"x": [20]}), [60])
    assert fit.effects().loc[0, "estimate"] == pytest.approx(3)
    with pytest.raises(bg.BayesGLMError, match="exact"):
        fit.anova()
    for call in (fit.interval, fit.simulate):
        with pytest.warns(bg.BayesGLMWarning, match="no standard errors"):
            assert np.isnan(call()).all(axis=None)


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_a_posterior_summarizes_its_draws_of_the_mean(result_of, family):
    posterior, new = result_of(family, "posterior"), samples.simulate(family, n=6, seed=5)
    draws = posterior.predict_draws(new)
    assert_allclose(posterior.predict(new), draws.mean("draw"), atol=1e-12)
    interval = posterior.interval(new, prob=0.8)
    assert_allclose([interval["lower"], interval["upper"]], np.quantile(draws, [0.1, 0.9], axis=0), atol=1e-12)
    # The fit reaches nearly the same interval by another way.
    wald = result_of(family).interval(new, prob=0.8)
    width = np.asarray(wald["upper"] - wald["lower"])
    assert all((abs(np.asarray(wald[end] - interval[end])) < 0.3 * width).all() for end in ("lower", "upper"))


def test_draws_of_the_mean_follow_the_trace(result_of):
    posterior = result_of("poisson", "posterior")
    eta = posterior.trace.posterior["coef"].values.reshape(-1, 5) @ [1, 0.5, -1, 0, 1]
    new = {"x": [0.5], "u": [-1], "g": ["r"]}
    assert_allclose(posterior.predict_draws(new)[:, 0], np.exp(eta))
    assert_allclose(posterior.predict(new, scale="link"), [eta.mean()])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", samples.FAMILIES)
def test_simulated_responses_have_the_predicted_mean(result_of, family, kind):
    result, new = result_of(family, kind), samples.simulate(family, n=3, seed=5)
    drawn = result.simulate(new, draws=4000, seed=0)
    assert drawn.equals(result.simulate(new, draws=4000, seed=0))
    assert not drawn.equals(result.simulate(new, draws=4000, seed=1))
    expected, values = result.predict(new), drawn.values
    if family in ("categorical", "ordinal"):
        values = np.stack([values == label for label in expected.columns], axis=-1)
    if family in ("binomial", "multinomial"):
        expected = expected.mul(new["m"], axis=0)
    assert (abs(values.mean(0) - np.asarray(expected)) < 0.1 * values.std(0)).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", samples.FAMILIES)
def test_no_rows_give_an_empty_result(result_of, family, kind):
    result, new = result_of(family, kind), samples.simulate(family, n=3)[:0]
    assert len(result.predict(new)) == len(result.interval(new)) == result.simulate(new, draws=2).sizes["row"] == 0


def test_labels_come_back_as_labels():
    order = ["low", "mid", "high"]
    data = samples.simulate("ordinal").assign(y=lambda d: np.array(order)[d["y"].clip(0, 2)])
    fit = bg.GLM("y ~ x", data, "ordinal", levels={"y": order}).fit()
    assert fit.predict().columns.tolist() == fit.interval()["lower"].columns.tolist() == order
    assert fit.interval({"x": [0]}, kind="observation").loc[0].tolist() == ["low", "high"]
    assert set(fit.simulate({"x": [0]}, seed=0).values.ravel()) == set(order)
    with pytest.raises(bg.BayesGLMError, match="unordered"):
        bg.GLM("y ~ x", data, "categorical").fit().interval(kind="observation")


def test_intervals_of_classes_hold_far_into_the_tails():
    data, new = samples.simulate("bernoulli"), {"x": [-150, -60, 60, 150]}
    classes = bg.GLM("y ~ x", data, "categorical").fit().interval(new).xs(1, axis=1, level=1)
    assert_allclose(classes, bg.GLM("y ~ x", data, "bernoulli").fit().interval(new), rtol=1e-4)


def test_a_linear_posterior_has_the_t_interval_for_an_observation():
    model, new = bg.GLM("z ~ x", DATA), {"x": [2, 20]}
    exact = model.fit().interval(new, kind="observation")
    assert_allclose(model.sample(seed=1).interval(new, kind="observation"), exact, atol=0.35)
    drawn = model.fit().simulate(new, draws=100_000, seed=0)
    assert_allclose(np.quantile(drawn, [0.025, 0.975], axis=0).T, exact, atol=0.08)


def test_quasi_errors_widen_every_interval():
    model = samples.model("poisson", data=samples.simulate("negative_binomial", n=400))
    plain, quasi, new = model.fit(), model.fit(se="quasi"), {"x": [1], "u": [-2], "g": ["q"]}
    widening = np.sqrt(quasi.dispersion) * stats.t.ppf(0.975, 395) / stats.norm.ppf(0.975)
    assert_allclose(np.diff(np.log(quasi.interval(new))), widening * np.diff(np.log(plain.interval(new))))
    widths = [np.diff(fit.interval(new, kind="observation")).item() for fit in (plain, quasi)]
    assert widths[1] > 1.3 * widths[0]
    with pytest.raises(bg.BayesGLMError, match="no distribution"):
        quasi.simulate()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict(scale="linear"), "unknown scale"),
        (lambda fit: fit.predict({"X": [1]}), "no column 'x'"),
        (lambda fit: fit.predict({"x": ["one"]}), "must hold numbers"),
        (lambda fit: fit.predict({"x": [np.inf]}), "finite"),
        (lambda fit: fit.predict([1, 2]), "frame"),
        (lambda fit: fit.interval(prob=95), "between 0 and 1"),
        (lambda fit: fit.interval(kind="observation", prob=0.99999), "simulate"),
        (lambda fit: fit.simulate(draws=0), "draws"),
        (lambda fit: fit.simulate(seed=-1), "seed"),
        (lambda fit: fit.simulate(draws=10**9), "fewer rows or draws"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        call(poisson().fit())


@pytest.mark.parametrize("call", ["predict", "interval", "observation", "effects", "loo"])
def test_memory_does_not_grow_with_rows_times_draws(call, monkeypatch):
    monkeypatch.setattr("bayesglm.results.cases.CELLS", 20_000)
    monkeypatch.setattr("bayesglm.results.loo.CELLS", 20_000)
    posterior = samples.model("poisson", n=2500, terms="x").approximate(seed=1)
    run = (lambda: posterior.interval(kind=call)) if call == "observation" else getattr(posterior, call)
    if call == "loo":  # so that importing ArviZ is not counted
        samples.model("poisson", n=200, terms="x").approximate(seed=1).loo()
    tracemalloc.start()
    try:
        run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 2500 * 4000 / 8
