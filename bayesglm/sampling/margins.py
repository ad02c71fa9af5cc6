"""How far parameters keep each row's η inside the domain of a link that has a boundary."""

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block, Rows
from bayesglm.model.layout import Layout

NEAR_BOUNDARY = 0.05  # of a row's margin at the mode


def margins(layout: Layout, block: Block, points: NDArray) -> NDArray:
    """(points, rows), with the group effects. Only the first η has a boundary."""
    span = block.spans[0] if block.spans else layout.coef
    eta = (block.X[:, span] @ points[:, span].T).T + (0.0 if block.offset is None else np.atleast_2d(block.offset)[0])
    for group, membership in zip(layout.groups, block.groups):
        if not group.predictor:
            eta = eta + membership.shift(layout.read(group.effects, points))[:, 0]
    return layout.family.margin(eta[None])[0]


def near_boundary(layout: Layout, rows: Rows, centre: NDArray, points: NDArray) -> bool:
    """Whether some η at some point is outside its domain, or so near the edge that steps diverge as if it were."""

    def least_share(block: Block) -> float:
        return (margins(layout, block, points) / margins(layout, block, centre[None])).min()

    return rows.reduce(least_share, min) < NEAR_BOUNDARY
