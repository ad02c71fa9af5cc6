"""Rows that sum or average the others, as spreadsheets add them."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError

AVERAGE = "average|avg|mean"
MARK = rf"(?i)\b((?:sub)?totals?|sum|all|overall|{AVERAGE})\b"
ROUNDING = 1e-3  # relative; the cells may have been rounded after they were summed


def marks_in(columns: Iterable[pa.ChunkedArray]) -> list[pd.Series]:
    """The cells that could mark a total or an average, by row, in one Series for each column and word.

    A word that also stands on a row of data is a label, so the rows of one Series are judged together.
    """
    found = (pc.if_else(pc.match_substring_regex(cells, MARK), cells, None).to_pandas().dropna() for cells in columns)
    return [alike for cells in found for _, alike in cells.groupby(cells.str.lower().str.extract(MARK)[0])]


@np.errstate(all="ignore")  # an infinite cell is refused later, by name
def totals_among(numbers: pd.DataFrame, marks: Sequence[pd.Series]) -> NDArray:
    """Which rows are marked and hold their figures. A row that may be either a total or data is refused."""
    totals, doubtful, marked = np.zeros((3, len(numbers)), bool)
    for alike in marks:
        marked[alike.index] = True
    for alike in marks:
        rows, values = alike.index, numbers.loc[alike.index]
        for others in (numbers[~marked], numbers.drop(rows)):
            # A subtotal closes or opens the block of rows between it and its neighbour.
            blocks = others.groupby(np.searchsorted(rows, others.index))
            sums = _holds(values, others.sum(), blocks.sum()) & (others.abs().gt(0).sum() > 1).to_numpy()
            means = _holds(values, others.mean(), blocks.mean())
            means &= (sums.any(axis=1) | alike.str.contains(AVERAGE, case=False).to_numpy(bool))[:, None]
            figures = sums | means
            totals[rows] |= (figures | values.isna().to_numpy()).all() & figures.any(axis=1).all()
            doubtful[rows] |= sums.any(axis=1).all() & alike.str.contains("total", case=False).all()
    doubtful = doubtful & ~totals
    doubtful[~totals] |= sum(_holds_own_sum(column.to_numpy()[~totals]) for _, column in numbers.items()) > 1
    if doubtful.any():
        raise BayesGLMError(
            f"row {doubtful.argmax() + 1} holds sums of other rows, so it may be a row of totals; remove it, or pass "
            "--keep-totals if it is data"
        )
    return totals


def _holds(values: pd.DataFrame, overall: pd.Series, by_block: pd.DataFrame) -> NDArray:
    """Which cells show the figure of all the rows, or of the block above or below, perhaps to fewer decimals."""
    blocks = by_block.reindex(range(len(values) + 1)).to_numpy()
    figures = np.stack(np.broadcast_arrays(overall.to_numpy(), blocks[:-1], blocks[1:]))
    shown = np.concatenate([figures, *(figures.round(decimals) for decimals in range(3))])
    return np.isclose(shown, values.to_numpy(), rtol=ROUNDING, atol=0).any(axis=0)


def _holds_own_sum(column: NDArray) -> NDArray:
    """Where a column has the sum of its other cells. Among flags, or in several cells at once, that is chance."""
    holds = np.abs(np.nansum(column) - 2 * column) < ROUNDING * np.abs(column)
    if holds.sum() != 1:
        return np.zeros_like(holds)
    others = column[~holds & (np.abs(column) > 0)]
    return holds & (len(others) > 1 and (others != 1).any())
