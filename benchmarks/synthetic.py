"""Synthetic rows for every family, drawn without bayesglm so that the data cannot share its mistakes."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, ndtr, softmax

from benchmarks.workloads import CLASSES, SOFTMAX, Workload

INTERCEPT = 0.3
INVERSE_LINKS = {"identity": np.asarray, "log": np.exp, "logit": expit, "probit": ndtr}


def slopes(workload: Workload) -> NDArray:
    """A row per numeric predictor, scaled so that η has the same spread however many there are."""
    width = 2 if workload.family in SOFTMAX else 3 if workload.family == "multivariate_normal" else 1
    return np.random.default_rng(0).normal(0, 0.5 / np.sqrt(workload.numeric), (workload.numeric, width))


def simulate(workload: Workload, seed: int = 1) -> pd.DataFrame:
    rng, n = np.random.default_rng(seed), workload.rows
    X = rng.standard_normal((workload.numeric, n))
    # Predictors in real data are correlated, and independent ones would flatter a diagonal mass matrix.
    X += 0.6 * rng.standard_normal(n)
    eta = INTERCEPT + X.T @ slopes(workload)
    data = pd.DataFrame(X.T, columns=workload.predictors[: workload.numeric], copy=False)
    if workload.levels:
        codes = rng.integers(workload.levels, size=n)
        eta += rng.normal(0, 0.3, (workload.levels, eta.shape[1]))[codes]
        data["g"] = pd.Categorical.from_codes(codes, [f"l{k:04}" for k in range(workload.levels)])
    if eta.shape[1] > 1:
        return data.assign(**vector_response(workload.family, eta, rng))
    return data.assign(**scalar_response(workload, eta[:, 0], rng))


def scalar_response(workload: Workload, eta: NDArray, rng: np.random.Generator) -> dict[str, object]:
    mu = INVERSE_LINKS[workload.link](eta)
    if workload.family == "binomial":
        trials = rng.integers(1, 20, len(eta))
        return {"y": rng.binomial(trials, mu), "trials": trials}
    draw = {
        "normal": lambda: rng.normal(mu),
        "bernoulli": lambda: rng.binomial(1, mu),
        "poisson": lambda: rng.poisson(mu),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, mu / 2)),
        "gamma": lambda: rng.gamma(4, mu / 4),
        "inverse_gaussian": lambda: rng.wald(mu, 6),
        "beta": lambda: rng.beta(15 * mu, 15 * (1 - mu)),
        "ordinal": lambda: pd.Categorical(np.digitize(rng.logistic(eta), [-1, 0.2, 1.5]), ordered=True),
    }
    return {"y": draw[workload.family]()}


def vector_response(family: str, eta: NDArray, rng: np.random.Generator) -> dict[str, object]:
    if family == "multivariate_normal":
        return dict(zip(CLASSES, (rng.normal(eta) + rng.normal(0, 0.7, (len(eta), 1))).T))
    shares = softmax(np.pad(eta, ((0, 0), (0, 1))), axis=1)
    if family == "categorical":
        return {"y": pd.Categorical.from_codes(rng.multinomial(1, shares).argmax(1), CLASSES)}
    if family == "multinomial":
        return dict(zip(CLASSES, rng.multinomial(rng.integers(5, 30, len(eta)), shares).T))
    gammas = rng.gamma(25 * shares)
    return dict(zip(CLASSES, gammas.T / gammas.sum(1)))
