"""Responses that have a quasi-likelihood but no likelihood: amounts and shares under a family for counts."""

from functools import partial

import pandas as pd

from bayesglm.data.distributed import partitions_of, reduce_partitions
from bayesglm.data.table import Table, read
from bayesglm.errors import BayesGLMError
from bayesglm.families.binomial import Binomial
from bayesglm.families.poisson import Poisson
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.spec import Spec
from bayesglm.model.observations import Observations


def why_no_likelihood(data: Observations) -> str:
    """Names the first cell of the response that is not whole, if the family has let one pass. Groups refuse it."""
    if (why := _first_fraction(data)) and data.spec.groups:
        raise BayesGLMError(
            f"group effects need a likelihood: {why}; for amounts or shares use the gamma or beta family, or drop the "
            "group terms and use fit(cluster=); for a rate, model the count with exposure="
        )
    return why


def _first_fraction(data: Observations) -> str:
    spec, family = data.spec, data.family
    if not isinstance(family, Poisson | Binomial) or spec.labelled:
        return ""
    if data.table is not None:
        return _in_table(spec, family.name, data.table)
    columns = [name for name in data.frame.columns if str(name) in spec.plan.response[0].columns]
    return reduce_partitions(partial(_in_partition, spec, family.name), _first, partitions_of(data.frame[columns]))


def require_likelihood(why_none: str, purpose: str) -> None:
    if why_none:
        raise BayesGLMError(
            f'{purpose} needs a likelihood: {why_none}; for amounts or shares, fit(se="robust"), fit(se="quasi") and '
            "fit(cluster=) give estimates, tests and intervals for the mean; for a rate, model the count with exposure="
        )


def _in_table(spec: Spec, family: str, table: Table) -> str:
    (y,) = spec.response(Evaluator(table, spec.state))
    return y.violation(y.is_whole, f"hold whole numbers for family={family!r}")


def _in_partition(spec: Spec, family: str, partition: pd.DataFrame) -> str:
    return _in_table(spec, family, read(partition, spec.plan.response[0].columns)) if len(partition) else ""


def _first(a: str, b: str) -> str:
    return a or b
