"""Pack a loop nest into the table from which kernels work out addresses."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._lowering.problem import Axis, IndexAxis, Loop
from ..._numerics.number import Number
from ..kernels.address import COLUMN, MASK, Form, Packed
from ..kernels.numbers import Word

# From this many points a nest divides in 64 bits, which takes about four times the instructions.
WIDE_FROM = 2**31


class Nest(NamedTuple):
    form: Form
    table: Packed
    points: int


def points_of(loops: Iterable[Loop | Axis]) -> int:
    return math.prod([loop.extent for loop in loops])


def alignment(*numbers: int, most: int = 16) -> int:
    """The largest power of two, up to `most`, that divides all of the numbers."""
    for number in numbers:
        most |= number
    return most & -most


def strided_nest(axes: Sequence[Axis]) -> Nest:
    """A nest for `offset_finder`, of at least one axis with at least two strides."""
    points = points_of(axes)
    wide = points >= WIDE_FROM
    table: list[int] = []
    for extent, strides in reversed(axes):
        table += extent, *_reciprocal(extent, wide), *strides
    return Nest(Form(wide, len(axes), len(axes[0].strides) - COLUMN), tuple(table), points)


def plain_nest(loops: Sequence[Loop], columns: int = 0) -> Nest:
    """Loops that have no index strides get zeros."""
    loops, zeros = loops or [Loop(1, 0, 0)], (0,) * columns
    return strided_nest([Axis(n, (x, dense, *(index or zeros))) for n, x, dense, index in loops])


def indexed_nest(
    loops: Sequence[Loop], axes: Sequence[IndexAxis], mode: str, wraps: bool, index_align: int
) -> Nest:
    """For `index_follower`. `index_align` divides each index array's address."""
    form, table, points = plain_nest(loops, len(axes))
    words, head = [], []
    for k, (dtype, size, stride) in enumerate(axes):
        steps = [loop.index[k] for loop in loops if loop.index]
        words.append(Word(Number.of(dtype), 1, alignment(index_align, *steps, most=dtype.itemsize)))
        head += [size, stride, size * wraps]
    return Nest(form._replace(indices=tuple(words), mode=mode), (*head, *table), points)


def mask_nest(loops: Sequence[Loop]) -> Nest:
    return indexed_nest(loops, [IndexAxis(np.dtype(np.uint8), 0, 0)], MASK, False, 1)


def _reciprocal(divisor: int, wide: bool) -> tuple[int, int]:
    """A multiplier and a shift that divide exactly any number below 2**31, or 2**62 if wide."""
    bits = (divisor - 1).bit_length()
    if not wide:
        return -(-(1 << 31 + bits) // divisor), 31 + bits
    return -(-(1 << 63 + bits) // divisor) - 2**64, bits  # as an int64
