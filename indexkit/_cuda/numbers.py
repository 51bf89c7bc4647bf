"""Each NumPy number type as bits: loads, stores, C's conversions and the ufuncs' arithmetic.

An element is a tuple of parts: two for a complex number, else one. These are for `inline`
functions, and give the same bits as the CPU's `numbers`.
"""

import operator
import struct
from typing import NamedTuple

from .._arrays.dtypes import HALVES
from .._lowering.ops import Op
from .._numerics.number import FLOAT32, FLOAT64, Number
from .._numerics.operand import Operand
from . import intrinsics
from .intrinsics import Parts, below, cast, float_arithmetic, float_compare, keep_bits, select
from .tracing import Int


class Word(NamedTuple):
    """Adjacent elements that one thread moves at once, from a multiple of `align`."""

    number: Number
    lanes: int
    align: int

    @property
    def size(self) -> int:
        return self.number.itemsize * self.lanes

    @property
    def parts(self) -> int:
        return self.number.parts * self.lanes

    def load(self, address: Int, when: Int = True) -> Parts:
        size = self.number.bits // 8
        return self._ordered(intrinsics.load(address, size, self.parts, self.align, when))

    def store(self, address: Int, parts: Parts, when: Int = True) -> None:
        intrinsics.store(address, self.number.bits // 8, self._ordered(parts), self.align, when)

    def elements(self, parts: Parts) -> list[Parts]:
        count = self.number.parts
        return [tuple(parts[k : k + count]) for k in range(0, len(parts), count)]

    def splat(self, element: bytes) -> tuple[int, ...]:
        """On the host: the parts of a word that is filled with copies of these bytes."""
        size, order = self.number.bits // 8, "big" if self.number.swapped else "little"
        data = element * (self.size // len(element))
        chunks = [data[k : k + size] for k in range(0, self.size, size)]
        return tuple([int.from_bytes(c, order, signed=size == 8) for c in chunks])  # type: ignore[arg-type]

    def _ordered(self, parts: Parts) -> Parts:
        if not self.number.swapped:
            return parts
        return tuple([_swap_bytes(part, self.number.bits) for part in parts])


def _swap_bytes(value: Int, bits: int) -> Int:
    moved = [((value >> shift) & 0xFF) << (bits - 8 - shift) for shift in range(0, bits, 8)]
    return keep_bits(sum(moved), bits)


def convert(element: Parts, source: Number, target: Number) -> Parts:
    """C's conversion."""
    if source.kind == "b":
        element = (element[0] != 0,)
    if source.name == target.name:
        return element
    if target.kind == "b":
        nonzero = [(_magnitude(p, source) if source.kind in "fc" else p) != 0 for p in element]
        return (nonzero[0] | nonzero[-1],)
    converted = [_convert_real(part, source.part, target.part) for part in element[: target.parts]]
    return (*converted, 0)[: target.parts]


def _convert_real(value: Int, source: Number, target: Number) -> Int:
    if source.kind != "f":
        value = keep_bits(value, source.bits, source.kind == "i")
        if target.kind != "f":
            return keep_bits(value, target.bits)
        value = cast(value, "s64" if source.kind == "i" else "u64", _ptx_name(target.working))
        source = target.working
    elif source.name in HALVES:
        value = value << 16 if source.name == "bfloat16" else cast(value, "f16", "f32")
        source = FLOAT32
    if target.kind != "f":
        return _truncate(_convert_real(value, source, FLOAT64), target)
    if target.name in HALVES:
        return _to_half(_round_to_odd(value) if source.bits == 64 else value, target)
    if source.bits == target.bits:
        return value
    return cast(value, _ptx_name(source), _ptx_name(target))


def _ptx_name(number: Number) -> str:
    return f"f{number.bits}"


def _magnitude(value: Int, number: Number) -> Int:
    return value & (2 ** (number.bits - 1) - 1)


def _double(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]


def is_nan(part: Int, number: Number) -> Int:
    """For a part of a type that is not a half."""
    if number.kind not in "fc":
        return 0
    return float_compare("==", _ptx_name(number), part, part) ^ 1


def _to_half(single: Int, target: Number) -> Int:
    if target.name == "float16":
        return cast(single, "f32", "f16")
    # Cards before sm_80 have no instruction for this.
    rounded = single + ((single >> 16) & 1) + 0x7FFF
    return keep_bits(select(is_nan(single, FLOAT32), single | 0x400000, rounded) >> 16, 16)


def _round_to_odd(double: Int) -> Int:
    """A float32 that rounds to the same half as the float64 does. Rounding twice would not."""
    single = cast(double, "f64", "f32")
    back = cast(single, "f32", "f64")
    too_large = float_compare("<", "f64", _magnitude(double, FLOAT64), _magnitude(back, FLOAT64))
    return (single - too_large) | (back != double)


def _truncate(double: Int, target: Number) -> Int:
    """Float to integer. C leaves overflow undefined; this gives what NumPy gives on x86-64."""

    def signed(value: Int, bits: int) -> Int:
        limit = 2 ** (bits - 1)
        fits = float_compare("<", "f64", _magnitude(value, FLOAT64), _double(limit))
        return select(fits, cast(value, "f64", "s64"), -limit)

    if target.name == "uint64":
        half = _double(2.0**63)
        upper = signed(float_arithmetic("sub", "f64", double, half), 64) ^ -(2**63)
        is_upper = float_compare("<", "f64", half - 1, double)  # than the float just before
        return select(is_upper, upper, signed(double, 64))
    return keep_bits(signed(double, 64 if target.name in ("int64", "uint32") else 32), target.bits)


def combine(op: Op, x: Parts, v: Parts, number: Number) -> Parts:
    """One step of an op, on two elements of a type that is not a half."""
    assert op.combine
    result = op.combine(Element(x, number), Element(v, number))
    return convert(result.parts, result.number, number)


class Element(Operand[Int]):
    """Bits as the scalar functions see them."""

    def arithmetic(self, symbol: str, a: Int, b: Int) -> Int:
        if self.number.kind in "fc":
            return float_arithmetic(symbol.removeprefix("true"), _ptx_name(self.number), a, b)
        return keep_bits(getattr(operator, f"__{symbol}__")(a, b), self.number.bits)

    def compare(self, relation: str, a: Int, b: Int) -> Int:
        number = self.number
        if relation == "!=":
            return self.compare("==", a, b) ^ 1
        if relation == "<=":
            return self.compare("<", a, b) | self.compare("==", a, b)
        if number.kind in "fc":
            return float_compare(relation, _ptx_name(number), a, b)
        if relation == "==":
            return a == b
        if number.kind == "i":
            return keep_bits(a, number.bits, True) < keep_bits(b, number.bits, True)
        return below(a, b)

    def choose(self, condition: Int, true: Int, false: Int) -> Int:
        return select(condition, true, false)
