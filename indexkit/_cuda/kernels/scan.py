"""Prefix sums: within a block, and along rows of counts. Every thread of a block must take part."""

import numpy as np
from numba import cuda
from numba.cuda.types import int64

from ..jit import BLOCK, WARP, WARPS, Array, Definition, Pointer, device, kernel, pointer_to

ALL_LANES = 2**WARP - 1
_WARP_BITS = WARP.bit_length() - 1
# Counts that each thread scans in one round of a row.
_ROW_ITEMS = 8


@device
def warp_number() -> int:
    return cuda.threadIdx.x >> _WARP_BITS


@device
def lane_number() -> int:
    return cuda.threadIdx.x & (WARP - 1)


@device
def tile_position(item: int, items: int) -> int:
    """Of one of this thread's items. A warp has one stretch of the tile, and reads it in order."""
    return (warp_number() * items + item) * WARP + lane_number()


@device
def tile_bounds(count: int, items: int) -> tuple[int, int]:
    """Where this block's tile starts, and its length. Positions in a tile need only 32 bits."""
    start = cuda.blockIdx.x * items * BLOCK
    return start, min(count - start, items * BLOCK) & ALL_LANES


@device
def count_lanes(lanes: int) -> tuple[int, int]:
    """How many of the lanes in a ballot come before this one, and how many there are."""
    earlier = np.uint32(lanes & ((1 << lane_number()) - 1))
    return int64(cuda.popc(earlier)), int64(cuda.popc(np.uint32(lanes)))


@device
def rank_flag(flag: int, earlier: int) -> tuple[int, int]:
    """Count on over one flag of each lane: the flags before this one, and those after all."""
    before, count = count_lanes(cuda.ballot_sync(ALL_LANES, flag != 0))
    return (earlier + before) & ALL_LANES, earlier + count


@device
def count_flags(flags: int, items: int) -> tuple[int, int]:
    """Each item's flag is one bit. How many the earlier warps have set, and the whole block."""
    count = 0
    for item in range(items):
        _, count = rank_flag(flags & (1 << item), count)
    return _across_warps(count, cuda.shared.array(WARPS, np.int64))


@device
def block_scan(value: int, sums: Array) -> tuple[int, int]:
    """The sum over the earlier threads, and over all. Synchronise before `sums` is used again."""
    inclusive = value
    for bit in range(_WARP_BITS):
        earlier = cuda.shfl_up_sync(ALL_LANES, inclusive, 1 << bit)
        if lane_number() >= 1 << bit:
            inclusive += earlier
    before, total = _across_warps(inclusive, sums)
    return before + inclusive - value, total


@device
def _across_warps(last_lanes_sum: int, sums: Array) -> tuple[int, int]:
    if lane_number() == WARP - 1:
        sums[warp_number()] = last_lanes_sum
    cuda.syncthreads()
    before = total = 0
    for warp in range(WARPS):
        if warp == warp_number():
            before = total
        total += sums[warp]
    return before, total


@kernel
def row_scanner() -> Definition:
    """Each block turns a row of counts into the sums before them, and stores their total."""

    @cuda.jit
    def scan_rows(counts: Pointer, length: int, totals: Pointer) -> None:
        sums, own = cuda.shared.array(WARPS, np.int64), cuda.local.array(_ROW_ITEMS, np.int64)
        row, carried = cuda.blockIdx.x * length, 0
        for start in range(0, length, _ROW_ITEMS * BLOCK):
            first, own_sum = start + cuda.threadIdx.x * _ROW_ITEMS, 0
            for item in range(_ROW_ITEMS):
                own[item] = counts[row + first + item] if first + item < length else 0
            for item in range(_ROW_ITEMS):
                own_sum += own[item]
            before, total = block_scan(own_sum, sums)
            for item in range(_ROW_ITEMS):
                if first + item < length:
                    counts[row + first + item] = carried + before
                before += own[item]
            carried += total
            cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            totals[cuda.blockIdx.x] = carried

    return scan_rows, (pointer_to("int64"), int64, pointer_to("int64"))
