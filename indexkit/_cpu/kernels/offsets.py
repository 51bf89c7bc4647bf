"""Stages that fill and filter a tile of offsets."""

from collections.abc import Callable

from ..._numerics.number import Number
from ..compiler import has_feature, helper, stage
from ..emit.intrinsics import WORD, below, lowest_bit, smaller, words
from ..emit.offsets import LANES, WORD_BITS, folder, keep_vector, owned_bits, progression
from .program import read_axis

_INT32_END = 2**31


@helper
def lay_offsets(tile: int, start: int, height: int, width: int, row_step: int, step: int) -> None:
    """Fill a tile with the offsets of a block. It may write a vector past the end."""
    row = 0
    while row < height:
        progression(tile + row * width * WORD, start + row * row_step, step, width)
        row += 1


@stage
def resolver(number: Number, mode: str) -> Callable[..., int]:
    """Add one index array's share to the offsets of a block. `keep` is 0 to start them afresh."""
    fold_one = folder(number, mode, 1)
    fold_many = folder(number, mode, LANES)
    fold_same = folder(number, mode, LANES, same=True)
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
        whole = width & -LANES
        while height:
            k = 0
            if step == itemsize:
                while k < whole:
                    at = source + k * itemsize
                    bad |= fold_many(tile + k * WORD, at, keep, size, stride, wrap, last)
                    k += LANES
            elif step == 0:
                while k < whole:
                    bad |= fold_same(tile + k * WORD, source, keep, size, stride, wrap, last)
                    k += LANES
            while k < width:
                bad |= fold_one(tile + k * WORD, source + k * step, keep, size, stride, wrap, last)
                k += 1
            tile += width * WORD
            source += row_step
            height -= 1
        return bad

    return resolve


@stage
def keeper() -> Callable[..., int]:
    """Pack one shard's entries, in order, and leave out the dropped ones. Returns how many."""
    compresses = has_feature("avx512f")

    def keep(
        tile: int, places: int, kept: int, count: int, shift: int, shard: int, shards: int
    ) -> int:
        lowest = (shard << 32) // shards
        last = ((shard + 1) << 32) // shards - lowest - 1
        k = n = 0
        if compresses:
            while k + LANES <= count:
                source, to = k * WORD, n * WORD
                n += keep_vector(
                    tile + source, places + source, tile + to, kept + to, shift, lowest, last
                )
                k += LANES
        while k < count:
            bits = owned_bits(tile + k * WORD, shift, lowest, last)
            if count - k < WORD_BITS:
                bits &= (1 << (count - k)) - 1
            while bits:
                j = k + lowest_bit(bits)
                words(tile)[n], words(kept)[n] = words(tile)[j], words(places)[j]
                n += 1
                bits &= bits - 1
            k += WORD_BITS
        return n

    return keep
