"""What does a policy cost a year? Frequency times severity, against one Tweedie model, on a simulated portfolio."""

import numpy as np
import pandas as pd

import bayesglm as bg

rng, n = np.random.default_rng(1), 20_000
policies = pd.DataFrame({"age": rng.integers(18, 80, n), "area": rng.choice(["city", "town", "village"], n)})
policies["years"] = rng.uniform(0.2, 1, n)
# Young drivers and those in cities claim more often, but a claim costs most in a village.
rate = policies["area"].map({"city": 0.22, "town": 0.15, "village": 0.1}) * (1 + 2 * np.exp((18 - policies["age"]) / 6))
size = policies["area"].map({"city": 1500, "town": 1800, "village": 2400})
policies["claims"] = rng.poisson(rate * policies["years"])
policies["cost"] = rng.gamma(1.5 * policies["claims"], size / 1.5)

frequency = bg.GLM("claims ~ s(age) + area", policies, "poisson", exposure="years").fit()
claimed = policies.query("claims > 0")
severity = bg.GLM("I(cost / claims) ~ area", claimed, "gamma", "log", variance_weights="claims").fit()
tweedie = bg.GLM("I(cost / years) ~ s(age) + area", policies, "tweedie", variance_weights="years").fit()
print(tweedie)


def premiums(rows):
    two_models = frequency.predict(rows, exposure=1) * severity.predict(rows)
    return pd.DataFrame({"two models": two_models, "tweedie": tweedie.predict(rows)})


drivers = pd.DataFrame({"age": [20, 50, 20, 50], "area": ["city", "city", "village", "village"]})
print("\nThe cost of a year:", drivers.join(premiums(drivers)).round().to_string(index=False), sep="\n")
for name, premium in premiums(policies).items():
    print(f"{name}: premiums are off by {abs(premium / (rate * size) - 1).mean():.0%} on average")

print("\nOnly two models can tell that a village has fewer claims than a city, but dearer ones:")
for name, model in {"frequency": frequency, "severity": severity}.items():
    ratio = model.contrast("area[T.village]", exponentiate=True).iloc[0]
    print(f"  {name}: {ratio['estimate']:.2f} times ({ratio['lower']:.2f} to {ratio['upper']:.2f})")
