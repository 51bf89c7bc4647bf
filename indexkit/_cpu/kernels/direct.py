"""The stage for one contiguous index array and packed narrow rows: the textbook loop.

It reads the index in place. Where a row is a word or two, writing offsets down first would be
a third of the work.
"""

from collections.abc import Callable

from ..._numerics.number import Number
from ..compiler import stage
from ..emit.intrinsics import STREAM_LEAD, below, smaller, stream_prefetcher, unlikely
from ..emit.rows import Row, applier, index_loader
from .program import forget_streams, read_axis, read_program
from .rows import next_block

# LLVM leaves a loop with an early exit rolled, and then its own overhead halves the speed.
_UNROLL = 8


@stage
def direct_rows(
    row: Row, index: Number, clips: bool, constant: bool, prefetched: str
) -> Callable[..., int]:
    """Returns non-zero at a bad index. With `constant`, every entry has the same dense row."""
    streams, ahead = prefetched == "streams", prefetched == "indexed"
    load_index, apply_row = index_loader(index), applier(row, ahead)
    index_bytes, signed = index.itemsize, index.kind == "i"
    row_bytes = row.width * row.indexed.itemsize
    dense_bytes = 0 if constant else row.width * row.dense.itemsize
    prefetch_indices = stream_prefetcher(_UNROLL * index_bytes)
    prefetch_dense = stream_prefetcher(_UNROLL * dense_bytes)

    def apply(
        indexed: int,
        dense: int,
        indices: int,
        axis_at: int,
        count: int,
        stretch: int,
        program_at: int,
        notes: int,
    ) -> int:
        _, size, _, wrap = read_axis(axis_at)
        distance = read_program(program_at).distance

        def refused(k: int, lead: int) -> bool:
            later = indexed + load_index(indices + (k + lead) * index_bytes) * row_bytes
            i = load_index(indices + k * index_bytes)
            if unlikely(not below(i, size)):
                negative = signed and i < 0
                i = i + wrap if negative else -1
                if i < 0:
                    if not clips:
                        return True
                    i = 0 if negative else size - 1
            apply_row(indexed + i * row_bytes, dense + k * dense_bytes, 0, later)
            return False

        k = 0
        while k + distance + _UNROLL <= count:
            stop = smaller(next_block(notes, k, count) if streams else count, count - distance)
            while k + _UNROLL <= stop:
                prefetch_indices(indices + k * index_bytes + STREAM_LEAD)
                prefetch_dense(dense + k * dense_bytes + STREAM_LEAD)
                for j in range(_UNROLL):
                    if refused(k + j, distance):
                        return 1
                k += _UNROLL
        while k < count:
            if refused(k, 0):
                return 1
            k += 1
        forget_streams(notes)
        return 0

    return apply
