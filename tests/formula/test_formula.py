"""formulaic is the oracle for the names and the values of a design's columns."""

import formulaic
import numpy as np
import pandas as pd
import pytest

import bayesglm as bg
from bayesglm.data.table import read
from bayesglm.formula.evaluation import Evaluator
from bayesglm.linalg.matrices import dense


def table(seed=0, n=60):
    rng = np.random.default_rng(seed)
    labels = {"g": list("abc"), "h": list("pq"), "f": list("stuv")}
    return pd.DataFrame(
        {name: rng.permutation(np.resize(levels, n)) for name, levels in labels.items()}
        | {"y": rng.normal(size=n), "x": rng.uniform(1, 9, n), "u": rng.normal(size=n), "k": np.arange(n) % 5 + 1}
        | {"b": rng.random(n) < 0.5, "dose mg": rng.uniform(1, 2, n), "Sepal.Length": rng.uniform(4, 8, n)}
    )


DATA = table()


def design(formula, data=DATA, new=None):
    spec = bg.GLM(formula, data)._data.spec
    rows = read(data if new is None else new, spec.plan.columns(training=False))
    return pd.DataFrame(dense(spec.predictors.matrix(Evaluator(rows, spec.state))), columns=spec.predictors.names)


def assert_as_formulaic(terms, theirs=None, data=DATA):
    expected, found = formulaic.model_matrix(theirs or terms, data), design(f"y ~ {terms}", data)
    assert found.columns.tolist() == expected.columns.tolist(), terms
    np.testing.assert_allclose(found, expected.to_numpy(float), atol=1e-12, err_msg=terms)
    # One new row, with its columns in another order, is coded as it was among the others.
    np.testing.assert_allclose(design(f"y ~ {terms}", data, data.iloc[[7], ::-1]), found.iloc[[7]], atol=1e-12)


@pytest.mark.parametrize(
    "terms",
    [
        *("1", "x", "0 + x", "x - 1", "x + 0", "-1 + g", "0 + g + h", "0 + x + 1", "g:h", "0 + g:h", "g + g:h", "x:g"),
        *("g*h*f", "g/h", "g/h/f", "(g + h)/x", "(x + g + h)^2", "(x + g + h)**3 - g:h", "x:x", "b", "b:g"),
        *("g:x + x:g", "x*g - x", "(x + u):(g + h)", "`dose mg`*g", "log(`dose mg`)", "Q('dose mg')", "{x + 1}"),
        *("I(x**2)", "I(x*u - 1)", "I(-x)", "I(x > 3)", "I((x > 3) & (u < 0))", "I(g == 'a')", "I(~b)", "I(k // 2)"),
        *("log(x)", "np.log(x + 1)", "log2(x)", "log10(x)", "exp(u)", "exp2(u)", "np.sqrt(x)", "np.abs(u)"),
        *("np.sin(2*np.pi*x)", "np.maximum(u, 0)", "np.clip(x, 2, 5)", "np.where(b, x, 1e-3)", "np.round(x, 1)"),
        *("center(x)", "scale(x)", "scale(x, center=True, scale=False)", "scale(log(x)):g", "I(center(x)**2)"),
        *("poly(x, 3)", "poly(x, degree=2, raw=True)", "poly(x)", "poly(x, 2):g", "poly(x, 2):poly(u, 2)"),
        *("bs(x, df=5)", "bs(x, knots=[3, 6], degree=2)", "bs(x, df=5, include_intercept=True) - 1", "g:bs(u, df=4)"),
        *("cr(x, df=4)", "cr(x, df=4, constraints='center')", "cc(x, df=4)", "cc(x, df=3, constraints='center')"),
        *("C(k)", "C(k):x", "C(b)", "C(x > 3)", "C(k // 2)", "C(k / 2)", "C(k % 2)", "C(g, levels=['c', 'a', 'b'])"),
        *("C(g, contr.treatment('b'))", "C(k, contr.treatment(base=3))", "C(g, Treatment('c'))", "C(g, contr.sum)"),
        *("C(f, contr.helmert)", "C(f, contr.diff)", "C(f, contr.poly)", "C(g, Sum)*C(h, Sum)", "0 + C(g, contr.sum)"),
        *("C(f, Helmert)", "C(f, Diff)", "C(f, Poly)", "C(g, contr.sum):h", "x:C(g, contrasts=contr.sum())"),
    ],
)
def test_names_and_values_are_formulaics(terms):
    assert_as_formulaic(terms)


