"""A posterior's trace is ArviZ's own container, so ArviZ's functions take it as it is. Writes four PNG files."""

import arviz as az
import matplotlib.pyplot as plt

import bayesglm as bg

model = bg.GLM("vote ~ selfLR + age + income", bg.datasets.load("anes96"), family="bernoulli")
posterior = model.sample(seed=1)

# Every run is diagnosed already, and a poor one would have warned.
print(posterior.diagnostics)

trace = posterior.trace
print(az.summary(trace).to_string())
print("Largest R-hat:", float(az.rhat(trace)["coef"].max().round(3)))
print("Smallest tail ESS:", int(az.ess(trace, method="tail")["coef"].min()))

for plot in (az.plot_trace, az.plot_rank, az.plot_energy, az.plot_pair):
    plot(trace)
    plt.savefig(f"{plot.__name__}.png", bbox_inches="tight")
    plt.close()
    print(f"Wrote {plot.__name__}.png")

# The full trace adds the observed data, predictive draws and the pointwise log-likelihood.
print(az.loo(posterior.full_trace(seed=1)))
