"""Fewer columns for a `Ridge` that has more of them than there are rows.

Its standardized coefficients are independent with one sd, and so is any rotation of them. The rows see only the
rotated ones that lie in the span of the rows, and the others keep their prior.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block, Rows
from bayesglm.density.objective import PriorTerms
from bayesglm.linalg.matrices import dense
from bayesglm.marginal.penalties import Penalties
from bayesglm.model.layout import Layout, layout_of
from bayesglm.optimize.problem import Problem


@dataclass(frozen=True, eq=False)
class Columns:
    """The design in which the coefficients are integrated out."""

    rows: Rows
    layout: Layout
    penalties: Penalties
    wide: Penalties  # the problem's
    rotation: NDArray | None = None  # with orthonormal columns

    @classmethod
    def of(cls, outer: Problem, rows: Rows, penalties: Penalties) -> "Columns":
        """`outer` has the fixed priors. One that involves a term's coefficients counts as a row."""
        sets = [np.flatnonzero(penalties.term == i) for i in range(len(penalties))]
        sets = [own for own in sets if len(own) > rows.n and _share_a_predictor(outer, own)]
        if not sets:
            return cls(rows, outer.layout, penalties, penalties)
        X, priors, kept, blocks = rows.gather().X, outer.prior_terms().linear, np.ones(outer.rank, bool), []
        for own in sets:
            involved = dense(priors[:, own])
            seen = np.vstack([dense(X[:, own]), involved[involved.any(1)]]) * penalties.units[own]
            blocks.append(np.linalg.qr(seen.T)[0])
            kept[own[len(seen) :]] = False
        places = np.flatnonzero(kept)
        rotation = (np.arange(outer.rank)[:, None] == places).astype(float)
        for own, block in zip(sets, blocks):
            rotation[np.ix_(own, np.searchsorted(places, own[: block.shape[1]]))] = block
        spans = tuple(slice(*np.searchsorted(places, [span.start, span.stop]).tolist()) for span in outer.spans)
        rows = Rows.of(*rows.map(partial(_rotated, penalties.units[:, None] * rotation, spans)))
        narrow = replace(penalties, term=penalties.term[kept], units=np.ones(len(places)))
        return cls(rows, layout_of(outer.family, len(places)), narrow, penalties, rotation)

    def widened(self, coef: NDArray) -> NDArray:
        """The problem's coefficients, for a vector or for each column of a matrix."""
        return coef if self.rotation is None else (self.wide.units * (self.rotation @ coef).T).T

    def narrowed(self, coef: NDArray) -> NDArray:
        """The reverse."""
        return coef if self.rotation is None else ((coef.T / self.wide.units) @ self.rotation).T

    def chosen(self, mask: NDArray) -> NDArray:
        """The same choice of whole terms and unpenalized coefficients."""
        return mask if self.rotation is None else mask @ abs(self.rotation) > 0

    def prior(self, terms: PriorTerms) -> PriorTerms:
        if self.rotation is None:
            return terms
        on_coef, on_aux = np.hsplit(dense(terms.linear), [len(self.rotation)])
        return replace(terms, layout=self.layout, linear=np.c_[on_coef * self.wide.units @ self.rotation, on_aux])

    def diagonal(self, matrix: NDArray) -> NDArray:
        """Of a matrix over w, for the problem's coefficients."""
        return matrix.diagonal() if self.rotation is None else ((self.rotation @ matrix) * self.rotation).sum(1)

    def unseen(self) -> NDArray:
        """The root of the covariance that the rotation leaves out of the problem's w."""
        if self.rotation is None:
            return np.zeros((len(self.wide.term), 0))
        partly = np.flatnonzero(self.rotation.max(1) < 1)
        root = -self.rotation @ self.rotation[partly].T
        root[partly, np.arange(len(partly))] += 1
        return root


def _share_a_predictor(problem: Problem, places: NDArray) -> bool:
    spans = problem.spans or (slice(0, problem.rank),)
    return problem.family.mean_width == 1 and any(own.start <= places[0] and places[-1] < own.stop for own in spans)


def _rotated(matrix: NDArray, spans: tuple[slice, ...], block: Block) -> Block:
    return replace(block, X=block.X @ matrix, spans=spans)
