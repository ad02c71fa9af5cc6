"""A formula's right-hand side as a matrix, with the columns and names that formulaic gives."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.design import limits
from bayesglm.design.evaluation import Evaluator
from bayesglm.design.expression import Expression
from bayesglm.design.factor import Factor
from bayesglm.design.formula import Term, term_name
from bayesglm.errors import BayesGLMError, show

Coding = tuple[tuple[Factor, bool], ...]  # a product of factors, each marked if it leaves out a reference

SPARSE_FROM = 60  # columns; below this, dense products win at any density
SPARSE_DENSITY = 0.12


@dataclass(frozen=True)
class FormulaPredictors:
    terms: tuple[Term, ...]
    factors: Mapping[Expression, Factor]
    drop_intercept: bool  # after coding, as an ordinal model does

    @cached_property
    def codings(self) -> list[tuple[Term, Coding]]:
        terms = tuple(dict.fromkeys([(), *self.terms])) if self.drop_intercept else self.terms
        spanned: set[frozenset[Expression]] = set()
        codings = [(term, coding) for term in terms for coding in self._code(term, spanned)]
        return codings[self.drop_intercept :]

    def _code(self, term: Term, spanned: set[frozenset[Expression]]) -> Iterator[Coding]:
        """Code a term so that it adds exactly what the earlier terms do not span."""
        labelled = [factor for factor in term if self.factors[factor].levels]
        # With each factor split into a constant and contrasts, a term is a sum of pieces, one for each subset.
        pieces: list[dict[Expression, bool]] = []
        for kept in itertools.product((True, False), repeat=len(labelled)):
            left_out = {factor for factor, keep in zip(labelled, kept) if not keep}
            if (key := frozenset(term) - left_out) not in spanned:
                spanned.add(key)
                pieces.append({factor: factor in labelled for factor in term if factor in key})
        for piece in _merge(pieces):
            yield tuple((self.factors[factor], reduced) for factor, reduced in piece.items())

    @cached_property
    def widths(self) -> list[int]:
        return [math.prod(factor.width(reduced) for factor, reduced in coding) for _, coding in self.codings]

    @cached_property
    def entries_per_row(self) -> int:
        return sum(math.prod(f.entries_per_row(reduced) for f, reduced in coding) for _, coding in self.codings)

    @cached_property
    def is_sparse(self) -> bool:
        return sum(self.widths) >= SPARSE_FROM and self.entries_per_row < SPARSE_DENSITY * sum(self.widths)

    @property
    def bytes_per_row(self) -> int:
        return 12 * self.entries_per_row if self.is_sparse else 8 * sum(self.widths)

    def check(self, rows: int) -> None:
        """Refuse a design that is a mistake or too large, before any of it is built."""
        for factor in self.factors.values():
            count, name = len(factor.levels or ()), show(factor.expression.name)
            if count == 1:
                raise BayesGLMError(f"{name} has the single level {show((factor.levels or [0])[0])}; leave it out")
            if count > limits.COLUMNS or (count > 1000 and count > 0.9 * rows):
                raise BayesGLMError(
                    f"{name} has {count:,} levels in {rows:,} rows, past the limit for a factor; it looks like an "
                    "identifier, so leave it out or group its levels"
                )
        # Coding a term takes time exponential in its number of factors, so bound that first.
        subsets = sum(4 ** sum(bool(self.factors[factor].levels) for factor in term) for term in self.terms)
        limits.require_within(subsets, 20 * limits.EXPANSION, "the formula's expansion", "name fewer interactions")
        widest = max(zip(self.widths, (term_name(term) for term, _ in self.codings)), default=(0, ""))
        advice = f"{show(widest[1])} alone has {widest[0]:,} columns, so group its levels or leave it out"
        limits.require_within(sum(self.widths), limits.COLUMNS, "the number of coefficients", advice)
        if len(set(self.names)) < len(self.names):
            name = next(name for name in self.names if self.names.count(name) > 1)
            raise BayesGLMError(f"two coefficients would be named {show(name)}; rename the column")

    @cached_property
    def parts(self) -> list[tuple[str, ...]]:
        """For each column, the names of the columns of which it is the product."""
        return [
            names[::-1]
            for _, coding in self.codings
            for names in itertools.product(*(factor.names(reduced) for factor, reduced in coding[::-1]))
        ]

    @cached_property
    def names(self) -> list[str]:
        return [":".join(parts) or "Intercept" for parts in self.parts]

    @cached_property
    def columns_of_term(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for (term, _), start, width in zip(self.codings, itertools.accumulate([0, *self.widths]), self.widths):
            columns.setdefault(term_name(term), []).extend(range(start, start + width))
        return columns

    @property
    def terms_by_name(self) -> dict[str, Term]:
        return {term_name(term): term for term in self.terms}

    @cached_property
    def constant(self) -> NDArray | None:
        """c with Xc = 1, if the design has an intercept or a full set of dummies."""
        for (_, coding), start, width in zip(self.codings, itertools.accumulate([0, *self.widths]), self.widths):
            if all(factor.levels and not reduced for factor, reduced in coding):
                return np.r_[np.zeros(start), np.ones(width), np.zeros(len(self.names) - start - width)]
        return None

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.factors for name in factor.columns))

    def matrix(self, evaluate: Evaluator) -> Any:
        values = {expression: factor.evaluate(evaluate) for expression, factor in self.factors.items()}
        n = len(evaluate.table)
        blocks = (
            (start, width, *_product(coding, values, n))
            for (_, coding), start, width in zip(self.codings, itertools.accumulate([0, *self.widths]), self.widths)
        )
        if self.is_sparse:
            return _sparse(list(blocks), n, sum(self.widths))
        X = np.empty((n, sum(self.widths)), order="F")
        for start, width, columns, entries in blocks:
            if columns is None:
                X[:, start : start + width] = entries
            else:
                X[:, start : start + width] = 0
                X.ravel("F")[(start + columns) * n + np.arange(n)[:, None]] = entries
        return X


def _merge(pieces: list[dict[Expression, bool]]) -> list[dict[Expression, bool]]:
    """Join pieces in pairs: a product times a factor's contrasts, with that product alone, is the factor in full."""
    merged: list[dict[Expression, bool]] = []
    for piece in sorted(pieces, key=len):
        for other in merged:
            if len(piece) == len(other) + 1 and other.items() <= piece.items():
                (extra,) = piece.keys() - other.keys()
                if piece[extra]:
                    merged = _merge([kept for kept in merged if kept is not other] + [piece | {extra: False}])
                    break
        else:
            merged.append(piece)
    return merged


