"""Vectors of indices into byte offsets, and the filter that keeps one shard of them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..._numerics.number import Number
from .intrinsics import WORD, Intrinsic, emit_popcount, emits
from .vectors import I32, I64, Builder, Value, Vector

LANES = 8  # offsets in a vector
WORD_BITS = 64
_GOLDEN = 0x9E3779B1  # spreads evenly spaced blocks evenly over 32 bits


@emits(types.void)
def progression(builder: Builder, tile: Value, start: Value, step: Value, count: Value) -> None:
    ramp = Vector(builder, ir.Constant(ir.VectorType(I64, LANES), list(range(LANES))))
    first = ramp * Vector.splat(builder, step, LANES)
    with cgutils.for_range_slice(builder, I64(0), count, I64(LANES)) as (k, _):
        base = Vector.splat(builder, builder.add(start, builder.mul(k, step)), LANES)
        (first + base).store(builder.add(tile, builder.mul(k, I64(WORD))))


def _modulo(index: Vector, size: Vector, signed: bool, needed: Value) -> Vector:
    """Divide only where `needed` is non-zero: a division costs more than the rest of a gather."""
    builder = index.builder
    result = cgutils.alloca_once_value(builder, index.value)
    with builder.if_then(builder.icmp_unsigned("!=", needed, I64(0))):
        rest = Vector(builder, (builder.srem if signed else builder.urem)(index.value, size.value))
        builder.store(rest.compare("<", 0, signed).where(rest + size, rest).value, result)
    return Vector(builder, builder.load(result))


def _narrow(vector: Vector) -> Vector:
    """The same values, if they fit in 32 bits. LLVM then multiplies them in one instruction."""
    return vector.cast("trunc", I32).cast("sext", I64)


def _placed(index: Vector, size: Vector, wrap: Vector, signed: bool, mode: str) -> tuple[Any, ...]:
    """The places that indices name in this mode, and which of them were in range."""
    if signed:
        index = index.compare("<", 0, signed).where(index + wrap, index)
    inside = index.compare("<", size)
    if mode == "clip":
        index = inside.where(index, index.compare("<", 0, signed).where(index.like(0), size - 1))
    elif mode == "wrap":
        index = _modulo(index, size, signed, (inside ^ 1).bits())
    return index, inside


def folder(number: Number, mode: str, lanes: int, same: bool = False) -> Intrinsic:
    """An intrinsic that adds `lanes` indices, times their stride, to a tile's offsets.

    It returns non-zero for an index that mode "raise" refuses. With `same` it reads one index.
    """
    read, signed = 1 if same else lanes, number.kind == "i"
    spread = [0] * lanes if same else list(range(lanes))

    @emits()
    def fold(builder: Builder, tile: Value, source: Value, keep: Value, *axis: Value) -> Value:
        size, stride, wrap, last_plain = [Vector.splat(builder, value, read) for value in axis]
        index = Vector.load(builder, source, ir.IntType(number.itemsize * 8), read)
        if number.swapped:
            index = index.llvm("llvm.bswap.{}")
        index = index.cast("sext" if signed else "zext", I64)
        so_far = Vector.load(builder, tile, I64, lanes) & Vector.splat(builder, keep, lanes)
        refused = cgutils.alloca_once_value(builder, I64(0))

        def add(shares: Vector, inside: Vector | None = None) -> None:
            offsets = so_far + shares.pick(spread)
            if mode == "drop":
                live = so_far.compare("!=", DROPPED)
                offsets = (live & inside.pick(spread) if inside else live).where(offsets, DROPPED)
            offsets.store(tile)

        def add_any() -> None:
            place, inside = _placed(index, size, wrap, signed, mode)
            add(place * stride, inside)
            if mode == "raise":
                builder.store((inside ^ 1).bits(), refused)

        if read == 1:
            add_any()
        else:
            unusual = (index | (last_plain - index)).compare("<", 0, signed=True).bits()
            with builder.if_else(cgutils.is_null(builder, unusual), likely=True) as (plain, other):
                with plain:
                    add(_narrow(index) * _narrow(stride))
                with other:
                    add_any()
        return builder.load(refused)

    return fold


def _owned(found: Vector, shift: Value, lowest: Value, last: Value) -> Vector:
    """Which offsets are in blocks that hash into the range from `lowest` to `lowest + last`."""
    builder, lanes = found.builder, found.lanes
    blocks = (found >> Vector.splat(builder, shift, lanes)).cast("trunc", I32)
    lowest, last = [Vector.splat(builder, v, lanes).cast("trunc", I32) for v in (lowest, last)]
    return (blocks * _GOLDEN - lowest).compare("<=", last) & found.compare("!=", DROPPED)


@emits()
def owned_bits(builder: Builder, offsets: Value, *own: Value) -> Value:
    """One bit for each of a word's worth of offsets."""
    bits = I64(0)
    for first in range(0, WORD_BITS, LANES):
        found = Vector.load(builder, builder.add(offsets, I64(first * WORD)), I64, LANES)
        bits = builder.or_(bits, builder.shl(_owned(found, *own).bits(), I64(first)))
    return bits


@emits()
def keep_vector(
    builder: Builder, offsets: Value, places: Value, to: Value, to_places: Value, *own: Value
) -> Value:
    found = Vector.load(builder, offsets, I64, LANES)
    mine = _owned(found, *own)
    for vector, address in (found, to), (Vector.load(builder, places, I64, LANES), to_places):
        vector.llvm("llvm.x86.avx512.mask.compress.{}", vector, mine).store(address)
    return emit_popcount(builder, mine.bits())


# The offset of an entry that mode "drop" skips. No array reaches so far.
DROPPED = -(2**62)
