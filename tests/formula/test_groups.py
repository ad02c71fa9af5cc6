"""Group terms: how they are read, and what counts as a level."""

import numpy as np
import pandas as pd
import pytest

import bayesglm as bg

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": RNG.normal(size=72), "f": list("uvw") * 24, "a": np.arange(72) // 24, "b": np.arange(72) // 6 % 4}
)
DATA["y"] = RNG.normal(size=72) + DATA["a"] + 2 * RNG.normal(size=12)[np.arange(72) // 6]


def read(terms, data=DATA, **options):
    spec = bg.GLM(f"y ~ {terms}", data, **options)._data.spec
    return spec.predictors.names, {group.name: group.columns for group in spec.groups}


@pytest.mark.parametrize(
    ("terms", "fixed", "groups"),
    [
        ("(1 | a)", ["Intercept"], {"a": ["Intercept"]}),
        ("(x | a) + x - 1", ["x"], {"a": ["Intercept", "x"]}),
        ("x + (0 + x | a)", ["Intercept", "x"], {"a": ["x"]}),
        ("(x - 1 | a) + (1 | b)", ["Intercept"], {"a": ["x"], "b": ["Intercept"]}),
        ("(f || a)", ["Intercept"], {"a": ["Intercept", "f[T.v]", "f[T.w]"]}),
        ("(0 + f | a)", ["Intercept"], {"a": ["f[u]", "f[v]", "f[w]"]}),
        ("(1 | a/b/f)", ["Intercept"], {"a": ["Intercept"], "a:b": ["Intercept"], "a:b:f": ["Intercept"]}),
        ("(1 | a:b) + (0 + x | b:a)", ["Intercept"], {"a:b": ["Intercept", "x"]}),
        ("(I((x > 0) | (x < -1)) | C(a))", ["Intercept"], {"C(a)": ["Intercept", "I((x > 0) | (x < -1))"]}),
        (". - f + (1 | a) + (1 | b)", ["Intercept", "x"], {"a": ["Intercept"], "b": ["Intercept"]}),
    ],
)
def test_terms_are_lme4s(terms, fixed, groups):
    assert read(terms) == (fixed, groups)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x | a", "parentheses of its own"),
        ("x * (1 | a)", "parentheses of its own"),
        ("(1 | a):x", "parentheses of its own"),
        ("x - (1 | a)", "parentheses of its own"),
        ("(x + (1 | a))", "never closed|unexpected|parentheses of its own"),
        ("(1 | a | b)", "parentheses of its own"),
        ("(1 |)", "where a term should follow"),
        ("(0 | a)", "names its effects"),
        ("(x | 1)", "names its effects"),
        ("(1 | a) + (x | a)", "'Intercept' varies by 'a' twice"),
        ("(offset(x) | a)", "offset"),
        ("(1 | y)", "is the response"),
        ("(1 | aa)", "no column 'aa'"),
        ("(1 | poly(x, 2))", "one column"),
    ],
)
def test_a_malformed_term_is_refused(terms, message):
    with pytest.raises(bg.BayesGLMError, match=message):
        read(terms)


@pytest.mark.parametrize(
    "recode",
    [
        lambda g: g * 1.5 - 3,
        lambda g: g + 2**60,
        lambda g: g.map("{:03}".format),
        lambda g: pd.Categorical(g, [99, *range(12)]),
        lambda g: pd.Timestamp("2024") + pd.to_timedelta(g, "D"),
        lambda g: g.astype("Int64"),
    ],
)
def test_a_grouping_column_of_any_type_holds_labels(recode):
    g = pd.Series(np.arange(72) // 6)
    expected, found = (bg.GLM("y ~ x + (1 | g)", DATA.assign(g=labels)).fit() for labels in (g, recode(g)))
    np.testing.assert_allclose(found.groups["g"].coef, expected.groups["g"].coef, rtol=1e-9)
    np.testing.assert_allclose(found.predict(DATA.assign(g=recode(g))[::-7]), expected.predict()[::-7], rtol=1e-9)


def test_a_row_with_no_level_is_left_out_and_counted():
    with pytest.warns(bg.BayesGLMWarning, match=r"2 of 72 rows.*'b': 2"):
        assert bg.GLM("y ~ x + (1 | a:b)", DATA.assign(b=DATA["b"].mask(DATA.index < 2))).fit().n == 70


def test_two_spellings_of_a_level_are_refused():
    data = DATA.assign(f=DATA["f"].mask(DATA.index == 0, "U "))
    with pytest.raises(bg.BayesGLMError, match="case or spaces"):
        read("(1 | f)", data)
    assert read("(1 | C(f))", data)[1] == {"C(f)": ["Intercept"]}


def test_labels_with_colons_stay_apart():
    data = DATA.assign(a=np.where(DATA["a"], "p", "p:q"), b=np.where(DATA["b"] < 2, "q:r", "r"))
    assert bg.GLM("y ~ x + (1 | a:b)", data).fit().groups["a:b"].coef.index.nunique() == 4


def test_levels_that_differ_by_rounding_error_are_refused():
    with pytest.raises(bg.BayesGLMError, match=r"'g' .* rounding error: row 1 is 0.3 and row 0 is 0.30000000000000004"):
        read("(1 | g)", DATA.assign(g=[0.1 + 0.2, 0.3, 0.4] * 24))
    identifiers = DATA.assign(g=2.0**52 + np.arange(72) % 6)
    assert bg.GLM("y ~ (1 | g)", identifiers).fit().groups["g"].coef.shape == (6, 1)


def test_a_rare_spelling_is_found_among_very_many_levels():
    labels = [f"s{i}" for i in range(60_000)] * 2 + ["S7"]
    with pytest.raises(bg.BayesGLMError, match="row 120000 is 'S7'"):
        bg.GLM("y ~ (1 | g)", {"g": labels, "y": np.arange(len(labels))})


def test_a_term_in_two_pairs_of_parentheses_is_told_its_form():
    with pytest.raises(bg.BayesGLMError, match="parentheses of its own"):
        read("((1 | a))")
