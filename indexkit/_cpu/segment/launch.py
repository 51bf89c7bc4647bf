"""Give a fold's plan the sizes and addresses of its arrays, and share it between threads."""

import ctypes
import math
from array import array
from bisect import bisect_left
from functools import cache
from typing import Any

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import Buffer
from ..._lowering.problem import Folding, Groups, Picks
from ..._numerics.folds import At
from ..._numerics.number import INT64
from ..._numerics.rules import Split
from ..._settings import get_num_threads
from ..emit.vectors import VECTOR_BYTES
from ..threads import STEP_BYTES, share, threads_for
from . import walks
from .block import fields_of
from .drivers import MOST_ABREAST_BYTES, MOST_ARRAYS, Tasks, driver
from .job import ABREAST, DROP, MODES, End, Job, Place, Variant
from .plan import Plan, plan_for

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
_PAGE = 4096
_OFFSETS = np.dtype(np.int64)
_POINTERS: dict[int, Any] = {4: ctypes.POINTER(ctypes.c_int32), 8: ctypes.POINTER(ctypes.c_int64)}


def fold(folding: Folding) -> bool:
    _, edges, features, block, own, other, inputs, extras, results = folding
    arrays, groups = inputs + extras + results, own if type(own) is Groups else None
    assert len(arrays) <= MOST_ARRAYS
    dtypes = groups.keys.dtype if groups else _dtype(own), other and _dtype(other)
    plan = plan_for(folding.fold, features, folding.layouts, folding.places, *dtypes, bool(groups))
    starts = groups.starts if groups else own if type(own) is Buffer else None
    if groups:
        edges = _elements(groups.starts)[groups.length]
    listed = (groups.keys.address, groups.order.address) if groups else (0, 0)
    job = Job(0, 0, plan.width, edges - 1, edges, block, starts.address if starts else 0, *listed)
    ends, places = (end_words(own), end_words(other)), plan.places.copy()
    places[:: len(Place._fields)] = [a.address for a in arrays]
    launch = _Launch(plan, array("q", (*job, *ends[0], *ends[1], *places)), edges)

    far = (At.OTHER,) if ends[1].size * plan.edge_bytes > _CACHED_BYTES else ()
    if starts and folding.fold.finish:
        runs = groups.length if groups else ends[0].size
        return launch.by_runs(_with_far(plan.variant, far), _elements(starts), runs, block, arrays)
    own_bytes = plan.record if folding.fold.finish else plan.edge_bytes * len(inputs)
    if not starts and ends[0].size * own_bytes > _CACHED_BYTES:
        far += (At.OWN,)
    if folding.fold.finish:
        return launch.by_table(_with_far(plan.variant, far), ends[0].size, block, results[0])
    return launch.by_map(_with_far(plan.variant, far))