def random_terms(rng, depth=3):
    if not depth or rng.random() < 0.2:
        return rng.choice(["x", "u", "g", "h", "f", "b", "C(k)", "log(x)", "poly(u, 2)", "C(g, contr.sum)"])
    left, right = random_terms(rng, depth - 1), random_terms(rng, depth - 1)
    return f"({left} {rng.choice(list('+++**::/-'), p=[0.12] * 8 + [0.04])} {right})"


def check_random_formula(seed):
    rng = np.random.default_rng(seed)
    assert_as_formulaic(rng.choice(["", "0 + "]) + random_terms(rng) + " + k")


@pytest.mark.parametrize("seed", range(40))
def test_random_formulas_are_formulaics(seed):
    check_random_formula(seed)


@pytest.mark.parametrize("terms", ["x + id", "0 + id + g", "id:x", "id*h", "poly(x, 2):id", "id + C(g, Sum):id"])
def test_sparse_designs_are_formulaics(terms):
    data = table(n=400).assign(id=[f"id{i % 80}" for i in range(400)])
    assert bg.GLM(f"y ~ {terms}", data)._data.spec.predictors.is_sparse
    assert_as_formulaic(terms, data=data)


@pytest.mark.parametrize(
    ("habit", "meaning"),
    [
        ("I(x^2)", "I(x**2)"),
        ("I(-x^2/2)", "I(-(x**2)/2)"),
        ("g + x %in% g", "g + x:g"),
        ("factor(k)", "C(k)"),
        ("as.factor(k)", "C(k)"),
        ("factor(g, levels=c('b', 'a', 'c'))", "C(g, levels=['b', 'a', 'c'])"),
        ("Sepal.Length + log(Sepal.Length)", "Q('Sepal.Length') + log(Q('Sepal.Length'))"),
        ("poly(x, 2, raw=TRUE) + poly(u, 2, raw = T)", "x + I(x**2) + u + I(u**2)"),
        ("I(g %in% c('a', 'c')) + I(g not in ['a'])", "I(g != 'b') + I(g != 'a')"),
        ("I(k %% 2) + I(k %/% 2) + I(!b) + I(k != 2)", "I(k % 2) + I(k // 2) + I(~b) + I(k != 2)"),
        ("ifelse(u > 0, x, 0) + pmax(u, 0)", "np.where(u > 0, x, 0) + np.maximum(u, 0)"),
        ("log(x, 2) + log(x, base=10) + exp10(u)", "log2(x) + log10(x) + I(10**u)"),
        ("cos(pi*x)", "np.cos(np.pi*x)"),
        ("I(2 < x < 5) + I('a' == g)", "I((2 < x) & (x < 5)) + I(g == 'a')"),
        ("I(b + (u > 0))", "I(1*b + 1*(u > 0))"),
        ("x +\n\tu", "x + u"),
    ],
)
def test_habits_from_r_work(habit, meaning):
    np.testing.assert_allclose(design(f"y ~ {habit}"), formulaic.model_matrix(meaning, DATA).to_numpy(float))


def test_a_dot_is_every_column_with_no_other_use():
    data = DATA[["y", "x", "u", "k", "dose mg"]]
    assert design("y ~ .", data).columns.tolist() == ["Intercept", "x", "u", "k", "dose mg"]
    assert design("log(x) ~ . - u + offset(log(k))", data).columns.tolist() == ["Intercept", "y", "dose mg"]
    assert design("y ~ .^2", data[["y", "x", "u"]]).columns.tolist() == ["Intercept", "x", "u", "x:u"]
    assert bg.GLM("y ~ .", data, variance_weights="k", offset="u").fit().coef.index[1:].tolist() == ["x", "dose mg"]


def test_offsets_in_the_formula_add_up():
    fit = bg.GLM("y ~ x + offset(log(k)) + offset(2*u)", DATA, offset="x").fit()
    rest = DATA["y"] - np.log(DATA["k"]) - 2 * DATA["u"] - DATA["x"]
    np.testing.assert_allclose(fit.coef, np.polyfit(DATA["x"], rest, 1)[::-1])


@pytest.mark.parametrize("response", ["cbind(s, f)", "cbind(s, m - s)", "cbind(s, no=f)"])
def test_cbind_gives_successes_and_failures(response):
    data = {"g": list("aabb"), "s": [1, 0, 3, 0], "f": [2, 2, 1, 0], "m": [3, 2, 4, 0]}
    fit = bg.GLM(f"{response} ~ 0 + g", data, "binomial").fit()
    np.testing.assert_allclose(fit.coef, np.log([1 / 4, 3]))
    np.testing.assert_allclose(fit.predict({"g": ["b"]}), [0.75])


