"""The stage that applies an op at a tile of offsets: gather, scatter, copy, fill, accumulate."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from .._lowering.problem import GATHER, LOCATE, READS, SCATTER, WRITES_BOTH
from . import numbers
from .intrinsics import emit_prefetch, emits, prefetch_bytes, smaller, split, words
from .jit import helper, stage
from .numbers import Number
from .program import STREAM_LIST, STREAMS, forget_streams, read_program
from .vectors import I64, VECTOR_BYTES, Vector

# After this much of a row, the hardware has noticed the stream.
FIRST_BYTES = 1024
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


def applier(row: Row, ahead: int = 0) -> Any:
    """An intrinsic that applies the op to a row.

    Two more addresses may follow: a later row of x, and of the dense array. It prefetches the
    first `ahead` of them, a line with each vector, since a burst of prefetches stalls the core.
    """
    itemsizes = row.indexed.itemsize, 0 if row.splat else row.dense.itemsize
    writes = row.op not in READS, False
    widest = VECTOR_BYTES // max(row.indexed.itemsize, row.dense.itemsize, row.compute.itemsize)

    @emits(types.void)
    def apply_row(builder: Any, indexed: Any, dense: Any, width: Any, *later: Any) -> None:
        def at(rows: tuple[Any, ...], element: Any) -> list[Any]:
            pairs = zip(rows, itemsizes, strict=False)
            return [builder.add(start, builder.mul(element, I64(size))) for start, size in pairs]

        def prefetch(element: Any) -> None:
            for address, write in zip(at(later[:ahead], element), writes, strict=False):
                emit_prefetch(builder, address, write)

        def step(first: Any, lanes: int) -> None:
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
    With "run", each entry prefetches an equal share of the next part of a strided run.
    """
    ahead = {"indexed": 1, "both": 2, "run": 2}.get(prefetched, 0)
    apply_row, itemsize = applier(row, ahead), row.indexed.itemsize
    streams, next_run = prefetched in ("streams", "indexed", "both"), prefetched == "run"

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
        lead, dense_lead = p.indexed_step, p.dense_step
        if next_run:
            lead, dense_lead = lead // count, dense_lead // count
        k = 0
        if ahead and not strided:
            while k < p.distance and k < count:
                prefetch_bytes(indexed + offsets[k], smaller(width * itemsize, FIRST_BYTES))
                k += 1
            k = 0
        while k < count:
            stop = count
            if streams:
                stop = next_block(notes, k, count)
            while k < stop:
                x, v = indexed + offsets[k], dense + places[k]
                later = indexed + offsets[k + p.distance]
                later_dense = dense + places[k + p.distance]
                if next_run:
                    later = indexed + run * (p.indexed_step + k * lead)
                    later_dense = dense + run * (p.dense_step + k * dense_lead)
                left = run if strided else 1
                while left:
                    apply_row(x, v, width, later, later_dense)
                    x += p.indexed_step
                    later += lead
                    v += p.dense_step
                    later_dense += dense_lead
                    left -= 1
                k += 1
        forget_streams(notes)
        return 0

    return apply
