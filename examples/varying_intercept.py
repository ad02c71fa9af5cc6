"""Extend the PyMC model: give each party group an intercept, and let the groups share a distribution."""

import pandas as pd
import pymc as pm

import bayesglm as bg

# Without a common intercept, each of the seven groups gets a coefficient of its own, with a flat prior.
model = bg.GLM("vote ~ 0 + C(PID) + center(selfLR)", bg.datasets.load("anes96"), family="bernoulli")
separate = model.fit().coef.filter(like="PID")

with model.to_pymc() as extended:
    intercepts = extended["coef"][[extended.coords["term"].index(name) for name in separate.index]]
    centre = pm.Normal("centre", 0, 2.5)
    spread = pm.HalfNormal("spread", 2.5)
    # A density added to a flat prior becomes the prior.
    pm.Potential("pooling", pm.logp(pm.Normal.dist(centre, spread), intercepts))
    trace = pm.sample(500, tune=500, chains=2, cores=1, random_seed=1, progressbar=False)

means = trace.posterior["coef"].mean(["chain", "draw"]).to_series()
print(pd.DataFrame({"separate": separate, "partly pooled": means[separate.index]}).round(2))
print(f"Standard deviation between groups: {float(trace.posterior['spread'].mean()):.2f}")
