"""Inputs on which GLM libraries have been reported to answer wrongly or crash. The figures are R's."""

import numpy as np
import pandas as pd
import pytest
import samples

import bayesglm as bg

DATA = samples.small_table()
POISSON = [0.5625155, 0.1873258]  # glm(k ~ x, poisson)
WITH_GROUPS = [0.4729878, 0.1616017, -0.0562412, 0.6782451]  # glm(k ~ x + g, poisson)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=5e-7, atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "family", "coef", "se"),
    [
        ("k ~ x", "poisson", POISSON, [0.3180473, 0.0349673]),
        ("k ~ x + g", "poisson", WITH_GROUPS, None),
        ("b ~ x", "bernoulli", [-2.1443982, 0.3299074], None),
        ("z ~ x", "normal", [0.1696970, 1.2251748], [0.7353632, 0.0999162]),
    ],
)
def test_base_models(formula, family, coef, se):
    fit = bg.GLM(formula, DATA, family).fit()
    close(fit.coef, coef)
    if se:
        close(fit.se, se)


@pytest.mark.parametrize("labels", [(False, True), ("no", "yes"), (-1, 1)])
@pytest.mark.parametrize("family", ["bernoulli", "binomial"])
def test_the_later_label_is_the_success(labels, family):
    data = DATA.assign(b=[labels[b] for b in DATA["b"]])[::-1]
    close(bg.GLM("b ~ x", data, family).fit().coef["x"], 0.3299074)


@pytest.mark.parametrize("dtype", ["str", "string", "string[pyarrow]", "object", "category"])
def test_text_of_any_type(dtype):
    close(bg.GLM("k ~ x + g", DATA.astype({"g": dtype}), "poisson").fit().coef, WITH_GROUPS)


@pytest.mark.parametrize("name", ["dose mg", "x-t", "2nd", "sigma", "C"])
def test_awkward_names_survive_sampling_and_saving(name, tmp_path):
    data = DATA.rename(columns={"x": name})
    model = bg.GLM(f"k ~ {name if name.isidentifier() else f'`{name}`'} + C(g)", data, "poisson")
    fit, posterior = model.fit(), model.sample(seed=1)
    close(fit.coef, WITH_GROUPS)
    assert abs(posterior.trace.posterior["coef"].sel(term=name).mean() - fit.coef[name]) < 0.2 * fit.se[name]
    for result in (fit, posterior):
        result.save(tmp_path / f"{id(result)}.nc")
        close(bg.load(tmp_path / f"{id(result)}.nc").predict(data), result.predict())


def test_a_predictor_may_share_its_name_with_an_auxiliary_parameter():
    model = bg.GLM("z ~ sigma", DATA.rename(columns={"x": "sigma"}))
    close([model.fit().coef["sigma"], model.fit().aux["sigma"]], [1.2251748, 1.090720])
    assert model.sample(seed=1).summary().index.nunique() == 3


def test_an_unused_category_is_not_the_reference():
    data = DATA.assign(g=pd.Categorical(DATA["g"], ["none", "a", "b", "c"]))
    close(bg.GLM("k ~ g", data, "poisson").fit().coef, [1.5040774, 0.1053605, 1.0014485])


def test_a_collinear_column():
    with pytest.warns(bg.BayesGLMWarning, match="'u'") as caught:
        fit = bg.GLM("k ~ x + u", DATA.assign(u=2 * DATA["x"] + 1), "poisson").fit()
    assert len(caught) == 1
    close(fit.coef, [*POISSON, np.nan])


