"""What one thread does at one point: the op, on a word of each array."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..._lowering.ops import LOCATE, Op
from ..._numerics.number import INT64, Number
from ..._numerics.rules import State
from ..jit import Array, DeviceFunction, device
from .address import Packed, int64s
from .atomics import atomic_updater
from .numbers import BYTES, WORD_BYTES, Word, decoded, encoded, parts_of, recoded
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

    def apply(self, indexed: Traced, dense: Traced, old_bytes: State, value_bytes: State) -> None:
        """Store at either address, given the words that were loaded from them."""
        old, values = self.x.unpack(old_bytes), self.v.unpack(value_bytes)
        if self.op is LOCATE:
            self.v.store(dense, [indexed.cast(self.v.number.scalar)])
        elif self.op.writes_dense:
            self.v.store(dense, map(self.handed_back, old))
        if self.atomic:
            amounts = parts_of([recoded(value, self.v.number, self.x.number) for value in values])
            indexed.source.call(atomic_updater(self.op, self.x), indexed, amounts)
        elif self.op.writes_x:
            self.x.store(indexed, map(self.updated, old, values))


@cache
def performer(step: Step, items: int) -> DeviceFunction:
    """`perform(x, dense, indexed, offsets, live)` does `items` points.

    The last three are arrays: each point's offset on either side, and whether it takes part.
    """
    (load_x, _), (load_v, _) = step.x.movers, step.v.movers
    reads_x, writes_x = step.op.reads_x and not step.atomic, step.op.writes_x
    apply, is_constant = traced(step.apply, INT64, INT64, BYTES, BYTES), step.constant

    @device
    def perform(x: int, dense: Packed, indexed: Array, offsets: Array, live: Array) -> None:
        old, values = cuda.local.array((items, 2), np.int64), cuda.local.array((items, 2), np.int64)
        # All loads come before any store, so that they overlap.
        for item in range(items):
            if live[item]:
                if reads_x:
                    old[item, 0], old[item, 1] = load_x(x + indexed[item])
                if writes_x:
                    value = dense if is_constant else load_v(dense[0] + offsets[item])
                    values[item, 0], values[item, 1] = value
        for item in range(items):
            if live[item]:
                apply(x + indexed[item], dense[0] + offsets[item], old[item], values[item])

    return perform
