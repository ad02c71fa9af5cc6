"""Counts that are whole only to within rounding, and amounts and shares that are not. figures.R gives R's figures."""

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import bayesglm as bg

DATA = samples.small_table().assign(
    m=lambda d: 2 * (d["k"] + 3 * d["t"]), share=lambda d: d["z"] / 20, unit=lambda d: (d["x"] - 1) // 3
)
MODELS = {
    "amounts": ("z", {"family": "poisson"}),
    "successes": ("z", {"family": "binomial", "trials": "m"}),
    "shares": ("share", {"family": "binomial"}),
}
# errors: quasi, robust and clustered. figures: the deviance, the null deviance and the F test's p value.
R = {
    "amounts": {
        "coef": [0.91047635, 0.15968917],
        "errors": [0.11142065, 0.012551214, 0.093347241, 0.0097508367, 0.10104996, 0.011521814],
        "figures": [1.5436236, 28.703808, 1.1102726e-07],
    },
    "successes": {
        "coef": [-1.3216956, 0.044069412],
        "errors": [0.39647278, 0.04523258, 0.24998318, 0.03293302, 0.21874935, 0.019695527],
        "figures": [13.658741, 15.040439, 0.34950566],
    },
    "shares": {
        "coef": [-2.3522139, 0.29003452],
        "errors": [0.20171383, 0.026034661, 0.14567068, 0.026506438, 0.081200724, 0.0067814833],
        "figures": [0.15988119, 2.5310796, 2.2915924e-07],
    },
}


def model_of(name, data=DATA):
    response, options = MODELS[name]
    return bg.GLM(f"{response} ~ x", data, **options)


@pytest.mark.parametrize("name", MODELS)
def test_equals_rs_quasi_families(name):
    model = model_of(name)
    quasi, robust, clustered = model.fit(se="quasi"), model.fit(se="robust"), model.fit(cluster="unit")
    assert_allclose(quasi.coef, R[name]["coef"], rtol=1e-6)
    assert_allclose([*quasi.se, *robust.se, *clustered.se], R[name]["errors"], rtol=1e-6)
    found = [quasi.deviance, quasi.null_deviance, quasi.anova().loc["x", "p_value"]]
    assert_allclose(found, R[name]["figures"], rtol=1e-5)
    assert robust.effects("x", values=[3])["estimate"][0] == pytest.approx(robust.predict()[2])
    assert "AIC" not in repr(robust)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_refuses_what_needs_a_likelihood(name):
    model = model_of(name)
    for call in (model.fit, model.sample, model.approximate, model.sample_prior, model.to_pymc):
        with pytest.raises(bg.BayesGLMError, match=f"'{MODELS[name][0]}'.*row 0.*se=\"quasi\""):
            call()


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_refuses_what_needs_a_likelihood_also_when_loaded(name, tmp_path):
    fit = model_of(name).fit(se="robust")
    fit.save(tmp_path / "fit.nc")
    for result in (fit, bg.load(tmp_path / "fit.nc")):
        assert repr(result) == repr(fit)
        for call in (
            *(lambda r, figure=figure: getattr(r, figure) for figure in ("loglik", "aic", "bic")),
            lambda r: r.interval(DATA, kind="observation"),
            lambda r: r.simulate(DATA),
            lambda r: bg.compare({"a": r, "b": r}),
        ):
            with pytest.raises(bg.BayesGLMError, match=f"'{MODELS[name][0]}'.*row 0.*se=\"quasi\""):
                call(result)


def test_amounts_in_a_dask_frame():
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA.assign(k=DATA["k"] + (DATA["x"] == 11) / 2), 3)
    assert_allclose(model_of("amounts", frame).fit(se="robust").se, R["amounts"]["errors"][2:4], rtol=1e-6)
    with pytest.raises(bg.BayesGLMError, match=r"'k'.*row 10 is 8\.5"):
        bg.GLM("k ~ x", frame, "poisson").fit()


def test_shares_are_not_taken_for_successes():
    with pytest.raises(bg.BayesGLMError, match=r"I\(share \* m\)"):
        bg.GLM("share ~ x", DATA, "binomial", trials="m")
    with pytest.raises(bg.BayesGLMError, match="two labels"):
        bg.GLM("z ~ x", DATA, "binomial")


@pytest.mark.parametrize("error", [-4e-16, 4e-16])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial", "multinomial"])
def test_whole_to_within_rounding_is_whole(family, error):
    data = samples.simulate(family, n=60)
    counts = [name for name in "yabcmw" if name in data]
    rough = data.assign(**{name: (data[name] + 1) * (1 + error) - 1 for name in counts if name != "m"})
    rough["m"] = data["m"] * (1 - error)
    exact, found = (samples.model(family, data=rows, frequency_weights="w").fit() for rows in (data, rough))
    assert_allclose([*np.ravel(found.coef), found.aic], [*np.ravel(exact.coef), exact.aic], rtol=1e-9)
    assert found.model.nobs == exact.model.nobs
    assert found.simulate(rough, draws=5, seed=1).equals(exact.simulate(data, draws=5, seed=1))
