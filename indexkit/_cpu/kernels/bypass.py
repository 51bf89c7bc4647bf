"""The stage that writes wide rows past the cache, for a write too large to stay in it.

An ordinary store first fetches the line that it overwrites, which is a third of a copy's traffic.
"""

from collections.abc import Callable

from ..._lowering.ops import SCATTER
from ..._numerics.number import BYTE
from ..compiler import stage
from ..emit.intrinsics import prefetch_bytes, smaller, words
from ..emit.rows import Row, applier
from ..emit.streaming import prefetch_ends, publish, stream_lines
from ..emit.vectors import VECTOR_BYTES
from .program import read_program
from .rows import FIRST_BYTES


@stage
def bypassing_rows() -> Callable[..., int]:
    """As `rows`, for a scatter of at least a cache line for each entry."""
    copy = applier(Row(SCATTER, BYTE, BYTE, BYTE, 0, False))

    def apply(
        indexed: int,
        dense: int,
        tile: int,
        dense_tile: int,
        count: int,
        stretch: int,
        program_at: int,
        notes: int,
    ) -> int:
        distance = read_program(program_at).distance
        offsets, places = words(tile), words(dense_tile)
        k = 0
        while k < count:
            prefetch_ends(indexed + offsets[k + distance], stretch)
            prefetch_bytes(dense + places[k + distance], smaller(stretch, FIRST_BYTES))
            x, v = indexed + offsets[k], dense + places[k]
            head = -x & (VECTOR_BYTES - 1)
            tail = head + ((stretch - head) & -VECTOR_BYTES)
            copy(x, v, head)
            stream_lines(x + head, v + head, tail - head)
            copy(x + tail, v + tail, stretch - tail)
            k += 1
        publish()
        return 0

    return apply
