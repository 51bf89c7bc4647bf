"""The stages that apply an op to rows: gather, scatter, copy, fill, accumulate."""

from collections.abc import Callable

from ..compiler import stage
from ..emit.intrinsics import words
from ..emit.loops import Direct, Prefetched, index_loop, tile_loop
from ..emit.rows import Row
from ..emit.transposes import transposing_loop
from .program import PROGRAM_BYTES, SHARD, read_program


@stage
def rows(row: Row, strided: bool, prefetched: Prefetched, bypasses: bool) -> Callable[..., int]:
    """The general case, at a tile of offsets."""
    loop = tile_loop(row, strided, prefetched, bypasses)

    def apply(
        x: int, v: int, tile: int, places: int, n: int, stretch: int, program_at: int, notes: int
    ) -> int:
        p = read_program(program_at)
        return loop(
            x, v, tile, places, n, stretch, p.width, p.indexed_step, p.dense_step, p.distance
        )

    return apply


@stage
def direct_rows(row: Row, direct: Direct) -> Callable[..., int]:
    """The textbook loop, for index arrays of one type and packed narrow rows.

    It reads the indices in place. Where a row is a word or two, writing offsets down first would be
    a third of the work.
    """
    loop = index_loop(row, direct)

    def apply(
        x: int, v: int, skipped: int, starts: int, n: int, stretch: int, program_at: int, notes: int
    ) -> int:
        p, axes, shard = read_program(program_at), program_at + PROGRAM_BYTES, words(notes)[SHARD]
        return loop(x, v, skipped, starts, n, p.index_step, p.distance, axes, shard)

    return apply


@stage
def transposing_rows(itemsize: int, entries: int) -> Callable[..., int]:
    """A strided read, by blocks that are turned in registers."""
    loop = transposing_loop(itemsize, entries)

    def apply(
        x: int, v: int, tile: int, places: int, n: int, stretch: int, program_at: int, notes: int
    ) -> int:
        return loop(x, v + words(places)[0], tile, n, stretch, read_program(program_at).dense_step)

    return apply
