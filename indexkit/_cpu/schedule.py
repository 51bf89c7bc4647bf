"""Choose the stages, the tiles and the tasks for a problem."""

import math
from array import array
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from .._lowering.problem import CHECK, GATHER, LOCATE, READS, SCATTER, Loop, Problem
from .address import keeper, resolver
from .mask import GROUP, can_sweep, mask_counter, mask_walker, sweeper
from .numbers import Number
from .program import MAX_TILE, Axis, Program
from .rows import PREFETCHED_BYTES, Row, rows
from .threads import threads_for
from .vectors import VECTOR_BYTES as LINE
from .walk import walker

# Entries in an ordinary tile: its offsets, and the lines that they name, stay in the L1 cache.
TILE = 512
# Less work than this takes the general stages, so that small calls compile little.
SPECIALISE_FROM = 4096
# An array under this size stays in a core's own cache, and prefetching only costs time.
CACHED_BYTES = 512 << 10
# Cache lines in flight that keep memory busy.
LINES_AHEAD = 64
# Claims for each thread: enough to even out their speeds, and few enough that two threads seldom
# fault in the same fresh huge page.
CLAIMS = 4
# Steps of a strided run in one task, so that the lines it touches stay cached for the next entry.
STRIDED_CHUNK = 128
# Threads split a run only into pieces this long, which the hardware still sees as streams.
RUN_PIECE_BYTES = 2048
# Owners take whole pages, which keeps them out of each other's cache lines and prefetches.
OWNER_SHIFT = 12
# A mask is counted in this many chunks at most, of at least this size.
MASK_CHUNKS, MIN_MASK_CHUNK = 64, 1024

_BYTE = Number("uint8")


class Schedule(NamedTuple):
    walk: Callable[[int, int], int]
    address: int
    threads: int
    # The check passes that must succeed first.
    checks: tuple["Schedule", ...]
    words: array  # what `address` points to


class Run(NamedTuple):
    """The part of the loop nest that a stage does for each entry."""

    row: Row
    width: int
    # A loop over rows, if there is one.
    loop: Loop | None

    @property
    def row_bytes(self) -> int:
        return self.width * self.row.indexed.itemsize

    @property
    def steps(self) -> Loop:
        """The loop that tasks may split: over the rows, or else along the only one."""
        dense = 0 if self.row.splat else self.row.dense.itemsize
        return self.loop or Loop(self.width, self.row.indexed.itemsize, dense)


def mask_chunks(problem: Problem) -> int:
    size = _size(list(problem.entries))
    return _ceil(size, mask_chunk(size))


def mask_chunk(size: int) -> int:
    return max(MIN_MASK_CHUNK, _ceil(size, MASK_CHUNKS * GROUP) * GROUP)


