"""Which parameters a figure shows, and under what names."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, show, suggestion
from bayesglm.results.base import Result
from bayesglm.results.posterior import BasePosterior
from bayesglm.results.summary import Estimate, is_held


@dataclass(frozen=True)
class Parameters:
    result: Result
    auxiliary: dict[str, NDArray]  # draws, by name
    positions: NDArray  # among the coefficients and then `auxiliary`

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, chosen: slice | NDArray) -> "Parameters":
        return replace(self, positions=self.positions[chosen])

    @property
    def names(self) -> list[str]:
        every = [*self.result.model.names, *self.auxiliary]
        return [every[i] for i in self.positions]

    @property
    def roles(self) -> NDArray:
        """For each, "intercept", "slope" or "aux"."""
        model = self.result.model
        columns = ["slope"] * len(model.columns)
        for own, span in zip(model.spec.linear_predictors, model.spec.spans or [slice(0, None)]):
            if own.fixed.constant is not None and np.count_nonzero(own.fixed.constant) == 1:
                columns[span.start + np.flatnonzero(own.fixed.constant)[0]] = "intercept"
        return np.array(columns * model.family.mean_width + ["aux"] * len(self.auxiliary))[self.positions]

    @property
    def values(self) -> NDArray:
        """At the result's points (points, parameters)."""
        result, model = self.result, self.result.model
        if isinstance(result, BasePosterior):
            columns = [*result._points.T[model.layout.coef], *self.auxiliary.values()]
            return np.column_stack([columns[i] for i in self.positions])
        return np.hstack([result._combine(np.eye(1, len(model.names), i)[0]) for i in self.positions])

    def summarize(self, prob: float, exponentiate: bool = False) -> Estimate:
        if exponentiate:  # as in a summary, the family's own parameters keep their scale
            return self.result._summarize_ratio(np.where(self.roles == "aux", self.values, np.exp(self.values)), prob)
        return self.result._summarize(self.values, prob)


def choose(result: Result, terms: Any, aux: bool = True) -> Parameters:
    """The parameters that `terms` names; by default, every estimated coefficient and perhaps the family's own."""
    model = result.model
    auxiliary = _auxiliary(result) if isinstance(result, BasePosterior) else {}
    estimated = np.r_[model.estimated & model.is_listed, np.ones(len(auxiliary), bool)]
    if terms is None:
        chosen = np.arange(len(estimated) if aux or not model.names else len(model.names))
    else:
        chosen = _positions(result, [*model.names, *auxiliary], terms)
    if not estimated[chosen].any():
        why = "terms= names no estimated coefficient" if terms is not None else "the model has no coefficient"
        raise BayesGLMError(f"there is nothing to plot: {why}")
    return Parameters(result, auxiliary, chosen[estimated[chosen]])


def _auxiliary(posterior: BasePosterior) -> dict[str, NDArray]:
    found = {}
    variables, coords = posterior._reported_variables()
    variables.pop("coef", None)
    for name, (dims, draws) in variables.items():
        for index in np.ndindex(draws.shape[2:]):
            # A covariance matrix is symmetric, and a held parameter has nothing to draw.
            if list(index) == sorted(index) and not is_held(draws[(..., *index)]):
                labels = ", ".join(str(coords[dim][i]) for dim, i in zip(dims, index))
                found[f"{name}[{labels}]" if index else name] = draws[(..., *index)].ravel()
    return found


def _positions(result: Result, names: list[str], terms: Any) -> NDArray:
    """A key is a parameter's name, or else stands for a whole term, a column in every outcome, or a vector."""
    model = result.model
    columns = {name: [j] for j, name in enumerate(model.columns)} | model.spec.predictors.columns_of_term
    keys = {name: model.layout.positions("coef")[:, own].ravel().tolist() for name, own in columns.items()}
    for i, name in enumerate(names):
        keys.setdefault(name, [i])
        if i >= len(model.names) and "[" in name and (vector := name.partition("[")[0]) not in columns:
            keys.setdefault(vector, []).append(i)
    for j in np.flatnonzero(model.spec.is_basis):
        del keys[model.columns[j]]
    positions = []
    for term in terms if pd.api.types.is_list_like(terms) else [terms]:
        if isinstance(term, str) and term in (smooth.name for smooth in model.spec.smooths):
            raise BayesGLMError(f"terms= names {show(term)}, a curve with no one coefficient; use plot('smooths')")
        if not isinstance(term, str) or term not in keys:
            raise BayesGLMError(f"terms= names {show(term)}, which is no term or coefficient; {suggestion(term, keys)}")
        positions += keys[term]
    return np.array(list(dict.fromkeys(positions)), int)
