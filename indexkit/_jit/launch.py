"""Write a program from a table of loops, and run the CPU engine's walk on the calling thread."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from .._cpu.intrinsics import call
from .._cpu.program import (
    DENSE,
    EXTENT,
    FAILED,
    INDEX,
    INDEXED,
    NEXT_TASK,
    Axis,
    Program,
)
from .._cpu.schedule import TILE
from .loops import points
from .support import keep_alive

# Where each field is in a program's words.
FIELD = Program(*range(len(Program._fields)))
HEADER_WORDS, AXIS_WORDS = len(Program._fields), len(Axis._fields)


@register_jitable
def new_program(loops: Any, rank: int, outer_stop: int, axes: int) -> Any:
    """One task over the first `rank` loops as entries, with those up to `outer_stop` outside.

    The stages, the run and the axes are left for the caller.
    """
    columns = loops.shape[1]
    entry_table = HEADER_WORDS + axes * AXIS_WORDS
    words = np.zeros(entry_table + (rank + 2) * columns + (outer_stop - rank) * INDEX, np.int64)
    # The walk wants two entry loops at least, so two of one step come first.
    words[entry_table] = words[entry_table + columns] = 1
    last = entry_table + columns
    for row in range(rank):
        extent = loops[row, EXTENT]
        fuses = True
        for column in range(INDEXED, columns):
            fuses &= words[last + column] == loops[row, column] * extent
        if extent != 1:
            if fuses:
                extent *= words[last + EXTENT]
            else:
                last += columns
            for column in range(columns):
                words[last + column] = loops[row, column]
            words[last + EXTENT] = extent
    at = last + columns
    words[FIELD.entry_loops] = (at - entry_table) // columns
    for row in range(rank, outer_stop):
        for column in range(INDEX):
            words[at] = loops[row, column]
            at += 1
    words[FIELD.outer_loops] = outer_stop - rank
    words[FIELD.outer] = words[FIELD.outer_chunk] = points(loops, rank, outer_stop)
    entries = points(loops, 0, rank)
    words[FIELD.entries] = words[FIELD.entry_chunk] = words[FIELD.tally_chunk] = entries
    words[FIELD.tasks] = words[FIELD.batch] = words[FIELD.owners] = 1
    words[FIELD.entry_parts] = words[FIELD.run_parts] = 1
    words[FIELD.tile] = TILE
    words[FIELD.axes] = axes
    words[FIELD.entry_columns] = columns
    return words


@register_jitable
def find_row(loops: Any, rank: int, itemsize: int, dense_itemsize: int) -> tuple[int, int]:
    """The first of the trailing loops that make one row in both arrays, and that row's length."""
    row, width = len(loops), 1
    while row > rank:
        extent, indexed, dense = (
            loops[row - 1, EXTENT],
            loops[row - 1, INDEXED],
            loops[row - 1, DENSE],
        )
        if extent != 1 and (indexed != width * itemsize or dense != width * dense_itemsize):
            break
        width *= extent
        row -= 1
    return row, width


@register_jitable
def run(walk: int, words: Any, frame: Any) -> bool:
    """False means a bad index."""
    frame[NEXT_TASK] = frame[FAILED] = 0
    failed = call(walk, np.int64(words.ctypes.data), np.int64(frame.ctypes.data))
    keep_alive((words, frame))
    return not failed
