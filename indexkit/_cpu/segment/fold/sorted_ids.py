"""Find the offsets of sorted ids, in one look at them."""

from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...._arrays import numpy as host
from ...._arrays.buffer import Buffer
from ...._numerics.number import Number
from ...._settings import get_num_threads
from ...compiler import stage
from ...emit.intrinsics import STREAM_LEAD, WORD, emit_prefetch, fetch_add, reader, smaller, words
from ...emit.scalars import Variable, Word, emits_words
from ...threads import claim, share, threads_for
from .emit.block import integer
from .emit.walks import between

# Ids in a task: enough to hide its claim, and few enough to give up soon on unsorted ones.
_CHUNK = 1 << 15
# Ids that are looked at first, to spare unsorted ones a launch.
_SAMPLE = 32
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
    sample = host.download(ids)[:: count // _SAMPLE + 1].tolist()
    if sample != sorted(sample):
        return None
    offsets = host.describe(np.zeros(size + 2, np.int64))
    scan = array("q", Scan(0, ids.address, stride, count, size, offsets.address))
    threads = threads_for(count * _ID_NANOSECONDS, get_num_threads())
    if share(_scanner(Number.of(ids.dtype)), scan.buffer_info()[0], 0, threads):
        return None
    return offsets.restride((size + 1,), offsets.strides)


@stage
def _scanner(number: Number) -> Callable[..., int]:
    @emits_words
    def mark(*arguments: Word) -> Word:
        return _mark_ends(number, *arguments)

    @emits_words
    def key_at(ids: Word, offset: Word, size: Word) -> Word:
        return _clamped(integer(ids, offset, number), size)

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
                following = key_at(s.ids, end * s.stride, s.size)
                while end > first and key_at(s.ids, (end - 1) * s.stride, s.size) == following:
                    end -= 1
                if end and key_at(s.ids, (end - 1) * s.stride, s.size) > following:
                    return 1
            if mark(s.ids, s.stride, first, end, s.size, s.offsets + WORD):
                return 1
            if fetch_add(scan_at, 1) + 1 == tasks:
                # An id that never came ends where the one before it did.
                offsets, reached = words(s.offsets), 0
                for key in range(s.size + 1):
                    reached = -smaller(-reached, -offsets[key])
                    offsets[key] = reached

    return scan


def _mark_ends(
    number: Number, ids: Word, stride: Word, first: Word, end: Word, size: Word, ends: Word
) -> Word:
    """Set `ends[id]` to the place after the id's last, with no branch. Tell if an id decreases."""

    def key_at(place: Word) -> Word:
        return _clamped(integer(ids, place * stride, number), size)

    previous, falls = Variable(key_at(first - first.compare(">", 0))), Variable(first.like(0))
    with between(first, end) as place:
        emit_prefetch(ids.builder, (ids + STREAM_LEAD + place * stride).value)
        key = key_at(place)
        falls.set(falls | (key - previous))
        previous.set(key)
        ends[key] = place + 1
    return falls.compare("<", 0)


def _clamped(index: Word, size: Word) -> Word:
    return index.compare("<", 0).where(-1, index.at_most(size))
