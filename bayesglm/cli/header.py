"""Where a file has its header, and which of its columns are the wanted ones."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from bayesglm.cli.wanted import Wanted
from bayesglm.errors import BayesGLMError, listing, show, suggestion, warn

TITLE_ROWS = 200  # how far down a header may be

Place = TypeVar("Place")


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_header(
    rows: Iterable[tuple[Place, Sequence[str]]], wanted: Wanted, advice: str
) -> tuple[Place, Sequence[str]]:
    """The first of the (place, cells) that holds every wanted name."""
    needed = set(map(fold, wanted.required))
    seen = []
    for place, cells in rows:
        names = set(map(fold, cells)) - {""}
        if needed <= names and len(names) > wanted.rest:
            return place, cells
        seen.append([cell.strip() for cell in cells if cell.strip()])
    # The likeliest header has the most wanted names, and is no title of one cell.
    known = max(seen, key=lambda cells: (len(needed & set(map(fold, cells))), min(len(cells), 2)), default=[])
    if not known:
        raise BayesGLMError("the data is empty")
    absent = [name for name in wanted.required if fold(name) not in map(fold, known)]
    if not absent:
        raise BayesGLMError(f"the data has no other column for '.' to stand for{advice}")
    hint = suggestion(absent[0], known) if absent != wanted.required else f"it starts with {listing(known)}{advice}"
    raise BayesGLMError(f"the data has no column {listing(absent)}; {hint}{wanted.ways_out.get(absent[0], '')}")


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
            hint = suggestion(name, filter(None, names)) + wanted.ways_out.get(name, "")
            raise BayesGLMError(f"the data has no column {show(name)}; {hint}")
    chosen = set(names) if wanted.rest else {*spellings, *wanted.verbatim}
    positions = {name: i for i, name in enumerate(names) if name and name in chosen}
    for name in positions:
        if counts[name] > 1:
            raise BayesGLMError(f"the data has {counts[name]} columns named {show(name)}; rename all but one")
    if wanted.rest and "" in names[: max(positions.values(), default=0)]:
        warn(f"column {names.index('') + 1} has no name, so '.' leaves it out")
    return positions
