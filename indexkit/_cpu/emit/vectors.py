"""LLVM vectors with Python's operators, so that intrinsics read as arithmetic."""

from typing import TypeAlias

from llvmlite import ir
from numba.core import cgutils

# What writes instructions, what one gives, and the type of that.
Builder: TypeAlias = ir.IRBuilder
Value: TypeAlias = ir.Value
Type: TypeAlias = ir.Type

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()

# A cache line, and the widest register. LLVM splits a vector that the CPU cannot hold.
VECTOR_BYTES = 64


def call_llvm(builder: Builder, name: str, result: Type, *args: Value) -> Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


class Vector:
    """Making or combining one emits code. Integer operators are unsigned unless named signed."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        self.value = value
        self.lanes: int = value.type.count
        self.element = value.type.element
        self.is_float = not isinstance(self.element, ir.IntType)

    @classmethod
    def load(cls, builder: Builder, address: Value, element: Type, lanes: int) -> "Vector":
        pointer = builder.inttoptr(address, ir.VectorType(element, lanes).as_pointer())
        return cls(builder, builder.load(pointer, align=1))

    @classmethod
    def splat(cls, builder: Builder, scalar: Value, lanes: int) -> "Vector":
        one = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
        return cls(builder, one).pick([0] * lanes)

    @classmethod
    def from_bits(cls, builder: Builder, bits: Value, lanes: int) -> "Vector":
        """The low bits of an int64, as booleans."""
        low = builder.trunc(bits, ir.IntType(lanes))
        return cls(builder, builder.bitcast(low, ir.VectorType(I1, lanes)))

    @staticmethod
    def join(parts: list["Vector"]) -> "Vector":
        """End to end. Their number is a power of two."""
        while len(parts) > 1:
            both = list(range(2 * parts[0].lanes))
            parts = [a.pick(both, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def bits(self) -> Value:
        """Booleans, as the low bits of an int64."""
        return self.builder.zext(self.builder.bitcast(self.value, ir.IntType(self.lanes)), I64)

    def store(self, address: Value) -> None:
        pointer = self.builder.inttoptr(address, self.value.type.as_pointer())
        self.builder.store(self.value, pointer, align=1)

    def pick(self, lanes: list[int], second: "Vector | None" = None) -> "Vector":
        """Lanes by number, counting on into `second`."""
        order = ir.Constant(ir.VectorType(I32, len(lanes)), lanes)
        return self._new(self.builder.shuffle_vector(self.value, (second or self).value, order))

    def cast(self, instruction: str, element: Type) -> "Vector":
        emit = getattr(self.builder, instruction)
        if element == self.element:
            return self
        return self._new(emit(self.value, ir.VectorType(element, self.lanes)))

    def like(self, other: "Vector | float") -> "Vector":
        """A constant as a vector of this type."""
        if isinstance(other, Vector):
            return other
        return self._new(ir.Constant(self.value.type, [self.element(other)] * self.lanes))

    def where(self, true: "Vector", false: "Vector | float") -> "Vector":
        return self._new(self.builder.select(self.value, true.value, true.like(false).value))

    def compare(self, relation: str, other: "Vector | float", signed: bool = False) -> "Vector":
        """As Python compares: NaN is unequal to everything."""
        b = self.builder
        if self.is_float:
            emit = b.fcmp_unordered if relation == "!=" else b.fcmp_ordered
        else:
            emit = b.icmp_signed if signed else b.icmp_unsigned
        return self._new(emit(relation, self.value, self.like(other).value))

    def is_nan(self) -> "Vector":
        return self.compare("!=", self)

    def llvm(self, name: str, *others: "Vector") -> "Vector":
        """Call an LLVM intrinsic that returns this type. `{}` in its name stands for the type."""
        suffix = f"v{self.lanes}{self.element.intrinsic_name}"
        values = [other.value for other in others]
        return self._new(
            call_llvm(self.builder, name.format(suffix), self.value.type, self.value, *values)
        )

    def _new(self, value: Value) -> "Vector":
        return Vector(self.builder, value)

    def _binary(self, instruction: str, other: "Vector | float") -> "Vector":
        emit = getattr(self.builder, "f" + instruction if self.is_float else instruction)
        return self._new(emit(self.value, self.like(other).value))

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._binary("add", other)

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._binary("sub", other)

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._binary("mul", other)

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self._binary("div", other)

    def __and__(self, other: "Vector | int") -> "Vector":
        return self._binary("and_", other)

    def __or__(self, other: "Vector | int") -> "Vector":
        return self._binary("or_", other)

    def __xor__(self, other: "Vector | int") -> "Vector":
        return self._binary("xor", other)

    def __lshift__(self, other: "Vector | int") -> "Vector":
        return self._binary("shl", other)

    def __rshift__(self, other: "Vector | int") -> "Vector":
        return self._binary("lshr", other)
