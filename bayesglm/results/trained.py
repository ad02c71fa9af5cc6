"""A model with the rows that it was trained on, unless its result was saved without them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.classical.separated import Dropped
from bayesglm.classical.support import Support
from bayesglm.classical.uncertainty import has_tests
from bayesglm.data.columns import Labels
from bayesglm.data.rows import Block
from bayesglm.data.table import Table
from bayesglm.density.conditioning import Basis
from bayesglm.errors import BayesGLMError
from bayesglm.families import Family
from bayesglm.formula.evaluation import Evaluator
from bayesglm.model.model import Model
from bayesglm.model.observations import Observations
from bayesglm.optimize.problem import Problem, prepare
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.resolution import resolve


@dataclass(frozen=True, eq=False)
class Trained(Model):
    data: Observations | None
    known: dict[str, Any] = field(default_factory=dict)  # what has been computed from the rows so far
    dropped: Dropped = field(default_factory=Dropped)  # for separation

    @classmethod
    def of(
        cls, data: Observations, priors: Any, prior: JointPrior, problem: Problem | None, dropped: Dropped | None = None
    ) -> "Trained":
        basis, lines = problem.basis if problem else Basis(), prior.describe()
        counts, known = (data.rows.n, data.nobs, data.selection), {"problem": problem} if problem else {}
        return cls(
            data.spec,
            data.family,
            priors,
            lines,
            has_tests(prior),
            *counts,
            basis.aliased,
            basis.null,
            data,
            known,
            dropped or Dropped(),
        )

    @cached_property
    def estimated(self) -> NDArray:
        """Which coefficients are neither aliased nor unbounded."""
        estimated = super().estimated
        return estimated & ~np.isin(self.names, self.dropped.unbounded) if self.dropped.rows else estimated

    @cached_property
    def is_listed(self) -> NDArray:
        """Which coefficients appear in tables, as those of a smooth's basis do not."""
        return np.tile(~self.spec.is_basis, self.family.mean_width)

    def labelled(self, values: NDArray, name: str) -> pd.Series | pd.DataFrame:
        """Without the columns of any smooth's basis."""
        labelled = super().labelled(values, name)
        return labelled[~self.spec.is_basis] if self.spec.smooths else labelled

    def without_data(self) -> "Trained":
        known = {key: value for key, value in self.known.items() if key != "problem"}
        return replace(self, data=None, selection=replace(self.selection, used=None), known=known)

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
        """Of the coefficients and `aux` alone, to which `prepare_groups` adds any group effects."""
        if "problem" not in self.known:
            data = self.observations(purpose)
            self.known["problem"] = prepare(data, resolve(self.priors, data))
        return self.known["problem"]

    @property
    def support(self) -> Support:
        if self.family.plain:
            return Support(self.n * self.family.discrete)
        if "support" not in self.known:
            self.known["support"] = Support.of(self.observations("compare()"))
        return self.known["support"]

    @property
    def signature(self) -> str:
        """A digest of the rows and their responses, equal for results that can be compared."""
        if "signature" not in self.known:
            digest = hashlib.sha256()
            for values in _identity(self.observations("compare()")):
                digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
            self.known["signature"] = digest.hexdigest()
        return self.known["signature"]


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
