"""Define a family of your own, then fit, sample and predict with it.

The geometric distribution counts the failures before a first success: p(y) = (1 − q) qʸ. With η = log q that is
exp(ηy − a(η)) for a(η) = −log(1 − exp η), so T(y) = y and b(y) = 1.
"""

import numpy as np
import pandas as pd

import bayesglm as bg


class Geometric(bg.families.Canonical):
    name = "geometric"
    bounds = (0, np.inf)  # of the mean
    discrete = True

    @staticmethod
    def cumulants(eta):
        """a(η), the mean a′(η) and the variance a″(η)."""
        mean = 1 / np.expm1(-eta)
        return -np.log(-np.expm1(eta)), mean, mean * (1 + mean)

    def parameter(self, mean):
        """η, from the mean."""
        return -np.log1p(1 / mean)

    def log_base_measure(self, y):
        return np.zeros_like(y)

    def draw(self, rng, mean, aux, size):
        return rng.geometric(1 / (1 + mean)) - 1


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    difficulty = rng.uniform(0, 2, 300)
    failures = rng.geometric(1 / (1 + np.exp(0.8 * difficulty))) - 1
    data = pd.DataFrame({"difficulty": difficulty, "failures": failures})

    model = bg.GLM("failures ~ difficulty", data, family=Geometric, link="log")
    print(model.fit())

    posterior = model.sample(seed=1)
    print(posterior)

    new = pd.DataFrame({"difficulty": [0.5, 1.5]})
    print(new.assign(expected=posterior.predict(new)).join(posterior.interval(new, kind="observation")))
