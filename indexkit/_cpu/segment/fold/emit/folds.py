"""For each kind of state: how it starts, takes a term, and gives a result. Lanes are columns."""

import numpy as np

from ....._lowering.ops import MOST_CANCELLATION, Order, State, way_for
from ....._numerics.number import BOOL, INT64, Number
from ....emit import numbers
from ....emit.lanes import Lanes, Parts, register
from ....emit.scalars import Word
from ....emit.vectors import F64, Builder, Vector
from ...emit.math import choose, log_of_large, share
from ..job import Variant

# One entry for each of a fold's `fields`.
Kept = tuple[Parts, ...]


class Fold:
    """The running result alone. The others build on this."""

    # Whether its result needs the number of terms, and whether it knows by itself that it has none.
    needs_count, knows_if_empty = False, False
    # Whether the terms may have to be walked twice; and whether always, with another step.
    may_turn, always_turns = False, False

    def __init__(self, variant: Variant) -> None:
        self.variant, self.op, self.number = variant, variant.op, variant.compute

    def fields(self) -> tuple[Number, ...]:
        return (self.number,)

    def starts(self) -> tuple[float, ...]:
        return (self.op.start(np.dtype(self.number.name)),)

    def step(self, kept: Kept, term: Parts, edge: Vector) -> Kept:
        return (numbers.combine(self.op.step, kept[0], term, self.number),)

    def outranks(self, kept: Kept, term: Parts) -> Vector | None:
        """For an extreme of floats, a test that mostly holds, and then the term changes nothing."""
        if self.op.step.order is not Order.FREE or self.number.kind != "f":
            return None
        return kept[0][0].compare("<" if self.starts()[0] > 0 else ">", term[0])

    def step_again(self, kept: Kept, term: Parts, edge: Vector) -> Kept:
        return self.step(kept, term, edge)

    def merges(self) -> bool:
        """Whether `merged` has the bits of taking the later terms one by one."""
        return self.op.step.order is Order.FREE or self.number.kind in "biu"

    def merged(self, kept: Kept, later: Kept) -> Kept:
        return (numbers.combine(self.op.step, kept[0], later[0], self.number),)

    def unsettled(self, kept: Kept, count: Vector) -> Vector:
        """Which lanes need the second walk."""
        return count.compare("!=", 0)

    def turned(self, kept: Kept, count: Vector) -> Kept:
        """The state that the second walk starts from."""
        return kept

    def is_empty(self, kept: Kept, count: Vector) -> Vector:
        return count.compare("==", 0)

    def result(self, kept: Kept, count: Vector, ddof: Word) -> tuple[Parts, Number]:
        return kept[0], self.number


class Mean(Fold):
    needs_count = True

    def result(self, kept: Kept, count: Vector, ddof: Word) -> tuple[Parts, Number]:
        return tuple(part / count.cast("sitofp", F64) for part in kept[0]), self.number


class Tally(Fold):
    needs_count = True

    def fields(self) -> tuple[Number, ...]:
        return ()

    def starts(self) -> tuple[float, ...]:
        return ()

    def step(self, kept: Kept, term: Parts, edge: Vector) -> Kept:
        return ()

    def merges(self) -> bool:
        return True

    def merged(self, kept: Kept, later: Kept) -> Kept:
        return ()

    def result(self, kept: Kept, count: Vector, ddof: Word) -> tuple[Parts, Number]:
        return (count,), INT64


class Truth(Fold):
    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        self.number = BOOL

    def step(self, kept: Kept, term: Parts, edge: Vector) -> Kept:
        return super().step(kept, numbers.convert(term, self.variant.compute, BOOL), edge)


class Term(Fold):
    """One term and its edge, which is -1 at first."""

    knows_if_empty = True

    def fields(self) -> tuple[Number, ...]:
        return self.number, INT64

    def starts(self) -> tuple[float, ...]:
        return *super().starts(), -1

    def step(self, kept: Kept, term: Parts, edge: Vector) -> Kept:
        return pick(
            self.stays(kept, term, edge) & kept[1][0].compare("!=", -1), kept, (term, (edge,))
        )

    def outranks(self, kept: Kept, term: Parts) -> Vector | None:
        return super().outranks(kept, term) if self.op.stays else None

    def stays(self, kept: Kept, term: Parts, edge: Vector) -> Vector:
        return numbers.combine(self.op.step, kept[1], (edge,), INT64)[0].compare("!=", edge)

    def merges(self) -> bool:
        return True

    def merged(self, kept: Kept, later: Kept) -> Kept:
        (edge,) = later[1]
        return pick(edge.compare("==", -1), kept, self.step(kept, later[0], edge))

    def is_empty(self, kept: Kept, count: Vector) -> Vector:
        return kept[1][0].compare("==", -1)