class _Launch:
    def __init__(self, plan: Plan, job: array, edges: int) -> None:
        self._plan, self._job, self._edges = plan, job, edges
        # A rough time in nanoseconds. It only decides how many threads to wake.
        work = max(plan.edge_bytes, plan.batches * plan.record * plan.width // plan.variant.span)
        self._threads = threads_for(edges * (plan.batches / 2 + work / 30), get_num_threads())
        wanted = self._threads * _TASKS_PER_THREAD if self._threads > 1 else 1
        most_bytes = _REREAD_BYTES if plan.rereads else STEP_BYTES
        self._wanted = max(wanted, edges * plan.edge_bytes // most_bytes)

    def by_runs(
        self, variant: Variant, starts: Any, runs: int, block: int, arrays: tuple[Buffer, ...]
    ) -> bool:
        plan, fold, edges = self._plan, variant.fold, self._edges
        in_order = plan.width == 1 and not (variant.other or variant.grouped)
        in_order = in_order and bool(fold.inputs) and At.OWN not in fold.inputs
        along = in_order and bool(fold.is_settled) and len(fold.inputs) == 1
        along = along and arrays[0].strides[0] == arrays[0].dtype.itemsize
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
            walk = walks.run_stage(variant, block < edges, along).address
            return self._share("runs", strip, per_task, cuts, walk)
        stages = walks.abreast_stage(variant).address, walks.keeper_stage(variant, True).address
        return self._share("abreast", strip, per_task, cuts, *stages, plan.record)

    def by_map(self, variant: Variant) -> bool:
        plan, edges = self._plan, self._edges
        strip = plan.width if variant.fold.adds else min(plan.width, _MAP_STRIP)
        units = plan.batches * -(-plan.width // strip)
        bundles = 1 if plan.rereads else min(units, self._wanted)
        parts = min(edges, -(-self._wanted // bundles))
        cuts = [edges * k // parts for k in range(parts + 1)]
        return self._share(
            "map", strip, -(-units // bundles), cuts, walks.map_stage(variant).address
        )

    def by_table(self, variant: Variant, size: int, block: int, result: Buffer) -> bool:
        plan, fold, edges = self._plan, variant.fold, self._edges
        strip = variant.span if fold.start else plan.width
        units = plan.batches * -(-plan.width // strip)
        if fold.split is Split.ANYWHERE and units == 1:
            block = -(-edges // max(1, min(self._threads, edges // (_PLACES_PER_COPY * size))))
        cuts, spacing = [*range(0, edges, block), edges], -(-size * plan.record // _PAGE) * _PAGE
        parts = len(cuts) - 1
        self._threads = threads = min(self._threads, parts if parts > 1 else units)
        stages = walks.table_stage(variant).address, walks.keeper_stage(variant, parts > 1).address
        wave = min(parts, threads * max(1, _WAVE_BYTES // (threads * spacing)))
        if units * parts == 1 and _holds_states(result, variant, plan.record):
            tables = result.address
        else:
            count = threads if parts == 1 else wave + (wave < parts)
            memory = host.allocate((count * spacing + VECTOR_BYTES,), np.dtype(np.uint8))
            tables = -(-host.address_of(memory) // VECTOR_BYTES) * VECTOR_BYTES
        keeping = *stages, plan.record, tables, spacing
        if parts == 1:
            return self._share("table", strip, -(-units // self._wanted), cuts, *keeping)
        return all(
            self._share("table", strip, 1, cuts[k : k + wave + 1], *keeping, k > 0, last, unit=unit)
            for unit in range(units)
            for k in range(0, parts, wave)
            for last in [k + wave >= parts]
        )

    def _share(
        self, way: str, strip: int, per_task: int, cuts: list[int], *rest: int, unit: int = -1
    ) -> bool:
        """Run all the units, or just one."""
        plan, parts = self._plan, array("q", cuts)
        strips = -(-plan.width // strip)
        units = (0, plan.batches * strips) if unit < 0 else (unit, unit + 1)
        loops = len(plan.variant.arrays), _at(plan.loops), plan.rank
        tasks = Tasks(
            0, 0, *units, per_task, strips, strip, *loops, len(cuts) - 1, _at(parts), *rest
        )
        task_words = array("q", tasks)
        return not share(driver(way), _at(task_words), _at(self._job), self._threads)


def _holds_states(result: Buffer, variant: Variant, record: int) -> bool:
    """Whether a lone column's states can lie in its result, to be finished in place."""
    fields = fields_of(variant) + (INT64,) * variant.fold.counts
    is_lone = math.prod(result.shape[1:]) == 1 and len(variant.fold.results) == 1
    return is_lone and result.strides[0] == record == result.dtype.itemsize and len(fields) == 1


@cache
def _with_far(variant: Variant, far: tuple[At, ...]) -> Variant:
    return variant._replace(far=far)


def _dtype(end: Any) -> np.dtype:
    return end.array.dtype if type(end) is Picks else _OFFSETS


def end_words(end: Picks | Buffer | Groups | None) -> End:
    if isinstance(end, Picks):
        (mode, wraps), picks = end.bounds, end.array
        return End(picks.address, picks.strides[0], end.size, MODES.index(mode), wraps, 0)
    if isinstance(end, Buffer):
        return End(0, _OFFSETS.itemsize, end.shape[0] - 1, DROP, 0, end.address)
    return End(0, 0, 0, 0, 0, 0)


def _elements(integers: Buffer) -> Any:
    return ctypes.cast(integers.address, _POINTERS[integers.dtype.itemsize])


def _at(words: array) -> int:
    return words.buffer_info()[0]
