"""Kernels that list the runs of equal keys in a sorted array. `integer` names the keys' type."""

from typing import Any, NamedTuple

from numba import cuda
from numba.cuda import types
from numba.cuda.types import int64

from ..intrinsics import take_ticket
from ..jit import BLOCK, Definition, Pointer, device, kernel, pointer_to
from .scan import count_flags, rank_flag, tile_bounds, tile_position

# A longer run is listed as long. One thread takes about 100 µs over this many dependent loads.
LONG_RUN = 256

# Keys for each thread that looks for runs. More would spill registers.
_ITEMS = 8
RUN_TILE = _ITEMS * BLOCK

# The int64 words of a summary. The numbers of the long runs follow, in no fixed order.
LONG_COUNT, RUN_COUNT, LONG_RUNS = range(3)

_COUNTS = pointer_to("int64")


class Runs(NamedTuple):
    """As `problem.Groups`, with the number of runs still on the device, in `summary`.

    The host holds buffers, and a kernel pointers.
    """

    summary: Pointer
    keys: Pointer
    starts: Pointer
    order: Pointer


def runs_type(integer: str) -> Any:
    return types.NamedTuple([_COUNTS, *[pointer_to(integer)] * 3], Runs)


@device
def run_at(runs: Runs, number: int) -> tuple[int, int, int]:
    """A run's key, and where in `order` it begins and ends. Zeros past the last run."""
    key = begin = end = 0
    if number < runs.summary[RUN_COUNT]:
        key, begin, end = runs.keys[number], runs.starts[number], runs.starts[number + 1]
    return key, begin, end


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
    """The entries that are left out have the key `size`. Their start is the last run's end."""

    @cuda.jit
    def list_runs(
        keys: Pointer, count: int, size: int, counts: Pointer, runs: Runs, ranks: Pointer
    ) -> None:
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
                    runs.starts[number] = start + own
                    if key != size:
                        runs.keys[number] = key
                if with_ranks:
                    ranks[runs.order[start + own]] = number if key != size else -1
        if start + length == count and cuda.threadIdx.x == 0:
            if keys[count - 1] == size:
                total -= 1
            else:
                runs.starts[before + total] = count
            runs.summary[RUN_COUNT], runs.summary[LONG_COUNT] = before + total, 0

    integers = pointer_to(integer)
    return list_runs, (integers, int64, int64, _COUNTS, runs_type(integer), integers)


@kernel
def long_run_lister(integer: str) -> Definition:
    @cuda.jit
    def list_long_runs(runs: Runs) -> None:
        number = cuda.grid(1)
        _, begin, end = run_at(runs, number)
        if end - begin > LONG_RUN:
            runs.summary[LONG_RUNS + take_ticket(runs.summary)] = number

    return list_long_runs, (runs_type(integer),)


@kernel
def length_reporter() -> Definition:
    @cuda.jit
    def report_length(summary: Pointer, reply: Pointer) -> None:
        reply[0] = summary[RUN_COUNT]

    return report_length, (_COUNTS, _COUNTS)
