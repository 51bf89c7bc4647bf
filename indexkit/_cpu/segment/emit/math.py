"""The vector arithmetic that segment reductions need beyond the ufuncs'."""

import math

from ...._lowering.ops import MUL, Gradient, SegmentOp
from ...._numerics.number import Number
from ...emit import numbers
from ...emit.numbers import Parts
from ...emit.vectors import F32, F64, I32, I64, Vector

# For each float type: its integer type, its fraction bits, its exponent bias, and the lengths at
# which the series for exp and for log are within rounding.
_FORMATS = {F32: (I32, 23, 127, 8, 5), F64: (I64, 52, 1023, 14, 11)}
# ln 2 in two pieces. The first is so short that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058e-4


def exp_of_negative(x: Vector) -> Vector:
    """`exp(x)` for `x <= 0` or NaN, with 0 for what would be subnormal.

    LLVM's own would call the C library for each lane, and give other bits than the GPU's.
    """
    word, fraction, bias, length, _ = _FORMATS[x.element]
    # Adding this leaves the nearest integer, plus the bias, in the lowest bits.
    rounder = 1.5 * 2.0**fraction + bias
    shifted = x * math.log2(math.e) + rounder
    exponent = shifted - rounder
    rest = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(length)])
    power_of_two = (shifted.cast("bitcast", word) << fraction).cast("bitcast", x.element)
    return x.compare("<", (1 - bias) * math.log(2)).where(x.like(0.0), series * power_of_two)


def log_of_large(x: Vector) -> Vector:
    """`log(x)` for a finite `x >= 1` or NaN."""
    word, fraction, _, _, length = _FORMATS[x.element]
    # x = 2**exponent * rest, with the rest between √½ and √2.
    bits = x.cast("bitcast", word)
    exponent = (bits - x.like(math.sqrt(0.5)).cast("bitcast", word)) >> fraction
    rest = (bits - (exponent << fraction)).cast("bitcast", x.element)
    ratio = (rest - 1.0) / (rest + 1.0)
    series = _polynomial(ratio * ratio, [2 / (2 * power + 1) for power in range(length)])
    return x.is_nan().where(x, ratio * series + exponent.cast("sitofp", x.element) * math.log(2))


def _polynomial(x: Vector, coefficients: list[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def share(op: SegmentOp, term: Vector, pivot: Vector) -> Vector:
    """A term's part in the gradient of a min, max or logsumexp, before it is normalised."""
    tied = term.compare("==", pivot)
    if op.gradient is Gradient.SOFTMAX:
        return tied.where(term.like(1.0), exp_of_negative(term - pivot))
    return (tied | term.is_nan()).where(term.like(1.0), 0.0)


def is_zero(x: Parts) -> Vector:
    return x[0].compare("==", 0.0) & x[-1].compare("==", 0.0)


def choose(condition: Vector, true: Parts, false: Parts) -> Parts:
    return tuple(condition.where(a, b) for a, b in zip(true, false, strict=True))


def conjugate(x: Parts) -> Parts:
    return x if len(x) == 1 else (x[0], x[1] * -1.0)


def divide(x: Parts, y: Parts, number: Number) -> Parts:
    if number.kind != "c":
        return (x[0] / y[0],)
    # Scaling first keeps the squares from overflowing.
    size = y[0].llvm("llvm.fabs.{}") + y[1].llvm("llvm.fabs.{}")
    unit = y[0] / size, y[1] / size
    norm = unit[0] * y[0] + unit[1] * y[1]
    return tuple(part / norm for part in numbers.combine(MUL, x, conjugate(unit), number))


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