@pytest.mark.parametrize(
    ("family", "column", "value"),
    [
        *((family, "y", value) for family in ("poisson", "negative_binomial", "binomial") for value in (2.5, -1)),
        *(("multinomial", "b", value) for value in (2.5, -1)),
        *(("normal", column, value) for column in "xy" for value in (np.inf, -np.inf)),
        *((family, "y", 0) for family in ("gamma", "inverse_gaussian", "beta")),
        ("beta", "y", 1),
        ("dirichlet", "a", 0),
        ("dirichlet", "a", 1),
    ],
)
def test_a_bad_cell_is_named_by_its_column_and_row(family, column, value):
    data = samples.simulate(family, n=20).set_axis(range(100, 120)).astype({column: float})
    data.loc[107, column] = value
    with pytest.raises(bg.BayesGLMError, match=f"'{column}'.*row 107"):
        samples.model(family, data=data).fit()


def test_ordinal_text_needs_a_declared_order():
    order = ["Low", "Medium", "High"]
    data = DATA.assign(rank=[0, 0, 1, 0, 2, 1, 0, 2, 1, 2, 2, 1]).assign(y=lambda d: np.take(order, d["rank"]))
    for formula in ("y ~ x", "C(y) ~ x"):
        with pytest.raises(bg.BayesGLMError, match="levels="):
            bg.GLM(formula, data, "ordinal")
    expected = bg.GLM("rank ~ x", data, "ordinal").fit().coef
    close(bg.GLM("y ~ x", data, "ordinal", levels={"y": order}).fit().coef, expected)
    close(bg.GLM("y ~ x", data.assign(y=pd.Categorical(data["y"], order)), "ordinal").fit().coef, expected)


def test_a_response_of_all_ones():
    with pytest.raises(bg.SeparationError):
        bg.GLM("b ~ x", DATA.assign(b=1), "bernoulli").fit()


def test_quasi_complete_separation():
    data = {"g": list("aaaabbbb"), "y": [0, 1, 0, 1, 1, 1, 1, 1]}
    with pytest.raises(bg.SeparationError) as caught:
        bg.GLM("y ~ g", data, "bernoulli").fit()
    assert caught.value.columns == ["g[T.b]"]
    close(bg.GLM("y ~ g", data, "bernoulli", priors="jeffreys").fit().coef, [0, np.log(4.5 / 0.5)])


def test_sigma_and_the_dispersion_have_their_own_divisors():
    fit = bg.GLM("z ~ x", DATA).fit()
    found = [fit.aux["sigma"], fit.aux_se["sigma"], fit.dispersion**0.5]
    np.testing.assert_allclose(found, [1.090720, 0.222642, 1.194824], atol=1e-6)


@pytest.mark.parametrize(
    ("keyword", "se"),
    [
        ("variance_weights", [0.6476810, 0.0873333]),  # lm(z ~ x, weights = w)
        ("frequency_weights", [0.4967487, 0.0669816]),  # lm(z ~ x, d[rep(1:12, w), ])
    ],
)
def test_the_kinds_of_weights(keyword, se):
    fit = bg.GLM("z ~ x", DATA, **{keyword: "w"}).fit()
    close(fit.coef, [0.0283688, 1.2436879])
    close(fit.se, se)


def test_negative_binomial():
    data = DATA.assign(y=[0, 5, 1, 9, 2, 14, 3, 25, 6, 4, 41, 12])
    fit = bg.GLM("y ~ x", data, "negative_binomial").fit()  # MASS::glm.nb(y ~ x)
    close([*fit.coef, fit.aux["theta"], fit.loglik], [0.6251857, 0.2226828, 1.589976, -37.30684])


def test_gamma():
    close(bg.GLM("z ~ x", DATA, "gamma").fit().coef, [0.2867793, -0.0197501])
    fit = bg.GLM("z ~ x", DATA, "gamma", "log").fit()  # the shape is MASS::gamma.shape's
    close([*fit.coef, fit.aux["shape"]], [0.8225752, 0.1716096, 48.28303])


def test_exposure():
    fit = bg.GLM("k ~ x", DATA, "poisson", exposure="t").fit()  # glm(k ~ x + offset(log(t)), poisson)
    close([*fit.coef, fit.deviance, fit.null_deviance], [0.1173633, 0.1184406, 9.784523, 21.422617])
    close(fit.effects("x")["estimate"].iloc[0], 0.8586946)
