import numpy as np
import pytest
import samples
from scipy import stats

import bayesglm as bg

DATA = samples.small_table()


def poisson(terms, data=DATA, **options):
    return bg.GLM(f"k ~ {terms}", data, "poisson", **options)


def test_each_fit_is_tested_against_the_largest_nested_in_it():
    fits = {terms: poisson(terms).fit() for terms in ("1", "x", "t", "poly(x, 2) + g")}
    table = bg.compare(fits)
    assert table["against"].dropna().to_dict() == {"x": "1", "t": "1", "poly(x, 2) + g": "x"}
    assert table["aic"].is_monotonic_increasing
    change = fits["x"].deviance - fits["poly(x, 2) + g"].deviance
    assert table.loc["poly(x, 2) + g", "p_value"] == pytest.approx(stats.chi2.sf(change, 3))


@pytest.mark.parametrize(
    ("small", "large", "nested"),
    [
        (poisson("x", exposure="t"), poisson("x + log(t)"), True),
        (poisson("x", exposure="t"), poisson("x + g + offset(log(t / 3 * 3))"), True),
        (poisson("x", exposure="t"), poisson("x + g"), False),
        (poisson("x"), poisson("x + g", link="sqrt"), False),
        (poisson("x"), poisson("x + g", priors="weak"), False),
        (poisson("x"), poisson("x + g", DATA.assign(x=DATA["z"])), False),
        (poisson("x"), bg.GLM.from_arrays(DATA[["x", "t"]].assign(one=1), DATA["k"], "poisson"), True),
        (bg.GLM("z ~ x", DATA), bg.GLM("z ~ x + g", DATA, variance_weights="w"), False),
        (bg.GLM("w ~ 1", DATA, "ordinal"), bg.GLM("w ~ x", DATA, "ordinal"), True),
    ],
)
def test_nesting_is_decided_by_the_designs(small, large, nested):
    assert bg.compare({"small": small.fit(), "large": large.fit()})["p_value"].notna().any() == nested


@pytest.mark.parametrize(
    "other", [DATA[1:], DATA[::-1], DATA.assign(k=DATA["k"] + 1)], ids=["fewer", "order", "values"]
)
def test_different_rows_are_refused(infer, other):
    with pytest.raises(bg.BayesGLMError, match="different rows"):
        bg.compare({"a": infer(poisson("x")), "b": infer(poisson("x", other))})


def test_as_many_rows_with_other_gaps_are_refused():
    data = DATA.assign(x=DATA["x"].where(DATA.index != 4), t=DATA["t"].where(DATA.index != 6))
    with pytest.warns(bg.BayesGLMWarning, match="missing"):
        fits = {terms: poisson(terms, data).fit() for terms in "xt"}
    with pytest.raises(bg.BayesGLMError, match="different rows"):
        bg.compare(fits)


def test_posteriors_are_ranked_by_loo(result_of):
    data = samples.simulate("negative_binomial", n=120)
    right, wrong = result_of("negative_binomial", "posterior"), bg.GLM("y ~ 1", data, "poisson").sample(500, seed=1)
    table = bg.compare({"wrong": wrong, "right": right})
    assert table.index.tolist() == ["right", "wrong"]
    difference = (right.loo().elpd_i - wrong.loo().elpd_i).values
    assert abs(table.loc["wrong", "elpd_diff"]) == pytest.approx(difference.sum())
    assert table.loc["wrong", "dse"] == pytest.approx(np.sqrt(120 * difference.var()))


def test_what_cannot_be_compared(result_of):
    fit, survey = result_of("poisson"), poisson("x", sampling_weights="w").fit()
    for results in ({"a": fit}, [fit, fit], {"a": fit, "b": result_of("poisson", "posterior")}):
        with pytest.raises(bg.BayesGLMError, match="two or more"):
            bg.compare(results)
    with pytest.raises(bg.BayesGLMError, match="no likelihood"):
        bg.compare({"a": survey, "b": survey})
    with pytest.warns(bg.BayesGLMWarning, match="densities"):
        bg.compare({"counts": poisson("x").fit(), "normal": bg.GLM("k ~ x", DATA).fit()})
