"""Give a fold's plan the sizes and addresses of its arrays, and share it between threads."""

import ctypes
from array import array
from typing import Any

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import Buffer
from ..._lowering.problem import Folding, Groups, Picks
from ..._settings import get_num_threads
from ..emit.intrinsics import WORD
from ..emit.vectors import VECTOR_BYTES
from ..threads import share, thread_worth
from .drivers import MOST_ARRAYS, Tasks
from .job import DROP, MODES, OTHER_END, OWN_END, PLACES, End, Job, Place
from .plan import plan_for
from .schedule import Schedule, Scheduler

_BYTE, _OFFSETS = np.dtype(np.uint8), np.dtype(np.int64)
_POINTERS: dict[int, Any] = {4: ctypes.POINTER(ctypes.c_int32), 8: ctypes.POINTER(ctypes.c_int64)}
_LAST, _EDGES, _BLOCK = map(Job._fields.index, ("last", "edges", "block"))
_ADDRESS, _SIZE, _LISTED = map(End._fields.index, ("address", "size", "offsets"))
_OWN, _OTHER, _TABLES = OWN_END // WORD, OTHER_END // WORD, Tasks._fields.index("tables")
_ADDRESSES = slice(PLACES // WORD, None, len(Place._fields))


def fold(folding: Folding) -> bool:
    _, edges, _, block, own, other, inputs, extras, results = folding
    launcher, addresses = Launcher(folding), [a.address for a in inputs + extras + results]
    if type(own) is Groups:
        edges = _elements(own.starts.address, own.starts.dtype)[own.length]
    return launcher(edges, block, *_where(own), *_where(other), addresses)


class Launcher:
    """The engine's `bind_fold`. It keeps the last extents' schedule, as they often come again."""

    def __init__(self, folding: Folding) -> None:
        own, other, layouts = folding.own, folding.other, folding.layouts
        assert len(layouts) <= MOST_ARRAYS
        self._dtype, self._has_runs = _dtype(own), type(own) is not Picks
        ends = self._dtype, other and _dtype(other), type(own) is Groups
        self._plan = plan = plan_for(folding.fold, folding.features, layouts, folding.places, *ends)
        job = Job(0, 0, plan.width, 0, 0, 0, own.order.address if type(own) is Groups else 0)
        self._job = array("q", (*job, *end_words(own), *end_words(other), *plan.places))
        self._own_at = _OWN + (_LISTED if self._has_runs else _ADDRESS)
        self._other_at = _OTHER + (_LISTED if type(other) is Buffer else _ADDRESS)
        self._last: tuple[Any, Schedule] = None, Schedule([], 1)

    def __call__(
        self,
        edges: int,
        block: int,
        own: int,
        size: int,
        other: int,
        rows: int,
        addresses: list[int],
    ) -> bool:
        job = self._job[:]
        job[_LAST], job[_EDGES], job[_BLOCK] = edges - 1, edges, block
        job[self._own_at], job[_OWN + _SIZE] = own, size
        job[self._other_at], job[_OTHER + _SIZE] = other, rows
        job[_ADDRESSES] = array("q", addresses)
        threads, (known, schedule) = get_num_threads(), self._last
        extents = edges, block, size, rows, threads, thread_worth(threads)
        if extents != known:
            starts = _elements(own, self._dtype) if self._has_runs else None
            schedule = Scheduler(self._plan, *extents).schedule(starts)
            self._last = extents, schedule
        tables = addresses[-1]
        if schedule.table_bytes:
            memory = host.allocate((schedule.table_bytes + VECTOR_BYTES,), _BYTE)
            tables = -(-host.address_of(memory) // VECTOR_BYTES) * VECTOR_BYTES
        for kernel, words, _ in schedule.launches:
            tasks = words[:]
            tasks[_TABLES] = tables
            if share(kernel, tasks.buffer_info()[0], job.buffer_info()[0], schedule.threads):
                return False
        return True


def end_words(end: Picks | Buffer | Groups | None) -> End:
    if isinstance(end, Picks):
        (mode, wraps), picks = end.bounds, end.array
        return End(picks.address, picks.strides[0], end.size, MODES.index(mode), wraps, 0)
    keys = end.keys.address if isinstance(end, Groups) else 0
    address, size = _where(end)
    return End(keys, _OFFSETS.itemsize, size, DROP, 0, address)


def _where(end: Picks | Buffer | Groups | None) -> tuple[int, int]:
    """The address of the picks or the runs' starts, and how many rows or runs there are."""
    if isinstance(end, Picks):
        return end.array.address, end.size
    if isinstance(end, Groups):
        return end.starts.address, end.length
    return (end.address, end.shape[0] - 1) if end else (0, 0)


def _dtype(end: Any) -> np.dtype:
    return (
        end.array.dtype
        if type(end) is Picks
        else end.keys.dtype
        if type(end) is Groups
        else _OFFSETS
    )


def _elements(address: int, dtype: np.dtype) -> Any:
    return ctypes.cast(address, _POINTERS[dtype.itemsize])
