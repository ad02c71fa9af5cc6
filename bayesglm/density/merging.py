"""Rows with the same predictors become one if the density is linear in their statistics, or those are equal too."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.data.rows import Block
from bayesglm.families import Family

MOSTLY_DISTINCT = 0.9  # of the rows; with more, merging does not repay its copy


def merge_equal_rows(family: Family, block: Block) -> Block:
    """The likelihood stays exactly as it was."""
    X, n = block.X, len(block)
    group, first = _alike(family, block, np.ones(n) @ (X * X) / n)
    if len(first) > MOSTLY_DISTINCT * n:
        return block
    leader = first[group]
    differs = (X[leader] != X).sum(1) > 0
    for column in _other_columns(family, block):
        differs |= column != column[leader]
    group[differs] = len(first) + np.arange(differs.sum())
    return _merged(family, block, group, np.r_[first, np.flatnonzero(differs)])


def merge_roughly(family: Family, squares: NDArray, block: Block) -> Block:
    """Without the check for rows that only look alike, as a start needs none. `squares` are the columns' means."""
    return _merged(family, block, *_alike(family, block, squares))


def _other_columns(family: Family, block: Block) -> list[NDArray]:
    others = [*([] if block.offset is None else np.atleast_2d(block.offset)), *([] if family.mergeable else block.y)]
    return others + [line for codes, columns in block.groups for line in (codes, *columns)]


def _alike(family: Family, block: Block, squares: NDArray) -> tuple[NDArray, NDArray]:
    """Each row's group, and each group's first row. Equal rows have equal random projections."""
    rng = np.random.default_rng(0)
    key = block.X @ (rng.uniform(1, 2, len(squares)) / np.sqrt(squares + 1e-300))
    for column in _other_columns(family, block):
        key += column * (rng.uniform(1, 2) / (abs(column).max() + 1e-300))
    group, distinct = pd.factorize(key.round(11))
    first = np.empty(len(distinct), int)
    first[group[::-1]] = np.arange(len(block))[::-1]
    return group, first


def _merged(family: Family, block: Block, group: NDArray, first: NDArray) -> Block:
    weight, y = np.bincount(group, block.weight).astype(float), block.y[:, first]
    if family.mergeable:
        y = np.stack([np.bincount(group, block.weigh(line)) / weight for line in block.y])
    return replace(block.take(first, 1.0), y=y, size=weight, count=None)
