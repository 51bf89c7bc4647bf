"""Group a few ids by their values, sooner than `group` could start."""

from collections.abc import Callable

import numpy as np

from ..._arrays.numpy import address_of
from ..compiler import brief_entry
from ..emit.intrinsics import WORD, below, smaller, words

# NumPy sorts the ids, each with the number of its bag in so many low bits.
_BAG_BITS = 16


def group_bags(ids: int, count: int, offsets: int, bags: int, size: int) -> list[np.ndarray] | None:
    if not count or max(count, bags) > 1 << _BAG_BITS or size > 1 << 63 - _BAG_BITS:
        return None
    scratch = np.empty(4 * count, np.int64)
    sources, at = scratch[:count], address_of(scratch)
    if not _packer().call(at, ids, count, offsets, bags, size):
        return None
    sources.sort()
    length = _unpacker().call(at, count)
    rows = scratch[None, 2 * count : 2 * (count + length) : 2]
    return [rows, scratch[count : count + length], sources]


@brief_entry
def _packer() -> Callable[..., int]:
    def pack(keys_at: int, ids_at: int, count: int, offsets_at: int, bags: int, size: int) -> int:
        keys, ids, offsets, place = words(keys_at), words(ids_at), words(offsets_at), 0
        for bag in range(bags):
            end = count if bag + 1 == bags else offsets[bag + 1] if offsets_at else bag + 1
            while place < smaller(end, count):
                row = ids[place]
                if not below(row, size):
                    return 0
                keys[place] = row << _BAG_BITS | bag
                place += 1
        return place == count

    return pack


@brief_entry
def _unpacker() -> Callable[..., int]:
    def unpack(keys_at: int, count: int) -> int:
        keys, length, previous = words(keys_at), 0, -1
        starts, rows = words(keys_at + count * WORD), words(keys_at + 2 * count * WORD)
        for place in range(count):
            row = keys[place] >> _BAG_BITS
            keys[place] &= (1 << _BAG_BITS) - 1
            starts[length], rows[2 * length] = place, row  # kept only if the row is a new one
            length += row != previous
            previous = row
        return length

    return unpack
