"""float16 to and from float32, rounding to nearest even."""

from ..compiler import has_feature
from .vectors import F16, F32, I16, I32, Vector

_REBIAS = (127 - 15) << 23  # between the exponents of float16 and float32
_SMALLEST_NORMAL = 2.0**-14


def widen(bits: Vector) -> Vector:
    if has_feature("f16c"):
        return bits.cast("bitcast", F16).cast("fpext", F32)
    # LLVM would call a runtime function that the JIT does not have.
    word = bits.cast("zext", I32)
    magnitude = word & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    subnormal = (magnitude.cast("sitofp", F32) * 2.0**-24).cast("bitcast", I32)
    finite = magnitude.compare("<", 0x400).where(subnormal, normal)
    result = magnitude.compare("<", 0x7C00).where(finite, normal + _REBIAS)
    return (result | ((word & 0x8000) << 16)).cast("bitcast", F32)


def narrow(single: Vector) -> Vector:
    if has_feature("f16c"):
        return single.cast("fptrunc", F16).cast("bitcast", I16)
    word = single.cast("bitcast", I32)
    magnitude = word & 0x7FFFFFFF
    size = magnitude.cast("bitcast", F32)
    normal = (magnitude - _REBIAS + ((magnitude >> 13) & 1) + 0xFFF) >> 13
    # The last place of 0.5 is worth one float16 subnormal, so this addition does the rounding.
    subnormal = (size + 0.5).cast("bitcast", I32) & 0x7FF
    finite = size.compare("<", _SMALLEST_NORMAL).where(subnormal, normal)
    special = size.is_nan().where(word.like(0x7E00), 0x7C00)
    result = size.compare("<", 65536.0).where(finite, special)
    return (result | ((word >> 16) & 0x8000)).cast("trunc", I16)
