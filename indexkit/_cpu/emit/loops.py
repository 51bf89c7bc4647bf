"""The two loops over entries: at a tile's offsets, or straight from index arrays."""

from typing import Literal, NamedTuple, get_args

from ..._numerics.number import Number
from .intrinsics import STREAM_LEAD, WORD, Intrinsic, emit_on_stack, emit_prefetch
from .offsets import SHARD_SHIFT, Axis, load_index
from .rows import Row, emit_bypassing_row, emit_row
from .scalars import Variable, Word, counting, emits_words, looping
from .vectors import I64, VECTOR_BYTES

# What a loop prefetches: x's row for a later entry, or that and its dense row. With "stretch",
# each entry prefetches an equal share of the next part of a strided stretch.
Prefetched = Literal["nothing", "indexed", "both", "stretch"]

# LLVM leaves a loop with an early exit rolled, and then its own overhead halves the speed.
_UNROLL = 8
# Entries that take the slower loop after an unusual index, so that mixed signs seldom mispredict.
_WARY_ENTRIES = 512


def tile_loop(row: Row, strided: bool, prefetched: Prefetched, bypasses: bool) -> Intrinsic:
    """For each entry, a row of `stretch` elements; or if `strided`, `stretch` rows of `width`."""
    ahead = get_args(Prefetched).index(prefetched)

    @emits_words
    def apply(
        indexed: Word, dense: Word, offsets: Word, places: Word, count: Word, *shape: Word
    ) -> None:
        stretch, width, indexed_step, dense_step, distance = shape
        steps = leads = indexed_step, dense_step
        with counting(count, plain=strided or not row.width) as k:
            x, v = indexed + offsets[k], dense + places[k]
            if prefetched == "stretch":
                leads = indexed_step // count, dense_step // count
                sides = zip((indexed, dense), steps, leads, strict=True)
                later = [start + stretch * (step + k * lead) for start, step, lead in sides]
            else:
                later = [indexed + offsets[k + distance], dense + places[k + distance]][:ahead]
            if bypasses:
                emit_bypassing_row(row, x, v, stretch, *later)
            elif not strided:
                emit_row(row, x, v, stretch, *later)
            else:
                with counting(stretch, plain=not row.width) as j:
                    moved = [start + j * lead for start, lead in zip(later, leads, strict=False)]
                    emit_row(row, x + j * indexed_step, v + j * dense_step, width, *moved)
        if bypasses:
            count.builder.fence("seq_cst")

    return apply


class Direct(NamedTuple):
    """What is compiled into an `index_loop`."""

    number: Number
    axes: int
    # Unless the indices are adjacent, their step is read at run time.
    adjacent: bool
    clips: bool
    # Every entry has the same dense row.
    constant: bool
    prefetches: bool
    # Two shards take alternate pages of x. Each sends the other's entries to a dump, since a
    # branch would mispredict, and a pass to filter them would not overlap the cache misses.
    halved: bool


def index_loop(row: Row, direct: Direct) -> Intrinsic:
    """For each entry, one row, packed along the last axis. It gives non-zero at a bad index.

    The indices start `skipped` bytes into their arrays.
    """
    number, axes, adjacent, clips, constant, prefetches, halved = direct
    row_bytes = row.width * row.indexed.itemsize
    dense_bytes = 0 if constant else row.width * row.dense.itemsize

    @emits_words
    def apply(
        indexed: Word, dense: Word, skipped: Word, starts: Word, count: Word, *given: Word
    ) -> Word:
        given_step, distance, table, shard = given
        step = number.itemsize if adjacent else given_step
        arrays = [starts[axis] + skipped for axis in range(axes)]
        sizes, strides, wraps = [
            [table[axis * len(Axis._fields) + Axis._fields.index(field)] for axis in range(axes)]
            for field in ("size", "stride", "wrap")
        ]
        builder, k, bad = count.builder, Variable(count.like(0)), Variable(count.like(0))
        dump = Word(builder, emit_on_stack(builder, [I64(0)] * (_UNROLL * row_bytes // WORD)))

        def row_at(indices: list[Word], turn: int) -> Word:
            outer = zip(indices[:-1], strides, strict=False)
            offset = sum([i * stride for i, stride in outer], indices[-1] * row_bytes)
            if not halved:
                return indexed + offset
            # Rows of the dump take turns, or each update would wait for the one before.
            mine = ((offset >> SHARD_SHIFT) & 1).compare("==", shard)
            chosen = mine.where(indexed + offset, dump + turn * row_bytes)
            chosen.value.set_metadata("unpredictable", builder.module.add_metadata([]))
            return chosen

        def apply_at(indices: list[Word], later: list[Word], turn: int = 0) -> None:
            rows = [row_at(later, 0)] if prefetches else []
            emit_row(row, row_at(indices, turn), dense + k * dense_bytes, count, *rows)
            k.set(k + 1)

        def loaded(position: Word) -> list[Word]:
            return [load_index(number, array + position * step) for array in arrays]

        def wrapped(position: Word) -> list[Word]:
            pairs = zip(loaded(position), wraps, strict=True)
            return [i + (wrap & (i >> 63)) if number.kind == "i" else i for i, wrap in pairs]

        streams = [(array, number.itemsize * adjacent) for array in arrays] + [(dense, dense_bytes)]
        last_group = count - distance - _UNROLL
        with looping(builder) as finish_if:
            # Indices that need no mending.
            with looping(builder) as leave_if:
                leave_if(k.compare(">", last_group), False)
                for start, stride in streams:
                    for line in range(0, _UNROLL * stride, VECTOR_BYTES):
                        emit_prefetch(builder, (start + k * stride + STREAM_LEAD + line).value)
                for turn in range(_UNROLL):
                    indices = loaded(k)
                    for i, size in zip(indices, sizes, strict=True):
                        leave_if(i.compare(">=", size, signed=False), False)
                    apply_at(indices, loaded(k + distance), turn)
            # Any others.
            stop = count.at_most(k + _WARY_ENTRIES)
            with looping(builder) as leave_if:
                leave_if(k.compare(">=", stop), False)
                indices = wrapped(k)
                for axis, (i, size) in enumerate(zip(indices, sizes, strict=True)):
                    outside = i.compare(">=", size, signed=False)
                    if clips:
                        negative = i.compare("<", 0) & (number.kind == "i")
                        indices[axis] = outside.where(negative.where(0, size - 1), i)
                    else:
                        bad.set(outside)
                        finish_if(outside, False)
                apply_at(indices, wrapped((k + distance).at_most(count - 1)))
            finish_if(k.compare(">=", count))
        return bad

    return apply
