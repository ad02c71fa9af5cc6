"""Data for smooths and for effects in parts. Run as a script, it prints the table that marginal/*.R read."""

import numpy as np
import pandas as pd
from scipy import special, stats


def simulate(n=400, seed=0):
    """Each response is a quantile of a uniform draw, so that it does not depend on NumPy's samplers."""
    rng = np.random.default_rng(seed)
    x, z, noise, u, extra = rng.random((5, n))
    g, f = np.arange(n) % 20, np.arange(n) % 3
    level, other = stats.norm.ppf(rng.random((2, 20)))[:, g]
    curve, e = np.sin(2 * np.pi * x) + 0.6 * z, stats.norm.ppf(u)
    eta = curve + 0.6 * level
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "noise": noise,
            "year": 2000 + 3 * z,
            "g": g,
            "f": np.array(list("abc"))[f],
            "y": curve + 0.5 * e,
            "by_level": np.sin((2 + 2 * f) * x) + 0.3 * e,
            "surface": np.sin(4 * x * z) + 0.3 * e,
            "spread": curve + np.exp(np.cos(5 * z) - 1) * e,
            "binary": 1 * (u < special.expit(1.5 * curve)),
            "count": stats.poisson.ppf(u, np.exp(curve)),
            "overdispersed": stats.nbinom.ppf(u, 3, 3 / (3 + np.exp(1 + curve))),
            "positive": stats.gamma.ppf(u, 3, scale=np.exp(curve) / 3),
            "share": stats.beta.ppf(u, 12 * special.expit(curve), 12 * special.expit(-curve)),
            "grouped": eta + 0.5 * e,
            "grouped_count": stats.poisson.ppf(u, np.exp(1 + eta)),
            "grouped_spread": eta + np.exp(0.5 * other - 0.5) * e,
            "heavy": eta + 0.5 * stats.t.ppf(u, 4),
            "inflated": (extra > special.expit(other - 1)) * stats.poisson.ppf(u, np.exp(1.5 + eta / 2)),
            "successes": stats.binom.ppf(extra, 12, stats.beta.ppf(u, 6 * special.expit(eta), 6 * special.expit(-eta))),
            "trials": 12,
            "amount": (extra > 0.3) * stats.gamma.ppf(u, 2, scale=np.exp(eta) / 2),
        }
    )


DATA = simulate()

if __name__ == "__main__":
    print(DATA.to_csv(index=False))
