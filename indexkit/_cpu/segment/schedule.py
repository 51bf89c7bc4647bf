"""Choose the walk of a fold, and cut it into tasks."""

from typing import NamedTuple

from ..._numerics.folds import At
from ..._numerics.rules import Split
from ..._settings import get_num_threads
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
# Of a vector along a run: few enough terms for short runs. Long ones take several, as a step waits
# for the last.
_ALONG_BYTES = 32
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


class Schedule(NamedTuple):
    """It holds for other extents too, if they and these are one block."""

    driver: Kernel
    launches: list[Tasks]
    threads: int


class Scheduler:
    """`size` and `rows` count what the two ends pick among."""

    def __init__(self, plan: Plan, edges: int, block: int, size: int, rows: int) -> None:
        self._plan, self._edges, self._block, self._size = plan, edges, block, size
        far = (At.OTHER,) if rows * plan.edge_bytes > _CACHED_BYTES else ()
        self._variant = plan.variant._replace(far=far) if far else plan.variant
        # A rough time in nanoseconds. It only decides how many threads to wake.
        work = max(plan.edge_bytes, plan.batches * plan.record * plan.width // plan.variant.span)
        self._threads = threads_for(edges * (plan.batches + work / 30), get_num_threads())
        wanted = self._threads * _TASKS_PER_THREAD if self._threads > 1 else 1
        most_bytes = _REREAD_BYTES if plan.rereads else STEP_BYTES
        self._wanted = max(wanted, edges * plan.edge_bytes // most_bytes)

    def schedule(self, has_runs: bool) -> Schedule:
        plan, fold = self._plan, self._variant.fold
        if has_runs and fold.finish:
            return self._by_runs()
        own_bytes = plan.record if fold.finish else plan.edge_bytes * len(fold.inputs)
        if not has_runs and self._size * own_bytes > _CACHED_BYTES:
            self._variant = self._variant._replace(far=(*self._variant.far, At.OWN))
        return self._by_table() if fold.finish else self._by_map()

    def _by_runs(self) -> Schedule:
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
        cutting = strip, -(-plan.batches // bundles), parts
        if not abreast:
            size = _ALONG_BYTES * (ABREAST if edges >= ABREAST * _LONG_RUN * runs else 1)
            lanes = size // fold.start[0].itemsize if along else 0
            walk = walks.run_stage(variant, self._block < edges, lanes).address
            return Schedule(driver("runs"), [self._tasks(*cutting, walk)], self._threads)
        stages = walks.abreast_stage(variant).address, walks.keeper_stage(variant, True).address
        tasks = self._tasks(*cutting, *stages, plan.record)
        return Schedule(driver("abreast"), [tasks], self._threads)

    def _by_map(self) -> Schedule:
        plan, edges, variant = self._plan, self._edges, self._variant
        rereads_result = variant.fold.adds or variant.fold.in_place
        strip = plan.width if rereads_result else min(plan.width, _MAP_STRIP)
        units = plan.batches * -(-plan.width // strip)
        bundles = 1 if plan.rereads else min(units, self._wanted)
        parts = min(edges, -(-self._wanted // bundles))
        tasks = self._tasks(strip, -(-units // bundles), parts, walks.map_stage(variant).address)
        return Schedule(driver("map"), [tasks], self._threads)

    def _by_table(self) -> Schedule:
        plan, variant, edges, block = self._plan, self._variant, self._edges, self._block
        fold, threads = variant.fold, self._threads
        units = plan.batches * (-(-plan.width // variant.span) if fold.start else 1)
        copies = min(threads, edges // (_PLACES_PER_COPY * self._size))
        parts = blocks = -(-edges // block)
        if fold.split is Split.ANYWHERE and units == 1 and copies > 1:
            parts = copies
        elif blocks == 1 and units < threads and plan.width >= 2 * _LEAST_STRIP:
            # Threads can then share only the columns.
            pieces = max(variant.pieces * units // threads, _LEAST_STRIP // variant.lanes, 1)
            variant = variant._replace(pieces=min(pieces, variant.pieces))
        strip, record = variant.span if fold.start else plan.width, record_bytes(variant)
        units = plan.batches * -(-plan.width // strip)
        threads = min(threads, parts if parts > 1 else units)
        stages = walks.table_stage(variant).address, walks.keeper_stage(variant, parts > 1).address
        tasks = self._tasks(strip, -(-units // self._wanted), parts, *stages, record)
        if blocks == 1:
            # A lone column's states can lie in its result, to be finished in place.
            is_lone = parts * units * plan.width * len(fold.results) == 1 and plan.is_dense[-1]
            in_result = is_lone and record == variant.arrays[-1].number.itemsize
            tables = 0 if in_result else max(threads, parts)
            return Schedule(driver("table"), [tasks._replace(tables=tables)], threads)
        wave = min(blocks, threads * max(1, _WAVE_BYTES // (threads * self._size * record)))
        tasks = tasks._replace(tables=wave + (wave < blocks))
        launches = [
            tasks._replace(
                first_unit=unit, end_unit=unit + 1, parts=min(wave, blocks - k), first_block=k
            )
            for unit in range(units)
            for k in range(0, blocks, wave)
        ]
        return Schedule(driver("table"), launches, threads)

    def _tasks(self, strip: int, per_task: int, *rest: int) -> Tasks:
        """`rest` is from `parts` on."""
        plan = self._plan
        strips, arrays = -(-plan.width // strip), len(plan.variant.arrays)
        units = 0, plan.batches * strips
        return Tasks(*units, per_task, strips, strip, arrays, plan.rank, *rest)
