"""Prefix sums: within a block, and along rows of counts. Every thread of a block must take part."""

from collections.abc import Callable, Sequence

from .intrinsics import (
    BLOCK,
    WARP,
    WARPS,
    Shared,
    ballot,
    block_number,
    keep_bits,
    load_integer,
    load_shared,
    minimum,
    popcount,
    select,
    shuffle_up,
    store_integer,
    store_shared,
    sync_block,
    thread_number,
)
from .jit import kernel
from .tracing import SIMULATED, Int, inline

# Flags that each thread counts. A thread's byte loads must be many to keep memory busy.
TILE_ITEMS = 2 if SIMULATED else 16
TILE = TILE_ITEMS * BLOCK
# Counts that each thread scans in one round of a row.
_ROW_ITEMS = 1 if SIMULATED else 8

_WARP_BITS = WARP.bit_length() - 1


def warp_and_lane() -> tuple[Int, Int]:
    thread = thread_number()
    return thread >> _WARP_BITS, thread & (WARP - 1)


def tile_positions(items: int = TILE_ITEMS) -> list[Int]:
    """This thread's positions in a block's tile. A warp has one stretch, and reads it in order."""
    warp, lane = warp_and_lane()
    return [warp * (items * WARP) + lane + item * WARP for item in range(items)]


def tile_bounds(count: Int, items: int = TILE_ITEMS) -> tuple[Int, Int]:
    """Where this block's tile starts, and its length. Positions in a tile need only 32 bits."""
    start = block_number() * (items * BLOCK)
    return start, keep_bits(minimum(count - start, items * BLOCK), 32)


def lanes_before(lanes: Int) -> Int:
    """How many of the lanes in a ballot come before this one."""
    return popcount(lanes & ((1 << warp_and_lane()[1]) - 1))


def tile_ranks(flags: Sequence[Int]) -> tuple[list[Int], Int]:
    """For the flags of `tile_positions`: how many are set before each, and how many in all."""
    ranks, count = [], 0
    for flag in flags:
        lanes = ballot(flag)
        ranks.append(count + lanes_before(lanes))
        count = count + popcount(lanes)
    before, total = _across_warps(count, "flag_counts")
    return [keep_bits(before + rank, 32) for rank in ranks], total


def block_scan(value: Int, name: str) -> tuple[Int, Int]:
    """The sum over the earlier threads, and over all. Synchronise before a name is used again."""
    lane, inclusive = warp_and_lane()[1], value
    for bit in range(_WARP_BITS):
        inclusive = inclusive + select(lane >= 1 << bit, shuffle_up(inclusive, 1 << bit), 0)
    before, total = _across_warps(inclusive, name)
    return before + inclusive - value, total


def _across_warps(last_lanes_sum: Int, name: str) -> tuple[Int, Int]:
    sums = Shared(name, WARPS, 8)
    warp, lane = warp_and_lane()
    store_shared(sums, warp, (last_lanes_sum,), lane == WARP - 1)
    sync_block()
    parts = [load_shared(sums, other)[0] for other in range(WARPS)]
    return sum([select(warp > other, part, 0) for other, part in enumerate(parts)]), sum(parts)


@kernel
def row_scanner() -> Callable[..., None]:
    """Each block turns a row of int64 counts into the sums before them, and stores their total."""

    @inline
    def scan_round(row: Int, first: Int, length: Int, carried: Int) -> Int:
        own = [first + thread_number() * _ROW_ITEMS + item for item in range(_ROW_ITEMS)]
        counts = [load_integer(row, k, when=k < length) for k in own]
        before, total = block_scan(sum(counts), "row_sums")
        for k, count in zip(own, counts, strict=True):
            store_integer(row, k, carried + before, when=k < length)
            before = before + count
        return carried + total

    @inline
    def report(totals: Int, total: Int) -> None:
        store_integer(totals, block_number(), total, when=thread_number() == 0)

    def scan_rows(counts: int, length: int, totals: int) -> None:
        row = counts + block_number() * length * 8
        first = carried = 0
        while first < length:
            carried = scan_round(row, first, length, carried)
            sync_block()
            first += _ROW_ITEMS * BLOCK
        report(totals, carried)

    return scan_rows
