"""`to_pymc(data=, extend=)`."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import samples
import xarray
from numpy.testing import assert_allclose
from scipy import stats

import bayesglm as bg
from bayesglm.priors import Fixed, HalfNormal


@pytest.fixture(autouse=True)
def without_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def repeated_point(model, draws, **values):
    """A trace in which every draw is the initial point, but for `values`."""
    outputs = model.replace_rvs_by_values(model.free_RVs)
    start = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")(model.initial_point())
    variables = {}
    for variable, value in zip(model.free_RVs, start):
        dims = model.named_vars_to_dims.get(variable.name, ())
        tiled = np.broadcast_to(values.get(variable.name, value), (1, draws, *value.shape))
        variables[variable.name] = ("chain", "draw", *dims), tiled
    coords = {dim: list(labels) for dim, labels in model.coords.items() if dim != "row"}
    return xarray.Dataset(variables, coords | {"chain": [0], "draw": range(draws)})


def predictions(trace, model):
    drawn = pm.sample_posterior_predictive(trace, model=model, random_seed=1, progressbar=False).posterior_predictive
    return drawn[model.observed_RVs[0].name].isel(chain=0)


def log_likelihood(model):
    return model.compile_logp(model.observed_RVs, sum=False)(model.initial_point())[0]


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_new_rows_need_no_response_and_have_the_training_levels_and_knots(family):
    data = samples.simulate(family, n=90)
    glm = samples.model(family, data=data, terms="bs(x, df=4) + center(u) + g")
    new = data.loc[data["g"] == "r", ["x", "u", "g", "m"]][:3]
    if family == "multinomial":
        with pytest.raises(bg.BayesGLMError, match="trials"):
            glm.to_pymc(new)
        new = data.loc[new.index]
    drawn = predictions(repeated_point(glm.to_pymc(), 300), glm.to_pymc(new))
    assert drawn["row"].to_numpy().tolist() == new.index.tolist()
    expected = glm.fit().predict(new).to_numpy()
    if family in ("categorical", "ordinal"):
        expected = expected @ np.arange(expected.shape[1])
    elif family in ("binomial", "multinomial"):
        expected = (expected.T * new["m"].to_numpy()).T
    assert (abs(drawn.mean("draw") - expected) < 4.5 * drawn.std("draw") / np.sqrt(300) + 0.02).all()


@pytest.mark.parametrize("family", ["normal", "bernoulli", "poisson", "dirichlet"])
def test_a_missing_response_cannot_pass_for_data(family):
    glm = samples.model(family, terms="x", n=30)
    assert not np.isfinite(log_likelihood(glm.to_pymc({"x": [0.0, 1.0]}))).any()


def test_rows_with_a_response_have_the_likelihood_that_they_had_in_training():
    data = samples.simulate("poisson", n=40)
    glm = bg.GLM("y ~ scale(x) + (1 | g)", data, "poisson", priors="weak", exposure="m", frequency_weights="w")
    expected = log_likelihood(glm.to_pymc())[-data["w"][-4:].sum() :]
    assert_allclose(log_likelihood(glm.to_pymc(data[-4:])), expected)


def test_the_rows_of_an_unseen_level_share_a_new_effect():
    priors = {"sigma": Fixed(0.5), "sd_g": HalfNormal(1)}
    glm = bg.GLM("y ~ 1 + (1 | g)", samples.simulate("normal", n=30), priors=priors)
    with pytest.warns(bg.BayesGLMWarning, match="'s', 't'"):
        model = glm.to_pymc({"g": ["s", "q", "t", "s"]})
    trace = repeated_point(glm.to_pymc(), 1000, coef=1.0, sd_g=2.0, z_g=[[0.0], [3.0], [0.0]])
    drawn = predictions(trace, model).to_numpy()
    assert_allclose(drawn.mean(0), [1, 7, 1, 1], atol=0.25)
    assert_allclose(np.cov(drawn.T), 4 * np.array([[1, 0, 0, 1], [0] * 4, [0, 0, 1, 0], [1, 0, 0, 1]]), atol=0.9)


def test_extend_gets_the_rows_used_with_all_their_columns():
    data = samples.small_table().set_axis(list("ABCDEFGHIJKL")).assign(x=lambda d: d["x"].where(d["x"] != 3))
    with pytest.warns(bg.BayesGLMWarning, match="left out"):
        glm = bg.GLM("k ~ x", data, "poisson", frequency_weights="w")
    model = glm.to_pymc(extend=lambda eta, rows: eta + pm.Normal("slope", 0.3, 1) * rows["t"].to_numpy())
    used = data.dropna().loc[lambda d: d.index.repeat(d["w"])]
    mean = glm.fit().predict(used) * np.exp(0.3 * used["t"])
    assert_allclose(log_likelihood(model), stats.poisson.logpmf(used["k"], mean), rtol=1e-6)

    seen = []
    with pytest.warns(bg.BayesGLMWarning, match="1 of the 4 rows"):
        glm.to_pymc(data[["x", "g"]][:4], lambda eta, rows: seen.append(rows) or eta)
    pd.testing.assert_frame_equal(seen[0], data.loc[list("ABD"), ["x", "g"]])


def test_extend_gets_a_column_for_each_formula():
    data = samples.small_table()
    glm = bg.GLM(["z ~ x", "sigma ~ 1"], data)
    fit, model = glm.fit(), glm.to_pymc(extend=lambda eta, rows: eta[:, 1].inc(np.log(rows["t"].to_numpy())))
    expected = stats.norm.logpdf(data["z"], fit.predict(), fit.predict(part="sigma") * data["t"])
    assert_allclose(log_likelihood(model), expected, rtol=1e-6)


def test_extend_in_a_pickled_model_and_in_one_from_arrays():
    data, seen = samples.small_table(), []
    X = np.c_[np.ones(12), data["x"]]
    pickle.loads(pickle.dumps(bg.GLM("z ~ g", data))).to_pymc(extend=lambda eta, rows: seen.append(rows) or eta)
    bg.GLM.from_arrays(X, data["z"]).to_pymc(X[:2], lambda eta, rows: seen.append(rows) or eta)
    assert seen[0].to_dict("list") == data[["z", "g"]].to_dict("list")
    assert_allclose(seen[1], X[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extend": lambda eta, rows: None}, "not NoneType"),
        ({"extend": lambda eta, rows: eta + rows[["x"]].to_numpy()}, r"\(12,\).*\(12, 12\)"),
        ({"extend": "x"}, "function"),
        ({"data": {"x": [1.0]}}, "'g'"),
        ({"data": {"x": [1.0], "g": ["d"]}}, "'d'"),
        ({"data": {"x": [99.0], "g": ["a"]}}, "range of the spline"),
        ({"data": {"x": [np.nan], "g": ["a"]}}, "no row"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        bg.GLM("z ~ bs(x, df=4) + g", samples.small_table()).to_pymc(**options)
