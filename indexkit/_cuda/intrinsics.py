"""What numba-cuda cannot express. No other file of the engine uses its extension API."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import intrinsic
from numba.cuda.np.numpy_support import from_dtype

from .jit import DeviceFunction

_GLOBAL_SPACE = 1
_INDEX = ir.IntType(32)


@cache
def mover(size: int, part: int, align: int, swaps: bool = False) -> DeviceFunction:
    """`move(target, source)` copies `size` bytes, in one access where `align` allows.

    Each side is a global address, or a local array. A source may also be the bytes
    themselves, as two int64s. With `swaps`, the bytes of each `part` are reversed.
    """
    # A vector of narrower chunks would take several accesses.
    step = max(part, min(4, size))
    chunk, count = ir.IntType(8 * step), size // step
    vector = ir.VectorType(chunk, count)

    def pack(builder: Any, items: list[Any]) -> Any:
        packed = ir.VectorType(items[0].type, len(items))(ir.Undefined)
        for k, item in enumerate(items):
            packed = builder.insert_element(packed, item, _INDEX(k))
        return packed

    def chunks_of(context: Any, builder: Any, kind: Any, array: Any) -> list[Any]:
        """A local array stays in registers only if it is reached chunk by chunk."""
        first = builder.bitcast(
            context.make_array(kind)(context, builder, array).data, chunk.as_pointer()
        )
        return [builder.gep(first, [_INDEX(k)]) for k in range(count)]

    def read(context: Any, builder: Any, kind: Any, source: Any) -> Any:
        if isinstance(kind, types.Integer):
            return builder.load(
                builder.inttoptr(source, vector.as_pointer(_GLOBAL_SPACE)), align=align
            )
        if isinstance(kind, types.Array):
            return pack(
                builder,
                [builder.load(at, align=part) for at in chunks_of(context, builder, kind, source)],
            )
        words = [builder.extract_value(source, k * step // 8) for k in range(count)]
        shifted = [builder.lshr(word, word.type(k * step % 8 * 8)) for k, word in enumerate(words)]
        return pack(builder, [builder.trunc(word, chunk) for word in shifted])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind, target = signature.args[0], arguments[0]
        word = read(context, builder, signature.args[1], arguments[1])
        if swaps:
            raw = builder.bitcast(word, ir.VectorType(ir.IntType(8), size))
            order = ir.VectorType(_INDEX, size)([k ^ (part - 1) for k in range(size)])
            word = builder.bitcast(builder.shuffle_vector(raw, raw, order), vector)
        if isinstance(kind, types.Integer):
            builder.store(word, builder.inttoptr(target, vector.as_pointer(_GLOBAL_SPACE)), align)
        else:
            for k, at in enumerate(chunks_of(context, builder, kind, target)):
                builder.store(builder.extract_element(word, _INDEX(k)), at, part)

    @intrinsic
    def move(typing: Any, target: Any, source: Any) -> Any:
        return types.void(target, source), emit

    return move


def _instruction(text: str, result: Any, *operands: Any) -> DeviceFunction:
    """One PTX instruction, as a function of one tuple. Types are NumPy's, or Numba's pointers."""

    def numba_type(kind: Any) -> Any:
        return kind if isinstance(kind, types.Type) else from_dtype(np.dtype(kind))

    def constraint(kind: Any) -> str:
        letters = (
            {32: "f", 64: "d"} if isinstance(kind, types.Float) else {16: "h", 32: "r", 64: "l"}
        )
        return letters[getattr(kind, "bitwidth", 64)]

    returned, taken = numba_type(result), [numba_type(kind) for kind in operands]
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
advance = _instruction("add.s64 $0, $1, $2;", np.int64, np.int64, np.int64)

# numba-cuda's own float16 has every kernel link with C++ code.
widen_float16 = _instruction("cvt.f32.f16 $0, $1;", np.float32, np.uint16)
narrow_float16 = _instruction("cvt.rn.f16.f32 $0, $1;", np.uint16, np.float32)

# `cuda.atomic` needs arrays, and has neither float16 nor vectors.
take_ticket = _instruction("atom.add.u64 $0, [$1], 1;", np.int64, types.CPointer(types.int64))


@cache
def atomic_adder(name: str, kind: type[np.generic]) -> DeviceFunction:
    """`add(address, amount)`, for a type's PTX name. "f32" flushes subnormals to zero."""
    return _instruction(f"red.global.add.{name} [$0], $1;", types.void, np.int64, kind)


@cache
def vector_adder(count: int) -> DeviceFunction:
    """`add(address, a, b, c, d)` adds the first two or four float32s. It needs sm_90."""
    amounts = ", ".join([f"${k + 1}" for k in range(count)])
    text = f"red.global.add.v{count}.f32 [$0], {{{amounts}}};"
    return _instruction(text, types.void, np.int64, *[np.float32] * 4)


@cache
def swapping(bits: int) -> tuple[DeviceFunction, DeviceFunction]:
    """`peek(address)` and `compare_and_swap(address, expected, new)`, on unsigned integers."""
    word = f"uint{bits}"
    return (
        _instruction(f"ld.volatile.global.b{bits} $0, [$1];", word, np.int64),
        _instruction(f"atom.global.cas.b{bits} $0, [$1], $2, $3;", word, np.int64, word, word),
    )
