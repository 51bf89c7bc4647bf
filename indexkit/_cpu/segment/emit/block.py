"""Emit code that walks one group's edges with a block of columns held in registers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from ...._lowering.ops import SegmentOp
from ...._numerics.number import Number
from ...emit import numbers
from ...emit.intrinsics import WORD, emit_prefetch
from ...emit.numbers import Parts
from ...emit.vectors import I32, I64, VECTOR_BYTES, Builder, Value, Vector
from .math import joined


class Variant(NamedTuple):
    """What is compiled into a kernel."""

    step: str
    op: SegmentOp
    values: Number
    compute: Number
    out: Number
    # The integer types of the groups' arrays and of the sources.
    groups: Number
    sources: Number
    weighted: bool
    # Columns are found through a table of offsets.
    scattered: bool
    # Columns in a block: a power of two, less than twice the width.
    lanes: int


class Job(NamedTuple):
    """What a kernel reads when it runs. An array is its address, or 0."""

    keys: int
    starts: int
    order: int
    sources: int
    # The last place in the order that is in use.
    last_place: int
    values: int
    stride: int
    columns: int
    column_stride: int
    width: int
    weights: int
    out: int
    grad: int
    pivots: int


# Cache lines in flight that keep memory busy, and the most edges to look ahead for them.
_LINES_AHEAD, _MOST_EDGES_AHEAD = 64, 32
_OFFSET = Number("int64")


def element_at(builder: Builder, array: Value, number: Number, position: Value) -> Value:
    """One integer of a contiguous array, as an int64."""
    pointer = builder.inttoptr(array, numbers.register(number).as_pointer())
    return builder.sext(builder.load(builder.gep(pointer, [position])), I64)


class Block:
    """One group and one block of columns.

    A block is two halves, each moved back as far as it must be to end within the row. Columns
    that overlap are computed twice to the same bits, so any width needs only whole vectors.
    """

    def __init__(
        self, builder: Builder, variant: Variant, job: Job, group: Value, column: Value
    ) -> None:
        self.builder, self.variant, self.job = builder, variant, job
        self.start = self._group_word(job.starts, group)
        self.stop = self._group_word(job.starts, builder.add(group, I64(1)))
        self.own = self._group_word(job.keys, group)
        self._half = max(1, variant.lanes // 2)
        last = builder.sub(job.width, I64(self._half))
        self._wanted = [builder.add(column, I64(k)) for k in range(0, variant.lanes, self._half)]
        self._firsts = [self._least(first, last) for first in self._wanted]

    def fold(
        self,
        initial: Parts,
        step: Callable[[Parts, Value], Parts],
        prefetch: Callable[[Value], None],
    ) -> Parts:
        """Emit `state = step(state, place)` for each place in the group's part of the order."""
        b, variant = self.builder, self.variant
        slots = [cgutils.alloca_once_value(b, part.value) for part in initial]
        lines = -(-variant.lanes * variant.compute.itemsize // VECTOR_BYTES)
        ahead = I64(min(_LINES_AHEAD // lines, _MOST_EDGES_AHEAD))
        with cgutils.for_range_slice(b, self.start, self.stop, I64(1)) as (place, _):
            # This runs on into later groups, which is what keeps short groups fast.
            prefetch(self._least(b.add(place, ahead), self.job.last_place))
            state = step(tuple(Vector(b, b.load(slot)) for slot in slots), place)
            for slot, part in zip(slots, state, strict=True):
                b.store(part.value, slot)
        return tuple(Vector(b, b.load(slot)) for slot in slots)

    def edge(self, place: Value) -> Value:
        return self._group_word(self.job.order, place)

    def source(self, place: Value) -> Value:
        return element_at(self.builder, self.job.sources, self.variant.sources, place)

    def constant(self, value: Any) -> Parts:
        compute, lanes = self.variant.compute, self.variant.lanes
        real = Vector(
            self.builder, ir.Constant(ir.VectorType(numbers.register(compute), lanes), None)
        )
        return (real.like(value), real)[: 1 + (compute.kind == "c")]

    def weight(self, place: Value) -> Parts:
        address = self.per_edge(self.job.weights, place)
        one = numbers.load(self.builder, address, self.variant.compute, 1)
        return tuple(part.pick([0] * self.variant.lanes) for part in one)

    def per_edge(self, array: Value, place: Value) -> Value:
        """The address of an edge's element in an array of the compute type."""
        return self._step(array, self.edge(place), I64(self.variant.compute.itemsize))

    def values(self, row: Value) -> Parts:
        b, variant = self.builder, self.variant
        start = self._step(self.job.values, row, self.job.stride)
        if variant.scattered:
            places = [b.add(first, I64(k)) for first in self._firsts for k in range(self._half)]
            offsets = [element_at(b, self.job.columns, _OFFSET, place) for place in places]
            addresses = [self._step(start, offset, self.job.column_stride) for offset in offsets]
            found = joined([numbers.load(b, at, variant.values, 1) for at in addresses])
        else:
            found = self._load(start, variant.values)
        return numbers.convert(found, variant.values, variant.compute)

    def row(self, array: Value, row: Value) -> Parts:
        """From a C-contiguous array of the compute type."""
        return self._load(self._row_at(array, row, self.variant.compute), self.variant.compute)

    def store(self, parts: Parts, array: Value, number: Number) -> None:
        """Into the group's own row of a C-contiguous array."""
        start = self._row_at(array, self.own, number)
        for k, address in enumerate(self._halves(start, number)):
            lanes = list(range(k * self._half, (k + 1) * self._half))
            numbers.store(tuple(part.pick(lanes) for part in parts), address, number)

    def unrepeated(self) -> Vector:
        """Which lanes hold a column that no earlier lane or block has held."""
        b = self.builder
        ramp = Vector(b, ir.Constant(ir.VectorType(I32, self._half), list(range(self._half))))
        moves = [b.trunc(b.sub(w, f), I32) for w, f in zip(self._wanted, self._firsts, strict=True)]
        return joined([(ramp.compare(">=", Vector.splat(b, m, self._half)),) for m in moves])[0]

    def prefetch_values(self, row: Value) -> None:
        if not self.variant.scattered:
            self._prefetch(self._step(self.job.values, row, self.job.stride), self.variant.values)

    def prefetch_row(self, array: Value, row: Value) -> None:
        self._prefetch(self._row_at(array, row, self.variant.compute), self.variant.compute)

    def _prefetch(self, start: Value, number: Number) -> None:
        b, halves = self.builder, self._halves(start, number)
        half_size = self._half * number.itemsize
        for address in halves if half_size >= VECTOR_BYTES else halves[:1]:
            for offset in range(0, half_size, VECTOR_BYTES):
                emit_prefetch(b, b.add(address, I64(offset)))
        if half_size >= WORD:  # it may well straddle one more line
            emit_prefetch(b, b.add(halves[-1], I64(half_size - 1)))

    def _load(self, start: Value, number: Number) -> Parts:
        halves = self._halves(start, number)
        return joined([numbers.load(self.builder, at, number, self._half) for at in halves])

    def _halves(self, start: Value, number: Number) -> list[Value]:
        return [self._step(start, first, I64(number.itemsize)) for first in self._firsts]

    def _row_at(self, array: Value, row: Value, number: Number) -> Value:
        return self._step(array, row, self.builder.mul(self.job.width, I64(number.itemsize)))

    def _group_word(self, array: Value, position: Value) -> Value:
        return element_at(self.builder, array, self.variant.groups, position)

    def _step(self, address: Value, count: Value, stride: Value) -> Value:
        return self.builder.add(address, self.builder.mul(count, stride))

    def _least(self, a: Value, b: Value) -> Value:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)
