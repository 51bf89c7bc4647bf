"""The indexed side of a call: which bytes of `x` an index can reach, and by what strides."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import numpy as np

from .._arrays.buffer import Ints, byte_span
from .._frontend.resolve import Resolved, out_of_bounds, resolve
from .._frontend.subscripts import Along, Mask, Subscript
from .problem import CACHE_SIZE, IndexAxis

# The dtype and strides of an index array. Its shape is in its subscript.
IndexLayout = tuple[np.dtype, Ints]


@dataclass(eq=False, slots=True)
class Region:
    resolved: Resolved
    # The result's shape. A lone mask's extent is None until it is counted.
    shape: Ints
    # Of the slices' starts. Plain integers add to it on each call, from (axis, size, stride).
    offset: int
    integers: tuple[tuple[int, int, int], ...]
    # (extent, stride in x) for each sliced axis, in the result's order.
    kept: tuple[tuple[int, int], ...]
    # (extent, stride in x, stride in each index array) for each axis of the broadcast index,
    # or of a lone mask.
    entries: tuple[tuple[int, int, Ints], ...]
    axes: tuple[IndexAxis, ...]
    # The number in x of each of `axes`, and the shape and strides of its index array.
    axis_numbers: Ints
    index_layouts: tuple[tuple[Ints, Ints], ...]
    masked: bool
    # A mask meets other index arrays, so it must become coordinates first.
    needs_coordinates: bool
    # Nothing is selected, whatever the index holds.
    is_empty: bool
    # The bytes that may be touched, from the address that `offset` and the integers give.
    span: tuple[int, int]
    # Whether elements share memory; and whether any do other than through a zero stride.
    aliased: bool
    interleaves: bool


@lru_cache(maxsize=CACHE_SIZE)
def lower_region(
    shape: Ints,
    strides: Ints,
    itemsize: int,
    subscripts: tuple[Subscript, ...],
    layouts: tuple[IndexLayout, ...],
) -> Region:
    resolved = resolve(shape, subscripts)
    block = cast(Ints, resolved.broadcast_shape)
    stored = [pair for pair in resolved.advanced if not isinstance(pair[0], Along)]
    if len(stored) != len(layouts):
        raise TypeError("IntArray and BoolArray hold no data; only `plan` takes them")

    offset = 0
    kept = []
    for axis, start, step, extent in resolved.kept:
        stride = 0 if axis is None else strides[axis]
        offset += start * stride
        kept.append((cast(int, extent), step * stride))

    has_mask = any(isinstance(subscript, Mask) for subscript, _ in stored)
    masked = has_mask and len(resolved.advanced) == 1 and False not in subscripts
    axes: list[IndexAxis] = []
    numbers = []
    index_layouts = []
    entries: list[tuple[int, int, Ints]] = []
    if masked:
        first, steps = stored[0][1], layouts[0][1]
        entries = [(shape[first + d], strides[first + d], (steps[d],)) for d in range(len(steps))]
    elif not has_mask:
        for (subscript, axis), (dtype, steps) in zip(stored, layouts, strict=True):
            axes.append(IndexAxis(dtype, shape[axis], strides[axis]))
            numbers.append(axis)
            index_layouts.append((cast(Ints, subscript.shape), steps))
        entries = _entries(resolved, shape, strides, index_layouts)

    extents = [n for n, _ in kept] + [n for n, _, _ in entries]
    if math.prod(extents) >= 2**63:
        raise ValueError(f"the index selects too many elements: shape {resolved.final_shape}")
    reach = kept.copy()
    for subscript, axis in resolved.advanced:
        rank = len(subscript.shape) if isinstance(subscript, Mask) else 1
        reach += [(shape[a], strides[a]) for a in range(axis, axis + rank)]
    interleaves = _interleaves(reach, itemsize)
    return Region(
        resolved=resolved,
        shape=cast(Ints, resolved.final_shape),
        offset=offset,
        integers=tuple([(a, shape[a], strides[a]) for a in resolved.integer_axes]),
        kept=tuple(kept),
        entries=tuple(entries),
        axes=tuple(axes),
        axis_numbers=tuple(numbers),
        index_layouts=tuple(index_layouts),
        masked=masked,
        needs_coordinates=has_mask and not masked,
        is_empty=0 in extents or 0 in block,
        span=byte_span(tuple([n for n, _ in reach]), tuple([step for _, step in reach]), itemsize),
        aliased=interleaves or any(n > 1 and not step for n, step in reach),
        interleaves=interleaves,
    )


def _entries(
    resolved: Resolved, shape: Ints, strides: Ints, layouts: list[tuple[Ints, Ints]]
) -> list[tuple[int, int, Ints]]:
    block = cast(Ints, resolved.broadcast_shape)
    moves = [0] * len(block)
    for subscript, axis in resolved.advanced:
        if isinstance(subscript, Along) and 0 not in block:
            if subscript.extent > shape[axis]:
                raise out_of_bounds(shape[axis], axis, shape[axis])
            if subscript.extent > 1:
                moves[-1 - subscript.trailing] += strides[axis]
    steps = [broadcast_strides(own_shape, own, len(block)) for own_shape, own in layouts]
    return [(n, moves[d], tuple([s[d] for s in steps])) for d, n in enumerate(block)]


def broadcast_strides(shape: Ints, strides: Ints, rank: int) -> Ints:
    steps = [0 if n == 1 else step for n, step in zip(shape, strides, strict=True)]
    return (0,) * (rank - len(shape)) + tuple(steps)


def _interleaves(reach: list[tuple[int, int]], itemsize: int) -> bool:
    covered = itemsize
    for step, extent in sorted([(abs(step), n) for n, step in reach if step and n > 1]):
        if step < covered:
            return True
        covered += (extent - 1) * step
    return False
