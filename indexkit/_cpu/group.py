"""Stable grouping by key: a radix sort of the entries' numbers."""

from collections.abc import Callable

import numpy as np

from .._arrays.buffer import Buffer
from .._lowering.problem import Groups
from .intrinsics import pointer_to
from .jit import entry

# Keys up to this many times the entries are sorted in one counting pass.
_ONE_PASS_RATIO = 4
# Otherwise, bits in a digit: its counters, and the lines being filled, stay in cache.
_DIGIT_BITS = 11


def group(keys: Buffer, size: int, ranks: bool = False) -> Groups:
    n = keys.shape[0]
    dtype = keys.dtype if n < 2**31 else np.dtype(np.int64)
    types = keys.dtype.name, dtype.name
    key_bits = max(size - 1, 1).bit_length()
    passes = 1 if size <= _ONE_PASS_RATIO * n else -(-key_bits // _DIGIT_BITS)
    bits = -(-key_bits // passes)
    buckets = size if passes == 1 else 1 << bits
    ends = keys.empty((buckets,), dtype)

    source, order, kept = keys, None, n
    for digit in range(passes):
        # After a single pass, the ends of the buckets say where each key went.
        moved = keys.empty((n,)) if passes > 1 else None
        placed = keys.empty((n,), dtype)
        arrays = [a.address if a else 0 for a in (source, order, moved, placed, ends)]
        kept = _sorter(*types).call(*arrays, kept, buckets, digit * bits, (1 << bits) - 1)
        source, order = moved or keys, placed
    assert order is not None

    most = min(n, size)
    distinct, starts = keys.empty((most,), dtype), keys.empty((most + 1,), dtype)
    found = (ends.address, buckets, 0, 0) if passes == 1 else (0, 0, source.address, kept)
    length = _run_finder(*types).call(*found, distinct.address, starts.address)
    numbers = None
    if ranks:
        numbers = keys.empty((n,), dtype)
        _ranker(dtype.name).call(order.address, starts.address, length, numbers.address, n)
    return Groups(length, distinct, starts, order, numbers)


@entry
def _sorter(key_type: str, number_type: str) -> Callable[..., int]:
    as_keys, as_numbers = pointer_to(key_type), pointer_to(number_type)

    def sort_digit(
        keys_at: int,
        order_at: int,
        moved_at: int,
        placed_at: int,
        ends_at: int,
        count: int,
        buckets: int,
        shift: int,
        mask: int,
    ) -> int:
        """One counting sort. Returns the number of keys that are not negative."""
        keys, order, ends = as_keys(keys_at), as_numbers(order_at), as_numbers(ends_at)
        moved, placed = as_keys(moved_at), as_numbers(placed_at)
        for bucket in range(buckets):
            ends[bucket] = 0
        for k in range(count):
            if keys[k] >= 0:
                ends[(keys[k] >> shift) & mask] += 1
        total = 0
        for bucket in range(buckets):
            total, ends[bucket] = total + ends[bucket], total
        for k in range(count):
            key = keys[k]
            if key >= 0:
                bucket = (key >> shift) & mask
                place = ends[bucket]
                ends[bucket] = place + 1
                placed[place] = order[k] if order_at else k
                if moved_at:
                    moved[place] = key
        return total

    return sort_digit


@entry
def _run_finder(key_type: str, number_type: str) -> Callable[..., int]:
    as_keys, as_numbers = pointer_to(key_type), pointer_to(number_type)

    def find_runs(
        ends_at: int, buckets: int, sorted_at: int, count: int, distinct_at: int, starts_at: int
    ) -> int:
        """List the runs, from the ends of one bucket for each key or from the sorted keys."""
        ends, keys = as_numbers(ends_at), as_keys(sorted_at)
        distinct, starts = as_numbers(distinct_at), as_numbers(starts_at)
        length = starts[0] = 0
        for key in range(buckets):
            if ends[key] > starts[length]:
                distinct[length] = key
                length += 1
                starts[length] = ends[key]
        for k in range(count):
            if k + 1 == count or keys[k] != keys[k + 1]:
                distinct[length] = keys[k]
                length += 1
                starts[length] = k + 1
        return length

    return find_runs


@entry
def _ranker(number_type: str) -> Callable[..., int]:
    as_numbers = pointer_to(number_type)

    def rank(order_at: int, starts_at: int, length: int, ranks_at: int, count: int) -> int:
        order, starts, ranks = as_numbers(order_at), as_numbers(starts_at), as_numbers(ranks_at)
        for k in range(count):
            ranks[k] = -1
        for number in range(length):
            for k in range(starts[number], starts[number + 1]):
                ranks[order[k]] = number
        return 0

    return rank
