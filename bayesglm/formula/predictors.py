"""A formula's right-hand side as a matrix, with the columns and names that formulaic gives."""

import ast
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm import limits
from bayesglm.errors import BayesGLMError, show
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import Expression
from bayesglm.formula.factor import Factor, Orders
from bayesglm.formula.functions import BASES
from bayesglm.formula.parser import Term, term_name
from bayesglm.linalg.matrices import Matrix

Piece = dict[Expression, bool]  # a product of factors, each marked if it leaves out a reference
Coding = tuple[tuple[Factor, bool], ...]  # the same, with what training learned of each

SPARSE_FROM = 60  # columns; below this, dense products win at any density
SPARSE_DENSITY = 0.12
IDENTIFIER_FROM, IDENTIFIER_SHARE = 1000, 0.9  # so many levels, for such a share of the rows, only name the rows


class Entries(NamedTuple):
    """What a product of factors puts in each row of the design."""

    span: slice  # its columns
    columns: NDArray | None  # each entry's column within the span; None for all, in order
    values: NDArray


@dataclass(frozen=True)
class FormulaPredictors:
    terms: tuple[Term, ...]
    factors: Mapping[Expression, Factor]
    drop_intercept: bool  # after coding, as an ordinal model does

    @classmethod
    def learn(cls, terms: tuple[Term, ...], evaluate: Evaluator, orders: Orders, drop_intercept: bool) -> Self:
        # The formula alone gives a floor on the design's size, which is checked before any basis is computed.
        sizes = {factor: _stated_size(factor) for term in terms for factor in term}
        least = sum(math.prod(sizes[factor] for factor in term) for term in terms)
        limits.require_within(least, limits.COLUMNS, "the number of coefficients", "use fewer or smaller bases")
        limits.require_design_within(8 * least * len(evaluate.table))
        return cls(terms, {factor: Factor.learn(factor, evaluate, orders) for factor in sizes}, drop_intercept)

    @cached_property
    def pieces(self) -> dict[Term, list[Piece]]:
        """What each term adds to the span of the earlier ones.

        With each factor of labels split into a constant and contrasts, a term is a sum of pieces, one for each subset.
        """
        spanned: set[frozenset[Expression]] = set()
        pieces: dict[Term, list[Piece]] = {
            term: [] for term in (((), *self.terms) if self.drop_intercept else self.terms)
        }
        for term, own in pieces.items():
            labelled = [factor for factor in term if self.factors[factor].levels]
            for dropped in itertools.product((False, True), repeat=len(labelled)):
                if (key := frozenset(term).difference(itertools.compress(labelled, dropped))) not in spanned:
                    spanned.add(key)
                    own.append({factor: factor in labelled for factor in term if factor in key})
        return {term: own for term, own in pieces.items() if term or not self.drop_intercept}

    @cached_property
    def codings(self) -> list[tuple[Term, Coding]]:
        return [
            (term, tuple((self.factors[factor], reduced) for factor, reduced in piece.items()))
            for term, pieces in self.pieces.items()
            for piece in _merge(pieces)
        ]

    @cached_property
    def widths(self) -> list[int]:
        return [math.prod(factor.width(reduced) for factor, reduced in coding) for _, coding in self.codings]

    @cached_property
    def spans(self) -> list[slice]:
        """The columns of each of the `codings`."""
        return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate([0, *self.widths]))))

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
            count, name = len(factor.levels or ()), factor.expression.name
            if count == 1:
                raise BayesGLMError(
                    f"{show(name)} has the single level {show((factor.levels or [0])[0])}; leave it out"
                )
            if count > limits.COLUMNS or (count > IDENTIFIER_FROM and count > IDENTIFIER_SHARE * rows):
                raise BayesGLMError(
                    f"{show(name)} has {count:,} levels in {rows:,} rows, past the limit for a factor; it looks like "
                    "an identifier, so leave it out or group its levels"
                )
        work = sum(4 ** sum(bool(self.factors[factor].levels) for factor in term) for term in self.terms)
        limits.require_within(work, limits.CODING, "the formula's expansion", "name fewer interactions")
        widths = {
            term: sum(math.prod(self.factors[factor].width(piece[factor]) for factor in piece) for piece in pieces)
            for term, pieces in self.pieces.items()
        }
        if (total := sum(widths.values())) > limits.COLUMNS:
            widest = max(widths, key=lambda term: widths[term])
            advice = f"{show(term_name(widest))} alone has {widths[widest]:,}, so group its levels or leave it out"
            limits.require_within(total, limits.COLUMNS, "the number of coefficients", advice)
        if len(set(self.names)) < len(self.names):
            ((name, _),) = Counter(self.names).most_common(1)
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
        return [":".join(parts) if parts else "Intercept" for parts in self.parts]

    @cached_property
    def columns_of_term(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for (term, _), span in zip(self.codings, self.spans):
            columns.setdefault(term_name(term), []).extend(range(span.start, span.stop))
        return columns

    @property
    def terms_by_name(self) -> dict[str, Term]:
        return {term_name(term): term for term in self.terms}

    @cached_property
    def constant(self) -> NDArray | None:
        """c with Xc = 1, if the design has an intercept or a full set of dummies."""
        for (_, coding), span in zip(self.codings, self.spans):
            if all(factor.levels and not reduced for factor, reduced in coding):
                return np.repeat([0.0, 1.0, 0.0], np.diff([0, span.start, span.stop, len(self.names)]))
        return None

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.factors for name in factor.columns))

    def matrix(self, evaluate: Evaluator) -> Matrix:
        values = {expression: factor.evaluate(evaluate) for expression, factor in self.factors.items()}
        n = len(evaluate.table)
        blocks = (Entries(span, *_product(coding, values, n)) for (_, coding), span in zip(self.codings, self.spans))
        if self.is_sparse:
            return _sparse(list(blocks), n, sum(self.widths))
        X = np.empty((n, sum(self.widths)), order="F")
        for span, columns, entries in blocks:
            if columns is None:
                X[:, span] = entries
            else:
                X[:, span] = 0
                X.ravel("F")[(span.start + columns) * n + np.arange(n)[:, None]] = entries
        return X


def _stated_size(factor: Expression) -> int:
    """The columns that a basis is asked for, or else one."""
    call = factor.tree
    if not isinstance(call, ast.Call) or factor.function not in BASES:
        return 1
    stated = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg in ("df", "degree"))]
    sizes = [node.value for node in stated if isinstance(node, ast.Constant) and isinstance(node.value, int)]
    limits.require_within(max([1, *sizes]), limits.BASIS_COLUMNS, f"the size of {show(factor.name)}", "lower it")
    return max([1, *sizes])


def _merge(pieces: list[Piece]) -> list[Piece]:
    """Join pieces in pairs: a product times a factor's contrasts, with that product alone, is the factor in full."""
    merged: list[Piece] = []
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


def _sparse(blocks: Sequence[Entries], n: int, p: int) -> sparse.csr_array:
    columns = np.hstack([span.start + _explicit(columns, values) for span, columns, values in blocks], dtype=np.int32)
    entries = np.hstack([block.values for block in blocks])
    X = sparse.csr_array(
        (entries.ravel(), columns.ravel(), np.arange(n + 1, dtype=np.int32) * columns.shape[1]), (n, p)
    )
    X.eliminate_zeros()
    return X
