import functools
import os

import pytest
import samples

import bayesglm as bg

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def result_of():
    """A fit or a posterior of `samples.simulate(family, n=120)`, made once."""

    @functools.cache
    def make(family, kind="fit"):
        model = samples.model(family, n=120)
        return model.fit() if kind == "fit" else model.sample(500, seed=1)

    return make


@pytest.fixture(scope="session", params=["fit", "posterior"])
def infer(request):
    """Each way to a result, for what both must do."""
    return bg.GLM.fit if request.param == "fit" else functools.partial(bg.GLM.sample, draws=500, seed=1)
