"""The rows as the kernel takes them: equal ones merged, and those that take the same branches side by side."""

import numpy as np

from bayesglm.data.rows import Block
from bayesglm.density.merging import merge_equal_rows
from bayesglm.families import Family

STRANDS = 8  # stretches of grouped rows that are interleaved


def arrange_rows(family: Family, block: Block) -> Block:
    """A loop skips a branch, such as a censored row's tail, only where several rows in a run do."""
    block = merge_equal_rows(family, block)
    if block.groups:  # sums over a level's rows wait for one another, unless other levels' rows lie between them
        block = block.take(np.argsort(np.arange(len(block)) % -(-len(block) // STRANDS), kind="stable"), 1.0)
    kinds = family.kinds(block.y)
    return block.take(np.argsort(kinds, kind="stable"), 1.0) if np.ptp(np.asarray(kinds, float)) else block
