"""From a position in a loop nest to addresses. The nest is a `Table` among a kernel's arguments."""

from functools import cache
from typing import Any, NamedTuple

from numba.cuda import libdevice, types
from numba.cuda.types import int64, uint64

from ..jit import DeviceFunction, device
from .numbers import BYTES, Word
from .tracing import Source, traced

# Some of a kernel's arguments, flattened.
Packed = tuple[int, ...]

# Modes besides the users' four. The one "index array" is a mask:
MASK = "mask"
# The one index array holds byte offsets that a kernel has worked out:
TRUST = "trust"

# A loop's strides: in the indexed array, in the dense one, and then in each further column.
INDEXED, DENSE, COLUMN = range(3)


class Axis(NamedTuple):
    size: int
    stride: int
    # What is added to a negative index.
    wrap: int


class Level(NamedTuple):
    """One loop. The multiplier and the shift divide by its extent."""

    extent: int
    multiplier: int
    shift: int
    strides: Packed


class Table(NamedTuple):
    # One for each index array.
    axes: tuple[Axis, ...]
    # Innermost first. There is at least one.
    levels: tuple[Level, ...]


def int64s(count: int) -> Any:
    return types.Tuple([int64] * count)


class Form(NamedTuple):
    """The part of a loop nest that is compiled in."""

    wide: bool
    depth: int
    # The strides that each loop has beyond those of the indexed and the dense array.
    columns: int = 0
    indices: tuple[Word, ...] = ()
    mode: str = TRUST

    @property
    def table_type(self) -> Any:
        axis = types.NamedUniTuple(int64, 3, Axis)
        level = types.NamedTuple([*[int64] * 3, int64s(COLUMN + self.columns)], Level)
        axes = types.Tuple([axis] * len(self.indices))
        return types.NamedTuple([axes, types.UniTuple(level, self.depth)], Table)


@cache
def offset_finder(wide: bool) -> DeviceFunction:
    """A C-order position's offset by one column of strides. Columns share their divisions."""
    # Saying that a number fits 32 bits halves the cost of a multiplication.
    low = -1 if wide else 2**32 - 1

    @device
    def offset(table: Table, position: int, column: int) -> int:
        total, position = 0, position & low
        for depth in range(len(table.levels) - 1):
            extent, multiplier, shift, strides = table.levels[depth]
            if wide:
                quotient = libdevice.umul64hi(position << 1, multiplier) >> shift
            else:
                quotient = (position * (multiplier & low) >> shift) & low
            total += ((position - quotient * extent) & low) * strides[column]
            position = quotient
        return total + position * table.levels[-1].strides[column]

    return offset


@cache
def index_follower(form: Form) -> DeviceFunction:
    """`follow(table, indices, position)` gives what the index arrays add to the offset in x, and
    whether the point takes part.
    """
    # Each array has a type of its own, so no loop can go over them.
    source, offset, inside = Source("follow", "table, indices, position"), "0", "True"
    for k, word in enumerate(form.indices):
        follow = source.name_of(_one_follower(form.wide, form.mode, word, k))
        found = source.bind(f"{follow}(table, indices, position)")
        offset, inside = f"{offset} + {found}[0]", f"{inside} & {found}[1]"
    return source.compiled([offset, inside])


@cache
def _one_follower(wide: bool, mode: str, word: Word, k: int) -> DeviceFunction:
    offset, (load, _) = offset_finder(wide), word.movers
    unpack = traced(word.unpack, BYTES)
    signed = word.number.kind == "i"
    is_mask, is_trusted, clips, wraps = [mode == name for name in (MASK, TRUST, "clip", "wrap")]

    @device
    def follow(table: Table, indices: Packed, position: int) -> tuple[int, bool]:
        index = int64(unpack(load(indices[k] + offset(table, position, COLUMN + k)))[0])
        if is_mask:
            return 0, index != 0
        if is_trusted:
            return index, True
        size, stride, wrap = table.axes[k]
        if signed and index < 0:
            index += wrap
        inside = uint64(index) < uint64(size)
        if clips and not inside:
            index = 0 if signed and index < 0 else size - 1
        if wraps and not inside:
            index = index % size if signed else int64(uint64(index) % uint64(size))
        return index * stride, inside | clips | wraps

    return follow
