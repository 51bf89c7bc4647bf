"""What one thread does at one point: the op, on the widest word that the layout allows."""

from collections.abc import Sequence
from typing import NamedTuple

from .._lowering.ops import CHECK, LOCATE, Op
from .._lowering.problem import Loop, Problem
from .._numerics.number import Number
from . import atomics
from .address import Packed, alignment
from .intrinsics import Parts
from .numbers import Word, combine, convert
from .tracing import Int

# The most that one instruction moves.
WORD_BYTES = 16
# Elements that one thread computes at once. More would only add registers and compile time.
MAX_LANES = 8


class Place(NamedTuple):
    """A point's offsets, and whether it takes part."""

    indexed: Int
    dense: Int
    live: Int


class Step(NamedTuple):
    """A kernel takes the dense side as a tuple: its address, or if `constant` a word's parts."""

    op: Op
    x: Word
    v: Word
    compute: Number
    constant: bool = False
    atomic: bool = False

    def load_value(self, dense: Packed, offset: Int, when: Int) -> Parts:
        return dense if self.constant else self.v.load(dense[0] + offset, when)

    def updated(self, x: Parts, v: Parts) -> Parts:
        """The new word of x."""
        if self.op.moves:
            return v
        if not self.op.combine:
            return _converted(v, self.v, self.x.number)
        op, own, working = self.op, self.x.number, self.compute.working
        result: Parts = ()
        for a, b in zip(self.x.elements(x), self.v.elements(v), strict=True):
            a, b = convert(a, own, working), convert(b, self.v.number, working)
            rounded = convert(combine(op, a, b, working), working, self.compute)
            result += convert(rounded, self.compute, own)
        return result

    def hand_back(self, x: Parts, dense: Packed, offset: Int, when: Int) -> None:
        """Store the old word of x on the dense side, for the ops that do."""
        if self.op.writes_dense:
            self.v.store(dense[0] + offset, _converted(x, self.x, self.v.number), when)

    def perform(self, x: Int, dense: Packed, places: Sequence[Place]) -> None:
        """Do several points. All loads come before any store, so that they overlap."""
        if self.op is LOCATE:
            for indexed, offset, live in places:
                self.v.store(dense[0] + offset, (x + indexed,), live)
        if self.op in (LOCATE, CHECK):
            return
        reads_x = self.op.reads_x and not self.atomic
        olds = [self.x.load(x + p.indexed, p.live) if reads_x else () for p in places]
        values = [self.load_value(dense, *p[1:]) if self.op.writes_x else () for p in places]
        for (indexed, offset, live), old, value in zip(places, olds, values, strict=True):
            if self.atomic:
                amount = _converted(value, self.v, self.x.number)
                atomics.apply(self.op, self.x, x + indexed, amount, live)
            elif self.op.writes_x:
                self.x.store(x + indexed, self.updated(old, value), live)
            self.hand_back(old, dense, offset, live)


def _converted(parts: Parts, source: Word, target: Number) -> Parts:
    return sum([convert(element, source.number, target) for element in source.elements(parts)], ())


def words_per_thread(step: Step) -> int:
    """Enough loads under way to hide the latency of memory."""
    return 2 if max(step.x.size, step.v.size) == WORD_BYTES else 4


class Addresses(NamedTuple):
    """What a schedule may depend on besides its problem: the low bits of the addresses."""

    x: int
    dense: int
    indices: int
    # The dense side is one element on the host.
    constant: bool


def offset_step(number: Number) -> Step:
    """LOCATE, into an aligned array."""
    word = Word(number, 1, number.itemsize)
    return Step(LOCATE, word, word, number)


def choose_step(
    problem: Problem, addresses: Addresses, max_lanes: int = MAX_LANES
) -> tuple[Step, list[Loop]]:
    """The step, and the slice loops counted in its words."""
    slices = list(problem.slices)
    if problem.op in (LOCATE, CHECK):
        # One kernel checks for every dtype of the dense side, which it never touches.
        number = Number.of(problem.dense_dtype) if problem.op is LOCATE else Number("int64")
        return offset_step(number)._replace(op=problem.op), slices

    x_size, v_size = problem.indexed_dtype.itemsize, problem.dense_dtype.itemsize
    adjacent = 1
    if slices and slices[-1][1:3] == (x_size, 0 if addresses.constant else v_size):
        adjacent = slices.pop().extent
    loops = [*slices, *problem.entries]
    x_strides = [loop.indexed for loop in loops] + [a.stride for a in problem.axes if a.size > 1]
    x_align = alignment(addresses.x, *x_strides)
    v_align = alignment(addresses.dense, problem.selected_stride, *[loop.dense for loop in loops])

    if problem.compute is None:
        size = alignment(x_align, v_align, adjacent * x_size)
        compute = Number(f"uint{8 * min(size, 8)}")
        x = v = Word(compute, size // compute.itemsize, size)
    else:
        lanes = min(
            alignment(adjacent, most=max_lanes),
            max(1, x_align // x_size),
            max(1, v_align // v_size),
        )
        x = Word(Number.of(problem.indexed_dtype), lanes, min(x_align, lanes * x_size))
        v = Word(Number.of(problem.dense_dtype), lanes, min(v_align, lanes * v_size))
        compute = Number.of(problem.compute)
    words = adjacent * x_size // x.size
    if words > 1:
        slices.append(Loop(words, x.size, 0 if addresses.constant else v.size))
    return Step(problem.op, x, v, compute, addresses.constant and problem.op.writes_x), slices
