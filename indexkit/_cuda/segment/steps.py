"""What each step of a `Reduction` computes, for one word of columns. For `inline` functions.

A walk *fetches* a word for each edge, in any order, and *absorbs* those into a state, in order.
"""

from typing import NamedTuple

import numpy as np

from ..._lowering.ops import ADD, MUL, SUM, Gradient, SegmentOp, State
from ..._lowering.problem import REDUCE, SCALE, VALUES_GRAD
from ..._numerics.number import Number
from ..intrinsics import Parts, load_integer, select
from ..numbers import Element, Word, combine, convert
from ..tracing import Int
from .math import Real, choose, conjugate, constant, divide, is_zero, log_of_large, share

# For each column of a word, the two elements that its walk keeps.
Kept = tuple[tuple[Parts, Parts], ...]


class Job(NamedTuple):
    """What a kernel takes, as a plain tuple. An array is its address, or 0."""

    keys: Int
    starts: Int
    order: Int
    sources: Int
    values: Int
    stride: Int
    columns: Int
    column_stride: Int
    width: Int
    weights: Int
    out: Int
    grad: Int
    pivots: Int


class Variant(NamedTuple):
    """What the kernels compile in. The three words have the same lanes."""

    step: str
    op: SegmentOp
    values: Word
    compute: Word
    out: Word
    # Bytes in an integer of the groups' arrays, and of the sources.
    group_size: int
    source_size: int
    weighted: bool
    # Columns are found through a table of offsets.
    scattered: bool

    @property
    def number(self) -> Number:
        return self.compute.number

    @property
    def passes(self) -> int:
        """Shares are summed in a second walk, once the pivot is known."""
        has_shares = self.op.state is State.SHARES or (
            self.step == SCALE and self.op.gradient is Gradient.EXTREME
        )
        return 2 if has_shares and self.step in (REDUCE, SCALE) else 1

    def start_of(self, job: Job, group: Int, when: Int = True) -> Int:
        return load_integer(job.starts, group, self.group_size, when)

    def own_row(self, job: Job, group: Int) -> Int:
        keyed = job.keys != 0
        return select(keyed, load_integer(job.keys, group, self.group_size, keyed), group)

    def edge(self, job: Job, place: Int, when: Int) -> Int:
        return load_integer(job.order, place, self.group_size, when)

    def own_values(self, job: Job, own: Int, column: Int) -> Parts:
        """What `fetch` needs of the group's own row."""
        needed = self.step == VALUES_GRAD and self.op.gradient is not Gradient.SUM
        if not needed:
            return (0,) * self.compute.parts
        return _flat(self.load_values(job, own, column, True))

    def load_values(self, job: Job, row: Int, column: Int, when: Int) -> list[Parts]:
        if self.scattered:
            offset = load_integer(job.columns, column, 8, when) * job.column_stride
        else:
            offset = column * self.values.number.itemsize
        word = self.values.load(job.values + row * job.stride + offset, when)
        return [convert(x, self.values.number, self.number) for x in self.values.elements(word)]

    def fetch(self, job: Job, own: Parts, column: Int, place: Int, when: Int) -> Parts:
        """An edge's term, or its part in the gradient for its row of the values."""
        weight = self._weight(job, place, when)
        if self.step == VALUES_GRAD:
            values = self.compute.elements(own)
            return _flat(self._slopes(job, values, [weight] * len(values), column, place, when))
        source = load_integer(job.sources, place, self.source_size, when)
        return _flat([self._times(weight, x) for x in self.load_values(job, source, column, when)])

    def dot(self, job: Job, own: Int, column: Int, place: Int, total: Parts) -> Parts:
        """Add one word's part in the gradient for an edge's weight."""
        values = self.load_values(job, own, column, True)
        for part in self._slopes(job, values, values, column, place, True):
            total = combine(ADD, total, part, self.number)
        return total

    def initial(self, begin: Int) -> Kept:
        """The running result, and beside it the winning place, the shares or the zeros."""
        op = SUM if self.step == VALUES_GRAD else self.op
        start = constant(op.start(np.dtype(self.number.name)), self.number)
        return ((start, (begin if op.state is State.EDGE else 0,)),) * self.compute.lanes

    def absorb(self, second: bool, state: Kept, word: Parts, place: Int, when: Int) -> Kept:
        updated = []
        for (result, extra), term in zip(state, self.compute.elements(word), strict=True):
            new_result, new_extra = self._absorbed(second, result, extra[0], term, place)
            updated.append((choose(when, new_result, result), choose(when, (new_extra,), extra)))
        return tuple(updated)

    def _absorbed(
        self, second: bool, result: Parts, extra: Int, term: Parts, place: Int
    ) -> tuple[Parts, Int]:
        op, number = SUM if self.step == VALUES_GRAD else self.op, self.number
        if second:
            part = share(op, Real(term[0], number), Real(result[0], number))
            return result, (Real(extra, number) + part).bits
        if op.state is State.EDGE:
            assert op.stays
            (stays,) = op.stays(Element(result, number), Element(term, number)).parts
            return choose(stays, result, term), select(stays, extra, place)
        combined = combine(op.step, result, term, number)
        if op.gradient is Gradient.PRODUCT and self.step == SCALE:
            zero = is_zero(term, number)
            return choose(zero, result, combined), extra + zero
        return combined, extra

    def finish(self, job: Job, own: Int, column: Int, count: Int, state: Kept) -> None:
        if self.step == SCALE:
            grads = self._load_row(job, job.grad, own, column, True)
            pairs = [self._scale(g, *kept, count) for g, kept in zip(grads, state, strict=True)]
            results = [scale for scale, _ in pairs]
            if self.op.state is not State.COUNT:
                address = self._at(job, job.pivots, own, column, self.compute)
                self.compute.store(address, _flat([pivot for _, pivot in pairs]))
        else:
            results = [self._result(job, *kept, count) for kept in state]
        self.out.store(self._at(job, job.out, own, column, self.out), _flat(results))

    def _result(self, job: Job, result: Parts, extra: Parts, count: Int) -> Parts:
        number = self.number
        if self.op.state is State.EDGE:
            return (self.edge(job, extra[0], True),)
        if self.step == REDUCE and self.op.state is State.SHARES:
            result = ((Real(result[0], number) + log_of_large(Real(extra[0], number))).bits,)
        elif self.op.state is State.COUNT:
            result = self._per_edge(result, count)
        elif self.step == REDUCE and self.op.state is not State.NONE:
            raise NotImplementedError(f"{self.op.name!r} is not supported on a GPU")
        return convert(result, number, self.out.number)

    def _scale(self, grad: Parts, result: Parts, extra: Parts, count: Int) -> tuple[Parts, Parts]:
        """The scale and the pivot."""
        if self.op.state is State.COUNT:
            return self._per_edge(grad, count), result
        if self.op.gradient is Gradient.PRODUCT:
            zeros = Real(0, self.number).of_integer(extra[0]).bits
            return self._times(grad, conjugate(result, self.number)), (zeros,) * len(grad)
        return divide(grad, extra, self.number), result

    def _slopes(
        self,
        job: Job,
        values: list[Parts],
        factors: list[Parts],
        column: Int,
        place: Int,
        when: Int,
    ) -> list[Parts]:
        """For each column, the conjugate of its factor times the slope."""
        number = self.number
        source = load_integer(job.sources, place, self.source_size, when)
        scales = self._load_row(job, job.grad, source, column, when)
        factors = [factor and conjugate(factor, number) for factor in factors]
        if self.op.gradient is Gradient.SUM:
            return [self._times(*pair) for pair in zip(factors, scales, strict=True)]
        weight = self._weight(job, place, when)
        pivots = self._load_row(job, job.pivots, source, column, when)
        found = []
        for value, factor, scale, pivot in zip(values, factors, scales, pivots, strict=True):
            slope, idle = self._slope(self._times(weight, value), scale, Real(pivot[0], number))
            found.append(choose(idle, constant(0, number), self._times(factor, slope)))
        return found

    def _slope(self, term: Parts, scale: Parts, pivot: Real) -> tuple[Parts, Int]:
        """The gradient for one term, and whether it has no share."""
        number = self.number
        if self.op.gradient is Gradient.PRODUCT:
            zero = is_zero(term, number)
            slope = choose(zero, scale, divide(scale, conjugate(term, number), number))
            return slope, pivot.like(0.0).replaced(zero, 1.0) < pivot
        part = share(self.op, Real(term[0], number), pivot)
        return self._times(scale, (part.bits,)), part.equals(0.0)

    def _weight(self, job: Job, place: Int, when: Int) -> Parts:
        """Empty if there are no weights."""
        if not self.weighted:
            return ()
        number = self.number
        address = job.weights + self.edge(job, place, when) * number.itemsize
        return convert(Word(number, 1, number.itemsize).load(address, when), number, number)

    def _times(self, factor: Parts, x: Parts) -> Parts:
        return combine(MUL, factor, x, self.number) if factor else x

    def _per_edge(self, total: Parts, count: Int) -> Parts:
        parts = [Real(part, self.number) for part in total]
        return tuple([(part / part.of_integer(count)).bits for part in parts])

    def _load_row(self, job: Job, array: Int, row: Int, column: Int, when: Int) -> list[Parts]:
        word = self.compute
        return word.elements(word.load(self._at(job, array, row, column, word), when))

    def _at(self, job: Job, array: Int, row: Int, column: Int, word: Word) -> Int:
        return array + (row * job.width + column) * word.number.itemsize


def _flat(elements: list[Parts]) -> Parts:
    return sum(elements, ())
