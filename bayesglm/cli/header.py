"""Where a file has its header, and which of its columns are the wanted ones."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from bayesglm.cli.wanted import Wanted
from bayesglm.errors import BayesGLMError, listing, show, suggestion, warn

TITLE_ROWS = 200  # how far down a header may be


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_header(rows: Iterable[tuple[Any, Sequence[str]]], wanted: Wanted, advice: str) -> tuple[Any, Sequence[str]]:
    """The first of the (place, cells) that holds every wanted name."""
    needed = set(map(fold, wanted.required))
    nearest: tuple[int, int, Sequence[str]] = (0, 0, ())
    for place, cells in rows:
        names = {fold(cell) for cell in cells} - {""}
        if needed <= names and len(names) > wanted.rest:
            return place, cells
        rank = (len(needed & names), min(len(names), 2), cells)
        nearest = max(nearest, rank, key=lambda rank: rank[:2])
    if not nearest[1]:
        raise BayesGLMError("the data is empty")
    if needed <= set(map(fold, nearest[2])):
        raise BayesGLMError(f"the data has no other column for '.' to stand for{advice}")
    known, folded = [cell.strip() for cell in nearest[2] if cell.strip()], set(map(fold, nearest[2]))
    absent = [name for name in wanted.required if fold(name) not in folded]
    hint = suggestion(absent[0], known) if nearest[0] else f"it starts with {listing(known)}{advice}"
    raise BayesGLMError(f"the data has no column {listing(absent)}; {hint}")


def locate(header: Sequence[str], wanted: Wanted) -> dict[str, int]:
    """The position of each column to read, under the formula's spelling of its name."""
    names = [cell.strip() for cell in header]
    spellings = dict.fromkeys([*wanted.required, *wanted.optional])
    exact = set(names)
    respelt = {fold(name): name for name in spellings if name not in exact}
    names = [name if name in spellings else respelt.get(fold(name), name) for name in names]
    counts = Counter(names)
    for name in wanted.required:
        if name not in counts:
            raise BayesGLMError(f"the data has no column {show(name)}; {suggestion(name, filter(None, names))}")
    chosen = set(names) if wanted.rest else {*spellings, *wanted.verbatim}
    positions = {name: i for i, name in enumerate(names) if name and name in chosen}
    for name in positions:
        if counts[name] > 1:
            raise BayesGLMError(f"the data has {counts[name]} columns named {show(name)}; rename all but one")
    if wanted.rest and "" in names[: max(positions.values(), default=0)]:
        warn(f"column {names.index('') + 1} has no name, so '.' leaves it out")
    return positions
