"""Data that several test modules share. It is simulated with NumPy and SciPy alone."""

import numpy as np
import pandas as pd
from scipy import special

import bayesglm as bg

LINKS = {
    "normal": ("identity", "log", "inverse"),
    "bernoulli": ("logit", "probit", "cloglog", "log", "identity"),
    "binomial": ("logit", "probit", "cloglog", "log", "identity"),
    "categorical": ("softmax",),
    "multinomial": ("softmax",),
    "poisson": ("log", "identity", "sqrt"),
    "negative_binomial": ("log",),
    "gamma": ("inverse", "log", "identity"),
    "inverse_gaussian": ("inverse_squared", "log"),
    "beta": ("logit", "probit", "cloglog"),
    "dirichlet": ("softmax",),
    "multivariate_normal": ("identity",),
    "ordinal": ("logit", "probit"),
}
FAMILIES = list(LINKS)
FAMILY_LINKS = [(family, link) for family, links in LINKS.items() for link in links]
# The families that R's glm() and its conventions do not cover
FURTHER_LINKS = {
    "student_t": ("identity",),
    "beta_binomial": ("logit",),
    "zero_inflated_binomial": ("logit", "probit", "cloglog"),
    "hurdle_beta": ("logit", "probit", "cloglog"),
} | dict.fromkeys(
    (
        *("lognormal", "weibull", "tweedie", "zero_inflated_poisson", "zero_inflated_negative_binomial"),
        *("hurdle_poisson", "hurdle_negative_binomial", "hurdle_gamma", "hurdle_lognormal"),
    ),
    ("log",),
)
EVERY_LINK = FAMILY_LINKS + [(family, link) for family, links in FURTHER_LINKS.items() for link in links]
INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: eta**-0.5,
    "sqrt": np.square,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
RESPONSES = {"multinomial": "a + b + c", "dirichlet": "a + b + c", "multivariate_normal": "a + b"}


def small_table():
    """Twelve rows with a count k, an exposure t, a flag b, a measurement z and a weight w."""
    return pd.DataFrame(
        {
            "x": np.arange(1, 13),
            "g": list("abc" * 4),
            "k": [2, 1, 5, 3, 4, 9, 4, 7, 14, 9, 8, 21],
            "t": [1, 2, 1, 3, 2, 4, 1, 2, 5, 3, 2, 4],
            "b": [0, 0, 1, 0, 0, 1, 1, 0, 0, 1, 1, 1],
            "z": [2.1, 2.9, 4.4, 4.2, 6.3, 7.9, 7.1, 9.6, 12.2, 10.4, 13.5, 17.0],
            "w": [1, 2, 1, 3, 1, 2, 1, 1, 2, 1, 3, 1],
        }
    )


def simulate(family, link=None, n=200, seed=0):
    """A frame with the predictors x, u and g, a weight w, trials m, and a response from the family."""
    rng, link = np.random.default_rng(seed), link or (LINKS | FURTHER_LINKS)[family][0]
    x, u, g = rng.uniform(-1, 1, n), rng.standard_normal(n).clip(-2.5, 2.5), np.resize(list("pqr"), n)
    data = pd.DataFrame({"x": x, "u": u, "g": g, "w": rng.integers(1, 4, n), "m": rng.integers(3, 12, n)})
    effect = 0.6 * x - 0.2 * u + 0.3 * (g == "q")
    if link == "softmax":
        shares = special.softmax(np.c_[effect + 0.2, -0.5 * effect - 0.1, np.zeros(n)], axis=1)
        if family == "categorical":
            return data.assign(y=np.array(list("abc"))[rng.multinomial(1, shares).argmax(1)])
        drawn = rng.multinomial(data["m"], shares) if family == "multinomial" else rng.gamma(12 * shares)
        drawn = drawn if family == "multinomial" else drawn / drawn.sum(1, keepdims=True)
        return data.assign(a=drawn[:, 0], b=drawn[:, 1], c=drawn[:, 2])
    if family == "multivariate_normal":
        noise = rng.multivariate_normal([0, 0], [[1.0, 0.6], [0.6, 2.0]], n)
        return data.assign(a=1 + effect + noise[:, 0], b=-2 * effect + noise[:, 1])
    if family == "ordinal":
        latent = effect + (rng.logistic(size=n) if link == "logit" else rng.standard_normal(n))
        return data.assign(y=np.searchsorted([-0.8, 0.2, 1.1], latent))
    level = {"identity": 4.0, "inverse": 2.0, "inverse_squared": 2.0, "sqrt": 2.5, "log": 1.0}.get(link, -0.3)
    if family in ("bernoulli", "binomial") and link in ("log", "identity"):  # the probabilities stay well inside (0, 1)
        level, effect = (-1.0, effect / 3) if link == "log" else (0.5, effect / 6)
    mean = INVERSE_LINKS[link](level + effect)
    draw = {
        "normal": lambda: rng.normal(mean, 0.15 * mean.mean()),
        "bernoulli": lambda: rng.binomial(1, mean),
        "binomial": lambda: rng.binomial(data["m"], mean),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.negative_binomial(2, 2 / (2 + mean)),
        "gamma": lambda: rng.gamma(8, mean / 8),
        "inverse_gaussian": lambda: rng.wald(mean, 12 * mean.mean()),
        "beta": lambda: rng.beta(15 * mean, 15 * (1 - mean)),
        "student_t": lambda: mean + 0.5 * rng.standard_t(4, n),
        "lognormal": lambda: rng.lognormal(np.log(mean), 0.4),
        "weibull": lambda: mean * rng.weibull(2.5, n),
        "tweedie": lambda: rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean)),
        "beta_binomial": lambda: rng.binomial(data["m"], rng.beta(4 * mean, 4 * (1 - mean))),
    }[base := family.removeprefix("zero_inflated_").removeprefix("hurdle_")]
    y = draw()
    while family.startswith("hurdle") and not y.all():
        y = np.where(y > 0, y, draw())
    return data.assign(y=y if base == family else y * (rng.random(n) > 0.3))


def model(family, link=None, *, data=None, terms="x + u + g", n=200, seed=0, **options):
    """A model of `simulate`'s data."""
    data = simulate(family, link, n, seed) if data is None else data
    trials = {"trials": "m"} if family in ("binomial", "beta_binomial", "zero_inflated_binomial") else {}
    return bg.GLM(f"{RESPONSES.get(family, 'y')} ~ {terms}", data, family, link, **trials, **options)
