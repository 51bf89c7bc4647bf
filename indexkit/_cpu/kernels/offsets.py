"""Stages that fill and filter a tile of offsets."""

from collections.abc import Callable

from ..._numerics.number import Number
from ..compiler import helper, stage
from ..emit.intrinsics import WORD
from ..emit.offsets import folder, keep_shard, progression
from .program import read_axis


@helper
def lay_offsets(tile: int, start: int, height: int, width: int, row_step: int, step: int) -> None:
    """Fill a tile with the offsets of a block. It may write a vector past the end."""
    row = 0
    while row < height:
        progression(tile + row * width * WORD, start + row * row_step, step, width)
        row += 1


@stage
def resolver(number: Number, mode: str, listed: bool) -> Callable[..., int]:
    """Add one index array's share to the offsets of a block. `keep` is 0 to start them afresh.

    If `listed`, `step` is the address of each index's offset from `source`.
    """
    fold = folder(number, mode, listed)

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
        axis, bad = read_axis(axis_at), 0
        while height:
            bad |= fold(tile, source, width, step, keep, axis.size, axis.stride, axis.wrap)
            tile += width * WORD
            source += row_step
            height -= 1
        return bad

    return resolve


@stage
def keeper() -> Callable[..., int]:
    """Pack one shard's entries, in order, and leave out the dropped ones. Returns how many."""

    def keep(tile: int, places: int, kept: int, count: int, shard: int, shards: int) -> int:
        return keep_shard(tile, places, kept, count, shard, shards)

    return keep
