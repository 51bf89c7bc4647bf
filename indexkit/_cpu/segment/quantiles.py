"""The ends of quantiles: deal the edges by segment, unless they are in runs, and select in each."""

import math
import os
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import Buffer
from ..._lowering.problem import Bounds, Picks, Selecting
from ..._numerics.number import INT64, Number
from ..._numerics.quantiles import Ranking, is_nan, key_of
from ..._settings import get_num_threads
from ..compiler import Kernel, helper, stage
from ..emit.intrinsics import (
    WORD,
    fetch_add,
    pointer_to,
    prefetch_line,
    reader,
    smaller,
    split,
    words,
)
from ..emit.offsets import index_reader
from ..emit.vectors import VECTOR_BYTES
from ..threads import claim, halted, share, threads_for
from .job import End, read_end
from .launch import end_words
from .selection import STEP, reserve_cuts, settle
from .walks import BAD, picker

# A rough time for one term. It only decides how many threads to wake.
_TERM_NANOSECONDS = 2
# Terms of fewer bytes are dealt a column at a time. Of wider ones, the rows' numbers are dealt.
_WIDE_BYTES = 16
# Edges for each segment, from which another thread repays counters of its own.
_EDGES_PER_COUNTER = 8
_TASK_TERMS, _TILE, _ROWS_AHEAD = 1 << 14, 1 << 8, 16
_CLIPPED = Bounds("clip", False)


class Job(NamedTuple):
    """What the kernels read. An array is its address."""

    threads_come: int
    edges: int
    segments: int
    values: int
    stride: int
    # To deal, each chunk of the edges has a row of counters. With no `scratch`, it only counts.
    # To select, each thread has rows for a *strip* of columns. With no `pitch`, it works in place.
    scratch: int
    pitch: int
    offsets: int
    chunks: int = 0
    strip: int = 1
    # Where each column starts, and how many there are. The results have rows of `width`.
    columns: int = 0
    length: int = 0
    width: int = 0
    ends: int = 0
    counts: int = 0
    # The quantiles as float64, and their numbers in rising order.
    q: int = 0
    rising: int = 0
    quantiles: int = 0
    skipna: int = 0
    seed: int = 0


_read_job, _doubles = reader(Job), pointer_to("float64")
_key_of, _is_nan = helper(key_of), helper(is_nan)
_OTHER = len(End._fields) * WORD


def select(selecting: Selecting) -> bool:
    values, columns = selecting.values, np.zeros(1, np.int64)
    for extent, stride in zip(values.shape[1:], values.strides[1:], strict=True):
        columns = np.add.outer(columns, np.arange(extent) * stride).ravel()
    if isinstance(selecting.own, Buffer):
        return _select(selecting, columns)
    is_wide = len(columns) * values.dtype.itemsize > _WIDE_BYTES
    number = None if is_wide else Number.of(values.dtype)
    # Zeros, since ids that another thread changes would leave gaps.
    dealt = host.describe(np.zeros(selecting.edges, (number or INT64).name))
    if is_wide:
        offsets, rows = _deal(selecting, None, dealt), Picks(dealt, _CLIPPED, values.shape[0])
        return bool(offsets and _select(selecting._replace(own=offsets, other=rows), columns))
    for k, start in enumerate(columns.tolist()):
        column = values.restride(values.shape[:1], values.strides[:1], start)
        if not (offsets := _deal(selecting._replace(values=column), number, dealt)):
            return False
        _select(selecting._replace(own=offsets, other=None, values=dealt), columns[:1], k)
    return True