@lru_cache(maxsize=1024)
def schedule(problem: Problem, allowed_threads: int) -> Schedule:
    entries, outer = list(problem.entries), list(problem.slices)
    run = _choose_run(problem, outer, _size(entries))
    if not problem.axes and not problem.masked and not entries:
        # A plain copy. Its loops cost less as entries, the one nearest in memory innermost.
        entries, outer = sorted(outer, key=_nearness, reverse=True), []
    count, points = _size(entries), _size(outer)
    reach = sum(abs(axis.stride) * axis.size for axis in problem.axes)
    reach += sum(abs(loop.indexed) * loop.extent for loop in entries)
    sweeps = _sweeps(problem, run)
    units = count * points * (run.loop.extent if run.loop else 1)
    threads = threads_for(units * _unit_cost(problem, run, reach, sweeps), allowed_threads)
    if problem.aliased:
        threads = 1

    tile = MAX_TILE if count <= MAX_TILE and not problem.masked else TILE
    # Outer loops with wider strides than the index's visit separate slabs of x.
    slabs = _size([loop for loop in outer if abs(loop.indexed) >= reach])
    tasks = _split(problem, run, entries, points, slabs, tile, threads)
    threads = min(threads, tasks.total)

    apply = sweep = distance = ahead = 0
    if sweeps:
        sweep = sweeper(problem.op, run.row_bytes, not problem.selected_stride).address
    elif problem.op != CHECK:
        specialise = units >= SPECIALISE_FROM
        if specialise and (problem.axes or problem.masked) and problem.op != LOCATE:
            distance, ahead = _lookahead(run, reach, count, outer, slabs)
        apply = rows(_row_for(run, specialise), bool(run.loop), bool(distance or ahead)).address

    filters = tasks.owners > 1 or (problem.bounds.mode == "drop" and bool(problem.axes))
    steps = run.steps
    arrays = len(problem.axes) + problem.masked
    entries = [Loop(1, 0, 0)] * (2 - len(entries)) + entries
    outer = outer or [Loop(1, 0, 0)]
    program = Program(
        tasks=tasks.total,
        batch=max(1, tasks.total // (threads * CLAIMS)) if threads > 1 else tasks.total,
        outer=points,
        outer_chunk=tasks.outer_chunk,
        entries=count,
        entry_parts=_ceil(count, tasks.entry_chunk),
        entry_chunk=tasks.entry_chunk,
        run=steps.extent,
        run_parts=steps.extent // tasks.run_chunk,
        run_chunk=tasks.run_chunk,
        indexed_step=steps.indexed,
        dense_step=steps.dense,
        width=run.width,
        owners=tasks.owners,
        owner_shift=OWNER_SHIFT,
        tile=tile,
        distance=distance,
        ahead=ahead,
        selected_stride=problem.selected_stride,
        apply=apply,
        keep=keeper().address if filters else 0,
        sweep=sweep,
        axes=len(problem.axes),
        entry_loops=len(entries),
        outer_loops=len(outer),
    )
    words = array("q", program)
    mode, wraps = problem.bounds
    for dtype, size, stride in problem.axes:
        words.extend(Axis(resolver(Number.of(dtype), mode).address, size, stride, size * wraps))
    for loop in entries:
        words.extend(loop[:3] + (loop.index or (0,) * arrays))
    for loop in outer:
        words.extend(loop[:3])

    # A tile is checked before it is applied, so an index that fits in one needs no other pass.
    one_tile = count <= min(tile, tasks.entry_chunk) and len(problem.entries) <= 2
    checks = () if one_tile else tuple([schedule(c, allowed_threads) for c in problem.checks])
    masked = mask_counter if problem.op == CHECK else mask_walker
    walk = (masked if problem.masked else walker)().call
    return Schedule(walk, words.buffer_info()[0], threads, checks, words)


def _choose_run(problem: Problem, slices: list[Loop], entries: int) -> Run:
    """Take the run's loops out of `slices`."""
    op = problem.op
    x_size, v_size = problem.indexed_dtype.itemsize, problem.dense_dtype.itemsize
    moves = op in (GATHER, SCATTER)
    width, splat = 1, False
    if slices and slices[-1].indexed == x_size and op != LOCATE:
        dense = slices[-1].dense
        splat = not dense and (not moves or x_size in (1, 2, 4, 8))
        if splat or dense == v_size:
            width = slices.pop().extent
    if problem.compute is not None:
        kinds = problem.indexed_dtype, problem.dense_dtype, problem.compute
        x_type, v_type, compute = map(Number.of, kinds)
    elif not moves:
        x_type = v_type = compute = Number.of(problem.dense_dtype)
    elif splat:
        x_type = v_type = compute = Number(f"uint{8 * x_size}")
    else:
        x_type = v_type = compute = _BYTE
        width *= x_size

    loop = None
    if slices and width * x_type.itemsize < LINE:
        # A narrow row shares its cache lines with its neighbours along some loop. Run that loop
        # innermost, unless the entries are nearer; and any long loop, if entries are few.
        nearest = min(slices, key=_nearness)
        strides = [abs(a.stride) for a in problem.axes] + [_nearness(e) for e in problem.entries]
        strides += [abs(problem.selected_stride)] * problem.masked
        if nearest.extent >= 4 and _nearness(nearest) < min(
            filter(None, strides), default=math.inf
        ):
            loop = nearest
        elif entries < 16 and (longest := max(slices)).extent > entries:
            loop = longest
        if loop:
            slices.remove(loop)
    return Run(Row(op, x_type, v_type, compute, 0, splat), width, loop)


def _row_for(run: Run, specialise: bool) -> Row:
    """Compile the width in for single elements, and for narrow rows when there are many."""
    element = run.width == 1 or (run.row.indexed is _BYTE and run.width in (2, 4, 8))
    fixed = element or (specialise and run.row_bytes <= LINE)
    return run.row._replace(width=run.width) if fixed else run.row


def _sweeps(problem: Problem, run: Run) -> bool:
    if not (problem.masked and problem.entries and problem.op in (GATHER, SCATTER)):
        return False
    size, inner = run.row_bytes, problem.entries[-1]
    adjacent = inner.indexed == size and inner.index == (1,) and inner.extent >= GROUP
    plain = not run.loop and not run.row.splat and problem.selected_stride in (0, size)
    return adjacent and plain and can_sweep(size)


def _unit_cost(problem: Problem, run: Run, reach: int, sweeps: bool) -> float:
    """A rough time for one row, in nanoseconds. It only decides how many threads to wake."""
    if problem.op == CHECK:
        return 0.02 if problem.masked else 0.25
    streaming = run.row_bytes / 20
    if sweeps:
        return streaming
    misses = problem.axes and reach > 8 * CACHED_BYTES
    return streaming + (2.0 if misses else 0.5)


def _lookahead(run: Run, reach: int, count: int, outer: list[Loop], slabs: int) -> tuple[int, int]:
    """How many entries, or how many bytes, ahead of its work a stage prefetches."""
    if reach > CACHED_BYTES:
        lines = _ceil(min(run.row_bytes, PREFETCHED_BYTES), LINE)
        return max(1, LINES_AHEAD // (lines * (run.loop.extent if run.loop else 1))), 0
    if slabs > 1 and reach * slabs > CACHED_BYTES and not run.loop:
        # The same entries of the next slab.
        return 0, [loop for loop in outer if abs(loop.indexed) >= reach][-1].indexed
    return 0, 0


class Tasks(NamedTuple):
    total: int
    outer_chunk: int
    entry_chunk: int
    run_chunk: int
    owners: int


def _split(
    problem: Problem,
    run: Run,
    entries: list[Loop],
    points: int,
    slabs: int,
    tile: int,
    threads: int,
) -> Tasks:
    """Cut the work first to suit the cache, then further until each thread has several tasks."""
    count, steps = _size(entries), run.steps
    wanted = threads * CLAIMS if threads > 1 else 1
    # With several tiles, finish one slab before the next.
    outer_chunk = points // slabs if count > tile else points
    entry_chunk = mask_chunk(count) if problem.masked else count
    run_chunk = steps.extent
    if run.loop and count > 1 and max(abs(steps.indexed), abs(steps.dense)) > 2 * run.row_bytes:
        run_chunk = min(run_chunk, STRIDED_CHUNK)

    def made() -> int:
        return _ceil(points, outer_chunk) * _ceil(count, entry_chunk) * (steps.extent // run_chunk)

    owners = 1
    if made() < wanted:
        outer_chunk = min(outer_chunk, _ceil(slabs, wanted) * (points // slabs))
    if made() < wanted and not problem.masked:
        unit = _independent_entries(problem, entries)
        entry_chunk = _ceil(count // unit, _ceil(wanted, made())) * unit
    if made() < wanted and (run.loop or run.row_bytes > LINE):
        shortest = _ceil(RUN_PIECE_BYTES, max(1, abs(steps.indexed)))
        piece = _ceil(steps.extent, _ceil(wanted, made()) * LINE) * LINE
        run_chunk = min(run_chunk, max(shortest, piece))
    if made() < threads and problem.axes:
        owners = threads // made()
    return Tasks(made() * owners, outer_chunk, entry_chunk, run_chunk, owners)


def _independent_entries(problem: Problem, entries: list[Loop]) -> int:
    """Threads may take the entries in blocks of this many, in any order."""
    if problem.op in READS or not problem.axes:
        return 1
    if problem.op == SCATTER and not any(loop.dense for loop in entries):
        return 1  # duplicates write the same bytes
    colliding = next((k for k, loop in enumerate(entries) if not loop.indexed), len(entries))
    return _size(entries[colliding:])


def _nearness(loop: Loop) -> int:
    """The smaller of a loop's strides, a broadcast one aside."""
    return min(abs(loop.indexed) or abs(loop.dense), abs(loop.dense) or abs(loop.indexed))


def _size(loops: list[Loop]) -> int:
    return math.prod([loop.extent for loop in loops])


def _ceil(a: int, b: int) -> int:
    return -(-a // b)
