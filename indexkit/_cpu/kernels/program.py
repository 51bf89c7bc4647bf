"""The words in memory that tell a walk what to do. Python writes them; kernels read them.

A walk splits its problem into tasks, which threads claim from a counter. For each *tile* of a
task's entries it works out two lists of byte offsets, then has a *stage* apply the op at them,
once for each point of the outer loops. Stages are called by address, so the walk is compiled once
and each stage once for its own types.
"""

from typing import NamedTuple

from ..compiler import helper
from ..emit.intrinsics import WORD, reader, split, stack_words, words

# Offsets in the largest tile. A walk keeps three such lists on its stack.
MAX_TILE = 4096
# Words after a tile, which prefetching and whole-vector stores may reach.
TILE_SLACK = 128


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
    # Each shard keeps the entries whose destination, in blocks of 2**shard_shift, hashes to it.
    shards: int
    shard_shift: int
    tile: int
    # A stage prefetches the rows of the entry this many later, if it prefetches at all.
    distance: int
    # Whether the next tile's indices and dense elements are worth prefetching.
    streams: int
    # The bytes to prefetch for the next outer point: their offset from this one, and how many.
    slab_offset: int
    slab_bytes: int
    selected_stride: int
    tally_chunk: int
    # Whether `apply` reads the mask or the index array itself, instead of a tile.
    direct: int
    # How far apart the entry parts' private copies of x are, if they have them.
    private: int
    # Addresses of stages, or 0.
    # Walks call `visit`, which is `apply` itself if there are no outer loops.
    visit: int
    apply: int
    keep: int
    axes: int
    entry_loops: int  # at least two
    entry_columns: int
    outer_loops: int


class Axis(NamedTuple):
    resolve: int
    size: int
    stride: int
    # What a negative index gains: the size, or 0.
    wrap: int


# Columns of a loop table. The strides of the index arrays, or of the mask, come last.
EXTENT, INDEXED, DENSE, INDEX = range(4)
# The frame holds one call's addresses.
INDEXED_AT, DENSE_AT, TALLY_AT, INDEX_AT = range(4)
# Notes are one thread's own: its seat, its task's outer part, and a list of (address, bytes)
# streams that it will want next. A stage prefetches them bit by bit, to arrive while it works.
SEAT, OUTER_PART, STREAMS, STREAM_LIST = range(4)
MAX_STREAMS = 6

PROGRAM_BYTES = len(Program._fields) * WORD
AXIS_BYTES = len(Axis._fields) * WORD

read_program = reader(Program)
read_axis = reader(Axis)
new_tile = stack_words(MAX_TILE + TILE_SLACK)
new_notes = stack_words(STREAM_LIST + 2 * MAX_STREAMS)


@helper
def forget_streams(notes_at: int) -> None:
    # Not written inline: in a function with a closure, Numba deletes stores through a pointer.
    words(notes_at)[STREAMS] = 0


@helper
def note_stream(notes_at: int, address: int, size: int) -> None:
    notes = words(notes_at)
    count = notes[STREAMS]
    if count < MAX_STREAMS:
        notes[STREAM_LIST + 2 * count] = address
        notes[STREAM_LIST + 2 * count + 1] = size
        notes[STREAMS] = count + 1


@helper
def offset_at(table: int, loops: int, columns: int, column: int, position: int) -> int:
    """The offset, by one column of strides, of a C-order position in a nest of loops."""
    rows = words(table)
    offset = 0
    row = (loops - 1) * columns
    while row > 0:
        position, coordinate = split(position, rows[row + EXTENT])
        offset += coordinate * rows[row + column]
        row -= columns
    return offset + position * rows[column]
