"""Directions along which the likelihood never falls, found by linear programs.

Such directions form a cone {d : Cd ≥ 0}, with a few rows of C for each row of data. A linear program sees only the
rows that its earlier solutions violated, so the data is visited in passes and never gathered.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular

from bayesglm.design.arrays import dense
from bayesglm.design.rows import Block, Rows, stack
from bayesglm.families import Family
from bayesglm.inference.curvature import scale_rows

SLACK = 1e-9  # of a row of C, at unit length, times a direction in the unit cube


@dataclass(frozen=True, eq=False)
class Cone:
    """Directions are measured in units of `scale`, so that every column counts alike."""

    family: Family
    scale: NDArray

    def constraints(self, block: Block) -> Any:
        from scipy import sparse

        width, parts = self.family.width, []
        join = partial(sparse.hstack, format="csr") if sparse.issparse(block.X) else np.hstack
        for binds, c in self.family.recession(block.y):
            X = block.X[binds]
            aux = np.tile(c[width:], (X.shape[0], 1))
            parts.append(
                join([*(X * factor for factor in c[:width]), sparse.csr_array(aux) if sparse.issparse(X) else aux])
            )
        C = stack(parts) * self.scale
        C = C.tocsr() if sparse.issparse(C) else C
        return scale_rows(C, 1 / np.sqrt(np.maximum((C * C).sum(1), 1e-300)))

    def sum_of_tight(self, direction: NDArray, block: Block) -> NDArray:
        C = self.constraints(block)
        return (C @ direction <= 100 * SLACK).astype(float) @ C

    def gram_of_tight(self, direction: NDArray, block: Block) -> Any:
        C = self.constraints(block)
        tight = C[C @ direction <= 100 * SLACK]
        return tight.T @ tight

    def violated(self, direction: NDArray, most: int, block: Block) -> Any:
        C = self.constraints(block)
        slack = C @ direction
        rows = np.flatnonzero(slack < -SLACK)
        if len(rows) > most:  # the worst, and a spread of the others so that no column is left without one
            rows = np.union1d(rows[np.argsort(slack[rows])[: most // 4]], rows[:: len(rows) // most + 1])
        return C[rows]


def recession_span(family: Family, rows: Rows, scale: NDArray, pinned: Any = None) -> NDArray:
    """A basis, in units of `scale`, of the span of the directions that never lower the likelihood nor move `pinned`."""
    from scipy import sparse

    size, cone = len(scale), Cone(family, scale)
    # An `aux` that no constraint involves, such as sigma, has no part in this.
    involved = np.any([c[family.width :] != 0 for _, c in family.recession(np.zeros((family.width + 1, 0)))], axis=0)
    fixed = sparse.eye_array(size, format="csr")[size - len(involved) + np.flatnonzero(~involved)]
    if pinned is not None:
        pinned = sparse.csr_array(sparse.csr_array(pinned) * scale)
        fixed = stack([fixed, scale_rows(pinned, 1 / np.sqrt(np.maximum((pinned * pinned).sum(1), 1e-300)))])
    working, direction = sparse.csr_array((0, size)), np.zeros(size)
    while True:
        # Seek a direction that loosens some row which is still tight. The sum of those found loosens all that can be.
        gain = rows.reduce(partial(cone.sum_of_tight, direction))
        found, working = _best_direction(cone, rows, gain, working, fixed)
        if gain @ found <= 1000 * SLACK:
            break
        direction += found
    if not direction.any():
        return np.zeros((size, 0))
    return _null_space(dense(rows.reduce(partial(cone.gram_of_tight, direction))) + dense(fixed.T @ fixed))


def _best_direction(cone: Cone, rows: Rows, gain: NDArray, working: Any, fixed: Any) -> tuple[NDArray, Any]:
    from scipy.optimize import linprog

    options = {"primal_feasibility_tolerance": SLACK / 10, "dual_feasibility_tolerance": SLACK / 10}
    for _ in range(200):
        zeros = np.zeros(working.shape[0]), np.zeros(fixed.shape[0])
        result = linprog(-gain / max(abs(gain).max(), 1), -working, zeros[0], fixed, zeros[1], (-1, 1), options=options)
        if not result.success or gain @ result.x <= 1000 * SLACK:
            break
        violated = stack(list(rows.map(partial(cone.violated, result.x, 200 + 4 * len(gain)))))
        if not violated.shape[0]:
            return result.x, working
        working = stack([working, violated])
    return np.zeros(len(gain)), working


def _null_space(gram: NDArray) -> NDArray:
    norms = np.sqrt(np.where(np.diag(gram) > 1e-18, np.diag(gram), 1.0))
    upper, order, rank, _ = lapack.dpstrf(gram / norms / norms[:, None], tol=1e-11)
    rank *= bool(np.diag(gram).max() > 1e-18)
    null = np.zeros((len(gram), len(gram) - rank))
    null[order[rank:] - 1] = np.eye(len(gram) - rank)
    if rank:
        null[order[:rank] - 1] = -solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    return null / norms[:, None]
