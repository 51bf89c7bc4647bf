"""Lists of offsets, which stand in for loops too short to repay entering them."""

import math
from array import array

import numpy as np

from ..._lowering.problem import Loop
from ..emit.masks import GROUP
from ..kernels.program import LIST_WORDS, LISTED_TILE, MAX_TILE
from .nest import Nest
from .stretch import SHORT_LOOP, size_of


def listed_loops(nest: Nest) -> int:
    """How many of the innermost entry loops a walk should take as one, from lists."""
    entries, short = nest.entries, GROUP if nest.problem.masked else SHORT_LOOP
    # Two loops of one tile cost little however they are laid, and their lists would cost more.
    repays = nest.rows > LISTED_TILE if len(entries) > 2 else nest.length > MAX_TILE
    if len(entries) < 2 or entries[-1].extent >= short or not repays:
        return 0
    count = 1
    while count < len(entries) - 1 and size_of(entries[-count - 1 :]) <= LISTED_TILE // 2:
        count += 1
    return count


def list_tile(entries: list[Loop], count: int) -> tuple[list[Loop], array]:
    """The entry loops with the last `count` as one, and the lists for a whole tile of them."""
    *outer, down = entries[:-count]
    width = size_of(entries[-count:])
    across = Loop(width, 0, 0, (0,) * len(down.index))
    block = [down._replace(extent=min(down.extent, LISTED_TILE // width)), *entries[-count:]]
    return [*outer, down, across], _lists_of(block)


def _lists_of(loops: list[Loop]) -> array:
    """For each column of strides, the offsets of the loops' points in C order."""
    extents = [loop.extent for loop in loops]
    strides = np.array([(loop.indexed, loop.dense, *loop.index) for loop in loops], np.int64)
    lists = np.zeros((strides.shape[1], LIST_WORDS), np.int64)
    lists[:, : math.prod(extents)] = strides.T @ np.indices(extents).reshape(len(loops), -1)
    return array("q", lists.tobytes())
