"""Arithmetic updates."""

import math

import numpy as np

from .._arrays.buffer import Buffer, c_strides
from .._arrays.dtypes import NUMBERS, name_of, promote
from .._frontend.subscripts import WHOLE_AXIS, Along, Indices
from .._lowering.bounds import DROP_MARKED
from .._lowering.ops import Op
from .._lowering.problem import Groups
from .._lowering.values import compute_dtype, warn_if_imaginary_lost
from .engines import engine_for
from .index import Index
from .move import copy_of, fill, isolate, read, write
from .target import Target, locate, position_dtype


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
    if region.aliased and 0 not in x.shape:
        raise ValueError("acc_dtype needs an x whose elements do not share memory")
    wide = promote(wide, wide)
    # 64-bit integers do not survive a round trip through a float.
    lossless = x.dtype.kind not in "iu" or x.dtype.itemsize < 8
    is_cheaper = region.axes and math.prod(x.shape) <= math.prod(region.shape)
    # An element that is not selected may share memory with one that is, and would undo its update.
    if is_cheaper and lossless and not (whole := Target(x)).region.aliased:
        table = copy_of(x, wide)
        update(Target(table, index), value, op, unordered)
        write(whole, _real_part(table, x), in_kernel=True)
        return

    # Otherwise widen only what is selected, with one slot for each distinct destination.
    selected = read(target)
    may_collide = region.axes and not region.is_empty
    slots = _slots(target, wide) if may_collide else Target(x.empty(selected.shape, wide))
    write(slots, selected, in_kernel=True)
    update(slots, value, op, unordered)
    narrow = copy_of(_real_part(slots.x, x), promote(x.dtype, x.dtype))
    write(target, read(Target(narrow, slots.index)), in_kernel=True)


def _real_part(table: Buffer, x: Buffer) -> Buffer:
    """Drop the imaginary parts up front, so that no warning can interrupt the write."""
    return table if x.dtype.kind in "cb" else table.part(0)


def _slots(target: Target, dtype: np.dtype) -> Target:
    """The selection, in a new array that has only the places which the index names."""
    x, index, resolved, shape = target.x, target.index, target.region.resolved, target.shape
    first, stop = resolved.fancy_position, resolved.fancy_position + len(resolved.broadcast_shape)
    block, memo = shape[first:stop], {} if index.memo is None else index.memo
    if (Groups, True) not in memo:
        # A key is the C-order position among the indexed axes, or -1 if the entry is dropped.
        sizes = tuple([x.shape[axis] for _, axis in resolved.advanced])
        subscripts = tuple([t for t in index.subscripts if isinstance(t, Indices | Along | bool)])
        keys = x.empty(block, position_dtype(math.prod(sizes)))
        if index.bounds.mode == "drop":
            fill(keys, -1)
        arrays_alone = Index(subscripts, [], index.arrays, index.bounds)
        locate(arrays_alone, sizes, c_strides(sizes, 1), x, keys)
        flat = keys.reshaped((math.prod(block),))
        memo[Groups, True] = engine_for(x.device).group(flat, math.prod(sizes), ranks=True)
    groups = memo[Groups, True]
    table = x.empty((*shape[:first], groups.length, *shape[stop:]), dtype)
    by_rank = (WHOLE_AXIS,) * first + (Indices(block),)
    return Target(table, Index(by_rank, [], [groups.ranks.reshaped(block)], DROP_MARKED))
