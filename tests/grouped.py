"""Grouped data that several test modules share. It is simulated with NumPy and SciPy alone."""

import numpy as np
import pandas as pd
import samples
from scipy import special


def with_groups(family, link=None, n=240, seed=0):
    """`samples.simulate`'s rows, sorted by a noisy copy of the response into 24 levels `j`, so that these differ.

    `j` is nested in `s`, and crossed with `k`.
    """
    data, rng = samples.simulate(family, link, n, seed), np.random.default_rng(seed + 1000)
    rank = data["y" if "y" in data else "a"].rank().to_numpy() / n
    j = pd.qcut(rank + rng.normal(0, 0.6, n), 24, labels=False)
    return data.assign(j=j, s=j // 4, k=pd.qcut(rank + rng.normal(0, 0.8, n), 5, labels=False))


def model(family, terms, link=None, data=None, **options):
    return samples.model(family, link, data=with_groups(family, link) if data is None else data, terms=terms, **options)


def binary(levels, rows, sd, seed=0, slope_sd=0.0):
    rng = np.random.default_rng(seed)
    g, x = np.arange(levels).repeat(rows), rng.normal(size=levels * rows)
    eta = -0.5 + sd * rng.normal(size=levels)[g] + (1 + slope_sd * rng.normal(size=levels)[g]) * x
    return pd.DataFrame({"g": g, "x": x, "y": rng.binomial(1, special.expit(eta))})
