"""Cut a nest into tasks: first to suit the cache, then until each thread has several."""

from typing import NamedTuple

from ..._lowering.ops import CHECK, SCATTER
from ..emit.masks import GROUP
from ..emit.transposes import SIDE
from ..emit.vectors import VECTOR_BYTES as LINE
from ..kernels.program import MAX_TILE
from ..threads import STEP_BYTES, threads_for
from .nest import Nest, ceil_div
from .stages import CACHED_BYTES, ELEMENTS_CACHED_BYTES, LONG_ROW_BYTES, transposes
from .stretch import size_of

# Claims for each thread: enough to even out their speeds, and few enough that two threads seldom
# fault in the same fresh huge page.
CLAIMS = 4
# Steps of a strided stretch in one task, so that its lines stay cached for the next entry.
STRIDED_CHUNK = 128
# Threads split a stretch only into pieces this long, which the hardware still sees as streams.
STRETCH_PIECE_BYTES = 2048
# Narrow rows repay a second thread only if x is beyond quick reach of the cache that cores share.
SHARED_CACHE_BYTES = 16 << 20
# An entry pays for one more shard with each so many bytes that it moves. Reading the index again
# and again then adds at most a half to the work, however many threads there are.
BYTES_PER_SHARD = 64
# A mask is counted in this many chunks at most, of at least this size.
MASK_CHUNKS, MIN_MASK_CHUNK = 64, 1024


class Tasks(NamedTuple):
    total: int
    threads: int
    outer_chunk: int
    entry_chunk: int
    stretch_chunk: int
    shards: int


def mask_chunk(size: int) -> int:
    return max(MIN_MASK_CHUNK, ceil_div(size, MASK_CHUNKS * GROUP) * GROUP)


def useful_threads(nest: Nest, allowed: int, worth: int) -> int:
    """How many threads the work is worth, from a rough time for one row in nanoseconds."""
    problem = nest.problem
    if problem.aliased:
        return 1
    if problem.op is CHECK:
        cost = 0.02 if problem.masked else 0.15
    else:
        # A long copy runs at twice the speed of short rows.
        copies = problem.op.moves and nest.stretch.row_bytes > LONG_ROW_BYTES
        cost = nest.stretch.row_bytes / (40 if copies else 20)
        if problem.axes and nest.reach * nest.stretch.rows > 8 * CACHED_BYTES:
            cost += 2.0
        else:
            by_vectors = problem.masked or transposes(nest)
            cost += 0.1 if by_vectors else 0.3
    return threads_for(nest.rows * cost, allowed, worth)


def in_parts(nest: Nest, chunk: int, threads: int) -> Tasks:
    """One task for each chunk of the entries."""
    parts = ceil_div(nest.length, chunk)
    return Tasks(parts, min(threads, parts), nest.points, chunk, nest.stretch.steps.extent, 1)


def split(nest: Nest, threads: int) -> Tasks:
    problem, stretch, points, count = nest.problem, nest.stretch, nest.points, nest.length
    steps, slabs = stretch.steps, size_of(nest.slab_loops)
    wanted = threads * CLAIMS if threads > 1 else 1
    # With several tiles, finish one slab before the next.
    outer_chunk = points // slabs if count > MAX_TILE else points
    counting = problem.masked and problem.op is CHECK
    entry_chunk = mask_chunk(count) if counting else count
    stretch_chunk = ceil_div(steps.extent, ceil_div(stretch.rows * stretch.row_bytes, STEP_BYTES))
    if (
        stretch.loop
        and count > 1
        and not (transposes(nest) and count <= SIDE)
        and max(abs(steps.indexed), abs(steps.dense)) > 2 * stretch.row_bytes
    ):
        # If each step has its own slab of x, take only as many as fill a line of the dense array.
        own_slabs = problem.axes and abs(steps.indexed) >= nest.reach and count > MAX_TILE
        most = ceil_div(LINE, stretch.row_bytes) if own_slabs else STRIDED_CHUNK
        stretch_chunk = min(stretch_chunk, most)

    def made() -> int:
        parts = ceil_div(points, outer_chunk) * ceil_div(count, entry_chunk)
        return parts * (steps.extent // stretch_chunk)

    if made() < wanted:
        outer_chunk = min(outer_chunk, ceil_div(slabs, wanted) * (points // slabs))
    if made() < wanted and not counting:
        unit = _independent_entries(nest)
        entry_chunk = ceil_div(ceil_div(count, unit), ceil_div(wanted, made())) * unit
    if made() < wanted and (stretch.loop or stretch.row_bytes > LINE):
        shortest = ceil_div(STRETCH_PIECE_BYTES, max(1, abs(steps.indexed)))
        piece = ceil_div(steps.extent, ceil_div(wanted, made()) * LINE) * LINE
        stretch_chunk = min(stretch_chunk, max(shortest, piece))
    shards = 1
    if made() < threads and _repays_shards(nest):
        row_bytes = nest.rows * stretch.row_bytes // (count * made())
        shards = min(threads // made(), 2 + row_bytes // BYTES_PER_SHARD)
    total = made() * shards
    return Tasks(total, min(threads, total), outer_chunk, entry_chunk, stretch_chunk, shards)


def _repays_shards(nest: Nest) -> bool:
    """Every shard reads the whole index, which takes as long as applying it to a cached element."""
    misses = nest.reach > SHARED_CACHE_BYTES and not nest.clustered
    return nest.problem.op.writes_x and bool(nest.problem.axes) and (misses or not nest.is_narrow)


def _independent_entries(nest: Nest) -> int:
    """Threads may take the entries in blocks of this many, in any order."""
    problem, entries = nest.problem, nest.entries
    if problem.masked:
        return mask_chunk(nest.length)
    if not problem.op.writes_x or not problem.axes:
        return SIDE if transposes(nest) else 1
    # Duplicates write the same bytes, but in a cached x threads would fight over every line.
    fills = problem.op is SCATTER and not any(loop.dense for loop in entries)
    if fills and nest.reach > ELEMENTS_CACHED_BYTES:
        return 1
    colliding = next((k for k, loop in enumerate(entries) if not loop.indexed), len(entries))
    return size_of(entries[colliding:])
