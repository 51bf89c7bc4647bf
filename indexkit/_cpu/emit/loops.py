"""The two loops over entries: at a tile's offsets, or straight from an index array."""

from typing import Literal, get_args

from ..._numerics.number import Number
from .intrinsics import STREAM_LEAD, Intrinsic, emit_prefetch
from .offsets import load_index
from .rows import Row, emit_row
from .scalars import Variable, Word, counting, emits_words, looping, when
from .vectors import VECTOR_BYTES

# What a loop prefetches: x's row for a later entry, or that and its dense row.
Prefetched = Literal["nothing", "indexed", "both"]

# LLVM leaves a loop with an early exit rolled, and then its own overhead halves the speed.
_UNROLL = 8
# Entries that take the slower loop after an unusual index, so that mixed signs seldom mispredict.
_WARY_ENTRIES = 512


def tile_loop(row: Row, strided: bool, prefetched: Prefetched) -> Intrinsic:
    """For each entry, a row of `stretch` elements; or if `strided`, `stretch` rows of `width`."""
    ahead = get_args(Prefetched).index(prefetched)

    @emits_words
    def apply(
        indexed: Word, dense: Word, offsets: Word, places: Word, count: Word, *shape: Word
    ) -> None:
        stretch, width, indexed_step, dense_step, distance = shape
        steps = indexed_step, dense_step
        with counting(count, plain=strided or not row.width) as k:
            x, v = indexed + offsets[k], dense + places[k]
            later = [indexed + offsets[k + distance], dense + places[k + distance]][:ahead]
            if not strided:
                emit_row(row, x, v, stretch, *later)
            else:
                with counting(stretch, plain=not row.width) as j:
                    moved = [start + j * step for start, step in zip(later, steps, strict=False)]
                    emit_row(row, x + j * indexed_step, v + j * dense_step, width, *moved)

    return apply


def index_loop(
    row: Row, number: Number, adjacent: bool, clips: bool, constant: bool, ahead: bool
) -> Intrinsic:
    """For each index, one packed row. It gives non-zero at a bad index.

    Unless the indices are `adjacent`, their step is read at run time.
    With `constant`, every entry has the same dense row. With `ahead`, x's rows are prefetched.
    """
    row_bytes = row.width * row.indexed.itemsize
    dense_bytes = 0 if constant else row.width * row.dense.itemsize

    @emits_words
    def apply(indexed: Word, dense: Word, indices: Word, count: Word, *axis: Word) -> Word:
        given_step, size, wrap, distance = axis
        step = number.itemsize if adjacent else given_step
        builder, k, bad = count.builder, Variable(count.like(0)), Variable(count.like(0))

        def apply_at(i: Word, later: Word) -> None:
            rows = [indexed + later * row_bytes] if ahead else []
            emit_row(row, indexed + i * row_bytes, dense + k * dense_bytes, count, *rows)
            k.set(k + 1)

        def wrapped(position: Word) -> Word:
            i = load_index(number, indices + position * step)
            return i + (wrap & (i >> 63)) if number.kind == "i" else i

        last_group = count - distance - _UNROLL
        with looping(builder) as finish_if:
            # Indices that need no mending.
            with looping(builder) as leave_if:
                leave_if(k.compare(">", last_group), False)
                for start, stride in (indices, number.itemsize * adjacent), (dense, dense_bytes):
                    for line in range(0, _UNROLL * stride, VECTOR_BYTES):
                        emit_prefetch(builder, (start + k * stride + STREAM_LEAD + line).value)
                for _ in range(_UNROLL):
                    i = load_index(number, indices + k * step)
                    leave_if(i.compare(">=", size, signed=False), False)
                    apply_at(i, load_index(number, indices + (k + distance) * step))
            # Any others.
            stop = count.at_most(k + _WARY_ENTRIES)
            with looping(builder) as leave_if:
                leave_if(k.compare(">=", stop), False)
                i = wrapped(k)
                outside = i.compare(">=", size, signed=False)
                if clips:
                    negative = i.compare("<", 0) & (number.kind == "i")
                    i = outside.where(negative.where(0, size - 1), i)
                else:
                    with when(outside, False):
                        bad.set(1)
                    finish_if(outside, False)
                apply_at(i, wrapped((k + distance).at_most(count - 1)))
            finish_if(k.compare(">=", count))
        return bad

    return apply
