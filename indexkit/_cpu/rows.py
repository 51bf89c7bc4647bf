"""The stage that applies an op at a tile of offsets: gather, scatter, copy, fill, accumulate."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from .._lowering.problem import GATHER, LOCATE, READS, SCATTER, WRITES_BOTH
from . import numbers
from .intrinsics import emit_prefetch, emit_prefetches, emits, prefetch_bytes, smaller, split, words
from .jit import helper, stage
from .numbers import Number
from .program import STREAM_LIST, STREAMS, forget_streams, read_program
from .vectors import I64, VECTOR_BYTES, Vector

# Of a long row, only this much is prefetched; the hardware has noticed the stream by then.
PREFETCHED_BYTES = 1024
# Entries between one burst of stream prefetches and the next: a few lines of each stream.
_BLOCK_BITS = 6
_BLOCK = 1 << _BLOCK_BITS


class Row(NamedTuple):
    """An op on adjacent elements. A move sees its elements as unsigned integers, mostly bytes."""

    op: str
    indexed: Number
    dense: Number
    compute: Number
    # The number of elements if it is compiled in, else 0.
    width: int
    # One dense element serves the whole row.
    splat: bool


def _emit_step(builder: Any, row: Row, indexed: Any, dense: Any, lanes: int) -> None:
    """Apply the op to one vector."""
    op, x_type, v_type, compute = row[:4]
    if op == LOCATE:
        Vector.splat(builder, indexed, 1).cast("trunc", v_type.register).store(dense)
        return
    x = numbers.load(builder, indexed, x_type, lanes) if op not in (SCATTER, "convert") else ()
    if op == GATHER:
        numbers.store(x, dense, v_type)
        return
    v = numbers.load(builder, dense, v_type, 1 if row.splat else lanes)
    if row.splat:
        v = tuple(part.pick([0] * lanes) for part in v)
    if op in (SCATTER, "convert", "swap"):
        result = numbers.convert(v, v_type, x_type)
    else:
        operands = numbers.convert(x, x_type, compute), numbers.convert(v, v_type, compute)
        result = numbers.combine(op.removeprefix("fetch_"), *operands, compute)
        if compute.name != x_type.name:
            result = numbers.convert(numbers.rounded(result, compute), compute, x_type)
    numbers.store(result, indexed, x_type)
    if op in WRITES_BOTH:
        numbers.store(numbers.convert(x, x_type, v_type), dense, v_type)


def for_each_vector(builder: Any, width: Any, lanes: int, body: Callable[[Any, int], None]) -> None:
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


def applier(row: Row) -> Any:
    @emits(types.void)
    def apply_row(builder: Any, indexed: Any, dense: Any, width: Any) -> None:
        def step(first: Any, lanes: int) -> None:
            x = builder.add(indexed, builder.mul(first, I64(row.indexed.itemsize)))
            v = builder.add(dense, builder.mul(first, I64(0 if row.splat else row.dense.itemsize)))
            _emit_step(builder, row, x, v, lanes)

        lanes = VECTOR_BYTES // max(row.indexed.itemsize, row.dense.itemsize, row.compute.itemsize)
        if not row.width:
            for_each_vector(builder, width, lanes, step)
            return
        first = 0
        while first < row.width:
            while first + lanes > row.width:
                lanes //= 2
            step(I64(first), lanes)
            first += lanes

    return apply_row


def prefetcher(row: Row, itemsize: int, write: bool) -> Any:
    @emits(types.void)
    def prefetch_row(builder: Any, address: Any, width: Any) -> None:
        size = row.width * itemsize
        if row.width:
            emit_prefetch(builder, address, write)
            if size > 16 or size & (size - 1):  # it may well straddle two lines
                emit_prefetch(builder, builder.add(address, I64(size - 1)), write)
            return
        length = builder.mul(width, I64(itemsize))
        long = builder.icmp_unsigned(">", length, I64(PREFETCHED_BYTES))
        end = builder.add(address, builder.select(long, I64(PREFETCHED_BYTES), length))
        emit_prefetches(builder, builder.and_(address, I64(-VECTOR_BYTES)), end, write)

    return prefetch_row


@helper
def next_block(notes_at: int, first: int, count: int) -> int:
    """Prefetch one block's share of each noted stream. Returns where that block of entries ends."""
    blocks_left = (count - first + _BLOCK - 1) >> _BLOCK_BITS
    notes = words(notes_at)
    at = STREAM_LIST + 2 * notes[STREAMS]
    while at > STREAM_LIST:
        at -= 2
        address, size = notes[at], notes[at + 1]
        share = (split(size, blocks_left)[0] + VECTOR_BYTES - 1) & -VECTOR_BYTES
        notes[at], notes[at + 1] = address + share, size - smaller(size, share)
        prefetch_bytes(address, share)
    return smaller(count, first + _BLOCK)


@stage
def rows(row: Row, strided: bool, prefetched: str) -> Callable[..., int]:
    """For each entry, one row of `run` elements; or, if `strided`, `run` rows of `width`.

    `prefetched` is "nothing", "streams", "indexed" (those rows too) or "both" (dense rows too).
    """
    apply_row = applier(row)
    prefetch_indexed = prefetcher(row, row.indexed.itemsize, row.op not in READS)
    prefetch_dense = prefetcher(row, row.dense.itemsize, False)
    streams, both = prefetched != "nothing", prefetched == "both"
    ahead = both or prefetched == "indexed"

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
        p = read_program(program_at)
        offsets, places = words(tile), words(dense_tile)
        width = p.width if strided else run
        k = 0
        if ahead and not strided:
            while k < p.distance and k < count:
                prefetch_indexed(indexed + offsets[k], width)
                k += 1
            k = 0
        while k < count:
            stop = count
            if streams:
                stop = next_block(notes, k, count)
            while k < stop:
                x, v = indexed + offsets[k], dense + places[k]
                later = indexed + offsets[k + p.distance]
                if both:
                    prefetch_dense(dense + places[k + p.distance], width)
                left = run if strided else 1
                while left:
                    if ahead:
                        prefetch_indexed(later, width)
                    apply_row(x, v, width)
                    x += p.indexed_step
                    later += p.indexed_step
                    v += p.dense_step
                    left -= 1
                k += 1
        forget_streams(notes)
        return 0

    return apply
