"""From priors to a decision: how large a food allowance should a household with an income of 600 francs get?"""

import numpy as np

import bayesglm as bg

data = bg.datasets.load("engel")
household = {"income": [600]}

# With income in thousands, the intercept is the log of spending at 1,000 francs and the slope is an elasticity.
slope = "log(income / 1000)"
priors = {
    "Intercept": bg.priors.Normal(np.log(500), 0.5),  # about half of income, give or take a factor of two or three
    slope: bg.priors.Normal(1, 0.5),  # spending grows roughly in proportion to income
    "shape": bg.priors.Gamma(2, 0.05),  # similar households differ by some tens of percent
}
model = bg.GLM(f"foodexp ~ {slope}", data, family="gamma", link="log", priors=priors)
print(model)

prior, posterior = model.sample_prior(seed=1), model.sample(seed=1)
for name, result in {"prior": prior, "posterior": posterior}.items():
    lower, upper = result.interval(household, kind="observation").iloc[0]
    print(f"By the {name}, such a household spends {lower:.0f} to {upper:.0f} on food, with probability 0.95")

elasticity = posterior.trace.posterior["coef"].sel(term=slope)
print(f"Elasticity {float(elasticity.mean()):.2f}; P(below 1, as Engel said) = {float((elasticity < 1).mean()):.3f}")

# A franc too little costs four times as much as a franc too much.
spending = posterior.simulate(household, draws=4000, seed=1).to_numpy()
allowances = np.arange(300, 600, 5)
shortfall = spending - allowances
loss = np.maximum(4 * shortfall, -shortfall).mean(axis=0)
best = allowances[loss.argmin()]
print(f"Mean spending is {spending.mean():.0f}, but the allowance with the least expected loss is {best}")
print(f"It covers {(spending <= best).mean():.0%} of such households")
