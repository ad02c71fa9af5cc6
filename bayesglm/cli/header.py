"""Which columns a command wants, and where a file has them."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bayesglm.design.expression import NAME, STRING, Expression, function_of
from bayesglm.design.functions import FACTOR_FUNCTIONS
from bayesglm.design.spec import Plan
from bayesglm.errors import BayesGLMError, listing, show, suggestion, warn

TITLE_ROWS = 200  # how far down a header may be
MENTION = re.compile(rf"{STRING}|`([^`]*)`|({NAME})(\s*[(=])?")


@dataclass(frozen=True)
class Wanted:
    names: Sequence[str]  # the columns that must be there
    labels: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # columns of labels, with the levels if known
    rest: str = ""  # the formula, if its "." takes the other columns too
    aligned: bool = False  # whether each row will be answered, so that one of empty cells must stay
    copied: Sequence[str] = ()  # the columns that are also wanted as they were written
    optional: Sequence[str] = ()

    @property
    def required(self) -> list[str]:
        return list(dict.fromkeys([*self.names, *self.copied]))


def copy_of(name: str) -> str:
    """Where a frame holds a copied column. No header can collide with it, since a file with a NUL is refused."""
    return f"\0{name}"


def label_columns(plan: Plan) -> dict[str, Sequence[Any]]:
    """The columns that a formula takes as labels, even where they look like numbers."""
    labels: dict[str, Sequence[Any]] = {}
    for expression in (*plan.response, *plan.factors):
        if len(expression.columns) != 1:
            continue
        (name,) = expression.columns
        texts = [
            constant.value
            for node in ast.walk(expression.tree)
            if isinstance(node, ast.Compare)
            for constant in ast.walk(node)
            if isinstance(constant, ast.Constant) and isinstance(constant.value, str)
        ]
        if texts or is_declared_factor(expression):
            labels[name] = (*labels.get(name, ()), *texts)
    return labels


def is_declared_factor(expression: Expression) -> bool:
    """Whether it is a column under C() or its like."""
    call = expression.tree
    if not isinstance(call, ast.Call) or expression.function not in FACTOR_FUNCTIONS or not call.args:
        return False
    return isinstance(call.args[0], ast.Name) or function_of(call.args[0]) == "Q"


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_header(rows: Iterable[tuple[Any, Sequence[str]]], wanted: Wanted, advice: str) -> tuple[Any, Sequence[str]]:
    """The first of the (place, cells) that holds every wanted name."""
    needed = set(map(fold, wanted.required))
    nearest: tuple[int, int, Sequence[str]] = (0, 0, ())
    for place, cells in rows:
        names = {fold(cell) for cell in cells} - {""}
        if needed <= names and len(names) > bool(wanted.rest):
            return place, cells
        rank = (len(needed & names), min(len(names), 2), cells)
        nearest = max(nearest, rank, key=lambda rank: rank[:2])
    if not nearest[1]:
        raise BayesGLMError(f"the data is empty{advice}")
    if needed <= set(map(fold, nearest[2])):
        raise BayesGLMError(f"the data has no other column for '.' to stand for{advice}")
    known, folded = [cell.strip() for cell in nearest[2] if cell.strip()], set(map(fold, nearest[2]))
    absent = [name for name in wanted.required if fold(name) not in folded]
    hint = suggestion(absent[0], known) if nearest[0] else f"it starts with {listing(known)}{advice}"
    raise BayesGLMError(f"the data has no column {listing(absent)}; {hint}")


def locate(header: Sequence[str], wanted: Wanted) -> dict[str, int]:
    """The position of each column to read, under the formula's spelling of its name."""
    names = [cell.strip() for cell in header]
    # A name that the formula only takes away, as in ". - id", must be recognized too.
    mentioned = [quoted or name for quoted, name, call in MENTION.findall(wanted.rest) if (quoted or name) and not call]
    spellings = dict.fromkeys([*wanted.required, *wanted.optional, *mentioned])
    exact = set(names)
    respelt = {fold(name): name for name in spellings if name not in exact}
    names = [name if name in spellings else respelt.get(fold(name), name) for name in names]
    counts = Counter(names)
    for name in wanted.required:
        if name not in counts:
            raise BayesGLMError(f"the data has no column {show(name)}; {suggestion(name, filter(None, names))}")
    positions = {name: i for i, name in enumerate(names) if name and (wanted.rest or name in spellings)}
    for name in positions:
        if counts[name] > 1:
            raise BayesGLMError(f"the data has {counts[name]} columns named {show(name)}; rename all but one")
    if wanted.rest and "" in names[: max(positions.values())]:
        warn(f"column {names.index('') + 1} has no name, so '.' leaves it out")
    return positions
