"""Vectors of each NumPy number type: loads, stores, C's conversions and the ufuncs' arithmetic."""

from llvmlite import ir

from ..._arrays.dtypes import HALVES
from ..._lowering.ops import Op
from ..._numerics.convert import converter, narrow_bfloat16, widen_bfloat16
from ..._numerics.number import FLOAT32, Number
from ..._numerics.primitives import ScalarFunction
from . import halves
from .lanes import Lanes, Parts, register
from .vectors import I8, Builder, Value, Vector


def load(builder: Builder, address: Value, number: Number, lanes: int) -> Parts:
    count = number.parts
    raw = Vector.load(builder, address, ir.IntType(number.bits), lanes * count)
    if number.swapped:
        raw = raw.llvm("llvm.bswap.{}")
    if number.kind == "b":
        return (raw.compare("!=", 0),)
    if number.name in HALVES:
        return (_widen(raw, number),)
    raw = raw.cast("bitcast", register(number))
    return tuple(raw.pick(list(range(part, lanes * count, count))) for part in range(count))


def store(parts: Parts, address: Value, number: Number) -> None:
    raw, lanes = parts[0], parts[0].lanes
    if number.kind == "c":
        raw = raw.pick([lane + part * lanes for lane in range(lanes) for part in (0, 1)], parts[1])
    elif number.kind == "b":
        raw = raw.cast("zext", I8)
    elif number.name in HALVES:
        raw = _narrow(raw, number)
    raw = raw.cast("bitcast", ir.IntType(number.bits))
    (raw.llvm("llvm.bswap.{}") if number.swapped else raw).store(address)


def _widen(bits: Vector, half: Number) -> Vector:
    if half.name == "float16":
        return halves.widen(bits)
    return apply(widen_bfloat16, Number("uint16"), (bits,))[0]


def _narrow(single: Vector, half: Number) -> Vector:
    if half.name == "float16":
        return halves.narrow(single)
    return apply(narrow_bfloat16, FLOAT32, (single,))[0]


def apply(function: ScalarFunction, number: Number, *operands: Parts) -> Parts:
    """Emit a scalar function of operands of one type."""
    return function(*[Lanes(parts, number) for parts in operands]).parts


def convert(parts: Parts, source: Number, target: Number) -> Parts:
    """C's conversion. A half is left as a float32 that `store` or `rounded` will round rightly."""
    return apply(converter(source, target), source, parts)


def rounded(parts: Parts, number: Number) -> Parts:
    return (_widen(_narrow(parts[0], number), number),) if number.name in HALVES else parts


def combine(op: Op, x: Parts, v: Parts, number: Number) -> Parts:
    """One step of an op, on two vectors of the same type."""
    assert op.combine
    return op.combine(Lanes(x, number), Lanes(v, number)).cast(number.scalar).parts
