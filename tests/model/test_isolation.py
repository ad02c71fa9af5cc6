"""What a result keeps of the caller's data, and what later changes to that data do to it."""

import copy
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesglm as bg
from bayesglm import limits
from bayesglm.model import assembly

pytestmark = pytest.mark.filterwarnings("ignore:.*left out for missing")

EDITS = {
    "one cell": lambda x: x.__setitem__(17, x[17] + 1),
    "sorted": lambda x: x.sort(),
    "negated": lambda x: np.negative(x, out=x),
}


def arrays():
    rng = np.random.default_rng(0)
    return {"x": rng.normal(size=60), "y": rng.poisson(3, 60).astype(float), "site": np.arange(60) % 6}


def private_frame():
    """Whatever the model has no use for is spelt with "secret"."""
    data = pd.DataFrame(arrays()).assign(secret_name=[f"secret {i}" for i in range(60)])
    data["g"] = ["secret label", *(["a", "b", "c"] * 20)[1:]]
    data["h"] = pd.Categorical(["u", "v"] * 30, ["u", "secret category", "v"])
    data.loc[0, "x"] = np.nan
    return data


LABELS = ["secret row", *(f"row {i}" for i in range(1, 60))]


@pytest.mark.parametrize(
    "index",
    [pd.Index(LABELS), pd.CategoricalIndex(LABELS), pd.MultiIndex.from_arrays([LABELS, pd.Categorical(LABELS)])],
)
@pytest.mark.parametrize("kept", [limits.KEEP_BYTES, 0])
def test_pickles_and_files_hold_only_the_columns_and_rows_used(index, kept, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "KEEP_BYTES", kept)
    model = bg.GLM("y ~ x + g + h", private_frame().set_axis(index), "poisson")
    fit = model.fit()
    fit.save(tmp_path / "fit.nc", include_data=True)
    for content in (pickle.dumps(model), pickle.dumps(fit), (tmp_path / "fit.nc").read_bytes()):
        assert b"secret" not in content and b"row 59" in content
    for twin in (pickle.loads(pickle.dumps(fit)), bg.load(tmp_path / "fit.nc")):
        np.testing.assert_array_equal(twin.residuals(), fit.residuals())
        assert twin.aic == fit.aic and twin.rows_used.tolist() == [True] * 59


def test_an_unpickled_model_refuses_to_name_another_column():
    data = private_frame()
    model = bg.GLM("y ~ x + g", data, "poisson")
    twin, expected = pickle.loads(pickle.dumps(model)), model.fit(cluster="site").se
    with pytest.raises(bg.BayesGLMError, match=r"'site'.*pickled.*as an array"):
        twin.fit(cluster="site")
    with pytest.raises(bg.BayesGLMError, match=r"by= names 'site'.*data="):
        twin.fit().effects("x", by="site")
    pd.testing.assert_series_equal(twin.fit(cluster=data["site"]).se, expected)
    pd.testing.assert_series_equal(copy.deepcopy(model).fit(cluster="site").se, expected)
    pd.testing.assert_series_equal(twin.rows_used, model.rows_used)


def test_a_pickle_holds_nothing_of_a_dask_frame():
    data = private_frame()
    fit = bg.GLM("y ~ x + g", dd.from_pandas(data, 2), "poisson").fit()
    content = pickle.dumps(fit)
    assert b"secret" not in content
    pd.testing.assert_series_equal(pickle.loads(content).predict(data[1:]), fit.predict(data[1:]))


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("wrap", [pl.DataFrame, lambda columns: pd.DataFrame(columns, copy=False)])
def test_an_edited_cluster_column_is_refused(wrap, edit):
    columns = arrays()
    model = bg.GLM("y ~ x", wrap(columns), "poisson")
    EDITS[edit](columns["site"])
    with pytest.raises(bg.BayesGLMError, match="'site' was changed in place"):
        model.fit(cluster="site")
    pd.testing.assert_series_equal(model.fit().predict(), bg.GLM("y ~ x", arrays(), "poisson").fit().predict())


def test_an_edited_column_of_a_wide_frame_is_refused():
    values = np.random.default_rng(0).integers(5, size=(40, 700)).astype(float)
    values[3, 301] = np.nan
    model = bg.GLM("x0 ~ x1", pd.DataFrame(values, columns=[f"x{j}" for j in range(700)], copy=False))
    expected = model.fit(cluster=values[:, 2]).se
    values[5, 300] += 1
    pd.testing.assert_series_equal(model.fit(cluster="x2").se, expected)
    with pytest.raises(bg.BayesGLMError, match="'x300' or one near it was changed in place"):
        model.fit(cluster="x300")


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", ["x", "y"])
def test_shared_columns_are_checked_when_they_are_read_again(name, edit, monkeypatch):
    expected, columns = bg.GLM("y ~ x", arrays(), "poisson").fit(), arrays()
    monkeypatch.setattr(assembly, "COPIED_CELLS", 0)
    held = bg.GLM("y ~ x", pd.DataFrame(columns, copy=False), "poisson").fit()
    monkeypatch.setattr(limits, "KEEP_BYTES", 0)
    lazy = bg.GLM("y ~ x", pd.DataFrame(columns, copy=False), "poisson").fit()
    EDITS[edit](columns[name])
    assert held.deviance == expected.deviance
    for call in (held.predict, lazy.predict, lambda: lazy.deviance, lambda: pickle.dumps(held)):
        with pytest.raises(bg.BayesGLMError, match=f"'{name}' was changed in place"):
            call()


def test_sampling_reads_the_coded_rows_and_not_the_shared_columns(monkeypatch):
    expected, columns = bg.GLM("y ~ x", arrays(), "poisson").sample(seed=1), arrays()
    monkeypatch.setattr(assembly, "COPIED_CELLS", 0)
    model = bg.GLM("y ~ x", pd.DataFrame(columns, copy=False), "poisson")
    columns["x"][:], columns["y"][:] = 0, 0
    pd.testing.assert_series_equal(model.sample(seed=1).coef, expected.coef)


@pytest.mark.parametrize("edit", EDITS)
def test_a_huge_matrix_is_checked_when_it_is_read_again(edit, monkeypatch):
    monkeypatch.setattr(limits, "KEEP_BYTES", 0)
    X = np.c_[np.ones(60), arrays()["x"]]
    fit = bg.GLM.from_arrays(X, arrays()["y"], "poisson").fit()
    EDITS[edit](X[:, 1])
    for call in (fit.predict, lambda: fit.deviance):
        with pytest.raises(bg.BayesGLMError, match="X was changed in place"):
            call()


@pytest.mark.parametrize("edit", EDITS)
def test_files_rewritten_after_the_fit_are_refused(edit, tmp_path):
    columns, path = arrays(), tmp_path / "part.pkl"
    pd.DataFrame(columns).to_pickle(path)
    fit = bg.GLM("y ~ x", dd.from_map(pd.read_pickle, [path]), "poisson").fit()
    pd.DataFrame(columns)[::-1].to_pickle(path)  # the same rows in another order are the same data
    assert len(fit.predict().compute()) == 60
    EDITS[edit](columns["x"])
    pd.DataFrame(columns).to_pickle(path)
    for call in (fit.predict, lambda: fit.aic):
        with pytest.raises(bg.BayesGLMError, match="other rows"):
            call()
