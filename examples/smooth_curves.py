"""Does the 1996 vote change evenly with a voter's politics, age and income? Smooths against straight lines."""

import bayesglm as bg

votes = bg.datasets.load("anes96")
curved = bg.GLM("vote ~ s(selfLR) + s(age) + s(income)", votes, family="bernoulli")
print(curved.fit())

straight = bg.GLM("vote ~ selfLR + age + income", votes, family="bernoulli")
posteriors = {"curved": curved.sample(seed=1), "straight": straight.sample(seed=1)}
print("\nBy leave-one-out cross-validation:", bg.compare(posteriors)[["elpd", "elpd_diff", "dse"]].round(1), sep="\n")

steps = posteriors["curved"].effects("selfLR", values=range(1, 8), contrast="consecutive")
print("\nThe change in Dole's share for each step to the right:")
print(steps.query("quantity == 'difference'").round(2).to_string(index=False))
posteriors["curved"].plot("smooths").savefig("smooths.png")
