"""What segment reductions need beyond the ufuncs. A library's would differ between the engines."""

import math
from functools import cache

import numpy as np

from .number import Number
from .primitives import Scalar, ScalarFunction, cast, complex_of, is_complex, select

# For each float width: its unsigned type, its fraction bits, its exponent bias, and the lengths at
# which the series for exp and for log are within rounding.
_FORMATS: dict[int, tuple[type[np.unsignedinteger], int, int, int, int]] = {
    32: (np.uint32, 23, 127, 8, 5),
    64: (np.uint64, 52, 1023, 14, 11),
}
# ln 2 in two pieces. The first is so short that its product with any exponent is exact.
_LN2 = 355 / 512, -2.1219444005469058e-4


def _polynomial(number: Number, coefficients: list[float]) -> ScalarFunction:
    """Powers go in pairs, so that few steps wait on each other. The constant is added last."""
    first, *others = map(number.scalar, coefficients)

    def evaluate(x: Scalar) -> Scalar:
        terms, power = others, x
        while len(terms) > 1:
            pairs = [power * high + low for low, high in zip(terms[::2], terms[1::2], strict=False)]
            terms, power = pairs + terms[2 * len(pairs) :], power * power
        return x * terms[0] + first

    return evaluate


@cache
def exp_of_negative(number: Number) -> ScalarFunction:
    """`exp(x)` for `x <= 0` or NaN, with 0 for what would be subnormal."""
    real, (word, fraction, bias, length, _) = number.scalar, _FORMATS[number.bits]
    series = _polynomial(number, [1 / math.factorial(power) for power in range(length)])
    ln2_high, ln2_low, log2_e, zero = map(real, (*_LN2, math.log2(math.e), 0))
    # Adding this leaves the nearest integer, plus the bias, in the lowest bits.
    rounder = real(1.5 * 2.0**fraction + bias)
    least = real((1 - bias) * math.log(2))

    def exp(x: Scalar) -> Scalar:
        shifted = x * log2_e + rounder
        exponent = shifted - rounder
        rest = x - exponent * ln2_high - exponent * ln2_low
        power_of_two = cast(shifted.view(word) << fraction, word).view(real)
        return select(x < least, zero, series(rest) * power_of_two)

    return exp


@cache
def log_of_large(number: Number) -> ScalarFunction:
    """`log(x)` for a finite `x >= 1` or NaN."""
    real, (word, fraction, _, _, length) = number.scalar, _FORMATS[number.bits]
    series = _polynomial(number, [2 / (2 * power + 1) for power in range(length)])
    one, ln2, root_of_half = real(1), real(math.log(2)), real(math.sqrt(0.5)).view(word)

    def log(x: Scalar) -> Scalar:
        # x = 2**exponent * rest, with the rest between √½ and √2.
        exponent = (x.view(word) - root_of_half) >> fraction
        rest = cast(x.view(word) - (exponent << fraction), word).view(real)
        ratio = (rest - one) / (rest + one)
        whole = cast(cast(exponent, np.int32), real) * ln2
        return select(x != x, x, ratio * series(ratio * ratio) + whole)

    return log


def product(x: Scalar, y: Scalar) -> Scalar:
    """Complex ones by their parts, since NumPy's loops may fuse a multiply with an add."""
    if not is_complex(x):
        return x * y
    return complex_of(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def conjugate(x: Scalar) -> Scalar:
    return complex_of(x.real, -x.imag) if is_complex(x) else x


def scaled(x: Scalar, real: Scalar) -> Scalar:
    return complex_of(x.real * real, x.imag * real) if is_complex(x) else x * real


def quotient(x: Scalar, y: Scalar) -> Scalar:
    """`y` is of `x`'s type, or of that of its parts."""
    if not is_complex(y):
        return complex_of(x.real / y, x.imag / y) if is_complex(x) else x / y
    # Scaling first keeps the squares from overflowing.
    direction = quotient(y, abs(y.real) + abs(y.imag))
    norm = direction.real * y.real + direction.imag * y.imag
    return quotient(product(x, conjugate(direction)), norm)


def fraction_and_exponent(x: Scalar) -> tuple[Scalar, Scalar]:
    """As `frexp`, roughly, for finite doubles: the first is near 1, and the second is an int64."""
    size = select(abs(x.real) < abs(x.imag), abs(x.imag), abs(x.real)) if is_complex(x) else abs(x)
    exponent = _within_range(cast(size.view(np.uint64) >> 52, np.int64) - 1023)
    return scaled(x, _power_of_two(-exponent)), exponent


def times_power_of_two(x: Scalar, exponent: Scalar) -> Scalar:
    """As `ldexp`, for a double that is near 1."""
    most = _within_range(exponent)
    return scaled(scaled(x, _power_of_two(_within_range(exponent - most))), _power_of_two(most))


def _within_range(exponent: Scalar) -> Scalar:
    return select(exponent < -1022, -1022, select(exponent > 1022, 1022, exponent))


def _power_of_two(exponent: Scalar) -> Scalar:
    return (cast(exponent + 1023, np.uint64) << 52).view(np.float64)
