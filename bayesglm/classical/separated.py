"""The limit of a fit under separation, which is the fit to the rows that are not predicted perfectly."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesglm.errors import SeparationError, listing
from bayesglm.model.assembly import assemble
from bayesglm.model.observations import Observations
from bayesglm.optimize.problem import Problem, prepare
from bayesglm.optimize.separation import separated


class Dropped(NamedTuple):
    rows: int = 0
    unbounded: tuple[str, ...] = ()  # the coefficients that only those rows would determine

    @property
    def note(self) -> str:
        if not self.rows:
            return ""
        return (
            f"separation: {self.rows:,} {'row is' if self.rows == 1 else 'rows are'} predicted perfectly and left out, "
            f"so there is no estimate of {listing(self.unbounded, 6)}"
        )


def without_separated(data: Observations, problem: Problem) -> tuple[Observations, Problem, Dropped]:
    """The columns that diverged are collinear in the rows that remain, so what depends on them is not estimable."""
    table, (columns, perfect, complete) = data.local_table('separation="drop"'), separated(problem)
    if perfect.all() or not (complete and perfect.any()):
        why = "every row is predicted perfectly" if perfect.all() else "the rows concerned inform other parameters too"
        raise SeparationError(
            f"separation: the data does not bound {listing(columns)}, and leaving rows out is no cure, since {why}; "
            'use priors="weak"',
            columns,
        )
    used = np.ones(data.selection.total, bool) if data.selection.used is None else data.selection.used.copy()
    used[used] = ~perfect
    selection = replace(data.selection, used=used)
    rest = replace(assemble(data.spec, data.family, table[~perfect], selection, data.index), source=data.source)
    return rest, prepare(rest, problem.prior), Dropped(int(perfect.sum()), tuple(columns))
