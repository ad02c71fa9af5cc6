"""Add a Gaussian process over the years to a GLM, sample it in PyMC, and predict two years that were held out."""

import numpy as np
import pymc as pm

import bayesglm as bg

firms = bg.datasets.load("grunfeld")
is_held_out = firms["year"].isin([1938, 1947])
known, held_out = firms[~is_held_out], firms[is_held_out]
model = bg.GLM("invest ~ firm + log(value)", known, family="gamma", link="log", priors="weak")


def business_cycle(eta, rows):
    """A process over the years that all firms share."""
    sd = pm.HalfNormal("cycle_sd", 0.5)
    length = pm.LogNormal("cycle_length", np.log(4), 0.3)
    covariance = sd**2 * pm.gp.cov.Matern52(1, ls=length)
    # HSGP's basis depends on the inputs that it is given, so it gets all the years, whatever the rows.
    years = np.arange(1935, 1955)
    cycle = pm.gp.HSGP(m=[20], L=[20.0], cov_func=covariance).prior("cycle", years[:, None])
    return eta + (cycle - cycle.mean())[rows["year"].to_numpy() - years[0]]


with model.to_pymc(extend=business_cycle):
    trace = pm.sample(500, tune=500, chains=2, cores=1, target_accept=0.9, random_seed=1, progressbar=False)

with model.to_pymc(data=held_out.drop(columns="invest"), extend=business_cycle):
    draws = pm.sample_posterior_predictive(trace, predictions=True, random_seed=1, progressbar=False)

predicted = {
    "without": model.sample(seed=1).predict(held_out),
    "with": draws.predictions["invest"].mean(["chain", "draw"]).to_series(),
}
for name, means in predicted.items():
    print(f"Mean error in log investment {name} the process: {abs(np.log(means / held_out['invest'])).mean():.2f}")
