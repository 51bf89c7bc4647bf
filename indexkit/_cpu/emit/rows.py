"""An op on a row of adjacent elements, a vector at a time."""

from collections.abc import Callable
from typing import NamedTuple

from numba.core import cgutils

from ..._lowering.ops import LOCATE, Op
from ..._numerics.number import Number
from . import numbers
from .intrinsics import Intrinsic, emit_prefetch
from .scalars import Word, counting, emits_words
from .vectors import I8, I32, I64, VECTOR_BYTES, Builder, Value, Vector

# From about this many bytes, the C library copies without first fetching what it overwrites.
_MEMCPY_FROM = 8192
# After this much of a row, the hardware has noticed the stream.
_FIRST_BYTES = 1024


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
    with counting(Word(builder, whole), lanes, plain=True) as first:
        body(first.value, lanes)
    with builder.if_then(builder.icmp_unsigned("!=", whole, width)):
        while lanes := lanes // 2:
            with builder.if_then(cgutils.is_not_null(builder, builder.and_(width, I64(lanes)))):
                body(builder.and_(width, I64(-2 * lanes)), lanes)


def emit_row(row: Row, indexed: Word, dense: Word, width: Word, *later: Word) -> None:
    """Apply the op to a row.

    It prefetches a later row of x, and then of the dense array, if given: a line with each vector,
    since a burst of prefetches stalls the core.
    """
    builder = indexed.builder
    itemsizes = row.indexed.itemsize, 0 if row.splat else row.dense.itemsize
    widest = VECTOR_BYTES // max(row.indexed.itemsize, row.dense.itemsize, row.compute.itemsize)

    def at(rows: tuple[Word, ...], element: Word | int) -> list[Value]:
        pairs = zip(rows, itemsizes, strict=False)
        return [(start + width.like(element) * size).value for start, size in pairs]

    def prefetch(element: Word | int) -> None:
        for address in at(later, element):
            emit_prefetch(builder, address)

    def step(first: Value, lanes: int) -> None:
        if lanes == widest and not row.width:
            prefetch(Word(builder, first))
        x, v = at((indexed, dense), Word(builder, first))
        _emit_step(builder, row, x, v, lanes)

    if not row.width and row.op.moves and not (row.splat or later):
        to, source = (indexed, dense) if row.op.writes_x else (dense, indexed)
        with builder.if_else(width.compare(">=", _MEMCPY_FROM).truth) as (long, short):
            with long:
                pointers = [builder.inttoptr(at.value, I8.as_pointer()) for at in (to, source)]
                cgutils.raw_memcpy(builder, *pointers, width.value, row.indexed.itemsize)
            with short:
                for_each_vector(builder, width.value, widest, step)
        return
    if not row.width:
        for_each_vector(builder, width.value, widest, step)
        prefetch((width - 1) & -widest)
        prefetch(width - 1)
        return
    prefetch(0)
    size = row.width * row.indexed.itemsize
    if size > 16 or size & (size - 1):  # it may well straddle two lines
        prefetch(row.width - 1)
    first, lanes = 0, widest
    while first < row.width:
        while first + lanes > row.width:
            lanes //= 2
        step(I64(first), lanes)
        first += lanes


def emit_bypassing_row(row: Row, indexed: Word, dense: Word, size: Word, *later: Word) -> None:
    """Copy a cache line or more to x, with stores that other threads see only after a fence.

    An ordinary store first fetches the line that it overwrites: a third of a copy's traffic.
    """
    builder, (later_indexed, later_dense) = size.builder, later
    for end in later_indexed, later_indexed + size - 1:
        emit_prefetch(builder, end.value)
    head = (indexed * -1) & VECTOR_BYTES - 1
    lines = (size - head) & -VECTOR_BYTES
    emit_row(row, indexed, dense, head)
    with counting(lines, VECTOR_BYTES, plain=True) as at:
        emit_prefetch(builder, (later_dense + at.at_most(_FIRST_BYTES)).value)
        line = Vector.load(builder, (dense + head + at).value, I8, VECTOR_BYTES).value
        pointer = builder.inttoptr((indexed + head + at).value, line.type.as_pointer())
        store = builder.store(line, pointer, align=VECTOR_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
    emit_row(row, indexed + head + lines, dense + head + lines, size - head - lines)


def applier(row: Row) -> Intrinsic:
    """`emit_row` as an intrinsic."""

    @emits_words
    def apply_row(indexed: Word, dense: Word, width: Word) -> None:
        emit_row(row, indexed, dense, width)

    return apply_row
