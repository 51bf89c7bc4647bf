"""C's conversions between number types, and the rounding of halves."""

from functools import cache

import numpy as np

from .._arrays.dtypes import HALVES
from .number import Number
from .primitives import Scalar, ScalarFunction, cast, select


def unchanged(value: Scalar) -> Scalar:
    return value


@cache
def converter(source: Number, target: Number) -> ScalarFunction:
    """A half is left as a float32 that narrows to the right value."""
    kind, zero = target.scalar, source.scalar(0)
    if source.scalar is kind:
        return unchanged
    if target.kind == "b":
        return lambda value: value != zero
    if source.kind == "c" and target.kind != "c":
        from_real = converter(source.part, target)
        return lambda value: from_real(value.real)
    if source.kind == "f" and target.kind in "iu":
        return _truncator(source, target)
    if target.name in HALVES and source.name == "float64":
        return _round_to_odd
    return lambda value: cast(value, kind)


def _truncator(source: Number, target: Number) -> ScalarFunction:
    """Float to integer. C leaves overflow undefined; this gives what NumPy gives on x86-64."""
    kind = target.scalar
    word = np.int64 if target.name in ("int64", "uint32", "uint64") else np.int32
    lowest = word(np.iinfo(word).min)
    limit = source.scalar(-float(lowest))

    def signed(value: Scalar) -> Scalar:
        return select(abs(value) < limit, cast(value, word), lowest)

    def unsigned(value: Scalar) -> Scalar:
        return select(value >= limit, signed(value - limit) ^ lowest, signed(value))

    whole = unsigned if target.name == "uint64" else signed
    return lambda value: cast(whole(value), kind)


def _round_to_odd(double: Scalar) -> Scalar:
    """A float32 that rounds to the same half as the float64 does. Rounding twice would not."""
    single = cast(double, np.float32)
    back = cast(single, np.float64)
    truncated = single.view(np.uint32) - cast(abs(back) > abs(double), np.uint32)
    return cast(truncated | cast(back != double, np.uint32), np.uint32).view(np.float32)


def widen_bfloat16(bits: Scalar) -> Scalar:
    return cast(cast(bits, np.uint32) << 16, np.uint32).view(np.float32)


def narrow_bfloat16(single: Scalar) -> Scalar:
    """To the nearest, and to the even one of two."""
    word = single.view(np.uint32)
    rounded = select(single != single, word | 0x400000, word + ((word >> 16) & 1) + 0x7FFF)
    return cast(rounded >> 16, np.uint16)
