"""The stages that apply an op to rows: gather, scatter, copy, fill, accumulate."""

from collections.abc import Callable

from ..._numerics.number import Number
from ..compiler import stage
from ..emit.intrinsics import words
from ..emit.loops import Prefetched, index_loop, tile_loop
from ..emit.rows import Row
from ..emit.transposes import transposing_loop
from .program import read_axis, read_program

# After this much of a row, the hardware has noticed the stream.
FIRST_BYTES = 1024


@stage
def rows(row: Row, strided: bool, prefetched: Prefetched) -> Callable[..., int]:
    """The general case, at a tile of offsets."""
    loop = tile_loop(row, strided, prefetched)

    def apply(
        x: int, v: int, tile: int, places: int, n: int, stretch: int, program_at: int, notes: int
    ) -> int:
        p = read_program(program_at)
        return loop(
            x, v, tile, places, n, stretch, p.width, p.indexed_step, p.dense_step, p.distance
        )

    return apply


@stage
def direct_rows(
    row: Row, index: Number, adjacent: bool, clips: bool, constant: bool, ahead: bool
) -> Callable[..., int]:
    """The textbook loop, for one index array and packed narrow rows.

    It reads the index in place. Where a row is a word or two, writing offsets down first would be
    a third of the work.
    """
    loop = index_loop(row, index, adjacent, clips, constant, ahead)

    def apply(
        x: int, v: int, at: int, axis_at: int, n: int, stretch: int, program_at: int, notes: int
    ) -> int:
        p, axis = read_program(program_at), read_axis(axis_at)
        return loop(x, v, at, n, p.index_step, axis.size, axis.wrap, p.distance)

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
