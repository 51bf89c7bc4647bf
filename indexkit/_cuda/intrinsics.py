"""What numba-cuda cannot express. No other file of the engine uses its extension API."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import intrinsic
from numba.cuda.types import float32, int64, uint16

from .jit import DeviceFunction

_GLOBAL_SPACE = 1
_INDEX, _INT64 = ir.IntType(32), ir.IntType(64)
_PAIR = types.UniTuple(int64, 2)


@cache
def movers(size: int, align: int) -> tuple[DeviceFunction, DeviceFunction]:
    """`load(address)` and `store(address, pair)` move the first `size` bytes of two int64s.

    Each is one access, where `align` allows.
    """
    vector = ir.VectorType(ir.IntType(8 * min(size, 8)), max(1, size // 8))
    pointer = vector.as_pointer(_GLOBAL_SPACE)

    def emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = builder.load(builder.inttoptr(arguments[0], pointer), align=align)
        pair = context.get_constant_null(_PAIR)
        for k in range(vector.count):
            half = builder.zext(builder.extract_element(word, _INDEX(k)), _INT64)
            pair = builder.insert_value(pair, half, k)
        return pair

    def emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = vector(ir.Undefined)
        for k in range(vector.count):
            half = builder.trunc(builder.extract_value(arguments[1], k), vector.element)
            word = builder.insert_element(word, half, _INDEX(k))
        builder.store(word, builder.inttoptr(arguments[0], pointer), align)

    @intrinsic
    def load(typing: Any, address: Any) -> Any:
        return _PAIR(int64), emit_load

    @intrinsic
    def store(typing: Any, address: Any, pair: Any) -> Any:
        return types.void(int64, _PAIR), emit_store

    return load, store


def _instruction(text: str, returned: types.Type, *taken: types.Type) -> DeviceFunction:
    """One PTX instruction, as a device function."""

    def constraint(kind: Any) -> str:
        letters = (
            {32: "f", 64: "d"} if isinstance(kind, types.Float) else {16: "h", 32: "r", 64: "l"}
        )
        return letters[getattr(kind, "bitwidth", 64)]

    has_result, touches_memory = returned != types.void, "[" in text
    constraints = [f"={constraint(returned)}"] if has_result else []
    constraints += [*map(constraint, taken), *["~{memory}"] * touches_memory]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = enumerate(zip(signature.args[0], taken, strict=True))
        values = [
            context.cast(builder, builder.extract_value(arguments[0], k), *t) for k, t in given
        ]
        output = context.get_value_type(returned) if has_result else ir.VoidType()
        kind = ir.FunctionType(output, [value.type for value in values])
        found = builder.asm(kind, text, ",".join(constraints), values, side_effect=touches_memory)
        return found if has_result else None

    @intrinsic
    def instruction(typing: Any, *given: Any) -> Any:
        return returned(types.StarArgTuple.from_types(given)), emit

    return instruction


# A sum, for a loop whose step is no constant. The compiler would divide, to unroll such a loop.
advance = _instruction("add.s64 $0, $1, $2;", int64, int64, int64)

# numba-cuda's own float16 has every kernel link with C++ code.
widen_float16 = _instruction("cvt.f32.f16 $0, $1;", float32, uint16)
narrow_float16 = _instruction("cvt.rn.f16.f32 $0, $1;", uint16, float32)

# `cuda.atomic` needs arrays, and has neither float16 nor vectors.
take_ticket = _instruction("atom.add.u64 $0, [$1], 1;", int64, types.CPointer(int64))


@cache
def atomic_adder(name: str, number: str) -> DeviceFunction:
    """`add(address, amount)`, for a type's PTX name. "f32" flushes subnormals to zero."""
    amount = uint16 if number == "float16" else getattr(types, number)
    return _instruction(f"red.global.add.{name} [$0], $1;", types.void, int64, amount)


@cache
def vector_adder(count: int) -> DeviceFunction:
    """`add(address, a, b, c, d)` adds the first two or four float32s. It needs sm_90."""
    amounts = ", ".join([f"${k + 1}" for k in range(count)])
    text = f"red.global.add.v{count}.f32 [$0], {{{amounts}}};"
    return _instruction(text, types.void, int64, *[float32] * 4)


@cache
def swapping(bits: int) -> tuple[DeviceFunction, DeviceFunction]:
    """`peek(address)` and `compare_and_swap(address, expected, new)`, on unsigned integers."""
    word = getattr(types, f"uint{bits}")
    return (
        _instruction(f"ld.volatile.global.b{bits} $0, [$1];", word, int64),
        _instruction(f"atom.global.cas.b{bits} $0, [$1], $2, $3;", word, int64, word, word),
    )
