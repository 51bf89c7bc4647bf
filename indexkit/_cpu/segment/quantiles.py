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
from ..emit.intrinsics import WORD, fetch_add, pointer_to, reader, smaller, split, words
from ..emit.offsets import index_reader
from ..emit.vectors import VECTOR_BYTES
from ..threads import claim, halted, share, threads_for
from .job import End, read_end
from .launch import end_words
from .selection import STEP, begin, reserve_selection, settle
from .walks import BAD, picker

# A rough time for one term. It only decides how many threads to wake.
_TERM_NANOSECONDS = 2
# Terms of fewer bytes are dealt a column at a time. Of wider ones, the rows' numbers are dealt.
_WIDE_BYTES = 16
# Edges for each segment, from which another thread repays counters of its own.
_EDGES_PER_COUNTER = 8
_TASK_TERMS, _TILE = 1 << 14, 1 << 8


class Job(NamedTuple):
    """What the kernels read. An array is its address."""

    threads_come: int
    edges: int
    segments: int
    values: int
    stride: int
    # To deal: a row of counters for each chunk of the edges. With no `scratch`, it only counts.
    chunks: int = 0
    counters: int = 0
    spacing: int = 0
    # To select: each thread has room for a *strip* of columns, `pitch` bytes apart. With no pitch,
    # the values are the scratch. A task is so many *units*, each one segment of one strip.
    scratch: int = 0
    pitch: int = 0
    strip: int = 1
    per_task: int = 0
    offsets: int = 0
    # Where each column starts, and how many there are. The results have a row of `width`.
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
    edges, own, other, values, _, _, _, _, counts = selecting
    columns = np.zeros(1, np.int64)
    for extent, stride in zip(values.shape[1:], values.strides[1:], strict=True):
        columns = np.add.outer(columns, np.arange(extent) * stride).ravel()
    job = Job(0, edges, counts.shape[0], values.address, values.strides[0])
    number = Number.of(values.dtype)
    if isinstance(own, Buffer):
        return _select(selecting, job, number, other, host.download(own), columns)
    if len(columns) * number.itemsize > _WIDE_BYTES:
        rows = host.describe(host.allocate((edges,), np.dtype(np.int64)))
        offsets = _deal(selecting, job, None, rows)
        order = Picks(rows, Bounds("clip", False), values.shape[0])
        return offsets is not None and _select(selecting, job, number, order, offsets, columns)
    dealt = host.describe(host.allocate((edges,), np.dtype(number.name)))
    in_place = job._replace(values=dealt.address, stride=number.itemsize, scratch=dealt.address)
    for k, start in enumerate(columns.tolist()):
        offsets = _deal(selecting, job._replace(values=job.values + start), number, dealt)
        if offsets is None:
            return False
        _select(selecting, in_place, Number(number.name), None, offsets, columns[:1], k)
    return True


