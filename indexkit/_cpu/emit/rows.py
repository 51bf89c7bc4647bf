"""An op on a row of adjacent elements, a vector at a time."""

from collections.abc import Callable
from typing import NamedTuple

from numba import types
from numba.core import cgutils

from ..._lowering.ops import LOCATE, Op
from ..._numerics.number import Number
from . import numbers
from .intrinsics import Intrinsic, emit_prefetch, emits
from .vectors import I32, I64, VECTOR_BYTES, Builder, Value, Vector


class Row(NamedTuple):
    """An op on adjacent elements. A move sees its elements as unsigned integers, mostly bytes."""

    op: Op
    indexed: Number
    dense: Number
    compute: Number
    # The number of elements if it is compiled in, else 0.
    width: int
    # One dense element serves the whole row.
    splat: bool


def _emit_step(builder: Builder, row: Row, indexed: Value, dense: Value, lanes: int) -> None:
    """Apply the op to one vector."""
    op, x_type, v_type, compute = row[:4]
    if op is LOCATE:
        Vector.splat(builder, indexed, 1).cast("trunc", numbers.register(v_type)).store(dense)
        return
    x = numbers.load(builder, indexed, x_type, lanes) if op.reads_x else ()
    if not op.writes_x:
        numbers.store(x, dense, v_type)
        return
    v = numbers.load(builder, dense, v_type, 1 if row.splat else lanes)
    if row.splat:
        v = tuple(part.pick([0] * lanes) for part in v)
    if not op.combine:
        result = numbers.convert(v, v_type, x_type)
    else:
        operands = numbers.convert(x, x_type, compute), numbers.convert(v, v_type, compute)
        result = numbers.combine(op, *operands, compute)
        if compute.name != x_type.name:
            result = numbers.convert(numbers.rounded(result, compute), compute, x_type)
    numbers.store(result, indexed, x_type)
    if op.writes_dense:
        numbers.store(numbers.convert(x, x_type, v_type), dense, v_type)


def for_each_vector(
    builder: Builder, width: Value, lanes: int, body: Callable[[Value, int], None]
) -> None:
    """Emit `body(first element, lanes)` for whole vectors, then for one of each smaller size.

    Nothing beyond `width` is touched. With a constant width only straight code remains.
    """
    whole = builder.and_(width, I64(-lanes))
    with cgutils.for_range_slice(builder, I64(0), whole, I64(lanes)) as (first, _):
        body(first, lanes)
    with builder.if_then(builder.icmp_unsigned("!=", whole, width)):
        while lanes := lanes // 2:
            with builder.if_then(cgutils.is_not_null(builder, builder.and_(width, I64(lanes)))):
                body(builder.and_(width, I64(-2 * lanes)), lanes)


def applier(row: Row, ahead: int = 0) -> Intrinsic:
    """An intrinsic that applies the op to a row.

    Two more addresses may follow: a later row of x, and of the dense array. It prefetches the
    first `ahead` of them, a line with each vector, since a burst of prefetches stalls the core.
    """
    itemsizes = row.indexed.itemsize, 0 if row.splat else row.dense.itemsize
    writes = row.op.writes_x, False
    widest = VECTOR_BYTES // max(row.indexed.itemsize, row.dense.itemsize, row.compute.itemsize)

    @emits(types.void)
    def apply_row(
        builder: Builder, indexed: Value, dense: Value, width: Value, *later: Value
    ) -> None:
        def at(rows: tuple[Value, ...], element: Value) -> list[Value]:
            pairs = zip(rows, itemsizes, strict=False)
            return [builder.add(start, builder.mul(element, I64(size))) for start, size in pairs]

        def prefetch(element: Value) -> None:
            for address, write in zip(at(later[:ahead], element), writes, strict=False):
                emit_prefetch(builder, address, write)

        def step(first: Value, lanes: int) -> None:
            if lanes == widest and not row.width:
                prefetch(first)
            x, v = at((indexed, dense), first)
            _emit_step(builder, row, x, v, lanes)

        if not row.width:
            for_each_vector(builder, width, widest, step)
            last = builder.sub(width, I64(1))
            prefetch(builder.and_(last, I64(-widest)))
            prefetch(last)
            return
        prefetch(I64(0))
        size = row.width * row.indexed.itemsize
        if size > 16 or size & (size - 1):  # it may well straddle two lines
            prefetch(I64(row.width - 1))
        first, lanes = 0, widest
        while first < row.width:
            while first + lanes > row.width:
                lanes //= 2
            step(I64(first), lanes)
            first += lanes

    return apply_row


def index_loader(number: Number) -> Intrinsic:
    @emits(types.int64)
    def load_index(builder: Builder, address: Value) -> Value:
        index = numbers.convert(numbers.load(builder, address, number, 1), number, Number("int64"))
        return builder.extract_element(index[0].value, I32(0))

    return load_index
