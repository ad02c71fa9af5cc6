"""What a result remembers of its model. All but `data` is small, and is what a saved result keeps."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.design.columns import Labels
from bayesglm.design.evaluation import Evaluator
from bayesglm.design.rows import Block
from bayesglm.design.spec import Selection, Spec
from bayesglm.design.table import Table
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.inference.basis import Basis, NullSpace
from bayesglm.inference.problem import Problem, prepare
from bayesglm.observations import Observations
from bayesglm.priors.joint import JointPrior, coefficient_names, resolve


@dataclass(frozen=True, eq=False)
class Context:
    spec: Spec
    family: Family
    priors: Any  # as the user gave them
    prior_lines: dict[str, str]
    is_flat: bool
    n: int
    nobs: float
    selection: Selection
    aliased: NDArray  # the positions of the collinear columns
    null: NullSpace | None
    data: Observations | None
    known: dict[str, Any] = field(default_factory=dict)  # what has been computed from the rows so far

    @classmethod
    def of(cls, data: Observations, priors: Any, prior: JointPrior, problem: Problem | None) -> "Context":
        basis, lines = problem.basis if problem else Basis(), prior.describe(data.family.aux.name)
        counts, known = (data.rows.n, data.nobs, data.selection), {"problem": problem} if problem else {}
        return cls(
            data.spec, data.family, priors, lines, prior.is_flat, *counts, basis.aliased, basis.null, data, known
        )

    def without_data(self) -> "Context":
        known = {key: value for key, value in self.known.items() if key != "problem"}
        return replace(self, data=None, selection=replace(self.selection, used=None), known=known)

    @property
    def columns(self) -> list[str]:
        return self.spec.predictors.names

    @cached_property
    def names(self) -> list[str]:
        """A name for each coefficient, in the order of the parameters."""
        return coefficient_names(self.columns, self.family.predictors)

    @cached_property
    def estimated(self) -> NDArray:
        """Which coefficients are not aliased."""
        estimated = np.ones((self.family.width, len(self.columns)), bool)
        estimated[:, self.aliased] = False
        return estimated.ravel()

    def labelled(self, values: NDArray, name: str) -> Any:
        """A number for each coefficient, as a Series or a frame with a column for each outcome."""
        values, index = np.where(self.estimated, values[: len(self.estimated)], np.nan), _index(*self.columns).view()
        if not self.family.predictors:
            return pd.Series(values, index, name=name, copy=False)
        return pd.DataFrame(values.reshape(self.family.width, -1).T, index, list(self.family.predictors))

    def require_ratios(self) -> None:
        if not self.family.link.ratio:
            raise BayesGLMError(
                f"under the {self.family.link.name} link exp(coefficient) is not a ratio; "
                "for ratios use effects(scale='ratio')"
            )

    def observations(self, purpose: str) -> Observations:
        if self.data is None:
            raise BayesGLMError(
                f"{purpose} needs the training rows, and this result was saved without them; "
                "save it with include_data=True"
            )
        return self.data

    def table(self, purpose: str) -> Table:
        return self.observations(purpose).local_table(purpose)

    def problem(self, purpose: str) -> Problem:
        if "problem" not in self.known:
            data = self.observations(purpose)
            self.known["problem"] = prepare(data, resolve(self.priors, data))
        return self.known["problem"]

    @property
    def signature(self) -> str:
        """A digest of the rows and their responses, equal for results that can be compared."""
        if "signature" not in self.known:
            digest = hashlib.sha256()
            for values in _identity(self.observations("compare()")):
                digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
            self.known["signature"] = digest.hexdigest()
        return self.known["signature"]


@lru_cache(maxsize=4)
def _index(*names: str) -> pd.Index:
    """Remembered, since a bootstrap fits one small model many times, and an index of text is slow to make."""
    return pd.Index(pd.array(list(names), "str"))


def _identity(data: Observations) -> Iterator[NDArray]:
    """Arrays that tell these rows and responses from others. Saved files hold their digest, so they cannot change."""
    if data.table is None:
        yield data.rows.reduce(partial(_sum_of_hashes, data.family))
        return
    plan, index, evaluate = data.spec.plan, data.table.index, Evaluator(data.table, data.spec.state)
    yield _comparable(index.to_numpy() if index.dtype.kind in "iu" else np.asarray(index.to_flat_index().astype(str)))
    weights = [plan.roles[key] for key in ("trials", "frequency_weights", "sampling_weights") if key in plan.roles]
    for value in map(evaluate, (*plan.response, *weights)):
        if isinstance(value, Labels):
            is_text = any(isinstance(level, str) for level in value.levels)
            yield _comparable(np.array(value.levels, str if is_text else float))[value.codes]
        else:
            yield _comparable(np.asarray(value))


def _comparable(values: NDArray) -> NDArray:
    """Eight bytes for each value, whatever type it was stored in. Adding zero turns −0 into 0."""
    return values + np.float64(0) if values.dtype.kind in "biuf" else pd.util.hash_array(values.astype(object))


def _sum_of_hashes(family: Family, block: Block) -> NDArray:
    """A sum, so that it does not depend on where a Dask frame's partitions begin."""
    y = np.reshape(family.recorded(block.y, block.sizes), (len(block), -1))
    trials = block.sizes * np.ones(len(block)) if family.size_keyword == "trials" else np.ones(len(block))
    rows = pd.DataFrame(_comparable(np.column_stack([y, trials, block.counts])))
    return pd.util.hash_pandas_object(rows, index=False).to_numpy().sum(keepdims=True)
