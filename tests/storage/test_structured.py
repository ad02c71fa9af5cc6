"""Models in parts, with limits or with learned scales come back from a file or a pickle with every digit."""

import pickle

import pandas as pd
import pytest
import structured

import bayesglm as bg

DATA = structured.table()


def reloaded(result, folder, include_data=False):
    result.save(folder / "result.nc", include_data=include_data)
    return bg.load(folder / "result.nc")


def assert_alike(loaded, result):
    assert repr(loaded) == repr(result)
    pd.testing.assert_frame_equal(loaded.summary(), result.summary(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.smooths, result.smooths, check_exact=True)
    for kind in ("mean", "observation"):
        pd.testing.assert_frame_equal(loaded.interval(DATA[:5], kind=kind), result.interval(DATA[:5], kind=kind))


@pytest.mark.parametrize("method", ["fit", "sample"])
@pytest.mark.parametrize("name", structured.MODELS)
def test_a_round_trip(name, method, tmp_path):
    result = structured.result(name, method)
    assert_alike(reloaded(result, tmp_path), result)
    assert_alike(pickle.loads(pickle.dumps(result)), result)
    pd.testing.assert_series_equal(reloaded(result, tmp_path, True).residuals(), result.residuals())


def test_a_horseshoes_scales(tmp_path):
    posterior = bg.GLM("y ~ x + z + f", DATA, priors={"*": bg.priors.Horseshoe(1)}).sample(seed=1)
    assert reloaded(posterior, tmp_path).trace.posterior.equals(posterior.trace.posterior)


def test_a_loaded_fit_still_refuses_to_be_set_against_a_density(tmp_path):
    fits = {"tobit": reloaded(structured.result("tobit"), tmp_path), "plain": bg.GLM("floor ~ x", DATA).fit()}
    with pytest.raises(bg.BayesGLMError, match=r"censor|density"):
        bg.compare(fits)


@pytest.mark.filterwarnings("ignore::bayesglm.BayesGLMWarning")
@pytest.mark.parametrize("options", [{"cluster": ["g", "f"]}, {"se": "jackknife"}, {"strata": "f"}, {}])
def test_the_kind_of_errors_and_the_rows_left_out_for_separation(options, tmp_path):
    data = DATA.assign(k=DATA.k * (DATA.g != "c"))
    fit = bg.GLM("k ~ x + I(g == 'c')", data, "poisson").fit(separation="drop", **options)
    for include_data in (False, True):
        assert repr(reloaded(fit, tmp_path, include_data)) == repr(fit)
