"""Codes for a missing value, such as 1e20 or netCDF's 9.97e36, left among a predictor's measurements."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.cells import Cells

# A fill value is at least this large, and this many times the largest measurement. Beside it, the measurements keep
# under four digits in any sum.
GAP = 1e12
MOST_CODES = 4  # more distinct magnitudes than these are measurements


def largest_rows(values: NDArray) -> list[int]:
    """A row for each of the largest distinct magnitudes, descending. These rows decide as all the rows would."""
    rest = np.abs(values, dtype=float)
    rows: list[int] = []
    while len(rows) <= MOST_CODES and (top := rest[row := int(rest.argmax())]) > 0:
        rows.append(row)
        if top < GAP:
            break
        rest[rest == top] = 0
    return rows


def refuse_fill_values(name: str, values: NDArray, rows: Sequence[object]) -> None:
    with np.errstate(all="ignore"):
        norm = np.sqrt(np.dot(values, values)) if values.dtype == float else max(int(values.max()), -int(values.min()))
    if norm < GAP:
        return
    sizes = np.abs(values[largest_rows(values)], dtype=float)
    if len(gaps := np.flatnonzero(sizes[:-1] / GAP >= sizes[1:])):
        ordinary = sizes[gaps[-1] + 1]
        Cells(name, values, rows).require(
            np.abs(values, dtype=float) <= ordinary,
            "hold no fill value",
            f"the other values are within ±{ordinary:g}, so this looks like a code for missing data; replace it by NaN",
        )
