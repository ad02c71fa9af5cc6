"""The design of a model with smooths or with several formulas: each linear predictor's columns, side by side."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm import limits
from bayesglm.errors import BayesGLMError, show
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import Expression
from bayesglm.formula.factor import Factor
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.parser import Term, in_part
from bayesglm.formula.predictors import Coding, FormulaPredictors
from bayesglm.formula.smooths import Smooth, SmoothTerm
from bayesglm.linalg.matrices import Matrix, is_sparse


@dataclass(frozen=True, eq=False)
class Predictor:
    """One parameter's columns: the fixed ones, and then each smooth's."""

    part: str  # "" for the mean
    fixed: FormulaPredictors | MatrixPredictors
    smooths: tuple[SmoothTerm, ...] = ()

    @cached_property
    def names(self) -> list[str]:
        basis = [f"{curve}[{j}]" for term in self.smooths for curve in term.curves for j in range(1, term.width + 1)]
        return [in_part(self.part, name) for name in (*self.fixed.names, *basis)]


def side_by_side(matrices: Sequence[Matrix]) -> Matrix:
    if any(map(is_sparse, matrices)):
        return sparse.hstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    whole = np.empty((matrices[0].shape[0], sum(matrix.shape[1] for matrix in matrices)), order="F")
    return np.concatenate(matrices, axis=1, out=whole)


@dataclass(frozen=True, eq=False)
class JoinedPredictors:
    """Its `columns_of_term` and `terms_by_name` leave out the smooths, and its `constant` is the mean's."""

    each: tuple[Predictor, ...]

    @cached_property
    def names(self) -> list[str]:
        return [name for own in self.each for name in own.names]

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        ends = itertools.accumulate([0, *(len(own.names) for own in self.each)])
        return tuple(itertools.starmap(slice, itertools.pairwise(ends)))

    @cached_property
    def _fixed(self) -> list[tuple[str, FormulaPredictors]]:
        return [(own.part, own.fixed) for own in self.each if isinstance(own.fixed, FormulaPredictors)]

    @cached_property
    def _terms(self) -> list[SmoothTerm]:
        return [term for own in self.each for term in own.smooths]

    @cached_property
    def smooths(self) -> tuple[Smooth, ...]:
        found = []
        for k, (own, span) in enumerate(zip(self.each, self.spans)):
            start = span.start + len(own.fixed.names)
            for term in own.smooths:
                for level, curve in enumerate(term.curves):
                    columns = np.arange(start, start := start + term.width)
                    _, *penalized = np.split(columns, np.cumsum(term.basis.sizes[:-1]))
                    found.append(Smooth(in_part(own.part, curve), k, columns, penalized, term, level))
        return tuple(found)

    @cached_property
    def columns_of_term(self) -> dict[str, list[int]]:
        return {
            in_part(part, name): [span.start + j for j in columns]
            for (part, fixed), span in zip(self._fixed, self.spans)
            for name, columns in fixed.columns_of_term.items()
        }

    @property
    def terms_by_name(self) -> dict[str, Term]:
        return {in_part(part, name): term for part, fixed in self._fixed for name, term in fixed.terms_by_name.items()}

    @property
    def codings(self) -> list[tuple[Term, Coding]]:
        return [coding for _, fixed in self._fixed for coding in fixed.codings]

    @cached_property
    def factors(self) -> dict[Expression, Factor]:
        fixed = [factor for _, own in self._fixed for factor in own.factors.values()]
        smoothed = [factor for term in self._terms for factor in (*term.inputs, term.by) if factor]
        return {factor.expression: factor for factor in (*fixed, *smoothed)}

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.factors for name in factor.columns))

    @cached_property
    def constant(self) -> NDArray | None:
        own = self.each[0].fixed.constant
        return None if own is None else np.pad(own, (0, len(self.names) - len(own)))

    @property
    def is_sparse(self) -> bool:
        return any(own.fixed.is_sparse for own in self.each)

    @property
    def bytes_per_row(self) -> int:
        basis = sum(len(smooth.columns) for smooth in self.smooths)
        return sum(own.fixed.bytes_per_row for own in self.each) + (12 if self.is_sparse else 8) * basis

    def check(self) -> None:
        limits.require_within(len(self.names), limits.COLUMNS, "the number of coefficients", "use fewer terms")
        ((name, count),) = Counter([*(smooth.name for smooth in self.smooths), *self.names]).most_common(1)
        if count > 1 and any(name == smooth.name for smooth in self.smooths):
            raise BayesGLMError(f"the formula has {show(name)} twice; keep one")
        if count > 1:
            raise BayesGLMError(
                f"two coefficients would be named {show(name)}, one of them after its parameter; rename the column"
            )

    def matrix(self, evaluate: Evaluator) -> Matrix:
        return side_by_side([piece.matrix(evaluate) for own in self.each for piece in (own.fixed, *own.smooths)])
