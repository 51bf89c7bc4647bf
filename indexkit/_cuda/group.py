"""Stable grouping by key: sort the entries, then list the runs of equal keys. It never waits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays.buffer import Buffer
from .address import Table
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
from .scan import TILE, row_scanner, tile_positions, tile_ranks
from .sort import sort
from .tracing import SIMULATED, Int, inline

# A longer run is listed as long. One thread takes about 100 µs over this many dependent loads.
LONG_RUN = 12 if SIMULATED else 256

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
    def addresses(self) -> Table:
        """As kernels take them."""
        return self.summary.address, self.keys.address, self.starts.address, self.order.address


def run_at(runs: Table, number: Int, width: int, when: Int) -> tuple[Int, Int, Int]:
    """A run's key, and where in `order` it begins and ends. Zeros past the last run."""
    summary, keys, starts, _ = runs
    exists = when & (number < load_integer(summary, RUN_COUNT))
    begin, end = [load_integer(starts, number + k, width, exists) for k in (0, 1)]
    return load_integer(keys, number, width, exists), begin, end


def entry_at(runs: Table, place: Int, width: int, when: Int) -> Int:
    return load_integer(runs[3], place, width, when)


def _tile_heads(keys: Int, count: Int, width: int) -> tuple[list[Int], list[Int], list[Int]]:
    """This thread's positions, their keys, and whether each begins a run."""
    positions = [block_number() * TILE + own for own in tile_positions()]
    found = [load_integer(keys, p, width, p < count) for p in positions]
    previous = [load_integer(keys, p - 1, width, (p > 0) & (p < count)) for p in positions]
    triples = zip(positions, found, previous, strict=True)
    return positions, found, [(p < count) & ((p == 0) | (a != b)) for p, a, b in triples]


@kernel
def _run_counter(width: int) -> Callable[..., None]:
    @inline
    def count_tile(keys: Int, count: Int, counts: Int) -> None:
        _, heads = tile_ranks(_tile_heads(keys, count, width)[2])
        store_integer(counts, block_number(), heads, when=thread_number() == 0)

    def count_runs(keys: int, count: int, counts: int) -> None:
        count_tile(keys, count, counts)

    return count_runs


@kernel
def _run_lister(width: int, with_ranks: bool) -> Callable[..., None]:
    @inline
    def list_tile(keys: Int, count: Int, size: Int, earlier: Int, runs: Table, ranks: Int) -> None:
        summary, distinct, starts, order = runs
        positions, found, heads = _tile_heads(keys, count, width)
        before = load_integer(earlier, block_number(), when=block_number() > 0)
        length, is_last = 0, 0
        for p, key, head, rank in zip(positions, found, heads, tile_ranks(heads)[0], strict=True):
            # The entries that are left out come last, and their start is the last run's end.
            number, kept = before + rank + head - 1, key != size
            store_integer(starts, number, p, width, head)
            store_integer(distinct, number, key, width, head & kept)
            store_integer(starts, number + 1, count, width, kept & (p == count - 1))
            length, is_last = (
                select(p == count - 1, number + kept, length),
                is_last | (p == count - 1),
            )
            if with_ranks:
                entry = load_integer(order, p, width, p < count)
                store_integer(ranks, entry, select(kept, number, -1), width, p < count)
        store_integer(summary, RUN_COUNT, length, when=is_last)
        store_integer(summary, LONG_COUNT, 0, when=is_last)

    def list_runs(keys: int, count: int, size: int, earlier: int, runs: Table, ranks: int) -> None:
        list_tile(keys, count, size, earlier, runs, ranks)

    return list_runs


@kernel
def _long_run_lister(width: int) -> Callable[..., None]:
    @inline
    def list_if_long(runs: Table, number: Int) -> None:
        _, begin, end = run_at(runs, number, width, 1)
        is_long = end - begin > LONG_RUN
        ticket = take_ticket(runs[0] + LONG_COUNT * 8, is_long)
        store_integer(runs[0], LONG_RUNS + ticket, number, when=is_long)

    def list_long_runs(runs: Table) -> None:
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

    width, tiles, earlier = dtype.itemsize, blocks_for(count, TILE), 0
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
