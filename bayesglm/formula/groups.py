"""What training learns about a grouping factor: its levels, and the columns whose effects vary between them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.data.columns import Labels, as_labels, require_one_rounding, require_one_spelling
from bayesglm.data.rows import Membership
from bayesglm.errors import BayesGLMError, show
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import Expression
from bayesglm.formula.factor import Orders, declared_order, learn_levels
from bayesglm.formula.functions import Expansion
from bayesglm.formula.parser import GroupTerm, Term, in_part, term_name
from bayesglm.formula.predictors import FormulaPredictors
from bayesglm.linalg.matrices import dense

UNSEEN = -1  # the code of a level that training did not have


class Part(NamedTuple):
    """The left of one bar."""

    predictors: FormulaPredictors
    correlated: bool


@dataclass(frozen=True, eq=False)
class Grouping:
    """All the group terms of one factor, such as (1 | g) + (0 + x | g)."""

    by: Term
    parts: tuple[Part, ...]
    labels: tuple[tuple[Any, ...], ...]  # of each variable in `by`
    combinations: NDArray  # (variables, levels): each level as positions among those labels, in sorted order
    part: str = ""  # the parameter whose formula has it, unless that is the mean
    predictor: int = 0  # and the position of that formula

    @property
    def name(self) -> str:
        return in_part(self.part, term_name(self.by))

    @property
    def size(self) -> int:
        """The number of levels."""
        return self.combinations.shape[1]

    @cached_property
    def columns(self) -> list[str]:
        return [name for part in self.parts for name in part.predictors.names]

    @cached_property
    def levels(self) -> pd.Index:
        """The label of each level. Those of a:b are joined by a colon, and quoted if that would make two alike."""
        if len(self.by) == 1:
            return self._indexes[0]
        members = list(zip(*(index[codes] for index, codes in zip(self._indexes, self.combinations))))
        joined = pd.Index([":".join(map(str, member)) for member in members])
        return joined if joined.is_unique else pd.Index([":".join(map(repr, member)) for member in members])

    @cached_property
    def _indexes(self) -> list[pd.Index]:
        return [pd.Index(list(labels)) for labels in self.labels]

    @cached_property
    def _combined(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(self.combinations)

    def design(self, evaluate: Evaluator) -> NDArray:
        """The columns (k, rows)."""
        return np.vstack([dense(part.predictors.matrix(evaluate)).T for part in self.parts])

    def codes(self, evaluate: Evaluator) -> NDArray:
        """Each row's level, or `UNSEEN`."""
        own = [_positions(index, labels_of(variable, evaluate)) for variable, index in zip(self.by, self._indexes)]
        return own[0] if len(own) == 1 else self._combined.get_indexer(pd.MultiIndex.from_arrays(own))

    def membership(self, evaluate: Evaluator) -> Membership:
        return Membership(self.codes(evaluate), self.design(evaluate))


def labels_of(variable: Expression, evaluate: Evaluator) -> Labels:
    """A grouping variable's values are labels, whatever their type."""
    if isinstance(value := evaluate(variable), Expansion):
        raise BayesGLMError(f"the grouping factor {show(variable.name)} must be one column")
    return as_labels(value)


def _positions(known: pd.Index, labels: Labels) -> NDArray:
    used, positions = pd.unique(labels.codes), np.empty(len(labels.levels), np.intp)
    given = pd.Index([labels.levels[code] for code in used.tolist()])
    found = known.get_indexer(given)
    if (found == UNSEEN).any():  # a file can turn 7 or 7.0 into "7", and a date into its midnight, or back
        suffix = " 00:00:00" if given.inferred_type == known.inferred_type else ".0"
        known, given = known.astype(str), given.astype(str)
        for spelling in (given, given + suffix, given.str.removesuffix(suffix)):
            found = np.where(found == UNSEEN, known.get_indexer_for(spelling), found)
    positions[used] = found
    return positions[labels.codes]


def by_factor(groups: Sequence[GroupTerm]) -> list[list[GroupTerm]]:
    """The terms of each factor, in the formula's order. a:b and b:a are one factor."""
    factors: dict[tuple[str, frozenset[Expression]], list[GroupTerm]] = {}
    for group in groups:
        factors.setdefault((group.part, frozenset(group.by)), []).append(group)
    return list(factors.values())


def learn_grouping(
    terms: Sequence[GroupTerm], evaluate: Evaluator, orders: Orders, rows: int, predictor: int
) -> Grouping:
    by, name = terms[0].by, term_name(terms[0].by)
    parts = tuple(Part(FormulaPredictors.learn(term.terms, evaluate, orders, False), term.correlated) for term in terms)
    for part in parts:
        part.predictors.check(rows)
    labels = tuple(_learn_labels(variable, evaluate, orders) for variable in by)
    codes = [_positions(pd.Index(list(own)), labels_of(variable, evaluate)) for variable, own in zip(by, labels)]
    grouping = Grouping(by, parts, labels, _combinations(codes), terms[0].part, predictor)
    what = f"the number of effects in each level of {show(name)}"
    limits.require_within(len(grouping.columns), limits.GROUP_TERMS, what, f"nest a factor, as in (1 | {name}/f)")
    ((commonest, count),) = Counter(grouping.columns).most_common(1)
    if count > 1:
        raise BayesGLMError(
            f"{show(commonest)} varies by {show(name)} twice; (x | g) has an intercept, so beside (1 | g) write "
            "(0 + x | g)"
        )
    return grouping


def _combinations(codes: Sequence[NDArray]) -> NDArray:
    """The distinct ones (variables, levels), in sorted order."""
    found, level = np.zeros((0, 1), np.intp), np.zeros(len(codes[0]), np.intp)
    for own in codes:
        count = own.max() + 1
        level, keys = pd.factorize(level * count + own, sort=True)
        found = np.vstack([found[:, keys // count], keys % count])
    return found


def _learn_labels(variable: Expression, evaluate: Evaluator, orders: Orders) -> tuple[Any, ...]:
    labels, rows = labels_of(variable, evaluate), evaluate.table.index
    if declared_order(variable, orders) is not None:
        return learn_levels(variable, labels, rows, orders)
    if labels.origin == "text":
        require_one_spelling(variable.name, labels, rows)
        return tuple(sorted(labels.trimmed().levels))
    used = labels.trimmed()
    require_one_rounding(variable.name, used, rows)
    return used.levels
