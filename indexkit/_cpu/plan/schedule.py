"""Write the programs for a problem."""

from array import array
from functools import lru_cache
from typing import NamedTuple

from ..._lowering.ops import CHECK
from ..._lowering.problem import CACHE_SIZE, Loop, Problem
from ..._numerics.number import Number
from ..compiler import Kernel
from ..emit.intrinsics import WORD
from ..kernels.mask import mask_counter, mask_walker
from ..kernels.offsets import keeper, resolver
from ..kernels.program import INDEX, LISTED_TILE, MAX_TILE, Axis, Program
from ..kernels.visit import spreader, visitor
from ..kernels.walk import walker
from ..threads import STEP_BYTES
from .lists import list_tile, listed_loops, lists_of
from .nest import Nest, arrange, ceil_div
from .replicas import Replica, replica_for
from .stages import Stage, choose_stage
from .stretch import size_of
from .tasks import CLAIMS, Tasks, in_parts, mask_chunk, shard_shift, split, useful_threads

# Entries in an ordinary tile: enough to hide the start of its prefetching, and still in L1.
TILE = 2048
# A write of wide rows this large takes some twenty times as long as sampling its index.
_WORTH_A_SAMPLE_BYTES = 16 << 20

_NO_LOOP = Loop(1, 0, 0)


class Walk(NamedTuple):
    kernel: Kernel
    threads: int
    program: Program
    # The program and its tables, and then whatever they point to.
    words: array
    kept: tuple[array, ...]


class Schedule(NamedTuple):
    walk: Walk
    # What keeps x safe from a bad index: check passes, or copies of a small x.
    checks: tuple[Walk, ...]
    replica: Replica | None
    # Whether another plan would do better if neighbouring entries hit neighbouring places.
    assumes_scattered: bool


@lru_cache(maxsize=CACHE_SIZE)
def schedule(problem: Problem, allowed: int, worth: int, clustered: bool = False) -> Schedule:
    """For at most `allowed` threads, each of which must have `worth` nanoseconds of work."""
    nest = arrange(problem)._replace(clustered=clustered)
    threads = useful_threads(nest, allowed, worth)
    replica = replica_for(nest, threads)
    tile = MAX_TILE if nest.length <= MAX_TILE else TILE
    private = replica.spacing if replica else 0
    if private:
        tasks = in_parts(nest, ceil_div(nest.length, threads), threads)
    else:
        tasks = split(nest, tile, threads)
    walk = _walk(nest, tasks, choose_stage(nest, tasks.shards), tile, private)
    # A tile is checked before it is applied, so an index that fits in one needs no other pass.
    fits = nest.length <= min(walk.program.tile, tasks.entry_chunk) and len(nest.entries) <= 2
    safe = replica or (fits and not walk.program.direct)
    long = nest.is_narrow or nest.rows * nest.stretch.row_bytes > _WORTH_A_SAMPLE_BYTES
    scattered = tasks.shards > 1 and long and not nest.stretch.loop
    checks = [] if safe else [schedule(check, allowed, worth).walk for check in problem.checks]
    return Schedule(walk, tuple(checks), replica, scattered)


def _walk(nest: Nest, tasks: Tasks, stage: Stage, tile: int, private: int) -> Walk:
    problem, stretch, steps = nest.problem, nest.stretch, nest.stretch.steps
    entries, lists = nest.entries, None
    if count := listed_loops(nest):
        entries, lists = list_tile(entries, count)
        tile = LISTED_TILE
    entries = [_NO_LOOP] * (2 - len(entries)) + entries
    outer, spread = nest.outer or [_NO_LOOP], size_of(nest.spread)
    spread_lists = lists_of(nest.spread) if nest.spread else None

    # An interrupt is heard only between tiles.
    step_bytes = spread * stretch.row_bytes * stretch.rows // steps.extent
    longest = ceil_div(STEP_BYTES, step_bytes * tasks.stretch_chunk)
    visits = nest.outer or stage.streams or stage.lead_bytes
    visit = visitor().address if visits else stage.apply
    filters = tasks.shards > 1 or (problem.bounds.mode == "drop" and problem.axes)
    claims = tasks.threads * CLAIMS if tasks.threads > 1 else 1
    program = Program(
        tasks=tasks.total,
        batch=max(1, tasks.total // claims),
        outer=nest.points,
        outer_chunk=tasks.outer_chunk,
        entries=nest.length,
        entry_parts=ceil_div(nest.length, tasks.entry_chunk),
        entry_chunk=tasks.entry_chunk,
        stretch=steps.extent,
        stretch_parts=steps.extent // tasks.stretch_chunk,
        stretch_chunk=tasks.stretch_chunk,
        indexed_step=steps.indexed,
        dense_step=steps.dense,
        width=stretch.width,
        shards=tasks.shards,
        shard_shift=shard_shift(nest),
        tile=min(longest, nest.length if stage.direct else tile),
        distance=stage.distance,
        lead_bytes=stage.lead_bytes,
        streams=stage.streams,
        slab_offset=stage.slab_offset,
        slab_bytes=stage.slab_bytes,
        selected_stride=problem.selected_stride,
        tally_chunk=mask_chunk(nest.length),
        direct=stage.direct,
        index_step=entries[-1].index[0] if stage.direct else WORD,
        place_step=entries[-1].dense,
        private=private,
        lists=_address(lists),
        spread=spread,
        spread_lists=_address(spread_lists),
        visit=spreader().address if nest.spread else visit,
        onward=visit,
        apply=stage.apply,
        keep=keeper().address if filters else 0,
        axes=len(problem.axes),
        entry_loops=len(entries),
        entry_columns=INDEX + len(problem.axes) + problem.masked,
        outer_loops=len(outer),
    )

    words = array("q", program)
    mode, wraps = problem.bounds
    for dtype, size, stride in problem.axes:
        resolve = 0 if stage.direct else resolver(Number.of(dtype), mode, bool(lists)).address
        words.extend(Axis(resolve, size, stride, size * wraps))
    for loop in entries:
        words.extend(loop[:3] + (loop.index or (0,) * (program.entry_columns - INDEX)))
    for loop in outer:
        words.extend(loop[:3])
    masked = mask_counter if problem.op is CHECK else mask_walker
    kept = tuple([table for table in (lists, spread_lists) if table])
    return Walk((masked if problem.masked else walker)(), tasks.threads, program, words, kept)


def _address(table: array | None) -> int:
    return table.buffer_info()[0] if table else 0
