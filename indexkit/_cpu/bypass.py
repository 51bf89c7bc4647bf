"""The stage that writes wide rows past the cache, for a write too large to stay in it.

An ordinary store first fetches the line that it overwrites, which is a third of a copy's traffic.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from .._lowering.problem import SCATTER
from .intrinsics import emit_prefetch, emits, prefetch_bytes, smaller, words
from .jit import stage
from .numbers import BYTE
from .program import forget_streams, read_program
from .rows import FIRST_BYTES, Row, applier
from .vectors import I8, I32, I64, VECTOR_BYTES, Vector


@emits(types.void)
def _stream_lines(builder: Any, to: Any, source: Any, size: Any) -> None:
    """`to` and `size` are multiples of a cache line."""
    hint = builder.module.add_metadata([I32(1)])
    with cgutils.for_range_slice(builder, I64(0), size, I64(VECTOR_BYTES)) as (at, _):
        line = Vector.load(builder, builder.add(source, at), I8, VECTOR_BYTES).value
        pointer = builder.inttoptr(builder.add(to, at), line.type.as_pointer())
        builder.store(line, pointer, align=VECTOR_BYTES).set_metadata("nontemporal", hint)


@emits(types.void)
def _prefetch_ends(builder: Any, row: Any, size: Any) -> None:
    emit_prefetch(builder, row, True)
    emit_prefetch(builder, builder.add(row, builder.sub(size, I64(1))), True)


@emits(types.void)
def _publish(builder: Any) -> None:
    """Until this, other threads may not see such stores."""
    builder.fence("seq_cst")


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
        run: int,
        program_at: int,
        notes: int,
    ) -> int:
        distance = read_program(program_at).distance
        offsets, places = words(tile), words(dense_tile)
        k = 0
        while k < count:
            _prefetch_ends(indexed + offsets[k + distance], run)
            prefetch_bytes(dense + places[k + distance], smaller(run, FIRST_BYTES))
            x, v = indexed + offsets[k], dense + places[k]
            head = -x & (VECTOR_BYTES - 1)
            tail = head + ((run - head) & -VECTOR_BYTES)
            copy(x, v, head)
            _stream_lines(x + head, v + head, tail - head)
            copy(x + tail, v + tail, run - tail)
            k += 1
        _publish()
        forget_streams(notes)
        return 0

    return apply
