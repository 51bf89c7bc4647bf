"""Other looks at an array's memory."""

import math

import numpy as np

from ..._arrays.buffer import Buffer, Ints
from ..._arrays.dtypes import name_of
from ..._lowering.problem import Loop, merge
from ..move import copy_of


def merge_axes(array: Buffer, start: int, stop: int) -> Buffer:
    """With these axes as one. This copies only if no stride can express that."""
    if stop - start == 1:
        return array
    shape, strides = array.shape, array.strides
    loops = () if 0 in shape else merge([Loop(shape[k], strides[k], 0) for k in range(start, stop)])
    if len(loops) > 1:
        return merge_axes(copy_of(array), start, stop)
    stride = loops[0].indexed if loops else 0
    return array.restride(
        (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]),
        (*strides[:start], stride, *strides[stop:]),
    )


def axis_first(array: Buffer, axis: int) -> Buffer:
    if not axis:
        return array
    order = [axis, *range(axis), *range(axis + 1, len(array.shape))]
    return array.restride(
        tuple([array.shape[k] for k in order]), tuple([array.strides[k] for k in order])
    )


def edges_first(contiguous: Buffer, shape: Ints, axis: int) -> Buffer:
    """A view of this shape, whose first axis is the edges' axes from `axis` on."""
    merged = (*shape[1 : axis + 1], shape[0], *shape[axis + 1 :])
    return axis_first(contiguous.reshaped(merged), axis)


def new_like(values: Buffer, shape: Ints, dtype: np.dtype) -> Buffer:
    """An array for the user. Where both name one type, that of `values` is its library's own."""
    same = dtype.kind == "V" and name_of(dtype) == name_of(values.dtype)
    return values.empty(shape, values.dtype if same else dtype)


def part_of(array: Buffer, start: int, stop: int) -> Buffer:
    """`array[start:stop]`."""
    return array.restride((stop - start, *array.shape[1:]), array.strides, start * array.strides[0])


def row_of(array: Buffer, k: int) -> Buffer:
    """`array[k]`."""
    return array.restride(array.shape[1:], array.strides[1:], k * array.strides[0])


def stretched(array: Buffer, shape: Ints) -> Buffer:
    """Broadcast to a shape whose leading axes are the array's."""
    pairs = zip(array.shape, array.strides, strict=True)
    strides = [step if extent > 1 else 0 for extent, step in pairs]
    return array.restride(shape, (*strides, *[0] * (len(shape) - len(strides))))
