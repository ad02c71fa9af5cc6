"""Two statements of one model give the same results."""

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose
from scipy import sparse

import bayesglm as bg

ESTIMATE = ["estimate", "se", "lower", "upper"]


def close(a, b, tolerance=1e-6):
    assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=tolerance, atol=tolerance / 10)


def same_figures(a, b):
    for name in ("loglik", "deviance", "null_deviance", "dispersion", "aic", "bic"):
        close(getattr(a, name), getattr(b, name))


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_frequency_weights_are_repeated_rows(family):
    data = samples.simulate(family, n=60)
    weighted = samples.model(family, data=data, frequency_weights="w")
    repeated = samples.model(family, data=data.loc[data.index.repeat(data["w"])])
    for options in ({"se": "robust"}, {"se": "quasi"}, {"cluster": "m"}, {}):
        a, b = weighted.fit(**options), repeated.fit(**options)
        close(a.summary(), b.summary())
        close(a.anova(), b.anova())
    same_figures(a, b)
    close(a.summary(interval="profile"), b.summary(interval="profile"), 1e-5)
    close(a.effects(by="g")[ESTIMATE], b.effects(by="g")[ESTIMATE], 1e-5)
    copies = data.index.repeat(data["w"])
    close(a.interval().loc[copies], b.interval())
    close(a.influence().loc[copies], b.influence())
    close(a.residuals("pearson").loc[copies], b.residuals("pearson"))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("family", samples.FAMILIES)
def test_arrays_are_the_formula(family, form):
    data = samples.simulate(family, n=80)
    X = form(np.c_[np.ones(80), data["x"], data["u"]][:, int(family == "ordinal") :])
    y = data[samples.RESPONSES[family].split(" + ")] if family in samples.RESPONSES else data["y"]
    arrays = bg.GLM.from_arrays(X, y, family, **({"trials": data["m"]} if family == "binomial" else {}))
    formula = samples.model(family, data=data, terms="x + u")
    a, b = arrays.fit(), formula.fit()
    same_figures(a, b)
    close(a.summary(), b.summary())
    close(a.predict(X[:7]), b.predict(data[:7]))
    close(a.interval(X[:7]), b.interval(data[:7]))
    close(a.influence(), b.influence())
    close(a.anova(), b.anova())
    close(a.effects()[ESTIMATE], b.effects()[ESTIMATE], 1e-5)
    close(arrays.fit(cluster=data["m"]).se, formula.fit(cluster="m").se)


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_a_collinear_column_and_incomplete_rows_change_nothing(family):
    data = samples.simulate(family, n=80)
    messy = pd.concat([data[:3].assign(x=np.nan), data]).assign(v=lambda d: 2 * d["u"] + 1)
    with pytest.warns(bg.BayesGLMWarning, match="missing"):
        model = samples.model(family, data=messy, terms="x + u + v")
    with pytest.warns(bg.BayesGLMWarning, match="'v'"):
        a, clustered = model.fit(), model.fit(cluster="m")
    clean = samples.model(family, data=data, terms="x + u")
    b = clean.fit()
    same_figures(a, b)
    close(a.summary(interval="profile").dropna(), b.summary(interval="profile"), 1e-5)
    close(clustered.se.dropna(), clean.fit(cluster="m").se)
    close(a.interval(), b.interval())
    close(a.influence(), b.influence())
    close(a.effects("x", by="g")[ESTIMATE], b.effects("x", by="g")[ESTIMATE], 1e-5)
    assert a.anova()["df"].tolist() == [model.family.width, 0, 0]


@pytest.mark.parametrize("family", ["poisson", "categorical"])
def test_a_wide_sparse_design_is_the_dense_one(family):
    rng, levels = np.random.default_rng(0), 510
    groups = np.arange(3 * levels) // 3
    X = np.c_[rng.standard_normal(len(groups)), np.eye(levels)[groups]]
    y = np.resize([0, 1, 2], len(groups)) if family == "categorical" else 1 + rng.poisson(3, len(groups))
    a, b = (bg.GLM.from_arrays(form(X), y, family).fit() for form in (sparse.csr_array, np.asarray))
    close(a.interval(sparse.csr_array(X[:5])), b.interval(X[:5]))
    close(a.effects("x0")[ESTIMATE], b.effects("x0")[ESTIMATE], 1e-5)
    combination = {a.cov.index[0]: 1, a.cov.index[7]: -2}
    close(a.contrast(combination), b.contrast(combination))


TWO_CLASSES = {
    "categorical": ("bernoulli", "y ~ x + g", {"levels": {"y": [1, 0]}}, 1),
    "ordinal": ("bernoulli", "y ~ x + g", {}, 1),
    "multinomial": ("binomial", "y + failures ~ x + g", {}, "y"),
    "dirichlet": ("beta", "y + rest ~ x + g", {}, "y"),
}


@pytest.mark.parametrize("family", TWO_CLASSES)
@pytest.mark.parametrize("se", ["model", "robust"])
def test_two_classes_are_the_scalar_family(family, se):
    scalar, formula, options, success = TWO_CLASSES[family]
    data = samples.simulate(scalar, n=80).assign(failures=lambda d: d["m"] - d["y"], rest=lambda d: 1 - d["y"])
    a, b = (
        bg.GLM(formula, data, family, **options).fit(se=se),
        samples.model(scalar, data=data, terms="x + g").fit(se=se),
    )
    same_figures(a, b)
    close(a.interval().xs(success, axis=1, level=1), b.interval())
    close(a.influence(), b.influence())
    close(a.anova(), b.anova())
    close(a.residuals("deviance"), abs(b.residuals("deviance")))
    close(a.residuals("pearson")[success], b.residuals("pearson"))
    effects = a.effects(data=data)
    close(effects[effects["outcome"] == success][ESTIMATE], b.effects()[ESTIMATE], 1e-5)


def test_trials_weigh_effects_as_single_trials_do():
    data = samples.simulate("binomial", n=40)
    single = data.loc[data.index.repeat(data["m"])]
    single["y"] = single.groupby(level=0).cumcount() < single["y"]
    a, b = samples.model("binomial", data=data).fit(), samples.model("bernoulli", data=single).fit()
    close(a.effects()[ESTIMATE], b.effects()[ESTIMATE], 1e-5)
