"""A stable sort of the entries' numbers by key: least significant digit first.

A pass counts each digit in each tile, scans those counts, and then places each tile. A negative
key sorts, and comes out, as `size`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays.buffer import Buffer
from .intrinsics import (
    BLOCK,
    WARP,
    WARPS,
    Shared,
    ballot,
    block_count,
    block_number,
    increment_shared,
    keep_bits,
    load_integer,
    load_shared,
    popcount,
    select,
    store_integer,
    store_shared,
    sync_block,
    sync_warp,
    thread_number,
)
from .jit import kernel
from .launch import blocks_for
from .scan import block_scan, lanes_before, row_scanner, tile_bounds, tile_positions, warp_and_lane
from .tracing import SIMULATED, Int, inline

# A block has one thread for each value of a digit.
_DIGIT_BITS = BLOCK.bit_length() - 1
# Up to here, one launch that compares every pair of keys is quicker than three for each pass.
FEW_KEYS = 24 if SIMULATED else 1024
# Keys that each thread compares between branches.
_COMPARED = 8
# Bytes of keys for each thread of a tile. More would spill registers.
_TILE_BYTES = 8 if SIMULATED else 32


def _load_key(keys: Int, position: Int, size: Int, width: int, when: Int) -> Int:
    key = load_integer(keys, position, width, when)
    return select(key < 0, size, key)


def _digit(key: Int, shift: Int, mask: Int) -> Int:
    return keep_bits((key >> shift) & mask, _DIGIT_BITS)


@kernel
def _ranker(source_width: int, width: int) -> Callable[..., None]:
    @inline
    def key_at(keys: Int, position: Int, count: Int, size: Int) -> Int:
        return _load_key(keys, position, size, source_width, position < count)

    @inline
    def count_before(keys: Int, first: Int, count: Int, size: Int, key: Int, own: Int) -> Int:
        before = 0
        for other in [first + k for k in range(_COMPARED)]:
            before += (key_at(keys, other, count, size) < key + (other < own)) & (other < count)
        return before

    @inline
    def put(array: Int, position: Int, value: Int) -> None:
        store_integer(array, position, value, width)

    def rank_keys(keys: int, count: int, size: int, sorted_keys: int, order: int) -> None:
        own = block_number() * BLOCK + thread_number()
        if own < count:
            key = key_at(keys, own, count, size)
            rank = first = 0
            while first < count:
                rank += count_before(keys, first, count, size, key, own)
                first += _COMPARED
            put(sorted_keys, rank, key)
            put(order, rank, own)

    return rank_keys


@kernel
def _digit_counter(source_width: int, items: int) -> Callable[..., None]:
    histogram = Shared("histogram", BLOCK, 4)

    @inline
    def count_tile(keys: Int, count: Int, size: Int, shift: Int, mask: Int, counts: Int) -> None:
        digit, tile = thread_number(), block_number()
        (start, length), positions = tile_bounds(count, items), tile_positions(items)
        found = [_load_key(keys, start + p, size, source_width, p < length) for p in positions]
        store_shared(histogram, digit, (0,))
        sync_block()
        for position, key in zip(positions, found, strict=True):
            increment_shared(histogram, _digit(key, shift, mask), position < length)
        sync_block()
        (total,) = load_shared(histogram, digit)
        store_integer(counts, digit * block_count() + tile, total, when=digit <= mask)

    def count_digits(keys: int, count: int, size: int, shift: int, mask: int, counts: int) -> None:
        count_tile(keys, count, size, shift, mask, counts)

    return count_digits


def _lanes_with(digit: Int) -> Int:
    """The lanes of the warp that hold the same digit."""
    lanes = 2**WARP - 1
    for bit in range(_DIGIT_BITS):
        is_set = (digit >> bit) & 1
        lanes = lanes & (ballot(is_set) ^ (is_set - 1))
    return lanes


@kernel
def _placer(source_width: int, width: int, items: int) -> Callable[..., None]:
    # For each warp and digit: first how many keys it has, then where in the tile they start.
    slots = Shared("slots", WARPS * BLOCK, 4)
    # For each digit: from a place in the sorted tile to one in the whole array.
    moves = Shared("moves", BLOCK, 8)
    # Sorting the tile here first lets neighbouring threads store to neighbouring places.
    staged = Shared("staged", items * BLOCK, width, 2)

    @inline
    def load_tile(keys: Int, count: Int, size: Int) -> list[Int]:
        """Past the end, every digit is the largest, so those keys stay last."""
        (start, length), positions = tile_bounds(count, items), tile_positions(items)
        found = [_load_key(keys, start + p, size, source_width, p < length) for p in positions]
        pairs = zip(positions, found, strict=True)
        return [keep_bits(select(p < length, key, -1), 8 * width) for p, key in pairs]

    @inline
    def rank_in_warp(keys: Any, shift: Int, mask: Int) -> list[Int]:
        """For each key, how many before it in this warp's stretch have its digit."""
        for warp in range(WARPS):
            store_shared(slots, warp * BLOCK + thread_number(), (0,))
        sync_block()
        ranks = []
        for key in keys:
            digit = _digit(key, shift, mask)
            slot, lanes = warp_and_lane()[0] * BLOCK + digit, _lanes_with(digit)
            (seen,), before = load_shared(slots, slot), lanes_before(lanes)
            sync_warp()
            store_shared(slots, slot, (seen + popcount(lanes),), before == 0)
            sync_warp()
            ranks.append(keep_bits(seen + before, 32))
        return ranks

    @inline
    def lay_out_digit(starts: Int, totals: Int, mask: Int) -> None:
        digit = thread_number()
        total = load_integer(totals, digit, when=digit <= mask)
        earlier = load_integer(starts, digit * block_count() + block_number(), when=digit <= mask)
        counts = [load_shared(slots, warp * BLOCK + digit)[0] for warp in range(WARPS)]
        place = block_scan(sum(counts), "tile_sums")[0]
        store_shared(moves, digit, (block_scan(total, "digit_sums")[0] + earlier - place,))
        for warp, count in enumerate(counts):
            store_shared(slots, warp * BLOCK + digit, (place,))
            place = place + count

    @inline
    def stage(keys: Any, ranks: Any, order: Int, count: Int, shift: Int, mask: Int) -> None:
        """Without an `order`, each entry's number is its position."""
        (start, length), positions = tile_bounds(count, items), tile_positions(items)
        length = select(order != 0, length, 0)
        numbers = [load_integer(order, start + own, width, own < length) for own in positions]
        for key, rank, own, number in zip(keys, ranks, positions, numbers, strict=True):
            (first,) = load_shared(slots, warp_and_lane()[0] * BLOCK + _digit(key, shift, mask))
            store_shared(staged, first + rank, (key, select(order != 0, number, start + own)))

    @inline
    def unstage(new_keys: Int, new_order: Int, count: Int, shift: Int, mask: Int) -> None:
        for place in [thread_number() + item * BLOCK for item in range(items)]:
            key, number = load_shared(staged, place)
            final = place + load_shared(moves, _digit(key, shift, mask))[0]
            live = place < tile_bounds(count, items)[1]
            store_integer(new_keys, final, key, width, live)
            store_integer(new_order, final, number, width, live)

    def place_keys(
        keys: int,
        count: int,
        size: int,
        shift: int,
        mask: int,
        starts: int,
        totals: int,
        order: int,
        new_keys: int,
        new_order: int,
    ) -> None:
        own = load_tile(keys, count, size)
        ranks = rank_in_warp(own, shift, mask)
        sync_block()
        lay_out_digit(starts, totals, mask)
        sync_block()
        stage(own, ranks, order, count, shift, mask)
        sync_block()
        unstage(new_keys, new_order, count, shift, mask)

    return place_keys


