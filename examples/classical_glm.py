"""Under flat priors the MAP is the maximum likelihood estimate: here beside statsmodels', which must be installed."""

import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import bayesglm as bg

data = bg.datasets.load("anes96")
formula = "vote ~ selfLR + age + income"

fit = bg.GLM(formula, data, family="bernoulli").fit()
print(fit)

peer = smf.glm(formula, data, family=sm.families.Binomial()).fit(tol=1e-12)
beside = pd.DataFrame({"coef": fit.coef, "statsmodels coef": peer.params, "se": fit.se, "statsmodels se": peer.bse})
print("\nBeside statsmodels:", beside.to_string(), sep="\n")
print(f"AIC {fit.aic:.4f} and {peer.aic:.4f}")

print("\nOdds ratios, with profile intervals:")
print(fit.summary(exponentiate=True, interval="profile")[["estimate", "lower", "upper"]].round(4))

print("\nLikelihood-ratio tests of each term:")
print(fit.anova())
