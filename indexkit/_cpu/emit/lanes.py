"""Vectors as the scalar functions of `_numerics` see them: typed, and with NumPy's operators."""

from functools import partialmethod

import numpy as np
from llvmlite import ir

from ..._numerics.number import BOOL, Number
from ..._numerics.primitives import Scalar
from .vectors import F32, F64, I32, Builder, Type, Vector

# In registers a bool is one bit, a half is a float32, and a complex number has two parts.
Parts = tuple[Vector, ...]

# As NumPy adds and multiplies booleans.
_LOGIC = {"add": "or", "mul": "and"}


def register(number: Number) -> Type:
    if number.kind in "fc":
        return F64 if number.bits == 64 else F32
    return ir.IntType(1 if number.kind == "b" else number.bits)


class Lanes:
    """A second operand is of the same type, or a constant. `>>` is for unsigned numbers."""

    def __init__(self, parts: Parts, number: Number) -> None:
        self.parts, self.number = parts, number

    @property
    def real(self) -> "Lanes":
        return Lanes(self.parts[:1], self.number.part)

    @property
    def imag(self) -> "Lanes":
        return Lanes(self.parts[1:], self.number.part)

    def with_imaginary(self, other: "Lanes") -> "Lanes":
        return Lanes(self.parts + other.parts, Number(f"complex{2 * self.number.bits}"))

    def constant(self, value: np.generic) -> "Lanes":
        typed = self.cast(value.dtype.type)
        return Lanes(typed._parts_of(value), typed.number)

    def view(self, kind: type[np.generic]) -> "Lanes":
        target = Number.of(np.dtype(kind))
        return Lanes((self.parts[0].cast("bitcast", register(target)),), target)

    def cast(self, kind: type[np.generic]) -> "Lanes":
        target = Number.of(np.dtype(kind))
        element, is_signed = register(target), self.number.kind == "i"
        if self.number.kind in "fc":
            instruction = "fpext" if element == F64 else "fptrunc"
            instruction = instruction if target.kind in "fc" else "fptosi"
        elif target.kind in "fc":
            instruction = "sitofp" if is_signed else "uitofp"
        elif element.width < self.parts[0].element.width:
            instruction = "trunc"
        else:
            instruction = "sext" if is_signed else "zext"
        parts = [part.cast(instruction, element) for part in self.parts]
        return Lanes((*parts, parts[0].like(0))[: target.parts], target)

    def select(self, true: Scalar, false: Scalar) -> "Lanes":
        typed = true if isinstance(true, Lanes) else false
        pairs = zip(typed._parts_of(true), typed._parts_of(false), strict=True)
        return Lanes(tuple([self.parts[0].where(*pair) for pair in pairs]), typed.number)

    def seldom(self, true: "Lanes", false: "Lanes") -> "Lanes":
        condition, builder = self.parts[0], self.parts[0].builder
        if condition.lanes > 1:
            return self.select(true, false)
        usual = builder.block
        with builder.if_then(builder.extract_element(condition.value, I32(0)), likely=False):
            # An empty statement with a side effect, or LLVM would make a select of the branch.
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
            rare = builder.block
        chosen = []
        for if_rare, if_usual in zip(true.parts, false.parts, strict=True):
            joined = builder.phi(if_rare.value.type)
            joined.add_incoming(if_rare.value, rare)
            joined.add_incoming(if_usual.value, usual)
            chosen.append(Vector(builder, joined))
        return Lanes(tuple(chosen), true.number)

    def sqrt(self) -> "Lanes":
        return Lanes((self.parts[0].llvm("llvm.sqrt.{}"),), self.number)

    def __abs__(self) -> "Lanes":
        return Lanes((self.parts[0].llvm("llvm.fabs.{}"),), self.number)

    def __invert__(self) -> "Lanes":
        return self._binary("xor", True)

    def __neg__(self) -> "Lanes":
        return self._binary("mul", -1)

    def _parts_of(self, other: Scalar) -> Parts:
        if isinstance(other, Lanes):
            return other.parts
        constant = np.asarray(other).item()
        return tuple(map(self.parts[0].like, (constant.real, constant.imag)[: len(self.parts)]))

    def _binary(self, symbol: str, other: Scalar) -> "Lanes":
        symbol = _LOGIC.get(symbol, symbol) if self.number.kind == "b" else symbol
        emit, others = getattr(Vector, f"__{symbol}__"), self._parts_of(other)
        if self.number.kind != "c" or symbol in ("add", "sub"):
            return Lanes(tuple(map(emit, self.parts, others)), self.number)
        if symbol != "mul":
            raise NotImplementedError(f"kernels have no complex {symbol}")
        ac, ad, bc, bd = [a * b for a in self.parts for b in others]
        return Lanes((ac - bd, ad + bc), self.number)

    def _relation(self, relation: str, other: Scalar) -> "Lanes":
        pairs = zip(self.parts, self._parts_of(other), strict=True)
        found = [a.compare(relation, b, signed=self.number.kind == "i") for a, b in pairs]
        return Lanes((found[0] | found[-1] if relation == "!=" else found[0] & found[-1],), BOOL)

    __add__, __sub__ = partialmethod(_binary, "add"), partialmethod(_binary, "sub")
    __mul__, __truediv__ = partialmethod(_binary, "mul"), partialmethod(_binary, "truediv")
    __and__, __or__ = partialmethod(_binary, "and"), partialmethod(_binary, "or")
    __xor__ = partialmethod(_binary, "xor")
    __lshift__, __rshift__ = partialmethod(_binary, "lshift"), partialmethod(_binary, "rshift")
    __lt__, __le__ = partialmethod(_relation, "<"), partialmethod(_relation, "<=")
    __gt__, __ge__ = partialmethod(_relation, ">"), partialmethod(_relation, ">=")
    __eq__, __ne__ = partialmethod(_relation, "=="), partialmethod(_relation, "!=")  # type: ignore[assignment]


def filled(builder: Builder, value: np.generic, lanes: int) -> Lanes:
    number = Number.of(value.dtype)
    zero = Lanes((Vector.splat(builder, register(number)(0), lanes),) * number.parts, number)
    return Lanes(zero._parts_of(value), number)