class Edge(Term):
    def stays(self, kept: Kept, term: Parts, edge: Vector) -> Vector:
        assert self.op.stays
        return self.op.stays(Lanes(kept[0], self.number), Lanes(term, self.number)).parts[0]

    def result(self, kept: Kept, count: Vector, ddof: Word) -> tuple[Parts, Number]:
        return kept[1], INT64


class Shares(Fold):
    """The first walk finds the largest term."""

    needs_count = may_turn = always_turns = True

    def fields(self) -> tuple[Number, ...]:
        return self.number, self.number

    def starts(self) -> tuple[float, ...]:
        return *super().starts(), 0

    def step(self, kept: Kept, term: Parts, edge: Vector) -> Kept:
        return *super().step(kept, term, edge), kept[1]

    def step_again(self, kept: Kept, term: Parts, edge: Vector) -> Kept:
        (pivot,), (shares,) = kept
        return (pivot,), (shares + share(self.op, term[0], pivot),)

    def merges(self) -> bool:
        return False

    def result(self, kept: Kept, count: Vector, ddof: Word) -> tuple[Parts, Number]:
        (pivot,), (shares,) = kept
        return (pivot + log_of_large(shares),), self.number


class Moments(Fold):
    """The centre is NaN until the first term."""

    needs_count = may_turn = True

    def fields(self) -> tuple[Number, ...]:
        return (self.number,) * 3

    def starts(self) -> tuple[float, ...]:
        return np.nan, 0, 0

    def step(self, kept: Kept, term: Parts, edge: Vector) -> Kept:
        (centre,), (distances,), (squares,) = kept
        centre = centre.is_nan().where(term[0], centre)
        distance = term[0] - centre
        return (centre,), (distances + distance,), (squares + distance * distance,)

    def unsettled(self, kept: Kept, count: Vector) -> Vector:
        return (self._about_mean(kept, count) * MOST_CANCELLATION).compare("<", kept[2][0])

    def turned(self, kept: Kept, count: Vector) -> Kept:
        (centre,), (distances,), _ = kept
        mean, zero = centre + distances / count.cast("sitofp", F64), centre.like(0.0)
        return (self.unsettled(kept, count).where(mean, centre),), (zero,), (zero,)

    def result(self, kept: Kept, count: Vector, ddof: Word) -> tuple[Parts, Number]:
        squares = self._about_mean(kept, count)
        freedom = count.cast("sitofp", F64) - ddof.splat(count.lanes).cast("bitcast", F64)
        variance = squares.compare("<", 0.0).where(squares.like(0.0), squares) / freedom
        variance = freedom.compare(">", 0.0).where(variance, np.nan)
        return (variance.llvm("llvm.sqrt.{}") if self.op.root else variance,), self.number

    def _about_mean(self, kept: Kept, count: Vector) -> Vector:
        _, (distances,), (squares,) = kept
        return squares - distances * (distances / count.cast("sitofp", F64))


_FOLDS = {
    State.NONE: Fold,
    State.COUNT: Mean,
    State.EDGE: Edge,
    State.SHARES: Shares,
    State.TERM: Term,
    State.TALLY: Tally,
    State.TRUTH: Truth,
    State.MOMENTS: Moments,
}


def fold_for(variant: Variant) -> Fold:
    return way_for(variant.op, variant.op.state, _FOLDS)(variant)


def pick(condition: Vector, true: Kept, false: Kept) -> Kept:
    return tuple(choose(condition, a, b) for a, b in zip(true, false, strict=True))


def constant(builder: Builder, value: float, number: Number, lanes: int) -> Parts:
    zero = Vector.splat(builder, register(number)(0), lanes)
    return (zero.like(value), zero.like(0))[: number.parts]