def _product(coding: Coding, values: Mapping[Expression, NDArray], n: int) -> tuple[NDArray | None, NDArray]:
    """The row-wise Kronecker product of factors, the first varying fastest."""
    if not coding:
        return None, np.ones((n, 1))
    (factor, reduced), *rest = coding
    columns, entries = factor.entries(values[factor.expression], reduced)
    stride = factor.width(reduced)
    for factor, reduced in rest:
        more_columns, more = factor.entries(values[factor.expression], reduced)
        size = entries.shape[1] * more.shape[1]
        if columns is not None or more_columns is not None:
            columns = (
                _explicit(columns, entries)[:, None] + stride * _explicit(more_columns, more)[..., None]
            ).reshape(n, size)
        entries = (entries[:, None] * more[..., None]).reshape(n, size)
        stride *= factor.width(reduced)
    return columns, entries


def _explicit(columns: NDArray | None, entries: NDArray) -> NDArray:
    return np.broadcast_to(np.arange(entries.shape[1]), entries.shape) if columns is None else columns


def _sparse(blocks: Sequence[tuple[int, int, NDArray | None, NDArray]], n: int, p: int) -> Any:
    from scipy import sparse

    columns = np.hstack([start + _explicit(columns, entries) for start, _, columns, entries in blocks], dtype=np.int32)
    entries = np.hstack([block[3] for block in blocks])
    X = sparse.csr_array(
        (entries.ravel(), columns.ravel(), np.arange(n + 1, dtype=np.int32) * columns.shape[1]), (n, p)
    )
    X.eliminate_zeros()
    return X
