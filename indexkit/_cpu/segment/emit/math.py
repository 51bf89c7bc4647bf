"""The vector arithmetic that segment reductions need beyond the ufuncs'."""

from ...._lowering.ops import Gradient, SegmentOp
from ...._numerics import elementary
from ...._numerics.number import FLOAT32, FLOAT64, Number
from ...emit.lanes import Parts
from ...emit.numbers import apply
from ...emit.vectors import F32, Vector


def _real_type(x: Vector) -> Number:
    return FLOAT32 if x.element == F32 else FLOAT64


def log_of_large(x: Vector) -> Vector:
    return apply(elementary.log_of_large(_real_type(x)), _real_type(x), (x,))[0]


def share(op: SegmentOp, term: Vector, pivot: Vector) -> Vector:
    function = elementary.share(_real_type(term), op.gradient is Gradient.SOFTMAX)
    return apply(function, _real_type(term), (term,), (pivot,))[0]


def is_zero(x: Parts) -> Vector:
    return x[0].compare("==", 0.0) & x[-1].compare("==", 0.0)


def choose(condition: Vector, true: Parts, false: Parts) -> Parts:
    return tuple(condition.where(a, b) for a, b in zip(true, false, strict=True))


def conjugate(x: Parts) -> Parts:
    return x if len(x) == 1 else (x[0], x[1] * -1.0)


def divide(x: Parts, y: Parts, number: Number) -> Parts:
    return apply(elementary.quotient(number), number, x, y)


def joined(pieces: list[Parts]) -> Parts:
    """Vectors end to end. Their count is a power of two."""
    if len(pieces) == 1:
        return pieces[0]
    half = len(pieces) // 2
    pairs = zip(joined(pieces[:half]), joined(pieces[half:]), strict=True)
    return tuple(a.pick(list(range(2 * a.lanes)), b) for a, b in pairs)


def lane_sum(x: Vector) -> Vector:
    while (half := x.lanes // 2) > 0:
        x = x.pick(list(range(half))) + x.pick(list(range(half, 2 * half)))
    return x
