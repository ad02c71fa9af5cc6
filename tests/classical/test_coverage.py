"""On simulated data, 95% intervals cover at their nominal rate."""

import numpy as np
import pytest
import samples
from scipy import special, stats

import bayesglm as bg

POINT = {"x": [0.5], "u": [-1.0], "g": ["q"]}
EFFECT = 0.6 * 0.5 + 0.2 + 0.3  # of samples.simulate at that point
TRUE_MEANS = {
    "normal": 4 + EFFECT,
    "bernoulli": special.expit(EFFECT - 0.3),
    "negative_binomial": np.exp(1 + EFFECT),
    "gamma": 1 / (2 + EFFECT),
    "categorical": special.softmax([EFFECT + 0.2, -0.5 * EFFECT - 0.1, 0])[0],
    "ordinal": special.expit(-0.8 - EFFECT),
}


def assert_nominal(covered):
    assert stats.binomtest(int(np.sum(covered)), len(covered), 0.95).pvalue > 0.002


def covers(interval, truth):
    return np.ravel(interval["lower"])[0] <= truth <= np.ravel(interval["upper"])[0]


@pytest.mark.parametrize("family", TRUE_MEANS)
def test_a_fits_interval_for_the_mean(family):
    fits = (samples.model(family, seed=seed).fit() for seed in range(150))
    assert_nominal([covers(fit.interval(POINT), TRUE_MEANS[family]) for fit in fits])


@pytest.mark.filterwarnings("ignore::bayesglm.ConvergenceWarning")
def test_a_posteriors_interval_for_a_risk_difference():
    x = np.linspace(-2, 2, 300)
    data, rng, covered = {"x": x, "t": np.arange(300) % 2}, np.random.default_rng(0), []
    truth = (special.expit(x + 0.8) - special.expit(x)).mean()
    for seed in range(120):
        model = bg.GLM("y ~ x + t", data | {"y": rng.binomial(1, special.expit(x + 0.8 * data["t"]))}, "bernoulli")
        covered.append(covers(model.sample(300, chains=1, seed=seed).effects("t")[2:], truth))
    assert_nominal(covered)


def test_clustered_errors_cover_where_the_models_do_not():
    rng, cluster, covered = np.random.default_rng(0), np.arange(600) // 8, []
    for _ in range(150):
        x, shared = rng.standard_normal((2, 75))[:, cluster]
        model = bg.GLM("y ~ x", {"x": x, "y": x + shared + rng.standard_normal(600)})
        covered.append([covers(fit.contrast("x"), 1) for fit in (model.fit(cluster=cluster), model.fit())])
    clustered, plain = np.transpose(covered)
    assert_nominal(clustered)
    assert plain.mean() < 0.8


@pytest.mark.parametrize(
    "family", [family for family in samples.FAMILIES if family not in ("categorical", "bernoulli")]
)
def test_intervals_for_new_observations(infer, family):
    data = samples.simulate(family, n=1000)
    result, new = infer(samples.model(family, data=data[:600])), data[600:]
    interval, y = (
        result.interval(new, kind="observation"),
        new[samples.RESPONSES.get(family, "y").split(" + ")].squeeze(),
    )
    inside, strictly = (
        np.mean(less(interval["lower"], y) & less(y, interval["upper"])) for less in (np.less_equal, np.less)
    )
    # A count falls on an end of its interval too often for the rate to be exact, so the two rates enclose it.
    assert strictly < 0.985
    assert inside > 0.915
