"""The levels of rows that are predicted, and what their effects add to η.

A level that training had brings its own effects. Any other is a new member of the population, with the effects Λ v
for a standard normal v.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm.data.rows import Membership
from bayesglm.errors import listing, show, warn
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.groups import UNSEEN, Grouping, labels_of
from bayesglm.linalg.root import Root
from bayesglm.model.layout import GroupShape, Layout

GROUPS = ("fitted", "average", "zero")  # the choices of `groups=`
MOST_NAMED = 6  # unseen levels in a warning
MANTISSA = 52  # bits


class Levels(NamedTuple):
    """Some rows' levels of one factor."""

    codes: NDArray  # positions among the factor's levels, or `UNSEEN`
    keys: NDArray  # 64 bits that tell one new level from another

    @classmethod
    def fitted(cls, grouping: Grouping, evaluate: Evaluator) -> "Levels":
        """Each row's own. A key depends on the label alone, so not on the other rows."""
        codes = grouping.codes(evaluate)
        keys, new = np.zeros(len(codes), np.uint64), codes == UNSEEN
        for labels in (labels_of(variable, evaluate) for variable in grouping.by if new.any()):
            hashes = pd.util.hash_array(np.array([str(_whole(level)) for level in labels.levels], object))
            keys[new] = pd.util.hash_array(keys[new] + hashes[labels.codes[new]])
        return cls(codes, keys)

    @classmethod
    def strangers(cls, n: int) -> "Levels":
        """A new level for each row."""
        return cls(np.full(n, UNSEEN), pd.util.hash_array(np.arange(n)))


def _whole(label: object) -> object:
    """A missing value in another row makes floats of a column's integers."""
    return int(label) if isinstance(label, float) and label.is_integer() else label


def report_unseen(grouping: Grouping, levels: Levels, evaluate: Evaluator) -> None:
    if not len(new := np.flatnonzero(levels.codes == UNSEEN)):
        return
    first = new[np.sort(np.unique(levels.keys[new], return_index=True)[1])]
    variables = [labels_of(variable, evaluate) for variable in grouping.by]
    members = zip(*([_whole(labels.levels[code]) for code in labels.codes[first]] for labels in variables))
    names = [member[0] if len(member) == 1 else ":".join(map(str, member)) for member in members]
    warn(
        f"{show(grouping.name)} has levels that training did not, in {len(new):,} of the rows: "
        f"{listing(names, MOST_NAMED)}; each is taken as a new member of the population"
    )


def reached(layout: Layout, shape: GroupShape) -> slice:
    """The linear predictors to which a factor's effects are added."""
    return slice(shape.predictor, shape.predictor + layout.family.mean_width)


def _placed(layout: Layout, shape: GroupShape, values: NDArray) -> NDArray:
    """A factor's values for the predictors that it reaches, with zeros for the others."""
    if not layout.family.parts:
        return values
    whole = np.zeros((layout.family.width, *values.shape[1:]))
    whole[reached(layout, shape)] = values
    return whole


def known_shift(layout: Layout, points: NDArray, groups: Sequence[Membership]) -> NDArray | float:
    """What the effects of the levels that training had add to η (width, points, rows)."""
    shifts = (
        _placed(
            layout,
            shape,
            Membership(own.codes, own.columns * known).shift(layout.read(shape.effects, points)).swapaxes(0, 1),
        )
        for shape, own in zip(layout.groups, groups)
        if (known := own.codes != UNSEEN).any()
    )
    return sum(shifts, 0.0)


def loadings(layout: Layout, points: NDArray, groups: Sequence[Membership]) -> Iterator[tuple[int, NDArray]]:
    """For each factor with new levels, its position and A (width, terms, points, rows), by which they add A v to η."""
    for f, (shape, own) in enumerate(zip(layout.groups, groups)):
        if (new := own.codes == UNSEEN).any():
            root = layout.read(shape.root, points).reshape(len(points), shape.columns, layout.family.mean_width, -1)
            yield f, _placed(layout, shape, root.transpose(2, 3, 0, 1) @ (own.columns * new))


def new_covariance(layout: Layout, points: NDArray, groups: Sequence[Membership]) -> NDArray | None:
    """The covariance that new levels give η (width, width, points, rows), or None if no level is new."""
    parts = [np.einsum("ajpn,bjpn->abpn", own, own) for _, own in loadings(layout, points, groups)]
    return sum(parts[1:], parts[0]) if parts else None


def fitted_error(layout: Layout, root: Root, shape: GroupShape) -> NDArray:
    """The covariance of the error in a fitted level's effects, averaged over the levels.

    A new level is known no better than this, even where an sd is estimated at zero.
    """
    effects, size = root[layout.slices[shape.effects]], shape.columns * layout.family.mean_width
    panel = effects.panel.reshape(shape.levels, size, -1)
    terms = [effects.scatter[k::size] for k in range(size)]
    total = np.einsum("jac,jbc->ab", panel, panel) + np.array([[a.multiply(b).sum() for a in terms] for b in terms])
    return total / shape.levels


def new_shift(
    layout: Layout, points: NDArray, groups: Sequence[Membership], keys: Sequence[NDArray], seed: int
) -> NDArray | float:
    """What a draw of the new levels' effects at each point adds to η (width, points, rows)."""
    shifts = (
        (own * keyed_normals(np.random.default_rng([seed, f, 1]), own.shape[1:3], keys[f])).sum(1)
        for f, own in loadings(layout, points, groups)
    )
    return sum(shifts, 0.0)


def keyed_normals(rng: np.random.Generator, shape: tuple[int, ...], keys: NDArray) -> NDArray:
    """Standard normal draws (*shape, keys), which for one key are the same whatever other keys are asked for.

    So runs of rows on different threads share a level's draws, and no array holds those of all levels. As in
    SplitMix64, random bits come from hashing a sum.
    """
    sums = rng.integers(2**64, size=(*shape, 1), dtype=np.uint64) + keys
    bits = pd.util.hash_array(sums.ravel()).reshape(sums.shape) >> np.uint64(64 - MANTISSA)
    return special.ndtri((bits + 0.5) / 2**MANTISSA)
