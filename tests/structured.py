"""One data set, and on it a model of each kind that is more than a plain or a grouped GLM."""

import warnings

import numpy as np
import pandas as pd

import bayesglm as bg


def table():
    rng, n = np.random.default_rng(0), 240
    x, z, g = rng.uniform(-2, 2, n), rng.standard_normal(n), np.arange(n) % 12
    eta = np.sin(1.5 * x) + 0.6 * rng.standard_normal(12)[g]
    data = pd.DataFrame({"x": x, "z": z, "g": np.array(list("abcdefghijkl"))[g], "f": rng.choice(list("pq"), n)})
    data["y"] = eta + np.exp(z / 3) * rng.standard_t(5, n)
    data["k"] = rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta))) * (rng.random(n) > 1 / (1 + np.exp(1 - z)))
    data["amount"] = rng.gamma(2 * data.k + 1e-300, 10).round(2)
    life, stop = np.exp(x / 2) * rng.weibull(1.5, n), rng.exponential(3, n)
    data = data.assign(time=np.minimum(life, stop), seen=life <= stop)
    return data.assign(entry=data.time * rng.random(n) / 2, floor=data.y.clip(0))


MODELS = {
    "sigma": (["y ~ x + f + (1 | g)", "sigma ~ z + offset(x / 9) + (1 | g)"], {}),
    "t": ("y ~ x", {"family": "student_t", "priors": {"nu": bg.priors.Fixed(4)}}),
    "inflated": (["k ~ ns(x, 3)", "zero ~ z"], {"family": "zero_inflated_negative_binomial"}),
    "hurdle": ("amount ~ x", {"family": "hurdle_gamma", "priors": {"zero": bg.priors.Beta(2, 2)}}),
    "tweedie": ("amount ~ x + f", {"family": "tweedie"}),
    "lifetimes": ("time ~ x + f", {"family": "weibull", "event": "seen", "truncated": ("entry", None)}),
    "tobit": ("floor ~ x", {"censored": (0, None)}),
    "smooths": (["y ~ f + s(x, by=f, k=6) + (1 | g)", "sigma ~ s(z, k=4)"], {}),
    "surface": ("k ~ s(x, z, k=4) + x", {"family": "poisson"}),
    "ridge": ("y ~ x + z + f", {"priors": {"*": bg.priors.Ridge()}}),
}


def result(name, method="fit"):
    formula, options = MODELS[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bg.BayesGLMWarning)  # of short chains
        model = bg.GLM(formula, table(), **options)
        return model.fit() if method == "fit" else model.sample(200, chains=2, seed=1)
