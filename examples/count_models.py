"""Counts: does paying a share of the bill reduce visits to a doctor? Poisson against negative binomial."""

import numpy as np

import bayesglm as bg

data = bg.datasets.load("randhie").sample(4000, random_state=1)  # a fifth of the rows keeps LOO quick
data["coinsurance"] = np.expm1(data["lncoins"]).round().astype(int)
formula = "mdvis ~ C(coinsurance) + physlm + disea"
models = {family: bg.GLM(formula, data, family=family) for family in ("poisson", "negative_binomial")}

print("By AIC:")
print(bg.compare({name: model.fit() for name, model in models.items()}).dropna(axis=1, how="all").to_string())

posteriors = {name: model.sample(seed=1) for name, model in models.items()}
print("\nThe share of people with no visit, and what each model predicts:")
for name, posterior in posteriors.items():
    zeros = posterior.check("zeros").iloc[0]
    print(f"  {name}: observed {zeros['observed']:.3f}, predicted {zeros['lower']:.3f} to {zeros['upper']:.3f}")

posterior = posteriors["negative_binomial"]
without = bg.GLM("mdvis ~ physlm + disea", data, family="negative_binomial").sample(seed=1)
print("\nDoes coinsurance help to predict? By leave-one-out cross-validation:")
print(bg.compare({"with": posterior, "without": without})[["elpd", "elpd_diff", "dse"]].round(1))

print("\nVisits a year at each percentage paid, and their ratios to free care:")
print(posterior.effects("coinsurance", scale="ratio").round(2).to_string(index=False))
