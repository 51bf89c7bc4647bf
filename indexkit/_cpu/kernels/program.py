"""The words in memory that tell a walk what to do. Python writes them; kernels read them.

A walk splits its problem into tasks, which threads claim from a counter. For each *tile* of a
task's entries it works out two lists of byte offsets, then has a *stage* apply the op at them,
once for each point of the outer loops. Stages are called by address, so the walk is compiled once
and each stage once for its own types.
"""

from typing import NamedTuple

from ..compiler import helper
from ..emit.intrinsics import WORD, reader, smaller, split, stack_words
from ..emit.offsets import Axis
from ..emit.scalars import Variable, Word, emits_words, looping

# Offsets in the largest tile. A walk keeps three such lists on its stack.
MAX_TILE = 4096
# Words after a tile, which prefetching and whole-vector stores may reach.
TILE_SLACK = 128
# Offsets in a tile that is made from lists. Both they and their cache lines stay in L1.
LISTED_TILE = 1024
LIST_WORDS = LISTED_TILE + TILE_SLACK


class Program(NamedTuple):
    """Followed by three tables: the axes, the entry loops and the outer loops."""

    # A task is one outer part, entry part, stretch part and shard. A claim takes a batch.
    tasks: int
    batch: int
    outer: int
    outer_chunk: int
    entries: int
    entry_parts: int
    entry_chunk: int
    # What a stage does for one entry: `stretch` steps, each of `width` adjacent elements.
    # The last part takes the remainder.
    stretch: int
    stretch_parts: int
    stretch_chunk: int
    indexed_step: int
    dense_step: int
    width: int
    # Each shard keeps the entries whose page of x is its own.
    shards: int
    tile: int
    # A stage prefetches the rows of the entry this many later, if it prefetches at all.
    distance: int
    # The bytes to prefetch for the next outer point: their offset from this one, and how many.
    slab_offset: int
    slab_bytes: int
    selected_stride: int
    tally_chunk: int
    # Whether `apply` reads the mask or the index arrays itself, instead of a tile.
    direct: int
    # The bytes from one entry to the next: in those arrays or the tile, and in the dense array.
    index_step: int
    place_step: int
    # How far apart the entry parts' private copies of x are, if they have them.
    private: int
    # If not 0, the innermost entry loop stands for several short ones, and has no strides. This is
    # then a list, for each column of strides, of the offsets in a whole tile from its first entry.
    lists: int
    # Addresses of stages, or 0. Walks call `visit`, which leads to `apply` or is `apply`.
    visit: int
    apply: int
    keep: int
    axes: int
    entry_loops: int  # at least two
    entry_columns: int
    outer_loops: int


# Columns of a loop table. The strides of the index arrays, or of the mask, come last.
EXTENT, INDEXED, DENSE, INDEX = range(4)
# The frame holds one call's addresses.
INDEXED_AT, DENSE_AT, TALLY_AT, INDEX_AT = range(4)
# Notes are one thread's own: its seat, and its task's outer part and shard.
SEAT, OUTER_PART, SHARD = range(3)

PROGRAM_BYTES = len(Program._fields) * WORD
AXIS_BYTES = len(Axis._fields) * WORD

read_program = reader(Program)
read_axis = reader(Axis)
new_tile = stack_words(MAX_TILE + TILE_SLACK)
new_notes = stack_words(3)


@emits_words
def offset_at(table: Word, loops: Word, columns: Word, column: Word, position: Word) -> Word:
    """The offset, by one column of strides, of a C-order position in a nest of loops."""
    offset, rest, row = Variable(table.like(0)), Variable(position), Variable((loops - 1) * columns)
    with looping(table.builder) as leave_if:
        leave_if(row.compare("<=", 0))
        extent = table[row + EXTENT]
        quotient = rest // extent
        offset.set(offset + (rest - quotient * extent) * table[row + column])
        rest.set(quotient)
        row.set(row - columns)
    return offset + rest * table[column]


@emits_words
def list_at(lists: Word, column: Word, entry: Word) -> Word:
    """Where one column's list goes on from this entry of a tile."""
    return lists + ((column - INDEXED) * LIST_WORDS + entry) * WORD


@helper
def block_at(down: int, across: int, position: int, room: int) -> tuple[int, int, int]:
    """The largest block of two loops from a position on: its first column, height and width."""
    row, column = split(position, across)
    height, width = 1, smaller(room, across - column)
    if width == across:
        height = smaller(split(room, width)[0], down - split(row, down)[1])
    return column, height, width
