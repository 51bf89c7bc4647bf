"""Vectors of indices into byte offsets, and the filter that keeps one shard of them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from ..._numerics.number import Number
from ..compiler import has_feature
from .compress import AVX2_BYTES, compressed
from .intrinsics import STREAM_LEAD, WORD, Intrinsic, emit_prefetch
from .scalars import Variable, Word, counting, emits_words, looping, when
from .vectors import I32, I64, Value, Vector

LANES = 8  # offsets in a vector
# Shards take whole pages, which keeps them out of each other's cache lines and prefetches.
SHARD_SHIFT = 12
_GOLDEN = 0x9E3779B1  # spreads evenly spaced pages evenly over 32 bits
# The offset of an entry that mode "drop" skips. No array reaches so far.
_DROPPED = -(2**62)


class Axis(NamedTuple):
    """A row of a program's table of axes."""

    resolve: int
    size: int
    stride: int
    # What a negative index gains: the size, or 0.
    wrap: int


@emits_words
def progression(tile: Word, start: Word, step: Word, count: Word) -> None:
    ramp = Vector(tile.builder, ir.Constant(ir.VectorType(I64, LANES), list(range(LANES))))
    with counting(count, LANES, plain=True) as k:
        (ramp * step.splat(LANES) + (start + k * step).splat(LANES)).store((tile + k * WORD).value)


def _modulo(index: Vector, size: Vector, signed: bool, needed: Value) -> Vector:
    """Divide only where `needed` is non-zero: a division costs more than the rest of a gather."""
    builder = index.builder
    result = cgutils.alloca_once_value(builder, index.value)
    with builder.if_then(builder.icmp_unsigned("!=", needed, I64(0))):
        rest = Vector(builder, (builder.srem if signed else builder.urem)(index.value, size.value))
        builder.store(rest.compare("<", 0, signed).where(rest + size, rest).value, result)
    return Vector(builder, builder.load(result))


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
    """Add indices, times their stride, to offsets. Gives non-zero if mode "raise" refuses one.

    Mode "check" refuses the same ones, and does nothing else.
    """
    builder, lanes = tile.builder, index.lanes
    size, stride, wrap = [word.splat(lanes) for word in axis]
    index, signed = _widened(number, index), number.kind == "i"
    if mode == "check":
        shift = wrap if signed else wrap.like(0)
        return Word(builder, (index + shift).compare(">=", size + shift).bits())
    if signed:
        index = index.compare("<", 0, signed).where(index + wrap, index)
    inside = index.compare("<", size)
    if mode == "clip":
        index = inside.where(index, index.compare("<", 0, signed).where(index.like(0), size - 1))
    elif mode == "wrap":
        index = _modulo(index, size, signed, (inside ^ 1).bits())
    so_far = Vector.load(builder, tile.value, I64, lanes) & keep.splat(lanes)
    offsets = so_far + index * stride
    if mode == "drop":
        offsets = (inside & so_far.compare("!=", _DROPPED)).where(offsets, _DROPPED)
    offsets.store(tile.value)
    return Word(builder, (inside ^ 1).bits()) if mode == "raise" else tile.like(0)


def folder(number: Number, mode: str, listed: bool) -> Intrinsic:
    """An intrinsic that adds a line of indices, times their stride, to a tile's offsets.

    The indices are `step` bytes apart, or if `listed` at the offsets that `step` points to.
    It returns non-zero for an index that mode "raise" refuses.
    """

    @emits_words
    def fold(tile: Word, source: Word, count: Word, step: Word, keep: Word, *axis: Word) -> Word:
        bad, whole = Variable(tile.like(0)), count & -LANES

        def at(k: Word) -> Word:
            return source + (step[k] if listed else k * step)

        def fold_vectors(load: Callable[[Word], Vector]) -> None:
            with counting(whole, LANES, plain=True) as k:
                bad.set(bad | _fold(number, mode, load(k), tile + k * WORD, keep, axis))

        def apart(k: Word) -> Vector:
            return load_apart(number, [at(k + lane) for lane in range(LANES)])

        def adjacent(k: Word) -> Vector:
            emit_prefetch(tile.builder, (source + k * number.itemsize + STREAM_LEAD).value)
            return _load(number, source + k * number.itemsize, LANES)

        if listed:
            fold_vectors(apart)
        else:
            with when(step.compare("==", number.itemsize)):
                fold_vectors(adjacent)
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


@emits_words
def keep_shard(
    tile: Word, places: Word, kept: Word, count: Word, shard: Word, shards: Word
) -> Word:
    """Pack the offsets whose pages hash to a shard, in order. It gives how many there are.

    Their places go to `kept`, and dropped entries are left out.
    """
    builder, n = tile.builder, Variable(tile.like(0))
    lanes = LANES if has_feature("avx512f") else AVX2_BYTES // WORD if has_feature("avx2") else 1
    start, end = [((shard + k) << 32) // shards for k in (0, 1)]
    lowest, last = [word.splat(lanes).cast("trunc", I32) for word in (start, end - start - 1)]
    with counting(count, lanes, plain=True) as k:
        found, own = [
            Vector.load(builder, (at + k * WORD).value, I64, lanes) for at in (tile, places)
        ]
        hashed = (found >> SHARD_SHIFT).cast("trunc", I32) * _GOLDEN - lowest
        mine = hashed.compare("<=", last) & found.compare("!=", _DROPPED)
        bits = Word(builder, mine.bits()) & (n.like(1) << (count - k).at_most(lanes)) - 1
        compressed(found, bits).store((tile + n * WORD).value)
        compressed(own, bits).store((kept + n * WORD).value)
        n.set(n + bits.population())
    return n
