"""Choose the walk of a fold, and cut it into tasks."""

from array import array
from bisect import bisect_left
from typing import Any, NamedTuple

from ..._numerics.folds import At
from ..._numerics.rules import Split
from ..compiler import Kernel
from ..threads import STEP_BYTES, threads_for
from . import walks
from .block import record_bytes
from .drivers import MOST_ABREAST_BYTES, Tasks, driver
from .job import ABREAST
from .plan import Plan

# Tasks for each thread: enough to even out their speeds and a few long segments.
_TASKS_PER_THREAD = 8
# The terms of a task that walks them once for each head: they should stay in the L2 cache.
_REREAD_BYTES = 1 << 18
# The mean length from which runs repay the change of a lane from one to the next.
_LONG_RUN = 96
# A larger table or array outgrows the L2 cache, so the rows that are picked are prefetched.
_CACHED_BYTES = 1 << 19
# Places for each state, from which another thread repays a table of its own.
_PLACES_PER_COPY = 4
# The tables of the blocks that one launch takes, unless the threads need more.
_WAVE_BYTES = 1 << 21
# Columns of a map's unit: a pause's worth of rows then takes milliseconds at most.
_MAP_STRIP = 1 << 11
# Columns of a table that repay a walk of their own: they read a cache line of singles.
_LEAST_STRIP = 16
_PAGE = 4096


class Launch(NamedTuple):
    driver: Kernel
    tasks: array
    # The tasks point into this.
    cuts: array


class Schedule(NamedTuple):
    launches: list[Launch]
    threads: int
    # Of the tables of states. With none, a walk by a table keeps them in the result.
    table_bytes: int = 0


