"""Stores that skip the cache."""

from numba import types
from numba.core import cgutils

from .intrinsics import emit_prefetch, emits
from .vectors import I8, I32, I64, VECTOR_BYTES, Builder, Value, Vector


@emits(types.void)
def stream_lines(builder: Builder, to: Value, source: Value, size: Value) -> None:
    """`to` and `size` are multiples of a cache line."""
    hint = builder.module.add_metadata([I32(1)])
    with cgutils.for_range_slice(builder, I64(0), size, I64(VECTOR_BYTES)) as (at, _):
        line = Vector.load(builder, builder.add(source, at), I8, VECTOR_BYTES).value
        pointer = builder.inttoptr(builder.add(to, at), line.type.as_pointer())
        builder.store(line, pointer, align=VECTOR_BYTES).set_metadata("nontemporal", hint)


@emits(types.void)
def prefetch_ends(builder: Builder, row: Value, size: Value) -> None:
    emit_prefetch(builder, row, True)
    emit_prefetch(builder, builder.add(row, builder.sub(size, I64(1))), True)


@emits(types.void)
def publish(builder: Builder) -> None:
    """Until this, other threads may not see such stores."""
    builder.fence("seq_cst")
