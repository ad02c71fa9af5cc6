"""How far parameters keep each row's η inside the domain of a link that has a boundary."""

from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.model.layout import Layout


def margins(layout: Layout, block: Block, points: NDArray) -> NDArray:
    """(points, rows), with the group effects. Only a scalar η has a boundary."""
    eta = block.eta(points[:, layout.coef])
    for group, membership in zip(layout.groups, block.groups):
        eta = eta + membership.shift(layout.read(group.effects, points))[:, 0]
    return layout.family.margin(eta)
