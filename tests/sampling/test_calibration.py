"""A quick slice of the simulation-based calibration in benchmarks/calibration.py."""

import numpy as np
import samples

import bayesglm as bg
from benchmarks.calibration import ALARM, FAMILIES, HIERARCHIES, ROWS, case_ranks, grouped_ranks, p_values, ranks


def test_ranks_are_uniform_in_every_family():
    assert set(FAMILIES) == set(samples.FAMILIES)
    shares = [ranks(name, samples.LINKS[name][0], ROWS, runs=12, seed=1) for name in FAMILIES]
    # A run's quantities are dependent, so the first and the last two are pooled apart.
    pooled = np.concatenate([share[:, [0, -2, -1]] for share in shares])
    assert p_values(pooled).min() > ALARM / 3


def test_a_wrong_prior_is_caught():
    assert p_values(ranks("bernoulli", "logit", ROWS, runs=30, prior_shift=1.5)).min() < 1e-4


def test_a_sampler_that_ignores_the_data_is_caught(monkeypatch):
    def prior_only(model, draws, chains, seed):
        return model.sample_prior(draws * chains, seed=seed)

    monkeypatch.setattr(bg.GLM, "sample", prior_only)
    *parameters, with_data = p_values(ranks("binomial", "logit", ROWS, runs=60))
    assert with_data < 1e-4 < min(parameters)


def test_ranks_are_uniform_with_group_effects():
    # Every model has the two coefficients first, and the quantities of its effects and data last.
    pooled = np.concatenate([grouped_ranks(name, runs=6, seed=1)[0][:, [0, 1, -3, -2, -1]] for name in HIERARCHIES])
    assert p_values(pooled).min() > ALARM / 5


def test_a_wrong_prior_on_an_sd_is_caught():
    assert p_values(grouped_ranks("counts, sd near zero", runs=20, sd_factor=5)[0]).min() < 1e-4


def test_ranks_are_uniform_with_parts_limits_and_latent_terms():
    names = ["zero_inflated_poisson, zero ~ x", "weibull, event", "normal, smooth", "ridge"]
    # Every model has two coefficients first, and last a scale or an auxiliary parameter, and the data's quantity.
    pooled = np.concatenate([case_ranks(name, runs=12, seed=1)[0][:, [0, 1, -2, -1]] for name in names])
    assert p_values(pooled).min() > ALARM / 4
