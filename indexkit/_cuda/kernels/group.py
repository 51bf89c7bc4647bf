"""Kernels that list the runs of equal keys in a sorted array. `integer` names the keys' type."""

from typing import Any

from numba import cuda
from numba.cuda import types
from numba.cuda.types import int64

from ..jit import BLOCK, Definition, Pointer, device, kernel, pointer_to
from .scan import count_flags, rank_flag, tile_bounds, tile_position

# Keys for each thread that looks for runs. More would spill registers.
_ITEMS = 8
RUN_TILE = _ITEMS * BLOCK

_COUNTS = pointer_to("int64")


@device
def _find_heads(keys: Pointer, count: int) -> int:
    """A bit for each of this thread's items, set if it begins a run."""
    start, length = tile_bounds(count, _ITEMS)
    here, before = cuda.local.array(_ITEMS, int64), cuda.local.array(_ITEMS, int64)
    for item in range(_ITEMS):
        own = tile_position(item, _ITEMS)
        here[item] = keys[start + own] if own < length else -1
        before[item] = keys[start + own - 1] if (own < length) & (start + own > 0) else -1
    heads = 0
    for item in range(_ITEMS):
        heads |= (here[item] != before[item]) << item
    return heads


@kernel
def run_counter(integer: str) -> Definition:
    @cuda.jit
    def count_runs(keys: Pointer, count: int, counts: Pointer) -> None:
        _, total = count_flags(_find_heads(keys, count), _ITEMS)
        if cuda.threadIdx.x == 0:
            counts[cuda.blockIdx.x] = total

    return count_runs, (pointer_to(integer), int64, _COUNTS)


@kernel
def run_lister(integer: str, with_ranks: bool) -> Definition:
    """`groups` has the arrays of `Groups`.

    The entries that are left out have the key `size`. Their start is the last run's end.
    """

    @cuda.jit
    def list_runs(
        keys: Pointer, count: int, size: int, counts: Pointer, groups: Any, run_count: Pointer
    ) -> None:
        distinct, starts, order, ranks = groups
        start, length = tile_bounds(count, _ITEMS)
        before = counts[cuda.blockIdx.x] if cuda.blockIdx.x else 0
        heads = _find_heads(keys, count)
        earlier, total = count_flags(heads, _ITEMS)
        for item in range(_ITEMS):
            own, is_head = tile_position(item, _ITEMS), (heads >> item) & 1
            rank, earlier = rank_flag(is_head, earlier)
            if own < length:
                key, number = keys[start + own], before + rank + is_head - 1
                if is_head:
                    starts[number] = start + own
                    if key != size:
                        distinct[number] = key
                if with_ranks:
                    ranks[order[start + own]] = number if key != size else -1
        if start + length == count and cuda.threadIdx.x == 0:
            if keys[count - 1] == size:
                total -= 1
            else:
                starts[before + total] = count
            run_count[0] = before + total

    integers = pointer_to(integer)
    return list_runs, (integers, int64, int64, _COUNTS, types.UniTuple(integers, 4), _COUNTS)
