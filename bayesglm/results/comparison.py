"""Comparing results that were fitted to the same rows."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd

from bayesglm.classical.nested import Test, tabulate
from bayesglm.errors import BayesGLMError, show, silenced, warn
from bayesglm.linalg.matrices import dense, is_sparse
from bayesglm.results.fit import BaseFit
from bayesglm.results.posterior import BasePosterior
from bayesglm.results.trained import Trained

SPANNED = 1e-7  # the relative residual that an ill-conditioned least squares can leave of an exact fit


def compare(results: Mapping[str, BaseFit] | Mapping[str, BasePosterior]) -> pd.DataFrame:
    """Compare fits by AIC and the tests of `Fit.anova`, or posteriors by LOO.

    Parameters
    ----------
    results : dict
        Two or more fits, or two or more posteriors, by name. All must have the same rows and response.

    Returns
    -------
    DataFrame
        The best first. For posteriors it is ArviZ's table. For fits, ``against`` names the largest of the others that
        is nested in the row's model, and ``statistic``, ``df`` and ``p_value`` test the row's model against it.

    Examples
    --------
    >>> import bayesglm as bg
    >>> data = bg.datasets.load("anes96")
    >>> fits = {f: bg.GLM(f, data, "bernoulli").fit() for f in ["vote ~ age", "vote ~ age + selfLR"]}
    >>> bg.compare(fits).index[0]
    'vote ~ age + selfLR'
    """
    kinds = {_kind(result) for result in results.values()} if isinstance(results, Mapping) else set()
    if kinds not in ({BaseFit}, {BasePosterior}) or len(results) < 2:
        raise BayesGLMError("compare() takes a dict of two or more fits, or of two or more posteriors, by name")
    (first, base), *others = ((name, result.model) for name, result in results.items())
    for name, model in others:
        if model.signature != base.signature:
            raise BayesGLMError(
                f"{_described(first, base)} and {_described(name, model)} have different rows or responses, so they "
                "cannot be compared; fit both to the same rows in the same order, without those that either misses"
            )
    if len({result.model.family.discrete for result in results.values()}) > 1:
        warn("some of these models give probabilities and others densities, which compare only if the counts are large")
    if kinds == {BaseFit}:
        return _compare_fits(cast(Mapping[str, BaseFit], results))
    return _compare_posteriors(cast(Mapping[str, BasePosterior], results))


def _kind(result: object) -> type | None:
    return next((kind for kind in (BaseFit, BasePosterior) if isinstance(result, kind)), None)


def _described(name: str, model: Trained) -> str:
    return f"{show(name)} ({model.n:,} rows of {show(model.spec.plan.response_name)})"


def _compare_posteriors(posteriors: Mapping[str, BasePosterior]) -> pd.DataFrame:
    import arviz_stats

    scores = {name: posterior.loo() for name, posterior in posteriors.items()}
    unrounded = {} if arviz_stats.__version__.startswith("0.") else {"round_to": "none"}
    with silenced():
        return pd.DataFrame(arviz_stats.compare(scores, **unrounded))


def _compare_fits(fits: Mapping[str, BaseFit]) -> pd.DataFrame:
    if any("sampling_weights" in fit.model.spec.plan.roles for fit in fits.values()):
        raise BayesGLMError("sampling weights give no likelihood to compare; test terms with anova()")
    records = {
        name: {"parameters": fit._size, "loglik": fit.loglik, "aic": fit.aic, "bic": fit.bic} | _test(fit, fits)
        for name, fit in fits.items()
    }
    table = tabulate(records, ["parameters", "loglik", "aic", "bic", "against", *Test._fields]).sort_values("aic")
    table.insert(3, "aic_diff", table["aic"] - table["aic"].min())
    return table


def _test(fit: BaseFit, fits: Mapping[str, BaseFit]) -> dict[str, object]:
    """The test against the largest of the fits that is nested in this one."""
    smaller = [name for name, other in fits.items() if other._size < fit._size and fit._uncertainty.kind != "robust"]
    for name in sorted(smaller, key=lambda name: -fits[name]._size):
        if _is_nested(fits[name].model, fit.model):
            return {"against": name, **fit._test_against(fits[name])._asdict()}
    return {"against": None}


def _is_nested(small: Trained, large: Trained) -> bool:
    def kind(model: Trained) -> tuple[object, ...]:
        family = model.family
        order = family.outcomes if not family.predictors else None
        return type(family), family.link.name, order, model.spec.plan.roles.get("variance_weights")

    if not (small.is_flat and large.is_flat and kind(small) == kind(large)):
        return False
    if small.data is None or large.data is None or small.data.table is None or large.data.table is None:
        shifts = [(model.spec.plan.offsets, model.spec.plan.roles.get("exposure")) for model in (small, large)]
        return bool(small.spec.plan.formula) and set(small.columns) <= set(large.columns) and shifts[0] == shifts[1]
    return _is_spanned(small, large)


def _is_spanned(small: Trained, large: Trained) -> bool:
    """Whether the large design reproduces a random linear predictor of the small one, offset included."""
    from scipy.sparse.linalg import lsmr

    inner, outer = (model.observations("").rows.gather() for model in (small, large))
    if not np.array_equal(inner.weights, outer.weights):
        return False
    scale = [1 / np.sqrt(np.ones(len(block)) @ (block.X * block.X) + 1e-300) for block in (inner, outer)]
    target = inner.X @ (np.random.default_rng(0).uniform(1, 2, len(scale[0])) * scale[0])
    offsets = [np.zeros(len(block)) if block.offset is None else block.offset for block in (inner, outer)]
    if not np.allclose(offsets[0], offsets[1], rtol=1e-9, atol=0):
        target = target + (offsets[0] - offsets[1]) / np.linalg.norm(offsets[0] - offsets[1])
    X = outer.X * scale[1]
    if large.family.aux.is_location:
        X = np.c_[dense(X), np.ones(len(outer))]
    solution = (
        lsmr(X, target, atol=1e-13, btol=1e-13, maxiter=2000)[0] if is_sparse(X) else np.linalg.lstsq(X, target)[0]
    )
    return bool(np.linalg.norm(target - X @ solution) <= SPANNED * np.linalg.norm(target))