def _deal(selecting: Selecting, number: Number | None, out: Buffer) -> Buffer | None:
    """Deal a column, or with no `number` the rows' numbers. Gives the offsets, or `None` if bad."""
    edges, size = selecting.edges, selecting.counts.shape[0]
    threads = threads_for(edges * _TERM_NANOSECONDS, get_num_threads())
    chunks = max(1, min(threads, edges // (_EDGES_PER_COUNTER * size)))
    # Each row starts with a 0, so the last ends as the offsets. No two share a cache line.
    table = np.zeros((chunks, size + 2 * VECTOR_BYTES // WORD), np.int64)
    kernel = _dealer(number, _number(selecting.own), _number(selecting.other))
    counters = table.strides[0], host.address_of(table) + WORD, chunks
    if not _run(kernel, selecting, chunks, 0, *counters):
        return None
    starts = table.T.ravel()
    starts[1:], starts[0] = starts[:-1], 0
    table.T[:] = starts.cumsum(out=starts).reshape(-1, chunks)
    if not _run(kernel, selecting, chunks, out.address, *counters):
        return None
    # Whatever another thread has done to the ids, these must not decrease, nor pass the end.
    offsets = table[-1, : size + 1]
    return host.describe(np.maximum.accumulate(offsets.clip(0, edges, offsets), out=offsets))


def _select(selecting: Selecting, columns: np.ndarray, dealt: int | None = None) -> bool:
    """In the `dealt` column of that number; or in copies, which take no more than the terms."""
    edges, offsets, other, values, ranking, skipna, q, ends, counts = selecting
    assert isinstance(offsets, Buffer)
    terms, size, first = edges * len(columns), values.dtype.itemsize, dealt or 0
    threads = threads_for(terms * _TERM_NANOSECONDS, get_num_threads())
    scratch, pitch, strip, rising = values, 0, 1, q.argsort()
    if dealt is None:
        longest = max(1, int(np.diff(offsets.owner).max()))
        room = max(1, terms // longest // (2 if other else 1))  # dealt rows take the rest
        threads = min(threads, room)
        is_near = len(columns) > 1 and abs(columns[1]) < abs(values.strides[0])
        strip = max(1, min(VECTOR_BYTES // size * is_near, min(len(columns), room) // threads))
        pitch = (-(-longest * size // VECTOR_BYTES) | 1) * VECTOR_BYTES  # over all the cache's sets
        scratch = host.describe(host.allocate((threads * strip * pitch,), np.dtype(np.uint8)))
    rest = scratch.address, pitch, offsets.address, 0, strip, host.address_of(columns), len(columns)
    results = (
        math.prod(counts.shape[1:]),
        ends.address + first * size,
        counts.address + first * WORD,
    )
    wanted = host.address_of(q), host.address_of(rising), len(q), skipna
    kernel = _selector(Number.of(values.dtype), ranking, _number(other), strip > 1)
    return _run(kernel, selecting, threads, *rest, *results, *wanted, int.from_bytes(os.urandom(7)))


def _number(end: Any) -> Number | None:
    return end and Number.of(end.array.dtype)


def _run(kernel: Kernel, selecting: Selecting, threads: int, *rest: int) -> bool:
    """`rest` is the job from its `scratch` on."""
    edges, own, other, values, *_, counts = selecting
    job = array("q", Job(0, edges, counts.shape[0], values.address, values.strides[0], *rest))
    ends = array("q", (*end_words(own), *end_words(other)))
    return not share(kernel, job.buffer_info()[0], ends.buffer_info()[0], threads)


@stage
def _dealer(number: Number | None, own: Number, other: Number | None) -> Callable[..., int]:
    pick_own, pick_other, is_gathered = picker(own), picker(other), bool(other)
    term_at, as_dealt = index_reader(number or INT64), pointer_to((number or INT64).name)
    deals_rows = not number

    def deal(seat: int, job_at: int, ends_at: int) -> int:
        job, owns, others = _read_job(job_at), read_end(ends_at), read_end(ends_at + _OTHER)
        dealt, length = as_dealt(job.scratch), split(job.edges, job.chunks)[0] + 1
        while True:
            chunk = claim(seat, 1)
            if chunk >= job.chunks:
                return 0
            first, end = chunk * length, smaller((chunk + 1) * length, job.edges)
            counters = words(job.offsets + chunk * job.pitch)
            while first < end and not halted(seat, STEP):
                for edge in range(first, smaller(first + STEP, end)):
                    segment = pick_own(owns, edge)
                    row = pick_other(others, edge) if is_gathered else edge
                    if segment >= 0 and row >= 0:
                        place = counters[segment]
                        counters[segment] = place + 1
                        if job.scratch and place < job.edges:
                            at = job.values + row * job.stride
                            dealt[place] = row if deals_rows else term_at(at)
                    elif smaller(segment, row) == BAD:
                        return BAD
                first += STEP

    return deal


@stage
def _selector(
    number: Number, ranking: Ranking, other: Number | None, is_striped: bool
) -> Callable[..., int]:
    pick, is_gathered, size = picker(other), bool(other), number.itemsize
    term_at, as_keys = index_reader(number), pointer_to(number.name)

    def select(seat: int, job_at: int, ends_at: int) -> int:
        """A *unit* is one segment of one strip."""
        job, others, cuts = _read_job(job_at), read_end(ends_at + _OTHER), words(reserve_cuts())
        room = job.scratch + fetch_add(job_at, 1) * job.strip * job.pitch
        units = job.segments * split(job.length + job.strip - 1, job.strip)[0]
        offsets, counts, ends = words(job.offsets), words(job.counts), as_keys(job.ends)
        per_task = smaller(split(_TASK_TERMS * job.segments, job.edges * job.strip)[0], _TASK_TERMS)
        unit = last = 0
        while True:
            unit += 1
            if unit >= last:
                unit = claim(seat, per_task + 1)
                last = unit + per_task + 1
            if unit >= units:
                return 0
            strip, segment = split(unit, job.segments)
            left, start, stop = strip * job.strip, offsets[segment], offsets[segment + 1]
            length, cell = smaller(job.strip, job.length - left), segment * job.width + left
            room = room if job.pitch else job.scratch + start * size
            taken, columns = 0, words(job.columns + left * WORD)
            while start < stop:
                end, before = smaller(start + _TILE, stop), taken
                for place in range(start, end):
                    row = pick(others, place) if is_gathered else place
                    if is_gathered and row == BAD:
                        return BAD
                    if is_striped:
                        later = smaller(place + _ROWS_AHEAD, stop - 1)
                        later = pick(others, later) if is_gathered else later
                        prefetch_line(job.values + later * job.stride + columns[length - 1])
                    if not is_gathered or row >= 0:
                        for k in range(length if is_striped else 1):
                            at = job.values + row * job.stride + columns[k]
                            as_keys(room + k * job.pitch)[taken] = term_at(at)
                        taken += 1
                for k in range(length):
                    keys = as_keys(room + k * job.pitch)
                    count: Any = np.int32(0)
                    for j in range(before, taken):
                        is_last = _is_nan(keys[j], ranking)
                        keys[j] = ranking.magnitude if is_last else _key_of(keys[j], ranking)
                        count = np.int32(count + (not is_last))
                    counts[cell + k] += count
                if halted(seat, _TILE):
                    return 0
                start = end
            for k in range(length):
                keys, count = as_keys(room + k * job.pitch), counts[cell + k]
                state, cuts[0] = (0, job.seed + unit, 0), taken
                if count < taken and not job.skipna:
                    keys[0], count, counts[cell + k], cuts[0] = ranking.magnitude, 1, 1, 1
                for j in range(2 * job.quantiles if count else 0):
                    which, is_high = words(job.rising)[j >> 1], j & 1
                    rank = smaller(int((count - 1) * _doubles(job.q)[which]) + is_high, count - 1)
                    state = settle(seat, keys, cuts, state, rank)
                    row = (is_high * job.quantiles + which) * job.segments
                    ends[row * job.width + cell + k] = _key_of(keys[rank], ranking)

    return select