@pytest.mark.parametrize(
    ("formula", "pointer"),
    [
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x + x**2", r"I\(x\^2\)"),
        ("y ~ x + 1 | g", "group term"),
        ("y | trials(k) ~ x", "trials="),
        ("p(y, k) ~ x", "trials="),
        ("y / k ~ x", "trials="),
        ("y ~ Sepal.length", "did you mean 'Sepal.Length'"),
        ("y ~ . - dose", "no column 'dose'"),
        ("y ~ lgo(x)", "did you mean 'log'"),
        ("y ~ dose mg", "backticks"),
        ("y ~ 2*x", r"I\(...\)"),
        ("y ~ I(x - x.mean())", r"center\(x\)"),
        ("y ~ I(x - mean(x))", r"center\(x\)"),
        ("y ~ I(x / max(x))", "write the number"),
        ("y ~ standardize(x)", r"scale\(x\)"),
        ("y ~ te(x, z)", r"s\(x, z\)"),
        ("y ~ relevel(g, 'b')", "levels="),
        ("y ~ as.numeric(g)", "to_numeric"),
        ("y ~ I(x > 1 & u < 2)", "parentheses"),
        ("y ~ I(!x > 1)", "parentheses"),
        ("y ~ I(x in k)", "a list goes after 'in'"),
        ("y ~ I(k == c(1, 2))", "a list goes after 'in'"),
        ("y ~ I(x in [k, 2])", "only numbers and quoted text"),
        ("y ~ I(g == 1)", "text with a number"),
        ("y ~ I(g > 'a')", "no order"),
        ("y ~ log(g)", "'g' must hold numbers"),
        ("y ~ I(2)", "for each row"),
        ("y ~ log()", "needs a column"),
        ("y ~ (x - 1)", "outside the parentheses"),
        ("y ~ x - offset(u)", r"offset\(-x\)"),
        ("y ~ x:offset(u)", "stands alone"),
        ("y ~ C(g, Treatment('z'))", "no level 'z'"),
        ("y ~ C(g, levels=['a', 'b'])", "is 'c'; add it to levels="),
        ("y ~ factor(g, labels=c(1, 2, 3))", "and nothing else"),
        ("y ~ poly(k, 5)", "distinct values"),
        ("y ~ poly(x, 0)", "at least 1"),
        ("y ~ `log(x)`", "compute it as a column"),
        ("y ~ x + y", "is the response"),
        ("y + u ~ x", "takes one response"),
        ("y ~ 0", "no coefficient"),
        ("y ~ x +", "ends where"),
        ("y ~ (x", "never closed"),
        ("y ~ log(x", "never closed"),
        *((text, "one '~'") for text in ("", "x + u", "~ x", "y ~", "y ~ x ~ u")),
        (None, "from_arrays"),
    ],
)
def test_what_does_not_work_gets_a_pointer(formula, pointer):
    with pytest.raises(bg.BayesGLMError, match=pointer):
        bg.GLM(formula, DATA)


def test_a_hyphenated_name_is_not_read_as_a_removal():
    data = DATA.assign(**{"x-u": DATA["k"]})
    with pytest.raises(bg.BayesGLMError, match=r"'x-u' is a column.*backticks"):
        bg.GLM("y ~ x-u", data)
    assert design("y ~ `x-u` + x + u - u", data).columns.tolist() == ["Intercept", "x-u", "x"]


@pytest.mark.parametrize(
    "term",
    [
        *(
            "open({path}, 'w')",
            "I(open({path}, 'w'))",
            "{{open({path}, 'w')}}",
            "np.save({path}, x)",
            "x.tofile({path})",
        ),
        *("I(x.to_csv({path}))", "C(g, open({path}, 'w'))", "C(g, levels=[open({path}, 'w')])", "I(__import__('os'))"),
        *("bs(x, df=eval('4'))", "I((lambda: x)())", "I([v for v in x])", "I(x[0])", "I((x).real)", "I(f'{{x}}')"),
        *("I(x if b else u)", "I((v := x))", "log(*x)", "log(**x)", "exp(x, u)", "exp(x, out=u)", "I(x # u\n)"),
        *("bs(x, df=4, _state=1)", "I(x @ u)", "I(x << 2)", "I('a' * 9)", "I(x + 1j)", "I(x + 9**9**9)", "I(x\0)"),
    ],
)
def test_a_formula_runs_no_code(term, tmp_path):
    with pytest.raises(bg.BayesGLMError):
        bg.GLM("y ~ " + term.format(path=repr(str(tmp_path / "written"))), DATA)
    assert not list(tmp_path.iterdir())
    pd.testing.assert_frame_equal(DATA, table())
