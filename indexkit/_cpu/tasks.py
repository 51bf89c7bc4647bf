"""Cut a nest into tasks: first to suit the cache, then until each thread has several."""

from typing import NamedTuple

from .._lowering.problem import CHECK, READS, SCATTER
from .mask import GROUP
from .nest import Nest, ceil_div
from .run import size_of
from .stages import CACHED_BYTES
from .threads import threads_for
from .vectors import VECTOR_BYTES as LINE

# Claims for each thread: enough to even out their speeds, and few enough that two threads seldom
# fault in the same fresh huge page.
CLAIMS = 4
# Steps of a strided run in one task, so that the lines it touches stay cached for the next entry.
STRIDED_CHUNK = 128
# Threads split a run only into pieces this long, which the hardware still sees as streams.
RUN_PIECE_BYTES = 2048
# Fewer owners than this gain on narrow rows only if x is beyond the cache that cores share.
MANY_OWNERS, SHARED_CACHE_BYTES = 4, 8 << 20
# A mask is counted in this many chunks at most, of at least this size.
MASK_CHUNKS, MIN_MASK_CHUNK = 64, 1024


class Tasks(NamedTuple):
    total: int
    threads: int
    outer_chunk: int
    entry_chunk: int
    run_chunk: int
    owners: int


def mask_chunk(size: int) -> int:
    return max(MIN_MASK_CHUNK, ceil_div(size, MASK_CHUNKS * GROUP) * GROUP)


def useful_threads(nest: Nest, allowed: int) -> int:
    """How many threads the work is worth, from a rough time for one row in nanoseconds."""
    problem = nest.problem
    if problem.aliased:
        return 1
    if problem.op == CHECK:
        cost = 0.02 if problem.masked else 0.15
    else:
        cost = nest.run.row_bytes / 20
        if problem.axes:
            cost += 2.0 if nest.reach * nest.run.rows > 8 * CACHED_BYTES else 0.3
        else:
            cost += 0.1
    return threads_for(nest.rows * cost, allowed)


def split_privately(nest: Nest, threads: int) -> Tasks:
    """One part of the entries for each thread."""
    chunk = ceil_div(nest.length, threads)
    parts = ceil_div(nest.length, chunk)
    return Tasks(parts, parts, nest.points, chunk, nest.run.steps.extent, 1)


def split(nest: Nest, tile: int, threads: int) -> Tasks:
    problem, run, points, count = nest.problem, nest.run, nest.points, nest.length
    steps, slabs = run.steps, size_of(nest.slab_loops)
    wanted = threads * CLAIMS if threads > 1 else 1
    # With several tiles, finish one slab before the next.
    outer_chunk = points // slabs if count > tile else points
    counting = problem.masked and problem.op == CHECK
    entry_chunk = mask_chunk(count) if counting else count
    run_chunk = steps.extent
    if run.loop and count > 1 and max(abs(steps.indexed), abs(steps.dense)) > 2 * run.row_bytes:
        run_chunk = min(run_chunk, STRIDED_CHUNK)

    def made() -> int:
        parts = ceil_div(points, outer_chunk) * ceil_div(count, entry_chunk)
        return parts * (steps.extent // run_chunk)

    passes = _passes(nest, run_chunk)
    wanted = ceil_div(wanted, passes)
    if made() < wanted:
        outer_chunk = min(outer_chunk, ceil_div(slabs, wanted) * (points // slabs))
    if made() < wanted and not counting:
        unit = _independent_entries(nest)
        entry_chunk = ceil_div(ceil_div(count, unit), ceil_div(wanted, made())) * unit
    if made() < wanted and (run.loop or run.row_bytes > LINE):
        shortest = ceil_div(RUN_PIECE_BYTES, max(1, abs(steps.indexed)))
        piece = ceil_div(steps.extent, ceil_div(wanted, made()) * LINE) * LINE
        run_chunk = min(run_chunk, max(shortest, piece))
    owners = 1
    if made() < threads and _repays_owners(nest, threads // made()):
        owners = threads // made()
    owners *= ceil_div(passes, owners)
    total = made() * owners
    return Tasks(total, min(threads, total), outer_chunk, entry_chunk, run_chunk, owners)


def _repays_owners(nest: Nest, owners: int) -> bool:
    """Every owner reads the whole index, which takes as long as applying it to a cached element."""
    if not nest.problem.axes:
        return False
    wide = nest.rows * nest.run.row_bytes >= nest.length * LINE // 2
    return wide or nest.reach > (2 * CACHED_BYTES if owners >= MANY_OWNERS else SHARED_CACHE_BYTES)


def _passes(nest: Nest, run_chunk: int) -> int:
    """Passes over the index, each for a part of x that stays cached. Owners serve as these.

    A strided run uses little of each cache line, and other entries want the rest.
    """
    problem, loop = nest.problem, nest.run.loop
    if problem.aliased or not (problem.axes and loop and abs(loop.indexed) >= LINE):
        return 1
    footprint = max(nest.reach, abs(loop.indexed) * loop.extent) * run_chunk // loop.extent
    if nest.length * run_chunk < 2 * footprint // LINE:
        return 1
    # More passes than this would take longer than the runs that they apply.
    return min(ceil_div(footprint, 2 * CACHED_BYTES), ceil_div(run_chunk, 4))


def _independent_entries(nest: Nest) -> int:
    """Threads may take the entries in blocks of this many, in any order."""
    problem, entries = nest.problem, nest.entries
    if problem.masked:
        return mask_chunk(nest.length)
    if problem.op in READS or not problem.axes:
        return 1
    if problem.op == SCATTER and not any(loop.dense for loop in entries):
        return 1  # duplicates write the same bytes
    colliding = next((k for k, loop in enumerate(entries) if not loop.indexed), len(entries))
    return size_of(entries[colliding:])
