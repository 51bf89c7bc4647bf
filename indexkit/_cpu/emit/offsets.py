"""Vectors of indices into byte offsets, and the filter that keeps one shard of them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..._numerics.number import Number
from .intrinsics import WORD, Intrinsic, emits
from .scalars import Variable, Word, counting, emits_words, looping, when
from .vectors import I32, I64, Builder, Value, Vector

LANES = 8  # offsets in a vector
WORD_BITS = 64
_INT32_END = 2**31
GOLDEN = 0x9E3779B1  # spreads evenly spaced blocks evenly over 32 bits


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


def load_index(number: Number, address: Word) -> Word:
    index = _widened(number, _load(number, address, 1))
    return Word(address.builder, address.builder.extract_element(index.value, I32(0)))


@cache
def index_reader(number: Number) -> Intrinsic:
    """`index_at(address)`, for kernels."""
    return emits_words(lambda address: load_index(number, address))


def _load(number: Number, address: Word, lanes: int) -> Vector:
    return Vector.load(address.builder, address.value, ir.IntType(number.bits), lanes)


def _widened(number: Number, index: Vector) -> Vector:
    if number.swapped:
        index = index.llvm("llvm.bswap.{}")
    return index.cast("sext" if number.kind == "i" else "zext", I64)


def load_apart(number: Number, addresses: list[Word]) -> Vector:
    """One load for each lane. On many CPUs a gather instruction is no faster."""
    return Vector.join([_load(number, address, 1) for address in addresses])


def _fold(
    number: Number, mode: str, index: Vector, tile: Word, keep: Word, axis: Sequence[Word]
) -> Word:
    """Add indices, times their stride, to offsets. Gives non-zero if mode "raise" refuses one."""
    builder, lanes = tile.builder, index.lanes
    size, stride, wrap = [word.splat(lanes) for word in axis[:3]]
    index = _widened(number, index)
    so_far = Vector.load(builder, tile.value, I64, lanes) & keep.splat(lanes)
    refused = Variable(tile.like(0))

    def add(shares: Vector, inside: Vector | None = None) -> None:
        offsets = so_far + shares
        if mode == "drop":
            live = so_far.compare("!=", DROPPED)
            offsets = (live & inside if inside else live).where(offsets, DROPPED)
        offsets.store(tile.value)

    def add_any() -> None:
        place, inside = _placed(index, size, wrap, number.kind == "i", mode)
        add(place * stride, inside)
        if mode == "raise":
            refused.set(Word(builder, (inside ^ 1).bits()))

    if lanes == 1:
        add_any()
        return refused
    unusual = (index | (axis[3].splat(lanes) - index)).compare("<", 0, signed=True).bits()
    with builder.if_else(cgutils.is_null(builder, unusual), likely=True) as (plain, other):
        with plain:
            add(_narrow(index) * _narrow(stride))
        with other:
            add_any()
    return refused


def folder(number: Number, mode: str, listed: bool) -> Intrinsic:
    """An intrinsic that adds a line of indices, times their stride, to a tile's offsets.

    The indices are `step` bytes apart, or if `listed` at the offsets that `step` points to.
    It returns non-zero for an index that mode "raise" refuses.
    """

    @emits_words
    def fold(tile: Word, source: Word, count: Word, step: Word, keep: Word, *axis: Word) -> Word:
        size, stride, _ = axis
        # Indices from 0 to this need no mending, and only a 32-bit product.
        short = (stride + _INT32_END).compare("<", 2 * _INT32_END, signed=False)
        axis += (short.where(size.at_most(_INT32_END) - 1, -1),)
        bad, whole = Variable(tile.like(0)), count & -LANES

        def at(k: Word) -> Word:
            return source + (step[k] if listed else k * step)

        def fold_vectors(load: Callable[[Word], Vector]) -> None:
            with counting(whole, LANES, plain=True) as k:
                bad.set(bad | _fold(number, mode, load(k), tile + k * WORD, keep, axis))

        def apart(k: Word) -> Vector:
            return load_apart(number, [at(k + lane) for lane in range(LANES)])

        if listed:
            fold_vectors(apart)
        else:
            with when(step.compare("==", number.itemsize)):
                fold_vectors(lambda k: _load(number, source + k * number.itemsize, LANES))
            with when(step.compare("==", 0) & whole.compare("!=", 0)):
                same = _load(number, source, 1).pick([0] * LANES)
                fold_vectors(lambda k: same)
            with when(step.compare("!=", 0) & step.compare("!=", number.itemsize)):
                fold_vectors(apart)
        k = Variable(whole)
        with looping(tile.builder, plain=True) as leave_if:
            leave_if(k.compare(">=", count))
            bad.set(bad | _fold(number, mode, _load(number, at(k), 1), tile + k * WORD, keep, axis))
            k.set(k + 1)
        return bad

    return fold


@emits_words
def shift_offsets(tile: Word, start: Word, offsets: Word, count: Word) -> None:
    """Copy offsets, adding `start`. It may read and write a vector past their ends."""
    with counting(count * WORD, LANES * WORD, plain=True) as at:
        found = Vector.load(tile.builder, (offsets + at).value, I64, LANES)
        (found + start.splat(LANES)).store((tile + at).value)


def _owned(found: Vector, shift: Value, lowest: Value, last: Value) -> Vector:
    """Which offsets are in blocks that hash into the range from `lowest` to `lowest + last`."""
    builder, lanes = found.builder, found.lanes
    blocks = (found >> Vector.splat(builder, shift, lanes)).cast("trunc", I32)
    lowest, last = [Vector.splat(builder, v, lanes).cast("trunc", I32) for v in (lowest, last)]
    return (blocks * GOLDEN - lowest).compare("<=", last) & found.compare("!=", DROPPED)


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
    return builder.ctpop(mine.bits())


# The offset of an entry that mode "drop" skips. No array reaches so far.
DROPPED = -(2**62)
