"""Softmax classification: a voter's party, with the uncertainty of each probability, tested on held-out rows."""

import numpy as np
import pandas as pd

import bayesglm as bg

data = bg.datasets.load("anes96")
data["party"] = pd.cut(data["PID"], [-1, 1, 4, 6], labels=["Democrat", "Independent", "Republican"])
test = data.sample(frac=0.25, random_state=1)
train = data.drop(test.index)

# The last class is the reference.
levels = {"party": ["Democrat", "Republican", "Independent"]}
model = bg.GLM("party ~ selfLR + age + income", train, family="categorical", priors="weak", levels=levels)
posterior = model.sample(seed=1)
print(posterior)

probabilities = posterior.predict(test)
predicted, actual = probabilities.idxmax(axis=1).rename("predicted"), test["party"].astype(str)
print("", pd.crosstab(actual, predicted), sep="\n")
print(f"Held-out accuracy {np.mean(predicted == actual):.0%}", end="; ")
print(f"always guessing the commonest party gives {np.mean(actual == train['party'].mode()[0]):.0%}")

voter = {"selfLR": [4], "age": [40], "income": [16]}
print(
    "\nA centrist of 40:", posterior.predict(voter).round(2), posterior.interval(voter).round(2).to_string(), sep="\n"
)

print("\nThe average change in each probability for a step to the right:")
print(posterior.effects("selfLR").round(3).to_string(index=False))
