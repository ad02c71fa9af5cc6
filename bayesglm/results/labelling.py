"""Numbers for each row, labelled as users get them. They arrive with their outcomes first and their rows last."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.families import Family
from bayesglm.results.cases import Cases
from bayesglm.results.trained import Trained

if TYPE_CHECKING:
    import xarray


def as_prediction(model: Trained, values: NDArray, labels: Sequence[Any], index: Any) -> Any:
    if labels:
        return pd.DataFrame(values.T, index, list(labels))
    return pd.Series(values[0], index, name=model.spec.plan.response_name)


def as_interval(bounds: NDArray, labels: Sequence[Any], index: Any) -> pd.DataFrame:
    ends = ["lower", "upper"]
    if not labels:
        return pd.DataFrame(dict(zip(ends, bounds[:, 0])), index)
    # Levels in the order of the columns keep the index sorted, whatever the order of the labels.
    columns = pd.MultiIndex([ends, list(labels)], np.indices(bounds.shape[:2]).reshape(2, -1))
    return pd.DataFrame(bounds.reshape(len(columns), len(index)).T, index, columns)


def as_draws(model: Trained, values: NDArray, labels: Sequence[Any], index: Any) -> "xarray.DataArray":
    import xarray

    coords = {"row": row_coordinate(index)} | ({"outcome": list(labels)} if labels else {})
    data = np.moveaxis(values, 0, -1) if labels else values[0]
    return xarray.DataArray(data, coords, ("draw", *coords), model.spec.plan.response_name)


def as_labelled_draws(values: NDArray, labels: pd.DataFrame) -> "xarray.DataArray":
    """Draws (draws, rows) of a table's rows."""
    import xarray

    dims = ("draw", "row")
    coords = {f"by_{name}" if name in dims else name: ("row", labels[name].to_numpy()) for name in labels}
    return xarray.DataArray(values, {"row": labels.index.to_numpy(), **coords}, dims, "effect")


def row_coordinate(index: Any) -> Any:
    return index.to_flat_index().rename("row")


def labels_of(family: Family, codes: NDArray) -> NDArray:
    absent = np.isnan(codes)
    labels = np.array([*family.outcomes, np.nan], object) if absent.any() else pd.Index(family.outcomes).to_numpy()
    return labels[np.where(absent, -1, codes).astype(int)]


def require_room(draws: int, cases: Cases, labels: Sequence[Any]) -> None:
    size, advice = 8 * draws * len(cases.index) * max(len(labels), 1), "ask for fewer rows or draws at a time"
    limits.require_within(size, limits.DRAW_BYTES, "the size of the draws in bytes", advice)
