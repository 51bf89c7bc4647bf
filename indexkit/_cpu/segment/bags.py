"""The sparse gradient of a modest lookup, sooner than `group` and `fold` could start."""

from collections.abc import Callable

import numpy as np

from ..._arrays.numpy import address_of
from ..compiler import brief_entry, entry
from ..emit.intrinsics import below, pointer_to, smaller, words

# NumPy sorts the ids, each with the number of its bag in so many low bits.
_BAG_BITS = 16
# Beyond so many terms' elements, threads make up for their start.
_MOST_ELEMENTS = 1 << 20
_singles, _SINGLE = pointer_to("float32"), 4


def sum_by_id(
    ids: int, count: int, offsets: int, terms: int, bags: int, width: int, size: int
) -> tuple[np.ndarray, np.ndarray] | None:
    if not 0 < count * width <= _MOST_ELEMENTS or bags > 1 << _BAG_BITS or size >> 63 - _BAG_BITS:
        return None
    keys, sums = np.empty(count, np.int64), np.empty((count, width), np.float32)
    if not _packer().call(keys_at := address_of(keys), ids, count, offsets, bags, size):
        return None
    keys.sort()
    length = _summer().call(keys_at, count, terms, address_of(sums), width)
    return keys[:length], sums[:length]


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


@entry
def _summer() -> Callable[..., int]:
    def sum_rows(keys_at: int, count: int, terms_at: int, sums_at: int, width: int) -> int:
        """The distinct ids take the place of the first keys. It gives their number."""
        keys, length = words(keys_at), 0
        for place in range(count):
            row, bag = keys[place] >> _BAG_BITS, keys[place] & (1 << _BAG_BITS) - 1
            if not length or row != keys[length - 1]:
                keys[length], total = row, _singles(sums_at + length * width * _SINGLE)
                length += 1
                for k in range(width):
                    total[k] = 0
            total = _singles(sums_at + (length - 1) * width * _SINGLE)
            term = _singles(terms_at + bag * width * _SINGLE)
            for k in range(width):
                total[k] += term[k]
        return length

    return sum_rows
