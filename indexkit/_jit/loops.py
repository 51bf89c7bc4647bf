"""The lowering, for compiled code: a table with a row for each loop, built at run time.

The rows are the axes of the broadcast index or of the mask, then the other axes of x. The columns
are those of a program's loop table.
"""

# Numba compares an overload's signature with its implementation's, annotations included.
# mypy: disable-error-code="no-untyped-def"

from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from .._cpu.program import DENSE, EXTENT, INDEX, INDEXED
from .support import OutOfBounds


@register_jitable
def new_loops(x: Any, used_axes: int, rank: int, arrays: int) -> Any:
    """A table whose first `rank` rows are still to be filled."""
    loops = np.zeros((rank + x.ndim - used_axes, INDEX + arrays), np.int64)
    for row in range(rank):
        loops[row, EXTENT] = 1
    for axis in range(used_axes, x.ndim):
        loops[rank + axis - used_axes, EXTENT] = x.shape[axis]
        loops[rank + axis - used_axes, INDEXED] = x.strides[axis]
    return loops


def dimension(array: Any, axis: int) -> Any:
    """The extent and stride of an axis. A 0-d array's empty shape cannot be subscripted."""


@overload(dimension)
def _dimension(array, axis):
    if array.ndim == 0:
        return lambda array, axis: (1, 0)
    return lambda array, axis: (array.shape[axis], array.strides[axis])


@register_jitable
def add_index(loops: Any, rank: int, column: int, array: Any) -> None:
    for axis in range(array.ndim):
        extent, stride = dimension(array, axis)
        row = rank - array.ndim + axis
        if extent != 1:
            if loops[row, EXTENT] != 1 and loops[row, EXTENT] != extent:
                raise IndexError("shape mismatch: indexing arrays could not be broadcast together")
            loops[row, EXTENT] = extent
            loops[row, column] = stride


@register_jitable
def add_mask(loops: Any, x: Any, mask: Any) -> None:
    for axis in range(mask.ndim):
        extent, stride = dimension(mask, axis)
        if extent != x.shape[axis]:
            raise IndexError("boolean index did not match indexed array: their shapes differ")
        loops[axis, EXTENT] = extent
        loops[axis, INDEXED] = x.strides[axis]
        loops[axis, INDEX] = stride


@register_jitable
def add_dense(loops: Any, rank: int, selected: int, dense: Any, drops_ones: bool) -> int:
    """Broadcast the dense array to the selection. `selected` is a mask's count, or else -1.

    Returns the dense stride between selected entries.
    """
    selected_stride = 0
    # A mask's rows make one axis of the selection.
    first = rank - 1 if selected >= 0 else 0
    for axis in range(dense.ndim):
        extent, stride = dimension(dense, axis)
        row = len(loops) - dense.ndim + axis
        if row < first:
            fits = drops_ones and extent == 1
        elif selected >= 0 and row == first:
            fits = extent in (1, selected)
            selected_stride = stride * (extent != 1)
        else:
            fits = extent in (1, loops[row, EXTENT])
            loops[row, DENSE] = stride * (extent != 1)
        if not fits:
            raise ValueError("shape mismatch: the value could not be broadcast to the selection")
    return selected_stride


@register_jitable
def points(loops: Any, start: int, stop: int) -> int:
    total = 1
    for row in range(start, stop):
        total *= loops[row, EXTENT]
    return total


@register_jitable
def byte_range(array: Any) -> tuple[int, int]:
    low = np.int64(array.ctypes.data)
    high = low + array.itemsize
    for axis in range(array.ndim):
        extent, stride = dimension(array, axis)
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


def apart_from(x: Any, arrays: Any) -> Any:
    """The arrays, each copied if it may share memory with x."""


@overload(apart_from)
def _apart_from(x, arrays):
    if not arrays:
        return lambda x, arrays: arrays

    def apart(x, arrays):
        array = first = arrays[0]
        (low, high), (start, end) = byte_range(x), byte_range(first)
        if start < high and low < end:
            array = np.empty(first.shape, first.dtype)
            for position in np.ndindex(first.shape):
                array[position] = first[position]
        return (array,) + apart_from(x, arrays[1:])

    return apart


def add_indices(loops: Any, rank: int, frame: Any, axis: int, arrays: Any) -> None:
    """Add each index array to the table, and its address to the end of the frame."""


@overload(add_indices)
def _add_indices(loops, rank, frame, axis, arrays):
    if not arrays:
        return lambda loops, rank, frame, axis, arrays: None

    def add(loops, rank, frame, axis, arrays):
        add_index(loops, rank, INDEX + axis, arrays[0])
        frame[len(frame) - len(arrays)] = arrays[0].ctypes.data
        add_indices(loops, rank, frame, axis + 1, arrays[1:])

    return add


def name_bad_index(x: Any, axis: int, arrays: Any, wraps: bool, raises: bool) -> None:
    """Raise for the first index that the bounds refuse."""


@overload(name_bad_index)
def _name_bad_index(x, axis, arrays, wraps, raises):
    if not arrays:

        def changed(x, axis, arrays, wraps, raises):
            raise IndexError("an index was out of bounds, and was changed while it was in use")

        return changed

    def name(x, axis, arrays, wraps, raises):
        size = x.shape[axis]
        if raises or not size:
            for value in arrays[0].flat:
                if value >= size or value < -size * wraps:
                    raise OutOfBounds(value, axis, size)
        name_bad_index(x, axis + 1, arrays[1:], wraps, raises)

    return name
