"""Arithmetic updates."""

import math

import numpy as np

from .._arrays.buffer import Buffer, c_strides
from .._arrays.dtypes import NUMBERS, name_of, promote
from .._frontend.subscripts import WHOLE_AXIS, Indices
from .._lowering.bounds import DROP_MARKED
from .._lowering.ops import Op
from .._lowering.values import compute_dtype, warn_if_imaginary_lost
from .grouping import group_entries
from .index import Index
from .move import copy_of, isolate, read, write
from .target import Target


def update(target: Target, value: Buffer, op: Op, unordered: bool = False) -> None:
    """`ufunc.at(x, index, value)`."""
    compute = compute_dtype(op, target.x.dtype, value.dtype)
    if compute.kind == "c":
        warn_if_imaginary_lost(compute, target.x.dtype)
    try:
        target, value, strides = isolate(target, value, "none")
    except ValueError:
        target.check()  # `ufunc.at` names a bad index before a bad shape
        raise
    target.launch(op, value, strides, compute, unordered)


def update_wide(
    target: Target, value: Buffer, op: Op, wide: np.dtype, unordered: bool = False
) -> None:
    """Update a copy in the dtype `wide`, and round back once."""
    x, index, region = target.x, target.index, target.region
    if name_of(wide) not in NUMBERS or name_of(promote(x.dtype, wide)) != name_of(wide):
        raise TypeError(f"acc_dtype {name_of(wide)} cannot hold x's dtype {name_of(x.dtype)}")
    if name_of(wide) == name_of(x.dtype):
        update(target, value, op, unordered)
        return
    if (region.repeats or region.interleaves) and 0 not in x.shape:
        raise ValueError("acc_dtype needs an x whose elements do not share memory")
    wide = promote(wide, wide)
    # 64-bit integers do not survive a round trip through a float.
    lossless = x.dtype.kind not in "iu" or x.dtype.itemsize < 8
    if region.axes and lossless and math.prod(x.shape) <= math.prod(region.shape):
        table = copy_of(x, wide)
        update(Target(table, index), value, op, unordered)
        write(Target(x), _real_part(table, x), in_kernel=True)
        return

    # Otherwise widen only what is selected, with one slot for each distinct destination.
    selected = read(target)
    if region.axes and not region.is_empty:
        groups = group_entries(target, ranks=True)
        assert groups.ranks is not None
        block, first = region.resolved.broadcast_shape, region.resolved.fancy_position
        shape = target.shape
        block_shape = shape[first : first + len(block)]
        ranks = groups.ranks.restride(
            block_shape, c_strides(block_shape, groups.ranks.dtype.itemsize)
        )
        subscripts = (WHOLE_AXIS,) * first + (Indices(block),)
        table = x.empty(shape[:first] + (groups.length,) + shape[first + len(block) :], wide)
        slots = Target(table, Index(subscripts, [], [ranks], DROP_MARKED))
    else:
        slots = Target(x.empty(selected.shape, wide))
    write(slots, selected, in_kernel=True)
    update(slots, value, op, unordered)
    narrow = copy_of(_real_part(slots.x, x), promote(x.dtype, x.dtype))
    write(target, read(Target(narrow, slots.index)), in_kernel=True)


def _real_part(table: Buffer, x: Buffer) -> Buffer:
    """Drop the imaginary parts up front, so that no warning can interrupt the write."""
    if table.dtype.kind != "c" or x.dtype.kind in "cb":
        return table
    return table.restride(table.shape, table.strides, dtype=np.finfo(table.dtype).dtype)
