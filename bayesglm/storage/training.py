"""The training rows as plain data, for `include_data=True`. Only the columns and rows that it uses are kept."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.columns import Column, Labels, plain_labels
from bayesglm.data.table import Table
from bayesglm.linalg.matrices import is_sparse
from bayesglm.model.assembly import assemble
from bayesglm.results.trained import Trained
from bayesglm.storage.netcdf import Arrays, Document, Variables


def describe(model: Trained) -> tuple[Document, Variables]:
    data, table = model.observations("include_data=True"), model.table("include_data=True").trimmed()
    variables: Variables = {}
    columns, index = [], []
    for j, (name, column) in enumerate(table.columns.items()):
        if isinstance(column, Labels):
            columns.append({"name": name, "labels": column.levels})
        else:
            columns.append({"name": name})
        variables[f"column_{j}"] = ("row",), column.codes if isinstance(column, Labels) else column
    # Plain row numbers tell nothing of the rows left out, so they are kept, and `rows_used` with them.
    labels = table.index if data.numbering is None else data.numbering
    for j, name in enumerate(labels.names):
        level, values = _describe_level(labels.get_level_values(j))
        index.append(level | {"name": name and plain_labels(labels.names)[j]})
        if values is not None:
            variables[f"index_{j}"] = ("row",), values
    if data.selection.used is not None and data.numbering is not None:
        variables["used"] = ("given_row",), data.selection.used
    if is_sparse(X := table.matrix):
        variables["matrix_values"] = ("entry",), X.data
        variables["matrix_columns"] = ("entry",), X.indices
        variables["matrix_row_starts"] = ("row_start",), X.indptr
    elif X is not None:
        variables["matrix"] = ("row", "term"), X
    return {"columns": columns, "index": index}, variables


def restore(document: Document, arrays: Arrays, model: Trained) -> Trained:
    columns: dict[str, Column] = {}
    for j, column in enumerate(document["columns"]):
        values = arrays[f"data/column_{j}"]
        # The labels were checked before the fit, so they now stand as they are.
        columns[column["name"]] = Labels(values, tuple(column["labels"]), "declared") if "labels" in column else values
    levels = [_restore_level(level, arrays.get(f"data/index_{j}")) for j, level in enumerate(document["index"])]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    used, matrix = arrays.get("data/used"), arrays.get("data/matrix")
    if (entries := arrays.get("data/matrix_values")) is not None:
        parts = entries, arrays["data/matrix_columns"], arrays["data/matrix_row_starts"]
        matrix = sparse.csr_array(parts, (model.n, len(model.columns)))
        matrix.check_format(full_check=True)
    selection = replace(model.selection, used=used)
    table = Table(columns, index if used is None else index[used], matrix)
    data = assemble(model.spec, model.family, table, selection, index)
    return replace(model, selection=selection, data=data)


def _describe_level(level: pd.Index) -> tuple[Document, NDArray | None]:
    if isinstance(level, pd.RangeIndex):
        return {"range": [level.start, level.stop, level.step]}, None
    if isinstance(level, pd.DatetimeIndex) and level.tz is not None:
        zone = getattr(level.tz, "key", None) or getattr(level.tz, "zone", None) or "UTC"  # zoneinfo's name, or pytz's
        return {"ticks": f"datetime64[{level.unit}, {zone}]"}, level.asi8
    if isinstance(level, pd.DatetimeIndex | pd.TimedeltaIndex):
        return {"ticks": str(level.dtype)}, level.asi8
    if isinstance(level, pd.PeriodIndex):
        return {"period": level.freqstr}, level.asi8
    if isinstance(level.dtype, np.dtype) and level.dtype.kind in "biuf":
        return {}, level.to_numpy()
    codes, labels = pd.factorize(level)
    return {"labels": plain_labels(labels.tolist())}, codes


def _restore_level(level: Document, values: Any) -> pd.Index:
    if "range" in level:
        values = range(*level["range"])
    elif "period" in level:
        values = pd.PeriodIndex.from_ordinals(values, freq=level["period"])
    elif "labels" in level:
        values = np.array([*level["labels"], np.nan], object)[values].tolist()
    return pd.Index(values, level.get("ticks"), name=level["name"])
