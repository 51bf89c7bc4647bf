"""What segment reductions need beyond the ufuncs. A library's would differ between the engines."""

import math
from functools import cache

import numpy as np

from .combine import divide
from .number import FLOAT32, FLOAT64, Number
from .primitives import Scalar, ScalarFunction, cast, complex_of, is_single, select

# For each float width: its unsigned type, its fraction bits, its exponent bias, and the lengths at
# which the series for exp and for log are within rounding.
_FORMATS: dict[int, tuple[type[np.unsignedinteger], int, int, int, int]] = {
    32: (np.uint32, 23, 127, 8, 5),
    64: (np.uint64, 52, 1023, 14, 11),
}
# ln 2 in two pieces. The first is so short that its product with any exponent is exact.
_LN2 = 355 / 512, -2.1219444005469058e-4


def _polynomial(number: Number, coefficients: list[float]) -> ScalarFunction:
    highest, second = map(number.scalar, coefficients[:-3:-1])
    lower = tuple(map(number.scalar, coefficients[-3::-1]))

    def evaluate(x: Scalar) -> Scalar:
        total = x * highest + second
        for coefficient in lower:
            total = total * x + coefficient
        return total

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


@cache
def share(number: Number, is_softmax: bool) -> ScalarFunction:
    """A term's part in the gradient of a min, max or logsumexp, before it is normalised."""
    real, one, exp = number.scalar, number.scalar(1), exp_of_negative(number)
    if is_softmax:
        return lambda term, pivot: select(term == pivot, one, exp(term - pivot))
    return lambda term, pivot: cast((term == pivot) | (term != term), real)


_single_share, _double_share = share(FLOAT32, True), share(FLOAT64, True)


def softmax_share(term: Scalar, pivot: Scalar) -> Scalar:
    """`share`, for floats of either width, as the `combine` of an op."""
    if is_single(term):
        return _single_share(cast(term, np.float32), cast(pivot, np.float32))
    return _double_share(cast(term, np.float64), cast(pivot, np.float64))


_double_log = log_of_large(FLOAT64)


def plus_log(pivot: Scalar, shares: Scalar) -> Scalar:
    """The last step of a logsumexp, which works in double precision, as the `combine` of an op."""
    return cast(pivot, np.float64) + _double_log(cast(shares, np.float64))


def quotient(number: Number) -> ScalarFunction:
    return _complex_quotient if number.kind == "c" else divide


def _complex_quotient(x: Scalar, y: Scalar) -> Scalar:
    # Scaling first keeps the squares from overflowing.
    size = abs(y.real) + abs(y.imag)
    real, imaginary = y.real / size, y.imag / size
    norm = real * y.real + imaginary * y.imag
    product = x * complex_of(real, -imaginary)
    return complex_of(product.real / norm, product.imag / norm)
