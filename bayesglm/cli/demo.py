"""``bayesglm demo``."""

import tempfile
from argparse import Namespace
from pathlib import Path

from bayesglm import datasets
from bayesglm.api.glm import GLM
from bayesglm.cli.terminal import emit
from bayesglm.results.wording import as_text

PLOTS = ("trace", "rank", "forest", "energy", "predictive")
INTRODUCTION = """\
Who voted for Dole (1) and who for Clinton (0) in 1996? A logistic regression on the voter's place from left to
right, age and income band, from the American National Election Study.
"""


def run(options: Namespace) -> None:
    emit(INTRODUCTION + "\n")
    model = GLM("vote ~ selfLR + age + income", datasets.load("anes96"), family="bernoulli")
    fit, posterior = model.fit(), model.sample(seed=1)
    above, table, below = posterior._sections()
    table = table.set_axis(fit.coef.index).rename(columns={"mean": "posterior mean"})
    mode = as_text(fit.summary()[["estimate", "se"]]).rename(columns={"estimate": "MAP"})
    remark = "Under flat priors the MAP is the maximum likelihood estimate."
    emit("\n".join([*above, "", mode.join(table).to_string(), "", *below, remark]))

    # A new folder can hold nothing of the user's.
    folder = Path(tempfile.mkdtemp(prefix="bayesglm-demo-"))
    emit("\nDiagnostic plots:")
    for kind in PLOTS:
        path = folder / f"{kind}.png"
        posterior.plot(kind).savefig(path, dpi=110)
        emit(f"  {path}")
    emit("\nFor your own data: bayesglm fit data.csv 'y ~ x + g' --family bernoulli --sample --report fit.html")