def _deal(selecting: Selecting, job: Job, number: Number | None, out: Buffer) -> np.ndarray | None:
    """Deal a column, or with no `number` the rows' numbers. Gives the offsets, or `None` if bad."""
    threads = threads_for(job.edges * _TERM_NANOSECONDS, get_num_threads())
    chunks = max(1, min(threads, job.edges // (_EDGES_PER_COUNTER * job.segments)))
    # The last chunk's counters end as the offsets. No two threads share a cache line.
    table = np.zeros((chunks, job.segments + 2 * VECTOR_BYTES // WORD), np.int64)
    job = job._replace(
        chunks=chunks, counters=host.address_of(table) + WORD, spacing=table.strides[0]
    )
    kernel = _dealer(number, _number(selecting.own), _number(selecting.other))
    if not _run(kernel, job, selecting, selecting.other, chunks):
        return None
    starts = table.T.ravel()
    starts[1:], starts[0] = starts[:-1], 0
    table.T[:] = starts.cumsum(out=starts).reshape(-1, chunks)
    dealt = _run(kernel, job._replace(scratch=out.address), selecting, selecting.other, chunks)
    # Whatever another thread has done to the ids, these must not decrease, nor pass the end.
    offsets = table[-1, : job.segments + 1]
    return (
        np.maximum.accumulate(offsets.clip(0, job.edges, offsets), out=offsets) if dealt else None
    )


def _select(
    selecting: Selecting,
    job: Job,
    number: Number,
    other: Picks | None,
    offsets: np.ndarray,
    columns: np.ndarray,
    first: int = 0,
) -> bool:
    """For the columns from `first` on. All threads' scratch is no more than the terms."""
    terms, size = job.edges * len(columns), number.itemsize
    threads = threads_for(terms * _TERM_NANOSECONDS, get_num_threads())
    if not job.scratch:
        longest = max(1, int(np.diff(offsets).max()))
        threads = min(threads, terms // longest)
        is_near = len(columns) > 1 and abs(columns[1]) < abs(job.stride)
        strip = max(1, min(VECTOR_BYTES // size * is_near, len(columns) // threads))
        pitch = (-(-longest * size // VECTOR_BYTES) | 1) * VECTOR_BYTES  # over all the cache's sets
        scratch = host.allocate((threads * strip * pitch,), np.dtype(np.uint8))
        job = job._replace(scratch=host.address_of(scratch), pitch=pitch, strip=strip)
    rising = selecting.q.argsort()
    job = job._replace(
        per_task=min(_TASK_TERMS * job.segments // (job.edges * job.strip) + 1, _TASK_TERMS),
        offsets=host.address_of(offsets),
        columns=host.address_of(columns),
        length=len(columns),
        width=math.prod(selecting.counts.shape[1:]),
        ends=selecting.ends.address + first * size,
        counts=selecting.counts.address + first * WORD,
        q=host.address_of(selecting.q),
        rising=host.address_of(rising),
        quantiles=len(rising),
        skipna=selecting.skipna,
        seed=int.from_bytes(os.urandom(7)),
    )
    return _run(
        _selector(number, selecting.ranking, _number(other)), job, selecting, other, threads
    )


def _number(end: Any) -> Number | None:
    return end and Number.of(end.array.dtype)


def _run(kernel: Kernel, job: Job, selecting: Selecting, other: Picks | None, threads: int) -> bool:
    own = array("q", job)
    ends = array("q", (*end_words(selecting.own), *end_words(other)))
    return not share(kernel, own.buffer_info()[0], ends.buffer_info()[0], threads)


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
            counters = words(job.counters + chunk * job.spacing)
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
def _selector(number: Number, ranking: Ranking, other: Number | None) -> Callable[..., int]:
    pick, is_gathered, size = picker(other), bool(other), number.itemsize
    term_at, as_keys = index_reader(number), pointer_to(number.name)

    def select(seat: int, job_at: int, ends_at: int) -> int:
        job, others, selection = _read_job(job_at), read_end(ends_at + _OTHER), reserve_selection()
        room = job.scratch + fetch_add(job_at, 1) * job.strip * job.pitch
        units = job.segments * split(job.length + job.strip - 1, job.strip)[0]
        offsets, counts, ends = words(job.offsets), words(job.counts), as_keys(job.ends)
        unit = last = 0
        while True:
            unit += 1
            if unit >= last:
                unit = claim(seat, job.per_task)
                last = unit + job.per_task
            if unit >= units:
                return 0
            strip, segment = split(unit, job.segments)
            left, start, stop = strip * job.strip, offsets[segment], offsets[segment + 1]
            length, cell = smaller(job.strip, job.length - left), segment * job.width + left
            room = room if job.pitch else job.scratch + start * size
            taken = 0
            while start < stop:
                # The rows of a tile stay in the cache, from one column to the next.
                end, before = smaller(start + _TILE, stop), taken
                for k in range(length):
                    keys, taken = as_keys(room + k * job.pitch), before
                    column = job.values + words(job.columns)[left + k]
                    for place in range(start, end):
                        row = pick(others, place) if is_gathered else place
                        if not is_gathered or row >= 0:
                            keys[taken] = term_at(column + row * job.stride)
                            taken += 1
                        elif row == BAD:
                            return BAD
                    count = np.int32(0)
                    for j in range(before, taken):  # apart, so that it is vectorized
                        is_last = _is_nan(keys[j], ranking)
                        keys[j] = ranking.magnitude if is_last else _key_of(keys[j], ranking)
                        count = np.int32(count + (not is_last))
                    counts[cell + k] += count
                if halted(seat, _TILE):
                    return 0
                start = end
            for k in range(length):
                keys, count = as_keys(room + k * job.pitch), counts[cell + k]
                begin(selection, taken, job.seed + unit)
                if count < taken and not job.skipna:
                    keys[0], count, counts[cell + k] = ranking.magnitude, 1, 1
                    begin(selection, 1, 0)
                for j in range(2 * job.quantiles if count else 0):
                    which, is_high = words(job.rising)[j >> 1], j & 1
                    rank = int((count - 1) * _doubles(job.q)[which]) + is_high
                    key = settle(seat, keys, selection, smaller(rank, count - 1))
                    row = (is_high * job.quantiles + which) * job.segments
                    ends[row * job.width + cell + k] = _key_of(key, ranking)

    return select
