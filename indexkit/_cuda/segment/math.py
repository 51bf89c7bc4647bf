"""The arithmetic that segment reductions need beyond the ufuncs'. It gives the CPU's bits."""

import math
from typing import Any

import numpy as np

from ..._lowering.ops import DIVIDE, MUL, Gradient, SegmentOp
from ..._numerics.number import Number
from ..intrinsics import Parts, cast, float_arithmetic, float_compare, keep_bits, select
from ..numbers import combine, is_nan
from ..tracing import Int

# For each float width: its fraction bits, its exponent bias, and the lengths at which the series
# for exp and for log are within rounding.
_FORMATS = {32: (23, 127, 8, 5), 64: (52, 1023, 14, 11)}
# ln 2 in two pieces. The first is so short that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058e-4


def constant(value: Any, number: Number) -> Parts:
    unsigned = f"u{number.bits // 8}" if number.bits < 64 else "i8"
    return tuple(np.array([value], number.name).view(unsigned).tolist())


class Real:
    """A float's bits, with Python's operators. The other operand may be a Python float."""

    def __init__(self, bits: Int, number: Number) -> None:
        self.bits = bits
        self.number = number.part
        self._kind = f"f{number.bits}"

    def like(self, other: "Real | float") -> "Real":
        return other if isinstance(other, Real) else self.of_bits(constant(other, self.number)[0])

    def of_bits(self, bits: Int) -> "Real":
        return Real(bits, self.number)

    def of_integer(self, integer: Int) -> "Real":
        return self.of_bits(cast(integer, "s64", self._kind))

    def equals(self, other: "Real | float") -> Int:
        return float_compare("==", self._kind, self.bits, self.like(other).bits)

    def replaced(self, condition: Int, other: "Real | float") -> "Real":
        return self.of_bits(select(condition, self.like(other).bits, self.bits))

    def _binary(self, op: str, other: "Real | float") -> "Real":
        return self.of_bits(float_arithmetic(op, self._kind, self.bits, self.like(other).bits))

    def __lt__(self, other: "Real | float") -> Int:
        return float_compare("<", self._kind, self.bits, self.like(other).bits)

    def __abs__(self) -> "Real":
        return self.of_bits(self.bits & (2 ** (self.number.bits - 1) - 1))

    def __add__(self, other: "Real | float") -> "Real":
        return self._binary("add", other)

    def __sub__(self, other: "Real | float") -> "Real":
        return self._binary("sub", other)

    def __mul__(self, other: "Real | float") -> "Real":
        return self._binary("mul", other)

    def __truediv__(self, other: "Real | float") -> "Real":
        return self._binary("div", other)


def exp_of_negative(x: Real) -> Real:
    """`exp(x)` for `x <= 0` or NaN, with 0 for what would be subnormal."""
    fraction, bias, length, _ = _FORMATS[x.number.bits]
    # Adding this leaves the nearest integer, plus the bias, in the lowest bits.
    rounder = 1.5 * 2.0**fraction + bias
    shifted = x * math.log2(math.e) + rounder
    exponent = shifted - rounder
    rest = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(length)])
    power_of_two = x.of_bits(keep_bits(shifted.bits << fraction, x.number.bits))
    return (series * power_of_two).replaced(x < (1 - bias) * math.log(2), 0.0)


def log_of_large(x: Real) -> Real:
    """`log(x)` for a finite `x >= 1` or NaN."""
    fraction, _, _, length = _FORMATS[x.number.bits]
    # x = 2**exponent * rest, with the rest between √½ and √2.
    exponent = (x.bits - x.like(math.sqrt(0.5)).bits) >> fraction
    rest = x.of_bits(x.bits - (exponent << fraction))
    ratio = (rest - 1.0) / (rest + 1.0)
    series = _polynomial(ratio * ratio, [2 / (2 * power + 1) for power in range(length)])
    result = ratio * series + x.of_integer(exponent) * math.log(2)
    return result.replaced(is_nan(x.bits, x.number), x)


def _polynomial(x: Real, coefficients: list[float]) -> Real:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def share(op: SegmentOp, term: Real, pivot: Real) -> Real:
    """A term's part in the gradient of a min, max or logsumexp, before it is normalised."""
    if op.gradient is Gradient.SOFTMAX:
        return exp_of_negative(term - pivot).replaced(term.equals(pivot), 1.0)
    return term.like(0.0).replaced(term.equals(pivot) | is_nan(term.bits, term.number), 1.0)


def is_zero(x: Parts, number: Number) -> Int:
    return Real(x[0], number).equals(0.0) & Real(x[-1], number).equals(0.0)


def choose(condition: Int, true: Parts, false: Parts) -> Parts:
    return tuple([select(condition, a, b) for a, b in zip(true, false, strict=True)])


def conjugate(x: Parts, number: Number) -> Parts:
    return x if len(x) == 1 else (x[0], (Real(x[1], number) * -1.0).bits)


def divide(x: Parts, y: Parts, number: Number) -> Parts:
    if number.kind != "c":
        return combine(DIVIDE, x, y, number)
    # Scaling first keeps the squares from overflowing.
    real, imaginary = Real(y[0], number), Real(y[1], number)
    size = abs(real) + abs(imaginary)
    unit = real / size, imaginary / size
    norm = unit[0] * real + unit[1] * imaginary
    product = combine(MUL, x, conjugate((unit[0].bits, unit[1].bits), number), number)
    return tuple([(Real(part, number) / norm).bits for part in product])
