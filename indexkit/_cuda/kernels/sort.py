"""A stable sort of the entries' numbers by key: least significant digit first.

A pass counts each digit in each tile, scans those counts, and then places each tile. A negative
key sorts, and comes out, as `size`. Factories take the name of the keys' `given` type, and that
of the `integer` type that the results have.
"""

import numpy as np
from numba import cuda
from numba.cuda.types import int64

from ..jit import BLOCK, WARPS, Array, Definition, Pointer, device, kernel, pointer_to
from .scan import ALL_LANES, block_scan, count_lanes, tile_bounds, tile_position, warp_number

# A block has one thread for each value of a digit.
DIGIT_BITS = BLOCK.bit_length() - 1


@device
def _digit(key: int, shift: int, mask: int) -> int:
    return (key >> shift) & mask & (BLOCK - 1)


@device
def _load_tile(own: Array, keys: Pointer, count: int, size: int) -> None:
    """Past the end, every digit is the largest, so those keys stay last."""
    start, length = tile_bounds(count, len(own))
    for item in range(len(own)):
        position = tile_position(item, len(own))
        own[item] = keys[start + position] if position < length else 0
    for item in range(len(own)):
        key = size if own[item] < 0 else own[item]
        own[item] = key if tile_position(item, len(own)) < length else -1


@kernel
def digit_counter(given: str, integer: str, items: int) -> Definition:
    kind = np.dtype(integer).type

    @cuda.jit
    def count_digits(
        keys: Pointer, count: int, size: int, shift: int, mask: int, counts: Pointer
    ) -> None:
        histogram, own = cuda.shared.array(BLOCK, np.int32), cuda.local.array(items, kind)
        digit = cuda.threadIdx.x
        _load_tile(own, keys, count, size)
        histogram[digit] = 0
        cuda.syncthreads()
        _, length = tile_bounds(count, items)
        for item in range(items):
            if tile_position(item, items) < length:
                cuda.atomic.add(histogram, _digit(own[item], shift, mask), 1)
        cuda.syncthreads()
        if digit <= mask:
            counts[digit * cuda.gridDim.x + cuda.blockIdx.x] = histogram[digit]

    return count_digits, (pointer_to(given), *[int64] * 4, pointer_to("int64"))


@device
def _rank_in_warp(digit: int, slots: Array) -> int:
    """How many keys before this one in the warp's stretch have its digit. `slots` counts them."""
    lanes = ALL_LANES
    for bit in range(DIGIT_BITS):
        is_set = (digit >> bit) & 1
        lanes &= cuda.ballot_sync(ALL_LANES, is_set != 0) ^ (is_set - 1)
    before, count = count_lanes(lanes)
    seen = slots[warp_number(), digit]
    cuda.syncwarp()
    if before == 0:
        slots[warp_number(), digit] = seen + count
    cuda.syncwarp()
    return seen + before


@device
def _lay_out_digit(slots: Array, moves: Array, starts: Pointer, totals: Pointer, mask: int) -> None:
    digit, total, earlier, in_tile = cuda.threadIdx.x, 0, 0, 0
    if digit <= mask:
        total, earlier = totals[digit], starts[digit * cuda.gridDim.x + cuda.blockIdx.x]
    for warp in range(WARPS):
        in_tile += slots[warp, digit]
    place, _ = block_scan(in_tile, cuda.shared.array(WARPS, np.int64))
    smaller, _ = block_scan(total, cuda.shared.array(WARPS, np.int64))
    moves[digit] = smaller + earlier - place
    for warp in range(WARPS):
        slots[warp, digit], place = place, place + slots[warp, digit]


@kernel
def key_placer(given: str, integer: str, items: int) -> Definition:
    """The first pass has no `order` to read: there each entry's number is its position."""
    kind, tile = np.dtype(integer).type, items * BLOCK

    @cuda.jit
    def place_keys(
        keys: Pointer,
        count: int,
        size: int,
        shift: int,
        mask: int,
        starts: Pointer,
        totals: Pointer,
        order: Pointer,
        new_keys: Pointer,
        new_order: Pointer,
    ) -> None:
        # For each warp and digit: first how many keys it has, then where in the tile they start.
        slots = cuda.shared.array((WARPS, BLOCK), np.uint32)
        # For each digit: from a place in the sorted tile to one in the whole array.
        moves = cuda.shared.array(BLOCK, np.int64)
        # Sorting the tile here first lets neighbouring threads store to neighbouring places.
        staged = cuda.shared.array((tile, 2), kind, alignment=16)
        own, numbers = cuda.local.array(items, kind), cuda.local.array(items, kind)
        ranks = cuda.local.array(items, np.uint32)
        start, length = tile_bounds(count, items)

        _load_tile(own, keys, count, size)
        for warp in range(WARPS):
            slots[warp, cuda.threadIdx.x] = 0
        cuda.syncthreads()
        for item in range(items):
            ranks[item] = _rank_in_warp(_digit(own[item], shift, mask), slots)
        cuda.syncthreads()
        _lay_out_digit(slots, moves, starts, totals, mask)
        cuda.syncthreads()

        for item in range(items):
            position = tile_position(item, items)
            numbers[item] = start + position
            if shift and position < length:
                numbers[item] = order[start + position]
        for item in range(items):
            slot = np.uint32(slots[warp_number(), _digit(own[item], shift, mask)] + ranks[item])
            staged[slot, 0], staged[slot, 1] = own[item], numbers[item]
        cuda.syncthreads()
        for item in range(items):
            place = cuda.threadIdx.x + item * BLOCK
            key, number = staged[place, 0], staged[place, 1]
            if place < length:
                final = place + moves[_digit(key, shift, mask)]
                new_keys[final], new_order[final] = key, number

    counts, integers = pointer_to("int64"), pointer_to(integer)
    return place_keys, (pointer_to(given), *[int64] * 4, counts, counts, *[integers] * 3)
