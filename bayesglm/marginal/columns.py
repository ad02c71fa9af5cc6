"""The design in which a `Ridge` is integrated out: centred, and with no more of its columns than there are rows.

ML integrates over the shrunk coefficients with the intercept held, so without centring it would depend on the columns'
origins. The standardized coefficients are independent with one sd, and so is any rotation of them. The rows see only
the rotated ones that lie in the span of the rows, and the others keep their prior.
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
    """The problem's coefficients are (I − `intercepts` `means`) × their units × `rotation` × the ones here."""

    rows: Rows
    layout: Layout
    penalties: Penalties
    wide: Penalties  # the problem's
    intercepts: NDArray  # (coefficients, ridges)
    means: NDArray  # (ridges, coefficients)
    rotation: NDArray | None = None  # with orthonormal columns; None where the design is the problem's own

    @classmethod
    def of(cls, outer: Problem, rows: Rows, penalties: Penalties) -> "Columns":
        """`outer` has the fixed priors. One that involves a ridge's coefficients counts as a row."""
        ridges, p = _ridges(outer), len(penalties.term)
        intercepts, means = np.zeros((p, len(ridges))), np.zeros((len(ridges), p))
        same = cls(rows, outer.layout, penalties, penalties, intercepts, means)
        if ridges and not outer.sparse and outer.basis.shift is None:
            total, sums, is_one = rows.reduce(_column_sums)
            for i, (own, span) in enumerate(ridges):
                if is_one[span.start] == rows.n and not penalties.penalized[span.start]:
                    intercepts[span.start, i], means[i, own] = 1, sums[own] / total
        wide, kept, blocks = [own for own, _ in ridges if len(own) > rows.n], np.ones(p, bool), []
        if not wide and not means.any():
            return same
        for own in wide:
            X = np.vstack([dense(rows.gather().X), dense(outer.prior_terms().linear[:, :p])])
            seen = (X[:, own] - X @ intercepts @ means[:, own]) * penalties.units[own]
            blocks.append(np.linalg.qr(seen[seen.any(1)].T)[0])
            kept[own[blocks[-1].shape[1] :]] = False
        places = np.flatnonzero(kept)
        rotation = (np.arange(p)[:, None] == places).astype(float)
        for own, block in zip(wide, blocks):
            rotation[np.ix_(own, np.searchsorted(places, own[: block.shape[1]]))] = block
        spans = tuple(slice(*np.searchsorted(places, [span.start, span.stop]).tolist()) for span in outer.spans)
        narrow = replace(penalties, term=penalties.term[kept], units=np.ones(len(places)))
        columns = replace(same, layout=layout_of(outer.family, len(places)), penalties=narrow, rotation=rotation)
        recode = partial(_recoded, columns.widened(np.eye(len(places))), spans)
        return replace(columns, rows=rows.transform(recode).held(rotation[0].nbytes))

    def _uncentred(self, coef: NDArray) -> NDArray:
        return coef - self.intercepts @ (self.means @ coef)

    def widened(self, coef: NDArray) -> NDArray:
        """The problem's coefficients, for a vector or for each column of a matrix."""
        return coef if self.rotation is None else self._uncentred((self.wide.units * (self.rotation @ coef).T).T)

    def narrowed(self, coef: NDArray) -> NDArray:
        """The reverse."""
        if self.rotation is None:
            return coef
        return ((coef + self.intercepts @ (self.means @ coef)).T / self.wide.units @ self.rotation).T

    def chosen(self, mask: NDArray) -> NDArray:
        """The same choice of whole predictors."""
        return mask if self.rotation is None else abs(self.rotation[mask]).any(0)

    def prior(self, terms: PriorTerms) -> PriorTerms:
        if self.rotation is None:
            return terms
        on_coef, on_aux = np.hsplit(dense(terms.linear), [len(self.rotation)])
        on_coef = on_coef @ self.widened(np.eye(self.layout.columns))
        return replace(terms, layout=self.layout, linear=np.hstack([on_coef, on_aux]))

    def diagonal(self, matrix: NDArray) -> NDArray:
        """Of a matrix over w, for the problem's coefficients."""
        return matrix.diagonal() if self.rotation is None else ((self.rotation @ matrix) * self.rotation).sum(1)

    def unseen(self, sds: NDArray) -> NDArray:
        """The root of the covariance that the rotation leaves out, for the problem's coefficients with these sds."""
        if self.rotation is None:
            return np.zeros((len(sds), 0))
        partly = np.flatnonzero(self.rotation.max(1) < 1)
        root = -self.rotation @ self.rotation[partly].T
        root[partly, np.arange(len(partly))] += 1
        return self._uncentred(sds[:, None] * root)


def _ridges(problem: Problem) -> list[tuple[NDArray, slice]]:
    """The columns of each that lies within one predictor, and that predictor's."""
    is_basis = np.broadcast_to(problem.prior.is_basis, problem.prior.layout.coef.stop)
    ridges = [problem.internal(own.positions) for own in problem.prior.latent if not is_basis[own.positions[0]]]
    spans = (problem.spans or [slice(0, problem.rank)]) if problem.family.mean_width == 1 else []
    return [(own, span) for own in ridges for span in spans if span.start <= own.min() and own.max() < span.stop]


def _column_sums(block: Block) -> tuple[float, NDArray, NDArray]:
    return block.counts.sum(), block.counts @ block.X, (block.X == 1).sum(0)


def _recoded(matrix: NDArray, spans: tuple[slice, ...], block: Block) -> Block:
    return replace(block, X=block.X @ matrix, spans=spans)