def sort(queue: Any, keys: Buffer, size: int, has_negatives: bool, order: Buffer) -> Buffer:
    """Fill `order`, and give the sorted keys in its dtype."""
    count, source_width, width = keys.shape[0], keys.dtype.itemsize, order.dtype.itemsize
    result = order.empty((count,))
    if count <= FEW_KEYS:
        arguments = keys.address, count, size, result.address, order.address
        queue.launch(_ranker(source_width, width), blocks_for(count), *arguments)
        return result

    key_bits = max(size - 1 + has_negatives, 1).bit_length()
    passes = blocks_for(key_bits, _DIGIT_BITS)
    bits = blocks_for(key_bits, passes)
    items = _TILE_BYTES // width
    tiles = blocks_for(count, items * BLOCK)
    tallies = order.empty(((tiles + 1) << bits,), np.dtype(np.int64))
    totals, counts = tallies.address, tallies.address + (8 << bits)
    spare = order.empty((2, count)) if passes > 1 else result
    # Passes go to and fro, so that the last one ends in the first pair.
    pairs = (result.address, order.address), (spare.address, spare.address + count * width)

    source, numbers = keys.address, 0
    for number in range(passes):
        digit = source, count, size, number * bits, (1 << bits) - 1
        target = pairs[(passes - 1 - number) % 2]
        queue.launch(_digit_counter(source_width, items), tiles, *digit, counts)
        queue.launch(row_scanner(), 1 << bits, counts, tiles, totals)
        placer = _placer(source_width, width, items)
        queue.launch(placer, tiles, *digit, counts, totals, numbers, *target)
        (source, numbers), source_width = target, width
    return result
