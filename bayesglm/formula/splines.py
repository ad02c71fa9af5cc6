"""The bases of smooths: cubic splines set by their values at knots, and products of two (Wood, 2017, ch. 5)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.interpolate import CubicSpline

RUN = 1 << 16  # rows at a time


@dataclass(frozen=True, eq=False)
class Margin:
    """The splines in one variable. Each is 1 at its own knot and 0 at the others; a cyclic one's ends are one knot."""

    knots: NDArray
    cyclic: bool

    @property
    def size(self) -> int:
        return len(self.knots) - self.cyclic

    @cached_property
    def _splines(self) -> "CubicSpline":
        from scipy.interpolate import CubicSpline

        values = np.eye(self.size)[np.arange(len(self.knots)) % self.size]
        return CubicSpline(self.knots, values, bc_type="periodic" if self.cyclic else "natural")

    def __call__(self, x: NDArray, slope: bool = False) -> NDArray:
        """The values or the slopes (rows, size). Beyond its knots, a natural spline goes on straight."""
        inside = x if self.cyclic else x.clip(self.knots[0], self.knots[-1])
        values, beyond = self._splines(inside, int(slope)), np.flatnonzero(x != inside)
        if len(beyond) and not slope:
            values[beyond] += (x - inside)[beyond, None] * self._splines(inside[beyond], 1)
        return values

    def spaces(self, products: NDArray) -> "Spaces":
        """`products` holds the splines' mean products over the rows."""
        gaps = np.diff(self.knots)
        # f″ is linear between the knots, so ∫ f″² is Σ gap × (mean² + difference²/12) of its values at their ends.
        second = self._splines(self.knots, 2)
        root = np.vstack([(second[1:] + second[:-1]) / 2, np.diff(second, axis=0) / np.sqrt(12)])
        _, sizes, vectors = np.linalg.svd(root * np.sqrt(np.tile(gaps, 2))[:, None], full_matrices=False)
        powers = np.vander((self.knots[: self.size] - self.knots[0]) / gaps.sum(), 2 - self.cyclic, increasing=True)
        rank, lines = self.size - powers.shape[1], np.linalg.qr(powers[:, ::-1])[0]
        return Spaces(
            np.linalg.solve(np.linalg.cholesky(powers.T @ products @ powers), powers.T).T,
            lines / np.sqrt(np.diag(lines.T @ products @ lines)),
            vectors[:rank].T / sizes[:rank],
        )


class Spaces(NamedTuple):
    """Functions of one variable, as their values at the knots."""

    straight: NDArray  # the constant and any slope, orthonormal over the rows
    # The same span as mgcv's t2 multiplies it by another variable's bends: the line that is zero at the first knot, and
    # the one orthogonal to that over the knots, each of size one over the rows.
    lines: NDArray
    bends: NDArray  # the rest, in which ∫ f″² is the sum of the coefficients' squares


def _product(margins: Sequence[NDArray]) -> NDArray:
    return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), a.shape[1] * b.shape[1]), margins)


@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """Some unpenalized columns, and then sets of columns whose penalty is the sum of their coefficients' squares.

    A set is orthogonal over the training rows, within itself and to the unpenalized columns. Its squares sum to one in
    the mean, so that the sd of its coefficients is the typical size of what it adds to η.
    """

    margins: tuple[Margin, ...]
    transform: NDArray  # from the products of the margins' splines to the columns
    sizes: tuple[int, ...]  # of the unpenalized columns, and then of each set

    @classmethod
    def learn(
        cls, margins: Sequence[Margin], inputs: Sequence[NDArray], counts: NDArray, centred: bool
    ) -> "SmoothBasis":
        runs = (slice(start, start + RUN) for start in range(0, len(counts), RUN))
        shares = np.sqrt(counts / counts.sum())[:, None]
        rows = (_product([margin(x[run]) for margin, x in zip(margins, inputs)]) * shares[run] for run in runs)
        products = np.sum([part.T @ part for part in rows], axis=0)
        # A margin's splines sum to one, so summing over the other margin's leaves its own products.
        grid, axes = products.reshape([margin.size for margin in margins] * 2), np.arange(2 * len(margins))
        spaces = [margin.spaces(grid.sum(tuple(axes[axes % len(margins) != i]))) for i, margin in enumerate(margins)]
        straight = reduce(np.kron, (own.straight for own in spaces))
        _, *penalized = (reduce(np.kron, pick) for pick in itertools.product(*((s.lines, s.bends) for s in spaces)))
        projection = straight @ np.linalg.pinv(straight.T @ products @ straight, hermitian=True) @ straight.T @ products
        columns = [straight[:, 1:] - products.sum(0) @ straight[:, 1:] if centred else straight]
        for block in penalized:
            block = block - projection @ block
            squares, rotation = np.linalg.eigh(block.T @ products @ block)
            columns.append(block @ rotation[:, ::-1] / np.sqrt(squares.sum()))
        return cls(tuple(margins), np.hstack(columns), tuple(block.shape[1] for block in columns))

    @classmethod
    def of_state(cls, state: dict[str, Any]) -> "SmoothBasis":
        margins = tuple(Margin(np.array(knots, float), state["cyclic"]) for knots in state["knots"])
        return cls(margins, np.array(state["transform"], float), tuple(state["sizes"]))

    @property
    def state(self) -> dict[str, Any]:
        """As plain data. The transform is kept, since another BLAS might rotate its columns otherwise."""
        knots, cyclic = [margin.knots.tolist() for margin in self.margins], self.margins[0].cyclic
        return {"knots": knots, "cyclic": cyclic, "transform": self.transform.tolist(), "sizes": list(self.sizes)}

    def __call__(self, inputs: Sequence[NDArray], slope_in: int | None = None) -> NDArray:
        """The columns (rows, all sizes), or their slopes in one of the inputs."""
        margins = [margin(x, i == slope_in) for i, (margin, x) in enumerate(zip(self.margins, inputs))]
        return (self.transform.T @ _product(margins).T).T
