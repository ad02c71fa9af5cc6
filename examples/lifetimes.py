"""How much longer does remission last under 6-mercaptopurine? Weeks of 42 children, from Freireich et al. (1963)."""

import pandas as pd

import bayesglm as bg

relapsed = {
    "drug": [6, 6, 6, 7, 10, 13, 16, 22, 23],
    "placebo": [1, 1, 2, 2, 3, 4, 4, 5, 5, 8, 8, 8, 8, 11, 11, 12, 12, 15, 17, 22, 23],
}
still_well = [6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]  # when last seen; all had the drug
rows = [(arm, weeks, True) for arm, times in relapsed.items() for weeks in times]
trial = pd.DataFrame(rows + [("drug", weeks, False) for weeks in still_well], columns=["arm", "weeks", "relapsed"])

models = {
    family: bg.GLM("weeks ~ arm", trial, family, event="relapsed", levels={"arm": ["placebo", "drug"]})
    for family in ("weibull", "lognormal")
}
print(bg.compare({family: model.fit() for family, model in models.items()}).dropna(axis=1, how="all").to_string())

ratio = models["weibull"].fit().contrast("arm[T.drug]", exponentiate=True).iloc[0]
print(f"\nRemission lasts {ratio['estimate']:.2f} times as long ({ratio['lower']:.1f} to {ratio['upper']:.1f}).")

posterior = models["weibull"].sample(seed=1)
arms = pd.DataFrame({"arm": ["placebo", "drug"]}, index=["placebo", "drug"])
print("\nThe chance of still being in remission:", posterior.survival(arms, [10, 20]).round(2), sep="\n")
posterior.plot("survival", by="arm").savefig("remission.png")
print("\nWrote remission.png, which checks the model against Kaplan and Meier's curves.")
