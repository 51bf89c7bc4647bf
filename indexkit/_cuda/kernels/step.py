"""What one thread does at one point: the op, on a word of each array."""

from functools import cache
from typing import Any, NamedTuple

from numba import cuda

from ..._lowering.ops import CHECK, LOCATE, Op
from ..._numerics.number import Number
from ..jit import Array, DeviceFunction, device
from .address import Packed, int64s
from .atomics import atomic_updater
from .numbers import WORD_BYTES, Word, decoded, encoded, recoded
from .tracing import Traced, traced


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

    def updated(self, old: Traced, value: Traced) -> Traced:
        """The new element of x's word, from the old one and the value's."""
        x, v, working = self.x.number, self.v.number, self.compute.working
        if not self.op.combine:
            return recoded(value, v, x)
        new = self.op.combine(decoded(old, x, working), decoded(value, v, working))
        return recoded(encoded(new.cast(working.scalar), working, self.compute), self.compute, x)

    def handed_back(self, old: Traced) -> Traced:
        """An element of x's word, as the dense side gets it."""
        return recoded(old, self.x.number, self.v.number)


@cache
def performer(step: Step, items: int) -> DeviceFunction:
    """`perform(x, dense, indexed, offsets, live)` does `items` points.

    The last three are arrays: each point's offset on either side, and whether it takes part.
    """
    op, x_word, v_word, _, is_constant, is_atomic = step
    lanes, x_kind, v_kind = x_word.lanes, x_word.stored, v_word.stored
    move_x, move_v = x_word.move, v_word.move
    reads_x, writes_x, writes_dense = op.reads_x and not is_atomic, op.writes_x, op.writes_dense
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
    update = traced(step.updated, x_word.element, v_word.element)
    hand_back = traced(step.handed_back, x_word.element)
    apply_atomically: Any = is_atomic and atomic_updater(op, x_word, v_word)

    @device
    def perform(x: int, dense: Packed, indexed: Array, offsets: Array, live: Array) -> None:
        words, old = cuda.local.array((items, lanes), x_kind), cuda.local.array(lanes, v_kind)
        values = cuda.local.array((items, lanes), v_kind)
        # All loads come before any store, so that they overlap.
        for item in range(items):
            if live[item]:
                if reads_x:
                    move_x(words[item], x + indexed[item])
                if is_constant:
                    move_v(values[item], dense)
                elif writes_x:
                    move_v(values[item], dense[0] + offsets[item])
        for item in range(items):
            if live[item]:
                if writes_dense:
                    for lane in range(lanes):
                        old[lane] = hand_back(words[item, lane])
                    move_v(dense[0] + offsets[item], old)
                if is_atomic:
                    apply_atomically(x + indexed[item], values[item])
                elif writes_x:
                    for lane in range(lanes):
                        words[item, lane] = update(words[item, lane], values[item, lane])
                    move_x(x + indexed[item], words[item])

    return perform
