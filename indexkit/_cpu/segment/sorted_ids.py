"""Find the offsets of sorted ids, in one look at them; and check offsets."""

from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import Buffer
from ..._numerics.number import Number
from ..._settings import get_num_threads
from ..compiler import brief_entry, helper, stage
from ..emit.intrinsics import STREAM_LEAD, WORD, fetch_add, prefetch_line, reader, smaller, words
from ..emit.offsets import index_reader
from ..threads import claim, share, threads_for

# Ids in a task: enough to hide its claim, and few enough to give up soon on unsorted ones.
_CHUNK = 1 << 15
# A rough time for one id. It only decides how many threads to wake.
_ID_NANOSECONDS = 0.5


class Scan(NamedTuple):
    done: int
    ids: int
    stride: int
    count: int  # type: ignore[assignment]
    size: int
    offsets: int


_read_scan = reader(Scan)


def offsets_of_sorted(ids: Buffer, size: int) -> Buffer | None:
    (count,), (stride,) = ids.shape, ids.strides
    offsets = host.describe(np.zeros(size + 2, np.int64))
    scan = array("q", Scan(0, ids.address, stride, count, size, offsets.address))
    threads = threads_for(count * _ID_NANOSECONDS, get_num_threads())
    if share(_scanner(Number.of(ids.dtype)), scan.buffer_info()[0], 0, threads):
        return None
    return offsets.restride((size + 1,), offsets.strides)


def covers(offsets: int, runs: int, edges: int) -> bool:
    return bool(_offsets_checker().call(offsets, runs, edges))


@brief_entry
def _offsets_checker() -> Callable[..., int]:
    def check(offsets_at: int, runs: int, edges: int) -> int:
        offsets, falls = words(offsets_at), 0
        for run in range(runs):
            falls |= offsets[run + 1] < offsets[run]
        return not falls and offsets[0] == 0 and offsets[runs] == edges

    return check


@stage
def _scanner(number: Number) -> Callable[..., int]:
    index_at = index_reader(number)

    @helper
    def key_at(s: Scan, place: int) -> int:
        index = index_at(s.ids + place * s.stride)
        return -1 if index < 0 else smaller(index, s.size)

    def scan(seat: int, scan_at: int, _: int) -> int:
        s = _read_scan(scan_at)
        tasks = (s.count + _CHUNK - 1) // _CHUNK
        while True:
            task = claim(seat, 1)
            if task >= tasks:
                return 0
            first, end = task * _CHUNK, smaller((task + 1) * _CHUNK, s.count)
            if end < s.count:
                # A run that goes on is left to the task where it ends.
                following = key_at(s, end)
                while end > first and key_at(s, end - 1) == following:
                    end -= 1
                if end and key_at(s, end - 1) > following:
                    return 1
            # With no branch, each id's entry becomes the place after its last.
            ends, previous, falls = words(s.offsets + WORD), key_at(s, first - (first > 0)), 0
            for place in range(first, end):
                prefetch_line(s.ids + place * s.stride + STREAM_LEAD)
                key = key_at(s, place)
                falls |= key - previous
                previous, ends[key] = key, place + 1
            if falls < 0:
                return 1
            if fetch_add(scan_at, 1) + 1 == tasks:
                # An id that never came ends where the one before it did.
                offsets, reached = words(s.offsets), 0
                for key in range(s.size + 1):
                    reached = -smaller(-reached, -offsets[key])
                    offsets[key] = reached

    return scan
