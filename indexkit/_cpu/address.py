"""Stages that fill and filter a tile of offsets."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .intrinsics import WORD, below, emit_popcount, emits, words
from .jit import has_feature, helper, stage
from .numbers import Number
from .program import DROPPED, read_axis
from .vectors import I64, Vector

_LANES = 8  # offsets in a vector
_GOLDEN = 0x9E3779B1  # spreads evenly spaced blocks evenly over 32 bits


@helper
def lay_offsets(tile: int, start: int, height: int, width: int, row_step: int, step: int) -> None:
    """Fill a tile with the offsets of a block. It may write a vector past the end."""
    row = 0
    while row < height:
        _progression(tile + row * width * WORD, start + row * row_step, step, width)
        row += 1


@emits(types.void)
def _progression(builder: Any, tile: Any, start: Any, step: Any, count: Any) -> None:
    ramp = Vector(builder, ir.Constant(ir.VectorType(I64, _LANES), list(range(_LANES))))
    first = ramp * Vector.splat(builder, step, _LANES)
    with cgutils.for_range_slice(builder, I64(0), count, I64(_LANES)) as (k, _):
        base = Vector.splat(builder, builder.add(start, builder.mul(k, step)), _LANES)
        (first + base).store(builder.add(tile, builder.mul(k, I64(WORD))))


def _modulo(index: Vector, size: Vector, signed: bool, needed: Any) -> Vector:
    """Divide only where `needed` is non-zero: a division costs more than the rest of a gather."""
    builder = index.builder
    result = cgutils.alloca_once_value(builder, index.value)
    with builder.if_then(builder.icmp_unsigned("!=", needed, I64(0))):
        rest = Vector(builder, (builder.srem if signed else builder.urem)(index.value, size.value))
        builder.store(rest.compare("<", 0, signed).where(rest + size, rest).value, result)
    return Vector(builder, builder.load(result))


def _folder(number: Number, mode: str, lanes: int, same: bool = False) -> Any:
    """An intrinsic that adds `lanes` indices, times their stride, to a tile's offsets.

    It returns non-zero for an index that mode "raise" refuses. With `same` it reads one index.
    """

    @emits()
    def fold(builder: Any, tile: Any, source: Any, keep: Any, *axis: Any) -> Any:
        read = 1 if same else lanes
        size, stride, wrap = [Vector.splat(builder, value, read) for value in axis]
        index = Vector.load(builder, source, ir.IntType(number.itemsize * 8), read)
        if number.swapped:
            index = index.llvm("llvm.bswap.{}")
        signed = number.kind == "i"
        index = index.cast("sext" if signed else "zext", I64)
        if signed:
            index = index.compare("<", 0, signed).where(index + wrap, index)
        inside = index.compare("<", size)
        outside = (inside ^ 1).bits()
        if mode == "clip":
            nearest = index.compare("<", 0, signed).where(index.like(0), size - 1)
            index = inside.where(index, nearest)
        elif mode == "wrap":
            index = _modulo(index, size, signed, outside)
        spread = [0] * lanes if same else list(range(lanes))
        so_far = Vector.load(builder, tile, I64, lanes) & Vector.splat(builder, keep, lanes)
        offsets = so_far + (index * stride).pick(spread)
        if mode == "drop":
            offsets = (inside.pick(spread) & so_far.compare("!=", DROPPED)).where(offsets, DROPPED)
        offsets.store(tile)
        return outside if mode == "raise" else I64(0)

    return fold


@stage
def resolver(number: Number, mode: str) -> Callable[..., int]:
    """Add one index array's share to the offsets of a block. `keep` is 0 to start them afresh."""
    fold_one = _folder(number, mode, 1)
    fold_many = _folder(number, mode, _LANES)
    fold_same = _folder(number, mode, _LANES, same=True)
    itemsize = number.itemsize

    def resolve(
        tile: int,
        source: int,
        height: int,
        width: int,
        row_step: int,
        step: int,
        axis_at: int,
        keep: int,
    ) -> int:
        _, size, stride, wrap = read_axis(axis_at)
        bad = 0
        whole = width & -_LANES
        while height:
            k = 0
            if step == itemsize:
                while k < whole:
                    bad |= fold_many(
                        tile + k * WORD, source + k * itemsize, keep, size, stride, wrap
                    )
                    k += _LANES
            elif step == 0:
                while k < whole:
                    bad |= fold_same(tile + k * WORD, source, keep, size, stride, wrap)
                    k += _LANES
            while k < width:
                bad |= fold_one(tile + k * WORD, source + k * step, keep, size, stride, wrap)
                k += 1
            tile += width * WORD
            source += row_step
            height -= 1
        return bad

    return resolve


@emits()
def _keep_vector(
    builder: Any, offsets: Any, places: Any, to: Any, to_places: Any, *own: Any
) -> Any:
    shift, lowest, share = [Vector.splat(builder, value, _LANES) for value in own]
    found = Vector.load(builder, offsets, I64, _LANES)
    hashed = (((found >> shift) & 0xFFFFFFFF) * _GOLDEN) & 0xFFFFFFFF
    mine = (hashed - lowest).compare("<", share) & found.compare("!=", DROPPED)
    for vector, address in (found, to), (Vector.load(builder, places, I64, _LANES), to_places):
        vector.llvm("llvm.x86.avx512.mask.compress.{}", vector, mine).store(address)
    return emit_popcount(builder, mine.bits())


@stage
def keeper() -> Callable[..., int]:
    """Pack one owner's entries, in order, and leave out the dropped ones. Returns how many."""
    vectors = has_feature("avx512f")

    def keep(
        tile: int, places: int, kept: int, count: int, shift: int, owner: int, owners: int
    ) -> int:
        lowest = (owner << 32) // owners
        share = ((owner + 1) << 32) // owners - lowest
        k = n = 0
        if vectors:
            while k + _LANES <= count:
                source, to = k * WORD, n * WORD
                n += _keep_vector(
                    tile + source, places + source, tile + to, kept + to, shift, lowest, share
                )
                k += _LANES
        while k < count:
            offset = words(tile)[k]
            words(tile)[n] = offset
            words(kept)[n] = words(places)[k]
            hashed = ((offset >> shift) * _GOLDEN) & 0xFFFFFFFF
            n += below(hashed - lowest, share) & (offset != DROPPED)
            k += 1
        return n

    return keep
