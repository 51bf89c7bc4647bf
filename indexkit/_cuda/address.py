"""From a position in a loop nest to addresses: the tables that Python packs and kernels read.

A table is a tuple of integers, passed as kernel arguments. It holds (size, stride, wrap) for each
index array, then a row for each loop, innermost first.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._lowering.problem import IndexAxis, Loop
from .._numerics.number import Number
from .intrinsics import below, keep_bits, modulo, multiply_high, select
from .numbers import Word
from .tracing import Int

Packed = tuple[Int, ...]

# Modes besides the users' four. The one "index array" is a mask:
MASK = "mask"
# The one index array holds byte offsets that a kernel has worked out:
TRUST = "trust"

# From this many points a nest divides in 64 bits, which takes about four times the instructions.
WIDE_FROM = 2**31

_AXIS_WORDS = 3
_LOOP_WORDS = 5  # extent, multiplier, shift and the two arrays' strides; index strides follow


class Form(NamedTuple):
    """The part of a loop nest that is compiled in. The number of loops is the table's."""

    wide: bool
    # The strides that each loop has beyond those of the indexed and the dense array.
    columns: int = 0
    indices: tuple[Word, ...] = ()
    mode: str = TRUST


class Nest(NamedTuple):
    form: Form
    table: Packed
    points: int


def points_of(loops: Iterable[Loop]) -> int:
    return math.prod([loop.extent for loop in loops])


def alignment(*numbers: int, most: int = 16) -> int:
    """The largest power of two, up to `most`, that divides all of the numbers."""
    for number in numbers:
        most |= number
    return most & -most


def fuse(loops: Iterable[Loop]) -> list[Loop]:
    """Drop loops of one step and join neighbours that act as one. Each saves a division."""
    fused: list[Loop] = []
    for loop in loops:
        extent, indexed, dense, index = loop
        spanned = indexed * extent, dense * extent, tuple([step * extent for step in index])
        if fused and fused[-1][1:] == spanned:
            fused[-1] = loop._replace(extent=fused[-1].extent * extent)
        elif extent > 1:
            fused.append(loop)
    return fused


def plain_nest(loops: Sequence[Loop], columns: int = 0) -> Nest:
    """A nest for `offsets`. Loops that have no index strides get zeros."""
    points = points_of(loops)
    wide = points >= WIDE_FROM
    table: list[int] = []
    for extent, indexed, dense, index in reversed(loops):
        table += extent, *_reciprocal(extent, wide), indexed, dense, *(index or (0,) * columns)
    return Nest(Form(wide, columns), tuple(table), points)


def indexed_nest(
    loops: Sequence[Loop], axes: Sequence[IndexAxis], mode: str, wraps: bool, index_bits: int
) -> Nest:
    """A nest for `locate`. `index_bits` are the low bits set in any index array's address."""
    form, table, points = plain_nest(loops, len(axes))
    words, head = [], []
    for k, (dtype, size, stride) in enumerate(axes):
        steps = [loop.index[k] for loop in loops if loop.index]
        words.append(Word(Number.of(dtype), 1, alignment(index_bits, *steps, most=dtype.itemsize)))
        head += [size, stride, size * wraps]
    return Nest(form._replace(indices=tuple(words), mode=mode), (*head, *table), points)


def _reciprocal(divisor: int, wide: bool) -> tuple[int, int]:
    """A multiplier and a shift that divide exactly any number below 2**31, or 2**62 if wide."""
    bits = (divisor - 1).bit_length()
    if not wide:
        return -(-(1 << 31 + bits) // divisor), 31 + bits
    return -(-(1 << 63 + bits) // divisor) - 2**64, bits  # as an int64


def offsets(form: Form, table: Packed, position: Int) -> list[Int]:
    """The offset of a C-order position in the indexed array, the dense one and each column."""
    width = _LOOP_WORDS + form.columns
    rows = [table[k : k + width] for k in range(_AXIS_WORDS * len(form.indices), len(table), width)]
    bits = 64 if form.wide else 32
    sums: list[Int] = [0] * (2 + form.columns)
    for depth, (extent, multiplier, shift, *strides) in enumerate(rows, 1):
        coordinate = position = keep_bits(position, bits)
        if depth < len(rows):
            if form.wide:
                position = multiply_high(position << 1, multiplier) >> shift
            else:
                position = (position * keep_bits(multiplier, 32)) >> shift
            coordinate = keep_bits(coordinate - position * extent, bits)
        sums = [total + coordinate * stride for total, stride in zip(sums, strides, strict=True)]
    return sums


def locate(form: Form, table: Packed, indices: Packed, position: Int) -> tuple[Int, Int, Int]:
    """The offsets in the indexed and the dense array, and whether the point takes part."""
    indexed, dense, *places = offsets(form, table, position)
    takes_part: Int = 1
    for k, word in enumerate(form.indices):
        (index,) = word.load(indices[k] + places[k])
        if form.mode == MASK:
            takes_part = index != 0
        elif form.mode == TRUST:
            indexed = indexed + index
        else:
            size, stride, wrap = table[k * _AXIS_WORDS : (k + 1) * _AXIS_WORDS]
            index, inside = _bounded(index, word.number, size, wrap, form.mode)
            indexed, takes_part = indexed + index * stride, takes_part & inside
    return indexed, dense, takes_part


def _bounded(index: Int, number: Number, size: Int, wrap: Int, mode: str) -> tuple[Int, Int]:
    signed = number.kind == "i"
    if signed:
        index = keep_bits(index, number.bits, signed)
        index = select(index < 0, index + wrap, index)
    inside = below(index, size)
    if mode == "clip":
        return select(inside, index, select(signed and index < 0, 0, size - 1)), 1
    if mode == "wrap":
        return select(inside, index, modulo(index, size, signed, inside ^ 1)), 1
    return index, inside
