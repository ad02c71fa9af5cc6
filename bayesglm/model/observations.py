"""The user's data joined to a family: checked rows, and the specification that coded them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesglm.data.columns import Column
from bayesglm.data.fingerprints import SealedFrame, SealedTable
from bayesglm.data.rows import Rows
from bayesglm.data.table import Table, read
from bayesglm.errors import BayesGLMError, show
from bayesglm.families import Family
from bayesglm.formula.spec import Selection, Spec
from bayesglm.threads import in_parallel


@dataclass(frozen=True, eq=False)
class Observations:
    """A pickle of these holds the columns that the model reads, in the rows that it uses, and nothing else."""

    spec: Spec
    family: Family
    rows: Rows
    selection: Selection
    nobs: float  # the rows used, each counted as often as its frequency weight says
    table: Table | None  # the rows used; None when they are spread over a cluster
    index: pd.Index | None = None  # of all the rows given; None if the labels of those left out are gone
    source: Any = None  # a SealedFrame of all the data given, or a Dask frame of the rows used
    shared: Sequence[SealedTable] = ()  # the table's runs of rows, if it lies in the caller's arrays

    def __reduce__(self) -> tuple[Any, ...]:
        table = None if self.table is None else self.local_table("a pickle").trimmed()
        index = table.index if table and self.selection.used is None else self.numbering
        return Observations, (self.spec, self.family, self.rows, self.selection, self.nobs, table, index)

    def __deepcopy__(self, memo: object) -> "Observations":
        return self

    @property
    def numbering(self) -> pd.RangeIndex | None:
        """The index of the rows given, if it only counts them and so tells nothing of those left out."""
        return self.index if isinstance(self.index, pd.RangeIndex) else None

    @property
    def frame(self) -> Any:
        """The data, if it was a frame. Its columns are read through `other_columns`, which checks them."""
        if isinstance(self.source, SealedFrame):
            return self.source.frame
        if self.source is not None:
            self.rows.reduce(len)  # a pass refuses files that have changed
        return self.source

    def require_local(self, purpose: str, instead: str = "") -> None:
        if self.table is None:
            raise BayesGLMError(
                f"{purpose} needs the rows in one process, and a Dask frame is never gathered; "
                f"{instead and f'use {instead}, or '}build the model on frame.compute()"
            )

    def local_table(self, purpose: str) -> Table:
        self.require_local(purpose)
        assert self.table is not None
        list(in_parallel(SealedTable.open, self.shared))
        return self.table

    def rows_used(self) -> pd.Series:
        table, used = self.local_table("rows_used"), self.selection.used
        if self.index is None or used is None:
            return pd.Series(True, table.index, name="used")
        return pd.Series(used.copy(), self.index, name="used")

    def other_columns(self, names: Sequence[str], purpose: str, advice: str) -> dict[str, Column]:
        """Columns of the data in the rows used, whether or not the model reads them."""
        table, used = self.local_table(purpose), self.selection.used
        columns = {name: table.columns[name] for name in names if name in table.columns}
        if rest := [name for name in names if name not in columns]:
            if self.source is None:
                raise BayesGLMError(
                    f"{purpose} names {show(rest[0])}, but a model that was made from arrays, pickled or saved holds "
                    f"only the columns that it reads; {advice}"
                )
            for name in rest:
                self.source.require_unchanged(name)
            found = read(self.source.frame, rest)
            columns |= (found if used is None else found[used]).columns
        return columns
