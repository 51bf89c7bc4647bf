"""Stable grouping by key: sort the entries, then list the runs of equal keys. It never waits."""

import numpy as np

from ..._arrays.buffer import Buffer
from ..._lowering.problem import Groups
from ..jit import BLOCK
from ..kernels.group import RUN_TILE, run_counter, run_lister
from ..kernels.scan import row_scanner
from ..kernels.sort import DIGIT_BITS, digit_counter, key_placer
from ..launch import Queue, blocks_for

# Bytes of keys for each thread of a tile. More would spill registers.
_TILE_BYTES = 32

_INT64 = np.dtype(np.int64)


def number_dtype(keys: np.dtype, count: int, size: int) -> np.dtype:
    """The dtype of the arrays of `Groups`."""
    return keys if max(count, size) < 2**31 else _INT64


def empty_groups(keys: Buffer, size: int, ranks: bool = False) -> Groups:
    """Room for the groups of some keys. Its length is the most that there can be."""
    count = keys.shape[0]
    dtype, most = number_dtype(keys.dtype, count, size), min(count, size)
    distinct, starts, order = [keys.empty((n,), dtype) for n in (most, most + 1, count)]
    return Groups(most, distinct, starts, order, order.empty((count,)) if ranks else None)


def find_groups(
    queue: Queue, keys: Buffer, size: int, has_negatives: bool, groups: Groups, length: int
) -> None:
    """Fill `empty_groups` for at least one key. Their number goes to the address `length`."""
    count, integer = keys.shape[0], groups.order.dtype.name
    ordered = _sort(queue, keys, size, has_negatives, groups.order)
    tiles, earlier = blocks_for(count, RUN_TILE), 0
    if tiles > 1:
        counts = keys.empty((tiles + 1,), _INT64)
        earlier = counts.address
        queue.launch(run_counter(integer), tiles, ordered.address, count, earlier)
        queue.launch(row_scanner(), 1, earlier, tiles, earlier + tiles * 8)
    found = [array.address if array else 0 for array in groups[1:]]
    lister = run_lister(integer, groups.ranks is not None)
    queue.launch(lister, tiles, ordered.address, count, size, earlier, *found, length)


def _sort(queue: Queue, keys: Buffer, size: int, has_negatives: bool, order: Buffer) -> Buffer:
    """Fill `order`, and give the sorted keys in its dtype."""
    count, width = keys.shape[0], order.dtype.itemsize
    given, integer = keys.dtype.name, order.dtype.name
    result = order.empty((count,))
    key_bits = max(size - 1 + has_negatives, 1).bit_length()
    passes = blocks_for(key_bits, DIGIT_BITS)
    bits = blocks_for(key_bits, passes)
    items = _TILE_BYTES // width
    tiles = blocks_for(count, items * BLOCK)
    tallies = order.empty(((tiles + 1) << bits,), _INT64)
    totals, counts = tallies.address, tallies.address + (8 << bits)
    spare = order.empty((2, count)) if passes > 1 else result
    # Passes go to and fro, so that the last one ends in the first pair.
    pairs = (result.address, order.address), (spare.address, spare.address + count * width)

    source, numbers = keys.address, 0
    for number in range(passes):
        digit = source, count, size, number * bits, (1 << bits) - 1
        target = pairs[(passes - 1 - number) % 2]
        queue.launch(digit_counter(given, integer, items), tiles, *digit, counts)
        queue.launch(row_scanner(), 1 << bits, counts, tiles, totals)
        placer = key_placer(given, integer, items)
        queue.launch(placer, tiles, *digit, counts, totals, numbers, *target)
        (source, numbers), given = target, integer
    return result