class Scheduler:
    """`size` and `rows` count what the two ends pick among, and the rest is for `threads_for`."""

    def __init__(
        self, plan: Plan, edges: int, block: int, size: int, rows: int, allowed: int, worth: int
    ) -> None:
        self._plan, self._edges, self._block, self._size = plan, edges, block, size
        far = (At.OTHER,) if rows * plan.edge_bytes > _CACHED_BYTES else ()
        self._variant = plan.variant._replace(far=far) if far else plan.variant
        # A rough time in nanoseconds. It only decides how many threads to wake.
        work = max(plan.edge_bytes, plan.batches * plan.record * plan.width // plan.variant.span)
        self._threads = threads_for(edges * (plan.batches + work / 30), allowed, worth)
        wanted = self._threads * _TASKS_PER_THREAD if self._threads > 1 else 1
        most_bytes = _REREAD_BYTES if plan.rereads else STEP_BYTES
        self._wanted = max(wanted, edges * plan.edge_bytes // most_bytes)

    def schedule(self, starts: Any) -> Schedule:
        """`starts` are those of the runs, if the own end has them."""
        plan, fold = self._plan, self._variant.fold
        if starts and fold.finish:
            return Schedule([self._by_runs(starts)], self._threads)
        own_bytes = plan.record if fold.finish else plan.edge_bytes * len(fold.inputs)
        if not starts and self._size * own_bytes > _CACHED_BYTES:
            self._variant = self._variant._replace(far=(*self._variant.far, At.OWN))
        return self._by_table() if fold.finish else Schedule([self._by_map()], self._threads)

    def _by_runs(self, starts: Any) -> Launch:
        plan, variant, edges, runs = self._plan, self._variant, self._edges, self._size
        fold = variant.fold
        in_order = plan.width == 1 and not (variant.other or variant.grouped)
        in_order = in_order and bool(fold.inputs) and At.OWN not in fold.inputs
        along = in_order and bool(fold.is_settled) and len(fold.inputs) == 1 and plan.is_dense[0]
        abreast = in_order and not along and edges >= _LONG_RUN * runs > _LONG_RUN
        abreast = abreast and fold.split is not Split.NEVER and plan.record <= MOST_ABREAST_BYTES

        bundles = 1 if plan.rereads else min(plan.batches, self._wanted)
        wanted, blocks = -(-self._wanted // bundles), -(-plan.width // variant.span)
        # Threads split spaced columns first, and adjacent ones only if runs are few.
        strips = min(blocks, wanted if variant.by_columns else -(-wanted // runs))
        strip = -(-blocks // strips) * variant.span
        parts = min(-(-wanted // strips) if variant.by_columns else wanted, runs)
        if abreast:
            parts = min(parts, max(self._threads, runs // (ABREAST * _TASKS_PER_THREAD)))
        # Parts of about as many places. Sorted, whatever another thread does to the offsets.
        first, length = starts[0], starts[runs] - starts[0]
        inner = [bisect_left(starts, first + length * k // parts, 0, runs) for k in range(1, parts)]
        cuts, per_task = [0, *sorted(inner), runs], -(-plan.batches // bundles)
        if not abreast:
            walk = walks.run_stage(variant, self._block < edges, along).address
            return self._launch("runs", strip, per_task, cuts, walk)
        stages = walks.abreast_stage(variant).address, walks.keeper_stage(variant, True).address
        return self._launch("abreast", strip, per_task, cuts, *stages, plan.record)

    def _by_map(self) -> Launch:
        plan, edges, variant = self._plan, self._edges, self._variant
        strip = plan.width if variant.fold.adds else min(plan.width, _MAP_STRIP)
        units = plan.batches * -(-plan.width // strip)
        bundles = 1 if plan.rereads else min(units, self._wanted)
        parts = min(edges, -(-self._wanted // bundles))
        cuts, walk = (
            [edges * k // parts for k in range(parts + 1)],
            walks.map_stage(variant).address,
        )
        return self._launch("map", strip, -(-units // bundles), cuts, walk)

    def _by_table(self) -> Schedule:
        plan, variant, edges, block = self._plan, self._variant, self._edges, self._block
        fold, threads = variant.fold, self._threads
        units = plan.batches * (-(-plan.width // variant.span) if fold.start else 1)
        copies = min(threads, edges // (_PLACES_PER_COPY * self._size))
        if fold.split is Split.ANYWHERE and units == 1 and copies > 1:
            block = -(-edges // copies)
        elif block >= edges and units < threads and plan.width >= 2 * _LEAST_STRIP:
            # Threads can then share only the columns.
            pieces = max(variant.pieces * units // threads, _LEAST_STRIP // variant.lanes, 1)
            variant = variant._replace(pieces=min(pieces, variant.pieces))
        strip, record = variant.span if fold.start else plan.width, record_bytes(variant)
        units = plan.batches * -(-plan.width // strip)
        cuts, spacing = [*range(0, edges, block), edges], -(-self._size * record // _PAGE) * _PAGE
        parts = len(cuts) - 1
        threads = min(threads, parts if parts > 1 else units)
        stages = walks.table_stage(variant).address, walks.keeper_stage(variant, parts > 1).address
        keeping = *stages, record, 0, spacing
        if parts == 1:
            # A lone column's states can lie in its result, to be finished in place.
            result = variant.arrays[-1].number
            is_lone = units * plan.width * len(fold.results) == 1 and plan.is_dense[-1]
            launch = self._launch("table", strip, -(-units // self._wanted), cuts, *keeping)
            in_result = is_lone and record == result.itemsize
            return Schedule([launch], threads, 0 if in_result else threads * spacing)
        wave = min(parts, threads * max(1, _WAVE_BYTES // (threads * spacing)))
        launches = [
            self._launch("table", strip, 1, own, *keeping, k > 0, k + wave >= parts, unit=unit)
            for unit in range(units)
            for k in range(0, parts, wave)
            for own in [cuts[k : k + wave + 1]]
        ]
        return Schedule(launches, threads, (wave + (wave < parts)) * spacing)

    def _launch(
        self, way: str, strip: int, per_task: int, cuts: list[int], *rest: int, unit: int = -1
    ) -> Launch:
        """Of all the units, or of just one."""
        plan, parts = self._plan, array("q", cuts)
        strips = -(-plan.width // strip)
        units = (0, plan.batches * strips) if unit < 0 else (unit, unit + 1)
        loops = len(plan.variant.arrays), plan.loops.buffer_info()[0], plan.rank
        cutting = len(cuts) - 1, parts.buffer_info()[0]
        tasks = Tasks(0, 0, *units, per_task, strips, strip, *loops, *cutting, *rest)
        return Launch(driver(way), array("q", tasks), parts)
