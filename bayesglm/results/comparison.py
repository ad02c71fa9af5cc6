"""Comparing results that were fitted to the same rows."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd

from bayesglm.classical.nested import Test, is_linear_mixed, nested_test, ratio_test, satterthwaite_test, tabulate
from bayesglm.classical.submodels import Refit
from bayesglm.classical.support import Support
from bayesglm.errors import BayesGLMError, show, silenced, warn
from bayesglm.families.kinship import members_at_limits
from bayesglm.results.fit import BaseFit
from bayesglm.results.nesting import correlated_effects, factor_of, is_nested, restriction
from bayesglm.results.posterior import BasePosterior
from bayesglm.results.trained import Trained

SETTLED_EFFECTS = 2  # for up to this many effects in a level, fit() can afford all the nodes that the integral needs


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
        With group effects the figures are those of ML, not REML, and of one quadrature, so some fits may be repeated.
        With smooths they are those of `Fit.aic`, and there is no test.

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
    for name, model in others:
        _require_same_support(first, base, name, model)
    if len({result.model.family.discrete for result in results.values()}) > 1:
        warn("some of these models give probabilities and others densities, which compare only if the counts are large")
    if kinds == {BaseFit}:
        return _compare_fits(cast(Mapping[str, BaseFit], results))
    return _compare_posteriors(cast(Mapping[str, BasePosterior], results))


def _kind(result: object) -> type | None:
    return next((kind for kind in (BaseFit, BasePosterior) if isinstance(result, kind)), None)


def _described(name: str, model: Trained) -> str:
    return f"{show(name)} ({model.n:,} rows of {show(model.spec.plan.response_name)})"


def _require_same_support(first: str, a: Trained, second: str, b: Trained) -> None:
    differs = dict(zip(Support._fields, ~np.isclose(a.support, b.support, rtol=1e-11, atol=0)))
    if differs["truncated"] or differs["truncated_at"]:
        why = "they are truncated differently; give both the same truncated="
    elif differs["low"] or differs["high"] or differs["censored_at"]:
        why = "they are censored differently, so their likelihoods are of other events; give both the same limits"
    elif differs["masses"] and not (a.family.plain and b.family.plain):
        why = (
            "one gives some rows a probability where the other gives a density, which depends on the units; use check()"
        )
    else:
        return
    raise BayesGLMError(f"{show(first)} and {show(second)} cannot be compared, since {why}")


def _compare_posteriors(posteriors: Mapping[str, BasePosterior]) -> pd.DataFrame:
    import arviz_stats

    scores = {name: posterior.loo() for name, posterior in posteriors.items()}
    unrounded = {} if arviz_stats.__version__.startswith("0.") else {"round_to": "none"}
    with silenced():
        return pd.DataFrame(arviz_stats.compare(scores, **unrounded))


def _compare_fits(fits: Mapping[str, BaseFit]) -> pd.DataFrame:
    if any("sampling_weights" in fit.model.spec.plan.roles for fit in fits.values()):
        raise BayesGLMError("sampling weights give no likelihood to compare; test terms with anova()")
    marginal = {name: fit for name, fit in fits.items() if fit.model.spec.groups and fit._smoothness is None}
    conditional = [name for name, fit in fits.items() if fit.model.spec.groups and name not in marginal]
    if marginal and conditional:
        raise BayesGLMError(
            f"the AIC of {show(conditional[0])} is conditional on its group effects, as with any smooth, and that of "
            f"{show(next(iter(marginal)))} integrates them out, so they do not compare; read the edf and the test in "
            "fit.smooths, or compare the posteriors"
        )
    records, nodes = {}, _common_nodes(marginal)
    goodness = {name: fit._goodness(fit._maximum_loglik(nodes.get(name))) for name, fit in fits.items()}
    for name, fit in fits.items():
        loglik, size = goodness[name].loglik, fit._size
        criteria = {"aic": 2 * size - 2 * loglik, "bic": np.log(fit.model.nobs) * size - 2 * loglik}
        records[name] = {"parameters": size, "loglik": loglik} | criteria | _test(name, fits, goodness)
    table = tabulate(records, ["parameters", "loglik", "aic", "bic", "against", *Test._fields]).sort_values("aic")
    table.insert(3, "aic_diff", table["aic"] - table["aic"].min())
    return table


def _common_nodes(fits: Mapping[str, BaseFit]) -> dict[str, int]:
    """The nodes for each fit whose integral is not exact, such that all of them integrate any one factor alike.

    Only a model's largest factor gets nodes. If it is a lesser factor in another model, it gets Laplace's one in both.
    """
    integrals = {name: fit._integration for name, fit in fits.items() if fit._integration and fit._integration.nodes}
    factors = {
        name: [fits[name].model.spec.groups[i] for i in fits[name].model.layout.largest_first] for name in integrals
    }
    lesser = {factor_of(group) for own in factors.values() for group in own[1:]}
    effects = {
        name: len(own[0].columns) * fits[name].model.family.mean_width
        for name, own in factors.items()
        if factor_of(own[0]) not in lesser
    }
    # The model with the most effects in a level can afford the fewest nodes.
    count = max(((k, integrals[name].nodes) for name, k in effects.items()), default=(0, 1))[1]
    nodes = {name: count if name in effects else 1 for name in integrals}
    if all(fits[name].model.data or nodes[name] == own.nodes for name, own in integrals.items()):
        return nodes
    # With no rows to fit again, integrals that have settled are one kind, whatever nodes each took.
    if all(
        fits[name]._adaptive and not own.doubt and effects.get(name, np.inf) <= SETTLED_EFFECTS
        for name, own in integrals.items()
    ):
        return {}
    raise BayesGLMError(
        "these fits integrate their group effects in different ways, and one was saved without the rows to fit it "
        "again; save it with include_data=True, or fit all with quadrature=1"
    )


def _test(name: str, fits: Mapping[str, BaseFit], goodness: Mapping[str, Refit]) -> dict[str, object]:
    """The test against the largest of the fits that is nested in this one."""
    fit, model, large = fits[name], fits[name].model, goodness[name]
    smaller = [other for other in fits if fits[other]._size < fit._size and fit._uncertainty.kind != "robust"]
    if fit._uncertainty.kind == "quasi":  # its test is by deviances, which only one family's share
        smaller = [other for other in smaller if fits[other].model.family.name == model.family.name]
    for other in sorted(smaller, key=lambda other: -fits[other]._size):
        if not is_nested(inner := fits[other].model, model):
            continue
        small, at_limit = goodness[other], bool(members_at_limits(inner.family, model.family))
        if at_limit or not model.family.plain:
            on_boundary = at_limit or large.effects > small.effects
            test = ratio_test(2 * (large.loglik - small.loglik), round(fit._size - fits[other]._size), on_boundary)
        elif is_linear_mixed(model) and correlated_effects(inner) == correlated_effects(model):
            df = large.rank - small.rank
            test = satterthwaite_test(model, fit._parameters, fit._uncertainty, restriction(inner, model), df)
        else:
            with np.errstate(all="ignore"):
                test = nested_test(model, fit._uncertainty, fit.dispersion, small, large)
        return {"against": other, **test._asdict()}
    return {"against": None}
