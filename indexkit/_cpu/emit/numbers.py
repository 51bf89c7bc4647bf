"""Vectors of each NumPy number type: loads, stores, C's conversions and the ufuncs' arithmetic."""

from llvmlite import ir

from ..._arrays.dtypes import HALVES
from ..._lowering.ops import Op
from ..._numerics.number import Number
from ..._numerics.operand import Operand
from . import halves
from .vectors import F32, F64, I8, I32, I64, Builder, Type, Value, Vector

# In registers a bool is one bit, a half is a float32, and a complex number has two parts.
Parts = tuple[Vector, ...]


def register(number: Number) -> Type:
    if number.kind in "fc":
        return F64 if number.bits == 64 else F32
    return ir.IntType(1 if number.kind == "b" else number.bits)


def load(builder: Builder, address: Value, number: Number, lanes: int) -> Parts:
    count = number.parts
    raw = Vector.load(builder, address, ir.IntType(number.bits), lanes * count)
    if number.swapped:
        raw = raw.llvm("llvm.bswap.{}")
    if number.kind == "b":
        return (raw.compare("!=", 0),)
    if number.name in HALVES:
        return (halves.widen(raw, number.name),)
    raw = raw.cast("bitcast", register(number))
    return tuple(raw.pick(list(range(part, lanes * count, count))) for part in range(count))


def store(parts: Parts, address: Value, number: Number) -> None:
    raw, lanes = parts[0], parts[0].lanes
    if number.kind == "c":
        raw = raw.pick([lane + part * lanes for lane in range(lanes) for part in (0, 1)], parts[1])
    elif number.kind == "b":
        raw = raw.cast("zext", I8)
    elif number.name in HALVES:
        raw = halves.narrow(raw, number.name)
    raw = raw.cast("bitcast", ir.IntType(number.bits))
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
    kind = register(target)
    if source.kind != "f":
        if target.kind == "f":
            return value.cast("sitofp" if source.kind == "i" else "uitofp", kind)
        if kind.width < value.element.width:
            return value.cast("trunc", kind)
        return value.cast("sext" if source.kind == "i" else "zext", kind)
    if target.kind != "f":
        return _truncate(value, target)
    if target.name in HALVES and value.element == F64:
        return halves.round_to_odd(value)
    return value.cast("fpext" if kind == F64 else "fptrunc", kind)


def _truncate(value: Vector, target: Number) -> Vector:
    """Float to integer. C leaves overflow undefined; this gives what NumPy gives on x86-64."""

    def signed(value: Vector, word: Type) -> Vector:
        limit = 2 ** (word.width - 1)
        fits = value.llvm("llvm.fabs.{}").compare("<", float(limit))
        return fits.where(value.cast("fptosi", word), -limit)

    if target.name == "uint64":
        upper = signed(value - 2.0**63, I64) ^ -(2**63)
        return value.compare(">=", 2.0**63).where(upper, signed(value, I64))
    word = I64 if target.name in ("int64", "uint32") else I32
    return signed(value, word).cast("trunc", register(target))


def combine(op: Op, x: Parts, v: Parts, number: Number) -> Parts:
    """One step of an op, on two vectors of the same type."""
    assert op.combine
    result = op.combine(Lanes(x, number), Lanes(v, number))
    return convert(result.parts, result.number, number)


class Lanes(Operand[Vector]):
    """Vectors as the scalar functions see them."""

    def arithmetic(self, symbol: str, a: Vector, b: Vector) -> Vector:
        return getattr(a, f"__{symbol}__")(b)

    def compare(self, relation: str, a: Vector, b: Vector) -> Vector:
        return a.compare(relation, b, signed=self.number.kind == "i")

    def choose(self, condition: Vector, true: Vector, false: Vector) -> Vector:
        return condition.where(true, false)
