"""The bases of smooths: cubic splines set by their values at knots, and products of two (Wood, 2017, ch. 5)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
    def _at_knots(self) -> NDArray:
        """The splines' values at each knot, and then the second derivatives that make their slopes continuous."""
        values, gaps = np.eye(self.size)[np.arange(len(self.knots)) % self.size], np.diff(self.knots)[:, None]
        free = values if self.cyclic else values[:, 1:-1]  # a natural spline has no second derivative at its ends
        means, changes = (free[1:] + free[:-1]) / 2, np.diff(free, axis=0)
        bands = means.T @ (gaps * means) + changes.T @ (gaps * changes) / 12
        return np.vstack([values, free @ np.linalg.solve(bands, -changes.T @ (np.diff(values, axis=0) / gaps))])

    def __call__(self, x: NDArray, slope: bool = False, transform: NDArray | None = None) -> NDArray:
        """The values or the slopes (rows, size), times any `transform`. Past its knots, a natural spline is a line."""
        knots, n = self.knots, len(x)
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0]) if self.cyclic else x
        left = self.intervals(x)
        gap = np.diff(knots)[left]
        share = (x - knots[left]) / gap
        weights, places = np.zeros((2, len(knots) * n)), left * n + np.arange(n)
        for own, sign, end in ((1 - share, -1, places), (share, 1, places + n)):
            inside = own.clip(0, 1)
            square = inside * inside
            weights[0][end] = sign / gap if slope else own
            bend = sign / gap * (3 * square - 1) if slope else own * (3 * square - 1) - 2 * square * inside
            weights[1][end] = bend * (gap * gap / 6)
        table = self._at_knots if transform is None else self._at_knots @ transform
        return (table.T @ weights.reshape(len(table), n)).T

    def intervals(self, x: NDArray, parts: int = 1) -> NDArray:
        """Which gap between the knots holds each x, or is nearest, if each gap is cut into equal `parts`."""
        edges = np.interp(np.arange(1, (len(self.knots) - 1) * parts) / parts, range(len(self.knots)), self.knots)
        return (x > edges[:, None]).sum(0, np.int16).astype(np.intp)  # a binary search of unsorted rows is slower

    def spaces(self, products: NDArray) -> "Spaces":
        """`products` holds the splines' mean products over the rows."""
        gaps = np.diff(self.knots)
        # f″ is linear between the knots, so ∫ f″² is Σ gap × (mean² + difference²/12) of its values at their ends.
        second = self._at_knots[len(self.knots) :]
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
        if len(inputs) == 1:
            return self.margins[0](inputs[0], slope_in == 0, self.transform)
        margins = [margin(x, i == slope_in) for i, (margin, x) in enumerate(zip(self.margins, inputs))]
        return (self.transform.T @ _product(margins).T).T
