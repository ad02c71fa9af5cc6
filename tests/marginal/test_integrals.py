"""Each integrator's value against plain mathematics, and its gradient against differences of its value."""

import grouped
import numpy as np
import pytest
import samples
from scipy import integrate, optimize, special, stats

import bayesglm as bg
from bayesglm.marginal.laplace import Laplace
from bayesglm.marginal.linear import Linear
from bayesglm.marginal.nodes import Nodes
from bayesglm.marginal.problem import prepare_groups
from bayesglm.marginal.quadrature import Quadrature

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# A single label says too little to keep a probability away from the boundary of these links.
LINKS = [pair for pair in samples.FAMILY_LINKS if pair not in [("bernoulli", "log"), ("bernoulli", "identity")]]


def prepared(model):
    return prepare_groups(model._data, model._problem)


def quadrature(problem, count):
    return Quadrature(problem, Nodes.gauss_hermite(count, problem.pattern.shapes[0][0]), np.zeros(problem.pattern.size))


def random_roots(problem, rng):
    return {f: 0.3 * np.eye(k) + 0.05 * rng.normal(size=(k, k)) for f, (k, _) in problem.pattern.shapes.items()}


def assert_exact_gradient(problem, integrator, rtol):
    rng, common, step = np.random.default_rng(0), problem.plain.start, 1e-4
    roots = random_roots(problem, rng)
    along, turns = 0.1 * rng.normal(size=len(common)), random_roots(problem, rng)
    found = integrator(common, roots)
    up, down = (integrator(common + h * along, {f: roots[f] + h * turns[f] for f in roots}) for h in (step, -step))
    terms = [*(found.common * along), *((found.roots[f] * turns[f]).sum() for f in roots)]
    assert (up.value - down.value) / (2 * step) == pytest.approx(sum(terms), abs=rtol * np.abs(terms).sum())


@pytest.mark.parametrize(("family", "link"), LINKS)
def test_laplaces_gradient(family, link):
    problem = prepared(grouped.model(family, "x + (x | j) + (1 | s) + (u || k)", link, frequency_weights="w"))
    assert_exact_gradient(problem, Laplace(problem), 1e-5)


@pytest.mark.parametrize(("terms", "count"), [("(x | j)", 2), ("(1 | j) + (u | k)", 9), ("(1 | s/j) + (1 | k)", 9)])
@pytest.mark.parametrize("family", ["bernoulli", "negative_binomial", "beta", "ordinal", "categorical", "dirichlet"])
def test_quadratures_gradient(family, terms, count):
    problem = prepared(grouped.model(family, f"x + {terms}", frequency_weights="w"))
    assert_exact_gradient(problem, quadrature(problem, count), 1e-5)


@pytest.mark.parametrize("restricted", [False, True])
def test_the_linear_model_equals_a_multivariate_normal(restricted):
    data = grouped.with_groups("normal").assign(year=lambda rows: 2000 + rows["u"] / 100)
    problem = prepared(bg.GLM("y ~ x + year + (x | j) + (1 | s) + (u | k)", data, variance_weights="w"))
    assert_exact_gradient(problem, Linear(problem, restricted), 1e-6)
    roots, common = random_roots(problem, np.random.default_rng(1)), problem.plain.start
    V = np.diag(np.exp(2 * common[-1]) / data["w"])
    for f, prior in enumerate(problem.priors):
        Z = data.assign(Intercept=1.0)[prior.terms].to_numpy() @ prior.basis @ roots[f]
        V = V + Z @ Z.T * np.equal.outer(*[data[prior.name].to_numpy()] * 2)
    X = np.c_[np.ones(len(data)), data["x"], data["year"] - 2000]
    information = X.T @ np.linalg.solve(V, X)
    coef = np.linalg.solve(information, X.T @ np.linalg.solve(V, data["y"]))
    expected = stats.multivariate_normal.logpdf(data["y"], X @ coef, V)
    expected -= restricted * np.linalg.slogdet(information / (2 * np.pi))[1] / 2
    assert Linear(problem, restricted)(common, roots).value + problem.log_base == pytest.approx(expected, abs=1e-6)


def test_laplace_and_quadrature_are_exact_for_a_linear_model():
    problem = prepared(grouped.model("normal", "x + (x | j) + (1 | s) + (1 | k)"))
    linear, roots, common = Linear(problem, False), random_roots(problem, np.random.default_rng(0)), problem.plain.start
    expected = linear(common, roots).value
    common = np.r_[linear.solution.coef, common[-1]]
    assert Laplace(problem)(common, roots).value == pytest.approx(expected, abs=1e-8)
    assert quadrature(problem, 5)(common, roots).value == pytest.approx(expected, abs=1e-8)


def test_quadrature_equals_scipys_integrals():
    data = grouped.binary(15, 3, 2.0)
    problem, coef, sd = prepared(bg.GLM("y ~ x + (1 | g)", data, "bernoulli")), np.array([-0.4, 0.8]), 2.0

    def likelihood(b, rows):
        return stats.bernoulli.pmf(rows["y"], special.expit(coef[0] + coef[1] * rows["x"] + b)).prod()

    integrals = [
        integrate.quad(lambda b, rows=rows: likelihood(b, rows) * stats.norm.pdf(b, 0, sd), -20, 20)[0]
        for _, rows in data.groupby("g")
    ]
    found = quadrature(problem, 41)(coef, {0: np.array([[sd]])})
    assert found.value == pytest.approx(np.log(integrals).sum(), abs=1e-7)


def test_the_other_factors_get_laplaces_method_after_the_largest_is_integrated():
    data = grouped.binary(30, 2, 2.0).assign(h=np.arange(60) % 3)
    problem, coef, sds = prepared(bg.GLM("y ~ x + (1 | g) + (1 | h)", data, "bernoulli")), np.array([-0.4, 0.8]), (2, 1)
    grid, sign = np.linspace(-9, 9, 361), 2 * data["y"].to_numpy() - 1

    def loss(u):
        eta = coef[0] + coef[1] * data["x"].to_numpy() + sds[1] * u[data["h"]] + sds[0] * grid[:, None]
        levels = special.expit(sign * eta).reshape(len(grid), 30, 2).prod(2)
        return u @ u / 2 - np.log(np.trapezoid(levels * stats.norm.pdf(grid)[:, None], grid, axis=0)).sum()

    mode, steps = optimize.minimize(loss, np.zeros(3), tol=1e-9, jac="3-point").x, 1e-3 * np.eye(3)
    hessian = [
        [loss(mode + a + b) - loss(mode + a - b) - loss(mode - a + b) + loss(mode - a - b) for a in steps]
        for b in steps
    ]
    expected = -loss(mode) - np.linalg.slogdet(np.divide(hessian, 4e-6))[1] / 2
    found = quadrature(problem, 41)(coef, {f: np.array([[sd]], float) for f, sd in enumerate(sds)})
    assert found.value == pytest.approx(expected, abs=1e-5)


def test_the_gradient_of_one_grid_over_a_factors_effects_in_two_formulas():
    formulas = ["y ~ x + (1 | j) + (1 | k)", "sigma ~ (1 | j)"]
    problem = prepared(bg.GLM(formulas, grouped.with_groups("normal")))
    assert_exact_gradient(
        problem, Quadrature(problem, Nodes.gauss_hermite(15, 2), np.zeros(problem.pattern.size)), 1e-5
    )
