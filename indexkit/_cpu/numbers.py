"""Vectors of each NumPy number type: loads, stores, C's conversions and the ufuncs' arithmetic."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from .._arrays.dtypes import HALVES, name_of
from . import halves
from .vectors import F32, F64, I8, I32, I64, Vector

# In registers a bool is one bit, a half is a float32, and a complex number has two parts.
Parts = tuple[Vector, ...]


class Number(NamedTuple):
    name: str
    swapped: bool = False

    def __repr__(self) -> str:
        return self.name + "_swapped" * self.swapped

    @classmethod
    def of(cls, dtype: np.dtype) -> "Number":
        return cls(name_of(dtype), not dtype.isnative)

    @property
    def kind(self) -> str:
        return "f" if self.name in HALVES else np.dtype(self.name).kind

    @property
    def itemsize(self) -> int:
        return 2 if self.name in HALVES else np.dtype(self.name).itemsize

    @property
    def part(self) -> "Number":
        """The type of each real part."""
        return Number(f"float{self.itemsize * 4}") if self.kind == "c" else self

    @property
    def register(self) -> Any:
        if self.kind in "fc":
            return F64 if self.part.itemsize == 8 else F32
        return ir.IntType(1 if self.kind == "b" else self.itemsize * 8)


BYTE = Number("uint8")


def load(builder: Any, address: Any, number: Number, lanes: int) -> Parts:
    count = 2 if number.kind == "c" else 1
    raw = Vector.load(builder, address, ir.IntType(number.part.itemsize * 8), lanes * count)
    if number.swapped:
        raw = raw.llvm("llvm.bswap.{}")
    if number.kind == "b":
        return (raw.compare("!=", 0),)
    if number.name in HALVES:
        return (halves.widen(raw, number.name),)
    raw = raw.cast("bitcast", number.register)
    return tuple(raw.pick(list(range(part, lanes * count, count))) for part in range(count))


def store(parts: Parts, address: Any, number: Number) -> None:
    raw, lanes = parts[0], parts[0].lanes
    if number.kind == "c":
        raw = raw.pick([lane + part * lanes for lane in range(lanes) for part in (0, 1)], parts[1])
    elif number.kind == "b":
        raw = raw.cast("zext", I8)
    elif number.name in HALVES:
        raw = halves.narrow(raw, number.name)
    raw = raw.cast("bitcast", ir.IntType(number.part.itemsize * 8))
    (raw.llvm("llvm.bswap.{}") if number.swapped else raw).store(address)


def convert(parts: Parts, source: Number, target: Number) -> Parts:
    """C's conversion. A half is left as a float32 that `store` or `rounded` will round rightly."""
    if source.name == target.name:
        return parts
    if target.kind == "b":
        nonzero = [part.compare("!=", 0) for part in parts]
        return (nonzero[0] | nonzero[-1],)
    if target.kind != "c":
        return (_convert_real(parts[0], source.part, target),)
    real, *imaginary = [_convert_real(part, source.part, target.part) for part in parts]
    return real, imaginary[0] if imaginary else real.like(0)


def rounded(parts: Parts, number: Number) -> Parts:
    if number.name not in HALVES:
        return parts
    return (halves.widen(halves.narrow(parts[0], number.name), number.name),)


def _convert_real(value: Vector, source: Number, target: Number) -> Vector:
    register = target.register
    if source.kind != "f":
        if target.kind == "f":
            return value.cast("sitofp" if source.kind == "i" else "uitofp", register)
        if register.width < value.element.width:
            return value.cast("trunc", register)
        return value.cast("sext" if source.kind == "i" else "zext", register)
    if target.kind != "f":
        return _truncate(value, target)
    if target.name in HALVES and value.element == F64:
        return halves.round_to_odd(value)
    return value.cast("fpext" if register == F64 else "fptrunc", register)


def _truncate(value: Vector, target: Number) -> Vector:
    """Float to integer. C leaves overflow undefined; this gives what NumPy gives on x86-64."""

    def signed(value: Vector, word: Any) -> Vector:
        limit = 2 ** (word.width - 1)
        fits = value.llvm("llvm.fabs.{}").compare("<", float(limit))
        return fits.where(value.cast("fptosi", word), -limit)

    if target.name == "uint64":
        upper = signed(value - 2.0**63, I64) ^ -(2**63)
        return value.compare(">=", 2.0**63).where(upper, signed(value, I64))
    word = I64 if target.name in ("int64", "uint32") else I32
    return signed(value, word).cast("trunc", target.register)


def combine(op: str, x: Parts, v: Parts, number: Number) -> Parts:
    """One step of a ufunc, on two vectors of the same type."""
    a, b = x[0], v[0]
    if op == "equal":
        same = [p.compare("==", q) | (p.is_nan() & q.is_nan()) for p, q in zip(x, v, strict=True)]
        return convert((same[0] & same[-1],), Number("bool"), number)
    if number.kind == "b":
        return (a | b if op in ("add", "max") else a & b,)
    if op == "add":
        return tuple(p + q for p, q in zip(x, v, strict=True))
    if op == "mul":
        return (a * b - x[1] * v[1], a * v[1] + x[1] * b) if number.kind == "c" else (a * b,)
    if op == "div":
        return (a / b,)
    keeps = a.compare("<" if op == "min" else ">", b, signed=number.kind == "i")
    return ((keeps | a.is_nan()).where(a, b),)
