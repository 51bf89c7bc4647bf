"""What one thread does at one point: the op, on a word of each array."""

from functools import cache
from typing import Any, NamedTuple

from numba import cuda

from ..._lowering.ops import CHECK, LOCATE, Op
from ..._numerics.number import Number
from ..jit import Array, DeviceFunction, device
from .address import Packed, int64s
from .atomics import atomic_updater
from .numbers import WORD_BYTES, Word, chained, combiner, reader, recoder, writer


class Step(NamedTuple):
    """A kernel takes the dense side as a tuple: its address, or if `constant` a `splat`."""

    op: Op
    x: Word
    v: Word
    compute: Number
    constant: bool = False
    atomic: bool = False

    @property
    def items(self) -> int:
        """Words for each thread: enough loads under way to hide the latency of memory."""
        return 2 if max(self.x.size, self.v.size) == WORD_BYTES else 4

    @property
    def dense_type(self) -> Any:
        return int64s(2 if self.constant else 1)


@cache
def value_loader(word: Word, constant: bool) -> DeviceFunction:
    move = word.move
    if constant:
        return device(lambda value, dense, offset: move(value, dense))
    return device(lambda value, dense, offset: move(value, dense[0] + offset))


@cache
def updater(op: Op, x: Number, v: Number, compute: Number) -> DeviceFunction:
    """The new element of x's word, from the old one and the value's."""
    if not op.combine:
        recode = recoder(v, x)
        return device(lambda old, value: recode(value))
    working = compute.working
    read_x, read_v, combine = reader(x, working), reader(v, working), combiner(op, working)
    write = chained(writer(working, compute), recoder(compute, x))
    return device(lambda old, value: write(combine(read_x(old), read_v(value))))


@cache
def back_hander(x: Word, v: Word) -> DeviceFunction:
    """Stores the old word of x on the dense side."""
    lanes, kind, move, recode = v.lanes, v.stored, v.move, recoder(x.number, v.number)

    @device
    def hand_back(address: int, old: Array) -> None:
        word = cuda.local.array(lanes, kind)
        for lane in range(lanes):
            word[lane] = recode(old[lane])
        move(address, word)

    return hand_back


@cache
def performer(step: Step, items: int) -> DeviceFunction:
    """`perform(x, dense, indexed, offsets, live)` does `items` points.

    The last three are arrays: each point's offset on either side, and whether it takes part.
    """
    op, lanes, x_kind, v_kind = step.op, step.x.lanes, step.x.stored, step.v.stored
    move_x, load_value = step.x.move, value_loader(step.v, step.constant)
    reads_x, writes_x, writes_dense = op.reads_x, op.writes_x, op.writes_dense
    if op is CHECK:
        return device(lambda x, dense, indexed, offsets, live: None)

    @device
    def note_offsets(x: int, dense: Packed, indexed: Array, offsets: Array, live: Array) -> None:
        word = cuda.local.array(1, x_kind)
        for item in range(items):
            if live[item]:
                word[0] = x + indexed[item]
                move_x(dense[0] + offsets[item], word)

    if op is LOCATE:
        return note_offsets
    if step.atomic:
        apply = atomic_updater(op, step.x, step.v.number)

        @device
        def in_any_order(
            x: int, dense: Packed, indexed: Array, offsets: Array, live: Array
        ) -> None:
            values = cuda.local.array((items, lanes), v_kind)
            for item in range(items):
                if live[item]:
                    load_value(values[item], dense, offsets[item])
            for item in range(items):
                if live[item]:
                    apply(x + indexed[item], values[item])

        return in_any_order

    update = updater(op, step.x.number, step.v.number, step.compute)
    hand_back = back_hander(step.x, step.v)

    @device
    def perform(x: int, dense: Packed, indexed: Array, offsets: Array, live: Array) -> None:
        words = cuda.local.array((items, lanes), x_kind)
        values = cuda.local.array((items, lanes), v_kind)
        # All loads come before any store, so that they overlap.
        for item in range(items):
            if live[item]:
                if reads_x:
                    move_x(words[item], x + indexed[item])
                if writes_x:
                    load_value(values[item], dense, offsets[item])
        for item in range(items):
            if live[item]:
                if writes_dense:
                    hand_back(dense[0] + offsets[item], words[item])
                if writes_x:
                    for lane in range(lanes):
                        words[item, lane] = update(words[item, lane], values[item, lane])
                    move_x(x + indexed[item], words[item])

    return perform
