"""Compress and expand adjacent elements by the bits of a mask, with AVX-512."""

from llvmlite import ir
from numba import types

from ..._lowering.ops import Op
from ..compiler import has_feature
from .intrinsics import Intrinsic, emit_popcount, emits
from .vectors import I32, I64, VECTOR_BYTES, Builder, Type, Value, Vector, call_llvm

GROUP = 64  # mask bytes that become the bits of one word


def can_compress(itemsize: int) -> bool:
    """Whether this CPU can compress and expand vectors of such elements."""
    return itemsize in (1, 2, 4, 8) and has_feature("avx512bw" if itemsize > 2 else "avx512vbmi2")


def _load_where(builder: Builder, address: Value, element: Type, where: Vector) -> Vector:
    """Lanes that are off are not touched, and cannot fault."""
    kind = ir.VectorType(element, where.lanes)
    pointer = builder.inttoptr(address, kind.as_pointer())
    name = f"llvm.masked.load.v{where.lanes}{element.intrinsic_name}.p0"
    return Vector(builder, call_llvm(builder, name, kind, pointer, I32(1), where.value, kind(None)))


def _store_where(vector: Vector, address: Value, where: Vector) -> None:
    builder = vector.builder
    pointer = builder.inttoptr(address, vector.value.type.as_pointer())
    name = f"llvm.masked.store.v{where.lanes}{vector.element.intrinsic_name}.p0"
    call_llvm(builder, name, ir.VoidType(), vector.value, pointer, I32(1), where.value)


def group_mover(op: Op, itemsize: int, fills: bool) -> Intrinsic:
    element, lanes = ir.IntType(itemsize * 8), VECTOR_BYTES // itemsize

    @emits(types.void)
    def move_group(builder: Builder, indexed: Value, dense: Value, bits: Value) -> None:
        for first in range(0, GROUP, lanes):
            x = builder.add(indexed, I64(first * itemsize))
            chosen = Vector.from_bits(builder, builder.lshr(bits, I64(first)), lanes)
            if fills:
                _store_where(Vector.load(builder, dense, element, 1).pick([0] * lanes), x, chosen)
                continue
            count = emit_popcount(builder, chosen.bits())
            low = call_llvm(builder, "llvm.x86.bmi.bzhi.64", I64, I64(-1), count)
            packed = Vector.from_bits(builder, low, lanes)
            if op.writes_dense:
                found = _load_where(builder, x, element, chosen)
                found = found.llvm("llvm.x86.avx512.mask.compress.{}", found, chosen)
                _store_where(found, dense, packed)
            else:
                found = _load_where(builder, dense, element, packed)
                _store_where(found.llvm("llvm.x86.avx512.mask.expand.{}", found, chosen), x, chosen)
            dense = builder.add(dense, builder.mul(count, I64(itemsize)))

    return move_group
