import subprocess
import sys

import pandas as pd
import pytest
import samples
import statsmodels.api as sm

import bayesglm as bg

MODEL = """
import sys, bayesglm as bg
model = bg.GLM("vote ~ selfLR + age + C(educ)", bg.datasets.load("anes96"), "bernoulli")
"""


def run(script):
    return subprocess.run([sys.executable, "-c", MODEL + script], capture_output=True, text=True, check=True)


def test_a_fit_imports_nothing_heavy():
    loaded = run("str(model.fit()); model.fit().predict(); print(*sys.modules)").stdout.split()
    assert "bayesglm.api.glm" in loaded
    assert not {"pymc", "arviz", "numba", "nutpie", "matplotlib", "xarray", "dask", "scipy.stats"} & set(loaded)


def test_clean_calls_print_nothing():
    result = run("model.fit(); model.approximate(seed=1); p = model.sample(seed=1); p.summary(); p.trace; p.loo()")
    assert (result.stdout, result.stderr) == ("", "")


@pytest.mark.parametrize("name", bg.datasets.NAMES)
def test_embedded_data_equals_its_source(name):
    data, source = bg.datasets.load(name), getattr(sm.datasets, name).load_pandas().data
    pd.testing.assert_frame_equal(data, source[data.columns], check_dtype=False, rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda data: bg.GLM("k ~ x", data, "poison"), "did you mean 'poisson'"),
        (lambda data: bg.GLM("k ~ x", data, "poisson", "logit"), "'log', 'identity', 'sqrt'"),
        (lambda data: bg.GLM("k ~ dose", data), "'dose'"),
        (lambda data: bg.GLM("z ~ x", data, "poisson").fit(), "'z' must hold whole numbers"),
        (lambda data: bg.GLM("z ~ x", data, priors="week"), "did you mean 'weak'"),
        (lambda data: bg.GLM("z ~ x", data).fit(se="HC3"), "'robust'"),
        (lambda data: bg.GLM("z ~ x", data).sample(0), "draws must be"),
        (lambda data: bg.GLM("z ~ x", data).sample(chains=1.5), "chains must be"),
        (lambda data: bg.GLM("z ~ x", data).sample(seed=-1), "seed"),
        (lambda data: bg.GLM("z ~ x", data).sample(engine="stan"), "'native', 'pymc'"),
        (lambda data: bg.GLM("z ~ x", data).sample(10**10), "fewer draws"),
        (lambda data: bg.datasets.load("iris"), "'anes96'"),
    ],
)
def test_refusals_name_the_way_out(call, words):
    with pytest.raises(bg.BayesGLMError, match=words):
        call(samples.small_table())


@pytest.mark.parametrize(("draws", "chains"), [(1, 1), (5, 2), (50, 1), (1000, 1), (200, 7)])
@pytest.mark.filterwarnings("ignore::bayesglm.ConvergenceWarning")
def test_any_number_of_draws_and_chains(draws, chains):
    posterior = samples.model("poisson", n=2000).sample(draws, chains=chains, seed=1)
    assert posterior.trace.posterior["coef"].shape == (chains, draws, 5)
    assert "coef[x]" in str(posterior)
