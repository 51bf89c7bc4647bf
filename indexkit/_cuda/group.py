"""Stable grouping by key: sort the entries, then list the runs of equal keys. It never waits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays.buffer import Buffer
from .address import Packed
from .intrinsics import (
    BLOCK,
    block_number,
    load_integer,
    select,
    store_integer,
    take_ticket,
    thread_number,
)
from .jit import kernel
from .launch import blocks_for
from .scan import row_scanner, tile_bounds, tile_positions, tile_ranks
from .sort import sort
from .tracing import SIMULATED, Int, inline

# A longer run is listed as long. One thread takes about 100 µs over this many dependent loads.
LONG_RUN = 12 if SIMULATED else 256

# Keys for each thread that looks for runs. More would spill registers.
_ITEMS = 2 if SIMULATED else 8

# The int64 words of a summary. The numbers of the long runs follow, in no fixed order.
RUN_COUNT, LONG_COUNT, LONG_RUNS = range(3)

_INT64 = np.dtype(np.int64)


class Runs(NamedTuple):
    """As `problem.Groups`, with the number of runs still on the device, in `summary`."""

    summary: Buffer
    keys: Buffer
    starts: Buffer
    order: Buffer

    @property
    def addresses(self) -> Packed:
        """As kernels take them."""
        return self.summary.address, self.keys.address, self.starts.address, self.order.address


def run_at(runs: Packed, number: Int, width: int, when: Int) -> tuple[Int, Int, Int]:
    """A run's key, and where in `order` it begins and ends. Zeros past the last run."""
    summary, keys, starts, _ = runs
    exists = when & (number < load_integer(summary, RUN_COUNT))
    begin, end = [load_integer(starts, number + k, width, exists) for k in (0, 1)]
    return load_integer(keys, number, width, exists), begin, end


def entry_at(runs: Packed, place: Int, width: int, when: Int) -> Int:
    return load_integer(runs[3], place, width, when)


def _tile_heads(keys: Int, count: Int, width: int) -> list[Int]:
    """Whether each of this thread's positions begins a run."""
    start, length = tile_bounds(count, _ITEMS)
    heads = []
    for own in tile_positions(_ITEMS):
        live, is_first = own < length, (start == 0) & (own == 0)
        previous = load_integer(keys, start + own - 1, width, live & (is_first ^ 1))
        heads.append(is_first | (load_integer(keys, start + own, width, live) != previous))
    return heads


@kernel
def _run_counter(width: int) -> Callable[..., None]:
    @inline
    def count_tile(keys: Int, count: Int, counts: Int) -> None:
        _, heads = tile_ranks(_tile_heads(keys, count, width))
        store_integer(counts, block_number(), heads, when=thread_number() == 0)

    def count_runs(keys: int, count: int, counts: int) -> None:
        count_tile(keys, count, counts)

    return count_runs


@kernel
def _run_lister(width: int, with_ranks: bool) -> Callable[..., None]:
    @inline
    def list_tile(keys: Int, count: Int, size: Int, earlier: Int, runs: Packed, ranks: Int) -> None:
        summary, distinct, starts, order = runs
        start, length = tile_bounds(count, _ITEMS)
        before = load_integer(earlier, block_number(), when=block_number() > 0)
        heads = _tile_heads(keys, count, width)
        ranked, total = tile_ranks(heads)
        for own, head, rank in zip(tile_positions(_ITEMS), heads, ranked, strict=True):
            position, number, live = start + own, before + rank + head - 1, own < length
            key = load_integer(keys, position, width, live)
            # The entries that are left out come last, and their start is the last run's end.
            store_integer(starts, number, position, width, head)
            store_integer(distinct, number, key, width, head & (key != size))
            if with_ranks:
                entry = load_integer(order, position, width, live)
                store_integer(ranks, entry, select(key != size, number, -1), width, live)
        finishes = (start + length == count) & (thread_number() == 0)
        left_out = load_integer(keys, count - 1, width, finishes) == size
        store_integer(starts, before + total, count, width, finishes & (left_out ^ 1))
        store_integer(summary, RUN_COUNT, before + total - left_out, when=finishes)
        store_integer(summary, LONG_COUNT, 0, when=finishes)

    def list_runs(keys: int, count: int, size: int, earlier: int, runs: Packed, ranks: int) -> None:
        list_tile(keys, count, size, earlier, runs, ranks)

    return list_runs


@kernel
def _long_run_lister(width: int) -> Callable[..., None]:
    @inline
    def list_if_long(runs: Packed, number: Int) -> None:
        _, begin, end = run_at(runs, number, width, 1)
        is_long = end - begin > LONG_RUN
        ticket = take_ticket(runs[0] + LONG_COUNT * 8, is_long)
        store_integer(runs[0], LONG_RUNS + ticket, number, when=is_long)

    def list_long_runs(runs: Packed) -> None:
        list_if_long(runs, block_number() * BLOCK + thread_number())

    return list_long_runs


@kernel
def length_reporter() -> Callable[..., None]:
    @inline
    def copy(summary: Int, reply: Int) -> None:
        store_integer(reply, 0, load_integer(summary, RUN_COUNT))

    def report_length(summary: int, reply: int) -> None:
        copy(summary, reply)

    return report_length


def number_dtype(keys: np.dtype, count: int, size: int) -> np.dtype:
    """The dtype of the arrays of `Runs`."""
    return keys if max(count, size) < 2**31 else _INT64


def find_runs(
    queue: Any, keys: Buffer, size: int, has_negatives: bool, ranks: Buffer | None = None
) -> Runs:
    """Group at least one key. `ranks`, of `number_dtype`, is filled if given."""
    count, like = keys.shape[0], queue.like
    dtype, most = number_dtype(keys.dtype, count, size), min(count, size)
    runs = Runs(
        like.empty((LONG_RUNS + count // LONG_RUN,), _INT64),
        like.empty((most,), dtype),
        like.empty((most + 1,), dtype),
        like.empty((count,), dtype),
    )
    ordered = sort(queue, keys, size, has_negatives, runs.order)

    width, tiles, earlier = dtype.itemsize, blocks_for(count, _ITEMS * BLOCK), 0
    if tiles > 1:
        counts = like.empty((tiles + 1,), _INT64)
        earlier = counts.address
        queue.launch(_run_counter(width), tiles, ordered.address, count, earlier)
        queue.launch(row_scanner(), 1, earlier, tiles, earlier + tiles * 8)
    found = runs.addresses, ranks.address if ranks else 0
    lister = _run_lister(width, ranks is not None)
    queue.launch(lister, tiles, ordered.address, count, size, earlier, *found)
    if count > LONG_RUN and most:
        queue.launch(_long_run_lister(width), blocks_for(most), runs.addresses)
    return runs
