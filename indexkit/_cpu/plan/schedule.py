"""Write the programs for a problem."""

from array import array
from functools import lru_cache
from typing import NamedTuple

from ..._lowering.ops import CHECK
from ..._lowering.problem import CACHE_SIZE, Loop, Problem
from ..._numerics.number import Number
from ..compiler import Kernel
from ..emit.intrinsics import WORD
from ..emit.offsets import Axis
from ..kernels.mask import mask_walker
from ..kernels.offsets import keeper, resolver
from ..kernels.program import INDEX, LISTED_TILE, MAX_TILE, Program
from ..kernels.visit import visitor
from ..kernels.walk import walker
from ..threads import STEP_BYTES
from .lists import list_tile, listed_loops
from .nest import Nest, arrange, ceil_div
from .replicas import Replica, replica_for
from .stages import Stage, choose_stage
from .tasks import CLAIMS, Tasks, in_parts, mask_chunk, split, useful_threads

_NO_LOOP = Loop(1, 0, 0)


class Walk(NamedTuple):
    kernel: Kernel
    threads: int
    program: Program
    # The program and its tables, and the lists that it points to.
    words: array
    lists: array | None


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
    private = replica.spacing if replica else 0
    if private:
        tasks = in_parts(nest, ceil_div(nest.length, threads), threads)
    else:
        tasks = split(nest, threads)
    walk = _walk(nest, tasks, choose_stage(nest, tasks.shards, tasks.stretch_chunk), private)
    # A tile is checked before it is applied, so an index that fits in one needs no other pass.
    fits = nest.length <= min(walk.program.tile, tasks.entry_chunk) and len(nest.entries) <= 2
    safe = replica or (fits and not walk.program.direct)
    scattered = tasks.shards > 1 and nest.is_narrow and not nest.stretch.loop
    checks = [] if safe else [schedule(check, allowed, worth).walk for check in problem.checks]
    return Schedule(walk, tuple(checks), replica, scattered)


def _walk(nest: Nest, tasks: Tasks, stage: Stage, private: int) -> Walk:
    problem, stretch, steps = nest.problem, nest.stretch, nest.stretch.steps
    entries, lists, tile = nest.entries, None, MAX_TILE
    if count := listed_loops(nest):
        entries, lists = list_tile(entries, count)
        tile = LISTED_TILE
    entries = [_NO_LOOP] * (2 - len(entries)) + entries
    outer = nest.outer or [_NO_LOOP]

    # An interrupt is heard only between tiles.
    step_bytes = stretch.row_bytes * stretch.rows // steps.extent
    longest = ceil_div(STEP_BYTES, step_bytes * tasks.stretch_chunk)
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
        tile=min(longest, nest.length if stage.direct else tile),
        selected_stride=problem.selected_stride,
        tally_chunk=mask_chunk(nest.length),
        index_step=entries[-1].index[0] if stage.direct else WORD,
        place_step=entries[-1].dense,
        private=private,
        lists=lists.buffer_info()[0] if lists else 0,
        visit=visitor().address if nest.outer else stage.apply,
        keep=keeper().address if filters else 0,
        axes=len(problem.axes),
        entry_loops=len(entries),
        entry_columns=INDEX + len(problem.axes) + problem.masked,
        outer_loops=len(outer),
        **stage._asdict(),
    )

    words = array("q", program)
    mode = "check" if problem.op is CHECK else problem.bounds.mode
    for dtype, size, stride in problem.axes:
        resolve = 0 if stage.direct else resolver(Number.of(dtype), mode, bool(lists)).address
        words.extend(Axis(resolve, size, stride, size * problem.bounds.wrap_negative))
    for loop in entries:
        words.extend(loop[:3] + (loop.index or (0,) * (program.entry_columns - INDEX)))
    for loop in outer:
        words.extend(loop[:3])
    return Walk((mask_walker if problem.masked else walker)(), tasks.threads, program, words, lists)
