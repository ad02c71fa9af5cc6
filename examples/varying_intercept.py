"""Give each party group an intercept from a shared distribution, and then extend that model in PyMC."""

import pandas as pd
import pymc as pm

import bayesglm as bg

voters = bg.datasets.load("anes96")
separate = bg.GLM("vote ~ 0 + C(PID) + center(selfLR)", voters, family="bernoulli").fit().coef.filter(like="PID")

model = bg.GLM("vote ~ center(selfLR) + (1 | PID)", voters, family="bernoulli")
posterior = model.sample(seed=1)
party = posterior.groups["PID"]
pooled = posterior.coef["Intercept"] + party.coef["Intercept"]

# Suppose that another poll put the log odds for independents, the group 3, at 0.2 with a standard error of 0.25.
with model.to_pymc() as extended:
    log_odds = pm.Deterministic("log_odds", extended["coef"][0] + extended["coef_PID"][:, 0], dims="level_PID")
    pm.Normal("other_poll", log_odds[3], 0.25, observed=0.2)
    trace = pm.sample(500, tune=500, chains=2, cores=1, target_accept=0.95, random_seed=1, progressbar=False)

with_poll = trace.posterior["log_odds"].mean(["chain", "draw"]).to_numpy()
print(pd.DataFrame({"separate": separate.to_numpy(), "partly pooled": pooled, "with the poll": with_poll}).round(2))
print(f"Standard deviation between groups: {party.sd['Intercept']:.2f}")
