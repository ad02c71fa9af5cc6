"""The rows as the kernel takes them: equal ones merged, and those that take the same branches side by side."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesglm.data.rows import Block
from bayesglm.families import Family

MOSTLY_DISTINCT = 0.9  # of the rows; with more, merging does not repay its copy
STRANDS = 8  # stretches of grouped rows that are interleaved


def arrange_rows(family: Family, block: Block) -> Block:
    """A loop skips a branch, such as a censored row's tail, only where several rows in a run do."""
    block = _merge_equal_rows(family, block)
    if block.groups:  # sums over a level's rows wait for one another, unless other levels' rows lie between them
        block = block.take(np.argsort(np.arange(len(block)) % -(-len(block) // STRANDS), kind="stable"), 1.0)
    kinds = family.kinds(block.y)
    return block.take(np.argsort(kinds, kind="stable"), 1.0) if np.ptp(np.asarray(kinds, float)) else block


def _merge_equal_rows(family: Family, block: Block) -> Block:
    """Rows with the same predictors become one if the density is linear in their statistics, or those are equal."""
    # Equal rows have equal random projections. A clash between unequal rows is caught below.
    rng = np.random.default_rng(0)
    X, n = block.X, len(block)
    key = X @ (rng.uniform(1, 2, X.shape[1]) / np.sqrt(np.ones(n) @ (X * X) / n + 1e-300))
    others = [*([] if block.offset is None else np.atleast_2d(block.offset)), *([] if family.mergeable else block.y)]
    others += [line for codes, columns in block.groups for line in (codes, *columns)]
    for column in others:
        key += column * (rng.uniform(1, 2) / (abs(column).max() + 1e-300))
    group, distinct = pd.factorize(key.round(11))
    if len(distinct) > MOSTLY_DISTINCT * n:
        return block
    first = np.empty(len(distinct), int)
    first[group[::-1]] = np.arange(n)[::-1]
    leader = first[group]
    differs = (X[leader] != X).sum(1) > 0
    for column in others:
        differs |= column != column[leader]
    group[differs] = len(first) + np.arange(differs.sum())
    first = np.r_[first, np.flatnonzero(differs)]
    weight = np.bincount(group, block.weights)
    y = (
        np.stack([np.bincount(group, block.weigh(line)) / weight for line in block.y])
        if family.mergeable
        else block.y[:, first]
    )
    return replace(block.take(first), y=y, size=weight, count=None, tally=block.tally)
