"""Which parameters a figure shows, and under what names."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, show, suggestion
from bayesglm.results.base import Result
from bayesglm.results.posterior import Posterior


@dataclass(frozen=True)
class Parameters:
    names: NDArray
    roles: NDArray  # "intercept", "slope" or "aux"
    values: NDArray  # at the result's points, (points, parameters)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, chosen: Any) -> "Parameters":
        return Parameters(self.names[chosen], self.roles[chosen], self.values[:, chosen])


def choose(result: Result, terms: Any, aux: bool = True) -> Parameters:
    """The parameters that `terms` names; by default, every estimated coefficient and perhaps the family's own."""
    context = result._context
    first, p = len(context.names), len(context.columns)
    extra = _auxiliary(result) if isinstance(result, Posterior) else {}
    roles = ["intercept" if _is_intercept(result, j % p) else "slope" for j in range(first)] + ["aux"] * len(extra)
    every = Parameters(
        np.array([*context.names, *extra], object),
        np.array(roles),
        np.column_stack([result._points[:, :first], *extra.values()]),
    )
    estimated = np.r_[context.estimated, np.ones(len(extra), bool)]
    if terms is None:
        chosen = np.arange(len(every) if aux or not first else first)
    else:
        chosen = _positions(result, list(every.names), terms)
    if not estimated[chosen].any():
        why = "terms= names no estimated coefficient" if terms is not None else "the model has no coefficient"
        raise BayesGLMError(f"there is nothing to plot: {why}")
    return every[chosen[estimated[chosen]]]


def _is_intercept(result: Result, column: int) -> bool:
    constant = result._context.spec.predictors.constant
    return constant is not None and bool(constant[column]) and np.count_nonzero(constant) == 1


def _auxiliary(posterior: Posterior) -> dict[str, NDArray]:
    found = {}
    for name, draws in posterior._reported().items():
        if name == "coef":
            continue
        values = draws.values.reshape(-1, *draws.shape[2:])
        for index in np.ndindex(values.shape[1:]):
            if list(index) == sorted(index):  # a covariance matrix is symmetric
                labels = ", ".join(str(draws[dim].values[i]) for dim, i in zip(draws.dims[2:], index))
                found[f"{name}[{labels}]" if index else name] = values[(slice(None), *index)]
    return found


def _positions(result: Result, names: list[str], terms: Any) -> NDArray:
    """A key is a parameter's name, or else stands for a whole term, a column in every outcome, or a vector."""
    context = result._context
    p, first = len(context.columns), len(context.names)
    columns = {name: [j] for j, name in enumerate(context.columns)} | context.spec.predictors.columns_of_term
    keys = {name: [k * p + j for k in range(context.family.width) for j in own] for name, own in columns.items()}
    for i, name in enumerate(names):
        keys.setdefault(name, [i])
    for i, name in enumerate(names[first:], first):
        if "[" in name:
            keys.setdefault(name.partition("[")[0], []).append(i)
    positions = []
    for term in terms if pd.api.types.is_list_like(terms) else [terms]:
        if not isinstance(term, str) or term not in keys:
            raise BayesGLMError(f"terms= names {show(term)}, which is no term or coefficient; {suggestion(term, keys)}")
        positions += keys[term]
    return np.array(list(dict.fromkeys(positions)), int)
