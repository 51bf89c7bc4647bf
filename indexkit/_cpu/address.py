"""Stages that fill and filter a tile of offsets."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .intrinsics import WORD, below, emit_popcount, emits, lowest_bit, smaller, words
from .jit import has_feature, helper, stage
from .numbers import Number
from .program import DROPPED, read_axis
from .vectors import I32, I64, Vector

_LANES = 8  # offsets in a vector
_WORD_BITS = 64
_INT32_END = 2**31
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


def _folder(number: Number, mode: str, lanes: int, same: bool = False) -> Any:
    """An intrinsic that adds `lanes` indices, times their stride, to a tile's offsets.

    It returns non-zero for an index that mode "raise" refuses. With `same` it reads one index.
    """
    read, signed = 1 if same else lanes, number.kind == "i"
    spread = [0] * lanes if same else list(range(lanes))

    @emits()
    def fold(builder: Any, tile: Any, source: Any, keep: Any, *axis: Any) -> Any:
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
        # Indices from 0 to this need no mending, and only a 32-bit product.
        last = smaller(size, _INT32_END) - 1 if below(stride + _INT32_END, 2 * _INT32_END) else -1
        bad = 0
        whole = width & -_LANES
        while height:
            k = 0
            if step == itemsize:
                while k < whole:
                    at = source + k * itemsize
                    bad |= fold_many(tile + k * WORD, at, keep, size, stride, wrap, last)
                    k += _LANES
            elif step == 0:
                while k < whole:
                    bad |= fold_same(tile + k * WORD, source, keep, size, stride, wrap, last)
                    k += _LANES
            while k < width:
                bad |= fold_one(tile + k * WORD, source + k * step, keep, size, stride, wrap, last)
                k += 1
            tile += width * WORD
            source += row_step
            height -= 1
        return bad

    return resolve


def _owned(found: Vector, shift: Any, lowest: Any, last: Any) -> Vector:
    """Which offsets are in blocks that hash into the range from `lowest` to `lowest + last`."""
    builder, lanes = found.builder, found.lanes
    blocks = (found >> Vector.splat(builder, shift, lanes)).cast("trunc", I32)
    lowest, last = [Vector.splat(builder, v, lanes).cast("trunc", I32) for v in (lowest, last)]
    return (blocks * _GOLDEN - lowest).compare("<=", last) & found.compare("!=", DROPPED)


@emits()
def _owned_bits(builder: Any, offsets: Any, *own: Any) -> Any:
    """One bit for each of a word's worth of offsets."""
    bits = I64(0)
    for first in range(0, _WORD_BITS, _LANES):
        found = Vector.load(builder, builder.add(offsets, I64(first * WORD)), I64, _LANES)
        bits = builder.or_(bits, builder.shl(_owned(found, *own).bits(), I64(first)))
    return bits


@emits()
def _keep_vector(
    builder: Any, offsets: Any, places: Any, to: Any, to_places: Any, *own: Any
) -> Any:
    found = Vector.load(builder, offsets, I64, _LANES)
    mine = _owned(found, *own)
    for vector, address in (found, to), (Vector.load(builder, places, I64, _LANES), to_places):
        vector.llvm("llvm.x86.avx512.mask.compress.{}", vector, mine).store(address)
    return emit_popcount(builder, mine.bits())


@stage
def keeper() -> Callable[..., int]:
    """Pack one owner's entries, in order, and leave out the dropped ones. Returns how many."""
    compresses = has_feature("avx512f")

    def keep(
        tile: int, places: int, kept: int, count: int, shift: int, owner: int, owners: int
    ) -> int:
        lowest = (owner << 32) // owners
        last = ((owner + 1) << 32) // owners - lowest - 1
        k = n = 0
        if compresses:
            while k + _LANES <= count:
                source, to = k * WORD, n * WORD
                n += _keep_vector(
                    tile + source, places + source, tile + to, kept + to, shift, lowest, last
                )
                k += _LANES
        while k < count:
            bits = _owned_bits(tile + k * WORD, shift, lowest, last)
            if count - k < _WORD_BITS:
                bits &= (1 << (count - k)) - 1
            while bits:
                j = k + lowest_bit(bits)
                words(tile)[n], words(kept)[n] = words(tile)[j], words(places)[j]
                n += 1
                bits &= bits - 1
            k += _WORD_BITS
        return n

    return keep
