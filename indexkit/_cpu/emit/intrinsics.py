"""Machine-level operations for kernels. An address is an int64; nothing needs alignment."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .vectors import I8, I32, I64, Builder, Value, call_llvm

# Numba's own classes, which it does not export.
Context: TypeAlias = Any
Signature: TypeAlias = Any
Intrinsic: TypeAlias = Any
Pointer: TypeAlias = Any

WORD = 8  # bytes in an int64
# A stream is prefetched this many bytes ahead. The hardware alone stops at each page, and falls
# behind between random accesses or mispredicted branches.
STREAM_LEAD = 4096


def emits(result: Any = types.int64) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of `emit(builder, *args)`, whose arguments are all int64."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def codegen(context: Context, builder: Builder, signature: Signature, args: Any) -> Value:
            value = emit(builder, *cgutils.unpack_tuple(builder, args[0]))
            return context.get_dummy_value() if result is types.void else value

        def typer(typingctx: Context, *args: Any) -> Any:
            return result(types.StarArgTuple([types.int64] * len(args))), codegen

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


@emits(types.CPointer(types.int64))
def words(builder: Builder, address: Value) -> Value:
    """The int64 array at an aligned address."""
    return builder.inttoptr(address, I64.as_pointer())


@functools.cache
def pointer_to(name: str) -> Intrinsic:
    """As `words`, for an integer type of that name, or for float32 or float64."""
    element = getattr(types, name)
    floats = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
    pointer = (floats.get(name) or ir.IntType(element.bitwidth)).as_pointer()
    return emits(types.CPointer(element))(lambda builder, at: builder.inttoptr(at, pointer))


@functools.cache
def stack_words(count: int) -> Intrinsic:
    """An intrinsic that gives the address of uninitialised words in the caller's frame."""

    @emits()
    def reserve(builder: Builder) -> Value:
        slot = cgutils.alloca_once(builder, I64, size=count, zfill=False)
        slot.align = 64
        return builder.ptrtoint(slot, I64)

    return reserve


def reader(record: type) -> Intrinsic:
    """An intrinsic that reads a named tuple of int64 from an address."""
    count = len(record._fields)  # type: ignore[attr-defined]

    @emits(types.NamedUniTuple(types.int64, count, record))
    def read(builder: Builder, address: Value) -> Value:
        pointer = builder.inttoptr(address, I64.as_pointer())
        fields = [builder.load(builder.gep(pointer, [I32(k)])) for k in range(count)]
        return cgutils.pack_array(builder, fields)

    return read


@intrinsic
def on_stack(typingctx: Context, record: Any) -> Intrinsic:
    """The address of a copy of a tuple of integers, which lasts until the caller returns."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Any) -> Value:
        return emit_on_stack(builder, cgutils.unpack_tuple(builder, args[0]))

    return types.int64(record), codegen


def emit_on_stack(builder: Builder, fields: list[Any]) -> Value:
    slot = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, fields))
    return builder.ptrtoint(slot, I64)


@intrinsic
def call(typingctx: Context, *args: Any) -> Intrinsic:
    """`call(address, *args)` runs the stage at that address."""

    def codegen(context: Context, builder: Builder, signature: Signature, values: Any) -> Value:
        address, *args = cgutils.unpack_tuple(builder, values[0])
        kinds = [types.int64] * len(args)
        function_type = context.call_conv.get_function_type(types.int64, kinds)
        function = builder.inttoptr(address, function_type.as_pointer())
        return context.call_conv.call_function(builder, function, types.int64, kinds, args)[1]

    return types.int64(types.StarArgTuple([types.int64] * len(args))), codegen


@emits(types.void)
def call_c(builder: Builder, address: Value, *args: Value) -> None:
    """Run the C function at that address, which takes words and gives nothing."""
    signature = ir.FunctionType(ir.VoidType(), [I64] * len(args))
    builder.call(builder.inttoptr(address, signature.as_pointer()), args)


@emits(types.void)
def yield_core(builder: Builder) -> None:
    call_llvm(builder, "sched_yield", I32)


@emits(types.UniTuple(types.int64, 2))
def split(builder: Builder, a: Value, b: Value) -> Value:
    """`divmod` of numbers that are not negative."""
    return cgutils.pack_array(builder, [builder.udiv(a, b), builder.urem(a, b)])


# Numba's own `min` takes as long to compile as a small kernel.
@emits()
def smaller(builder: Builder, a: Value, b: Value) -> Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


@emits(types.boolean)
def below(builder: Builder, a: Value, b: Value) -> Value:
    """`0 <= a < b` in one comparison."""
    return builder.icmp_unsigned("<", a, b)


@emits(types.boolean)
def unlikely(builder: Builder, condition: Value) -> Value:
    """The condition, with a hint to keep its branch out of the hot loop."""
    taken = cgutils.is_not_null(builder, condition)
    return call_llvm(builder, "llvm.expect.i1", taken.type, taken, cgutils.false_bit)


def emit_fetch_add(builder: Builder, address: Value, amount: Value) -> Value:
    return builder.atomic_rmw("add", builder.inttoptr(address, I64.as_pointer()), amount, "seq_cst")


fetch_add = emits()(emit_fetch_add)


def emit_load_shared(builder: Builder, address: Value) -> Value:
    """A word that another thread may have changed."""
    return builder.load_atomic(builder.inttoptr(address, I64.as_pointer()), "monotonic", WORD)


def emit_prefetch(builder: Builder, address: Value) -> None:
    """A hint that cannot fault, whatever the address.

    The line stops at the L2 cache, which can wait for more at once than L1: up to twice as many.
    """
    pointer = builder.inttoptr(address, I8.as_pointer())
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


prefetch_line = emits(types.void)(emit_prefetch)
