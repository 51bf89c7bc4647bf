"""Write the program for a problem."""

from array import array
from functools import lru_cache
from typing import NamedTuple

from ..._lowering.ops import CHECK
from ..._lowering.problem import Loop, Problem
from ..._numerics.number import Number
from ..compiler import Kernel
from ..kernels.mask import mask_counter, mask_walker
from ..kernels.offsets import keeper, resolver
from ..kernels.program import INDEX, MAX_TILE, Axis, Program
from ..kernels.walk import outer_visitor, walker
from ..threads import STEP_BYTES
from .nest import Nest, arrange, ceil_div
from .replicas import Replica, replica_for
from .stages import Stage, choose_stage
from .tasks import CLAIMS, Tasks, mask_chunk, split, split_privately, useful_threads

# Entries in an ordinary tile: enough to hide the start of its prefetching, and still in L1.
TILE = 2048
# Shards take whole pages, which keeps them out of each other's cache lines and prefetches.
SHARD_SHIFT = 12

_NO_LOOP = Loop(1, 0, 0)


class Schedule(NamedTuple):
    walk: Kernel
    address: int
    threads: int
    # What keeps x safe from a bad index: check passes, or copies of a small x.
    checks: tuple["Schedule", ...]
    replica: Replica | None
    program: Program
    words: array  # what `address` points to


@lru_cache(maxsize=1024)
def schedule(problem: Problem, allowed_threads: int) -> Schedule:
    nest = arrange(problem)
    threads = useful_threads(nest, allowed_threads)
    replica = replica_for(nest, threads)
    tile = MAX_TILE if nest.length <= MAX_TILE else TILE
    private = replica.spacing if replica else 0
    tasks = split_privately(nest, threads) if private else split(nest, tile, threads)
    stage = choose_stage(nest, tasks.shards)
    # An interrupt is heard only between tiles.
    step_bytes = nest.stretch.row_bytes * nest.stretch.rows // nest.stretch.steps.extent
    longest = ceil_div(STEP_BYTES, step_bytes * tasks.stretch_chunk)
    tile = min(longest, nest.length if stage.direct else tile)
    program = _program(nest, tasks, stage, tile, private)

    words = array("q", program)
    mode, wraps = problem.bounds
    for dtype, size, stride in problem.axes:
        resolve = 0 if stage.direct else resolver(Number.of(dtype), mode).address
        words.extend(Axis(resolve, size, stride, size * wraps))
    for loop in [_NO_LOOP] * (2 - len(nest.entries)) + nest.entries:
        words.extend(loop[:3] + (loop.index or (0,) * (program.entry_columns - INDEX)))
    for loop in nest.outer:
        words.extend(loop[:3])

    # A tile is checked before it is applied, so an index that fits in one needs no other pass.
    fits = nest.length <= min(tile, tasks.entry_chunk) and len(nest.entries) <= 2
    safe = replica or (fits and not stage.direct)
    checks = () if safe else tuple([schedule(c, allowed_threads) for c in problem.checks])
    masked = mask_counter if problem.op is CHECK else mask_walker
    walk = (masked if problem.masked else walker)()
    return Schedule(walk, words.buffer_info()[0], tasks.threads, checks, replica, program, words)


def _program(nest: Nest, tasks: Tasks, stage: Stage, tile: int, private: int) -> Program:
    problem, steps = nest.problem, nest.stretch.steps
    filters = tasks.shards > 1 or (problem.bounds.mode == "drop" and problem.axes)
    claims = tasks.threads * CLAIMS if tasks.threads > 1 else 1
    return Program(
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
        width=nest.stretch.width,
        shards=tasks.shards,
        shard_shift=SHARD_SHIFT,
        tile=tile,
        distance=stage.distance,
        streams=stage.streams,
        slab_offset=stage.slab_offset,
        slab_bytes=stage.slab_bytes,
        selected_stride=problem.selected_stride,
        tally_chunk=mask_chunk(nest.length),
        direct=stage.direct,
        private=private,
        visit=outer_visitor().address if nest.outer else stage.apply,
        apply=stage.apply,
        keep=keeper().address if filters else 0,
        axes=len(problem.axes),
        entry_loops=max(2, len(nest.entries)),
        entry_columns=INDEX + len(problem.axes) + problem.masked,
        outer_loops=len(nest.outer),
    )
