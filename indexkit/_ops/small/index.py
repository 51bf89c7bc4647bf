"""Rewrite an index so that NumPy reads it as we do, and size up what it selects.

Index arrays become private C-ordered copies of `intp`. Then they cannot overlap `x`, nor change
between NumPy's check and its use of them, and duplicates are met in C order.
"""

from typing import Any

import numpy as np
from numpy import count_nonzero, ndarray

from ..._arrays import numpy as host
from ..._arrays.buffer import HOST, IndexLike, Ints
from ..._frontend.subscripts import INTEGER, Along, Indices, Mask, Slice
from ..._lowering.bounds import DEFAULT, TRUSTED
from ..._lowering.problem import Bounds
from ..index import Index, as_index
from .limits import (
    BUDGET,
    BYTES_PER_NS,
    GENERAL_ENTRY,
    LIST_ITEM_CREDIT,
    MASK_BYTES_PER_NS,
    MASK_CHANGE,
    MAX_AXES,
    MAX_ENTRIES,
    MAX_MASK,
)

INTP = np.dtype(np.intp)
WHOLE = slice(None)

# The items, for NumPy; at most how many elements they select; how many of those follow from one
# entry, or 0 for a basic index; the rank of the broadcast index; the axis on which `take` would do
# the same, or -1; and the time that NumPy may take.
Plain = tuple[tuple[Any, ...], int, int, int, int, int]


def plain_index(index: IndexLike, shape: Ints, bounds: Bounds) -> Plain | None:
    """`None`, or any exception, if the index is large, unusual or wrong."""
    given = index if type(index) is tuple else (index,)
    items: list[Any] = []
    block: Ints = ()
    axis = arrays = along = entries = 0
    kept = run = 1
    budget = BUDGET
    only_whole_axes = True
    item: Any
    for item in given:
        kind = type(item)
        if kind is slice:
            extent = shape[axis]
            if item != WHOLE:
                extent, only_whole_axes = len(range(*item.indices(extent))), False
            kept *= extent
            run *= extent
            axis += 1
        elif kind is ndarray or kind is list or kind is range or kind is tuple:
            if kind is not ndarray:
                item = listed(item)
                budget += item.size * LIST_ITEM_CREDIT
            elif item.size > MAX_ENTRIES and item.dtype.kind != "b":
                return None
            if item.dtype is INTP and bounds is DEFAULT:
                item, axes = item.copy(), 1
            elif item.dtype.kind != "b":
                item, axes = positions(item, shape[axis], bounds), 1
            elif (found := _coordinates(item, shape[axis : axis + item.ndim], budget)) is None:
                return None
            else:
                items += found[:-1]
                item, axes = found[-1], len(found)
            if not arrays:
                block, entries = item.shape, item.size
            elif (own := item.shape) != block:
                block = max(block, own, key=len)
                entries = _broadcast_size([*items, item])
            along, run = axis, 1
            arrays += axes
            axis += axes
        elif kind is int or isinstance(item, np.integer):
            if not -shape[axis] <= item < shape[axis]:
                return None
            only_whole_axes = False
            axis += 1
        elif item is None:
            only_whole_axes = False
        elif item is ...:
            end = len(shape) - _axes_after_ellipsis(given)
            for extent in shape[axis:end]:
                kept *= extent
                run *= extent
            axis = end
        else:
            return None
        items.append(item)
    for extent in shape[axis:]:
        kept *= extent
        run *= extent
    if not axis <= len(shape) <= MAX_AXES - len(given) - len(block):
        return None
    if not arrays:
        return tuple(items), kept, 0, 0, -1, budget
    if not kept:  # NumPy before 2.3 only warns of a bad index here
        return None
    along = along if arrays == 1 and only_whole_axes else -1
    return tuple(items), entries * kept, run, len(block), along, budget


def listed(item: Any) -> ndarray:
    array = np.array(item)
    return array if array.size or array.dtype == bool else array.astype(INTP)


def positions(array: ndarray, size: int, bounds: Bounds) -> ndarray:
    """A copy that NumPy refuses if, and only if, an entry is bad or dropped."""
    dtype = array.dtype
    if dtype.kind == "u" and dtype.itemsize == INTP.itemsize:  # a cast would make these negative
        array = np.asarray(array % size if bounds.mode == "wrap" else np.minimum(array, size))
    elif dtype.kind not in "iu":
        raise IndexError(dtype)
    array = array.astype(INTP, "C")
    if bounds is DEFAULT:
        return array
    mode, wrap_negative = bounds
    if mode == "wrap":
        array %= size
    elif mode == "clip":
        np.minimum(np.maximum(array, -size if wrap_negative else 0, out=array), size - 1, out=array)
    elif not wrap_negative:
        array[array < 0] = size
    return array


def _coordinates(mask: ndarray, shape: Ints, budget: int) -> tuple[ndarray, ...] | None:
    size, most = mask.size, budget // GENERAL_ENTRY
    if mask.shape != shape or not shape:
        return None
    if size > most and (size > MAX_MASK or count_nonzero(mask) > most):
        return None
    return mask.copy().nonzero()


def _broadcast_size(items: list[Any]) -> int:
    return np.broadcast(*[item for item in items if type(item) is ndarray]).size


def _axes_after_ellipsis(items: tuple[Any, ...]) -> int:
    axes = 0
    for item in reversed(items):
        if item is ...:
            break
        if type(item) is ndarray and item.dtype.kind == "b":
            axes += item.ndim
        elif type(item) in (list, tuple) and item and type(item[0]) in (list, tuple, ndarray):
            nested = np.array(item)
            axes += nested.ndim if nested.dtype == bool else 1
        else:
            axes += item is not None
    return axes


def unprepared(
    selection: IndexLike, shape: Ints, mode: str, wrap: bool
) -> tuple[IndexLike, Bounds]:
    """What a `Selection` stands for, and the bounds that are left to apply."""
    index = as_index(selection, shape, HOST, mode, wrap)
    if index.memo is None:
        return items_of(index), index.bounds
    if (items := index.memo.get(items_of)) is None:
        items = index.memo[items_of] = items_of(index)
    return items, DEFAULT if index.bounds is TRUSTED else index.bounds


def items_of(index: Index) -> IndexLike:
    """A parsed index of host arrays, as it would stand between brackets."""
    integers, arrays = iter(index.integers), iter(index.arrays)
    items: list[Any] = []
    for subscript in index.subscripts:
        if isinstance(subscript, Indices | Mask):
            array = next(arrays)
            if array.device != HOST:
                raise ValueError(array.device)
            items.append(host.download(array))
        elif isinstance(subscript, Along):
            if subscript.extent > MAX_ENTRIES:
                raise ValueError(subscript)
            items.append(np.arange(subscript.extent).reshape(subscript.shape))
        elif isinstance(subscript, Slice):
            items.append(slice(*subscript))
        else:
            items.append(next(integers) if subscript is INTEGER else subscript)
    return items[0] if len(items) == 1 else tuple(items)


def mask_cost(mask: ndarray, nbytes: int) -> int:
    """NumPy's time for a mask over all of an array of so many bytes."""
    size = mask.size
    if size * MASK_CHANGE < BUDGET or size > MAX_MASK:
        return size // MASK_BYTES_PER_NS + nbytes // BYTES_PER_NS
    selected = int(count_nonzero(mask))
    moving = selected * (nbytes // size) // BYTES_PER_NS
    return size // MASK_BYTES_PER_NS + min(selected, size - selected) * MASK_CHANGE + moving
