"""Rewrite an index so that NumPy reads it as we do, and size up what it selects.

Index arrays become private C-ordered copies of `intp`. Then they cannot overlap `x`, nor change
between NumPy's check and its use of them, and duplicates are met in C order.

Each line here shows in a small call, so the commonest forms come first and make no further calls.
"""

import math
from typing import Any

import numpy as np
from numpy import count_nonzero, ndarray

from ..._arrays.buffer import HOST, IndexLike, Ints
from ..._arrays.plain import as_plain
from ..._lowering.bounds import DEFAULT, TRUSTED, as_bounds
from ..._lowering.problem import Bounds
from ..index import Selection, as_index
from .limits import (
    BUDGET,
    BYTES_PER_NS,
    COLUMN_ELEMENTS,
    ENTRY,
    FEW_COLUMNS,
    GENERAL_ENTRY,
    GENERAL_UPDATE,
    LIST_ITEM_CREDIT,
    MASK_BYTES_PER_NS,
    MASK_CHANGE,
    MASK_SAMPLES,
    MAX_AXES,
    MAX_ENTRIES,
    SHORT_MASK,
    SHORT_MASK_BYTES,
    SLICE_BYTES,
    SURELY_SMALL,
    UPDATE,
)
from .memory import items_of

INTP, BOOL = np.dtype(np.intp), np.dtype(bool)

# The index for NumPy; at most how many elements it selects; the rank of its broadcast arrays; and
# the axis of its one array if `take` would do the same, else -1.
Plain = tuple[IndexLike, int, int, int]


def plain_index(x: ndarray, index: IndexLike, mode: str, wrap: bool, updates: bool) -> Plain | None:
    """`None`, or any exception, if the index is large, unusual or wrong. `x` is not empty."""
    bounds = DEFAULT if mode == "raise" and wrap is True else as_bounds(mode, wrap)
    kind = type(index)
    if kind is Selection:
        index, bounds = _unprepared(index, x.shape, mode, wrap)
        kind = type(index)
    if kind is ndarray:
        rank, dtype, axes, entries = index.ndim, index.dtype, x.ndim, index.size
        if not 0 < rank < MAX_AXES - axes:
            pass
        elif dtype is not BOOL:
            selected = entries if axes == 1 else x.size // len(x) * entries
            if selected > SURELY_SMALL:
                in_line = axes == 1 and (rank == 1 or not updates)
                if _cost(x, entries, selected, in_line, updates) > BUDGET:
                    return None
            usual = dtype is INTP and bounds is DEFAULT
            return index.copy() if usual else positions(index, len(x), bounds), selected, rank, 0
        # NumPy checks the shape of any mask but an empty one.
        elif entries and not updates:
            long = entries > SHORT_MASK or x.nbytes > SHORT_MASK_BYTES
            if long and mask_cost(x, index) > BUDGET:
                return None
            return index.copy(), x.size, 1, -1
    elif kind is tuple and len(index) == 2 == x.ndim and type(j := index[1]) is ndarray:
        i, rank = index[0], j.ndim
        if bounds is not DEFAULT or j.dtype.kind != "i":
            pass
        elif type(i) is ndarray and 0 < rank == i.ndim < 3 and i.dtype.kind == "i":
            selected = i.size * j.size if rank == 2 else max(i.size, j.size)
            if 0 < selected <= (MAX_ENTRIES if rank == 2 and not updates else SURELY_SMALL):
                return (i.astype(INTP, "C"), j.astype(INTP, "C")), selected, rank, -1
            if rank == 1 and selected:
                return None
        elif type(i) is slice and i.start is i.stop is i.step is None and rank == 1:
            selected = len(x) * j.size
            most = COLUMN_ELEMENTS if j.size <= FEW_COLUMNS else MAX_ENTRIES
            if selected <= (SURELY_SMALL if updates else most):
                return (i, j.astype(INTP)), selected, 1, 1
    return _any_index(x, index if kind is tuple else (index,), bounds, updates)


def _any_index(x: ndarray, given: tuple[Any, ...], bounds: Bounds, updates: bool) -> Plain | None:
    shape, kept = x.shape, x.size
    items: list[Any] = []
    cuts: tuple[tuple[slice, int], ...] = ()
    block: Ints = ()
    item: Any
    axis = whole = end = 0
    entries, budget = 1, BUDGET
    for item in given:
        kind = type(item)
        if kind is slice:
            if item.start is item.stop is item.step is None:
                whole += 1
            else:
                cuts += ((item, shape[axis]),)
            axis += 1
        elif kind is ndarray or kind is list or kind is range or kind is tuple:
            if kind is not ndarray:
                item = np.array(as_plain(item, "index"))
                item = item if item.size or item.dtype == BOOL else item.astype(INTP)
                budget += item.size * LIST_ITEM_CREDIT
            if item.dtype.kind == "b":
                own = shape[axis : axis + item.ndim]
                if item.shape != own or not own or _too_dense(item, budget):
                    return None
                *leading, item = item.copy().nonzero()
                items += leading
                kept //= math.prod(own)
                axis += len(own)
            elif item.size > MAX_ENTRIES and kind is ndarray:
                return None
            else:
                item = positions(item, shape[axis], bounds)
                kept //= shape[axis]
                axis += 1
            if (own := item.shape) != block:
                entries *= item.size  # too many only if arrays of different shapes share an axis
                if len(own) >= len(block):
                    block = own
            end = axis
        elif kind is int or isinstance(item, np.integer):
            kept //= shape[axis]
            axis += 1
        elif item is ...:
            whole += 1
            axis = len(shape) - _axes_after_ellipsis(given)
        elif item is not None:
            return None
        items.append(item)
    rank = len(block)
    if not axis <= len(shape) <= MAX_AXES - len(given) - rank:
        return None
    if not end and not updates and x.nbytes <= SLICE_BYTES:
        return given, kept, 0, -1
    for cut, size in cuts:
        kept = kept // size * len(range(*cut.indices(size)))
    if end and not kept:  # NumPy before 2.3 only warns of a bad index here
        return None
    selected = entries * kept
    if selected > SURELY_SMALL:
        if end or updates:
            if end and len(items) > whole + 1:
                entries = np.broadcast(*[item for item in items if type(item) is ndarray]).size
                selected = entries * kept
            steps = entries + (
                selected // GENERAL_ENTRY if end == len(shape) > 1 and kept > 1 else 0
            )
            if _cost(x, steps, selected, len(shape) == 1 == rank, updates) > budget:
                return None
        elif selected * x.itemsize > SLICE_BYTES:
            return None
    return tuple(items), selected, rank, end - 1 if rank and len(items) == whole + 1 else -1


def _cost(x: ndarray, entries: int, selected: int, in_line: bool, updates: bool) -> int:
    if updates:
        return selected * (UPDATE if in_line else GENERAL_UPDATE)
    return entries * (ENTRY if in_line else GENERAL_ENTRY) + selected * x.itemsize // BYTES_PER_NS


def mask_cost(x: ndarray, mask: ndarray) -> float:
    """For a mask on the leading axes. A count of a long one would show, so it is sampled."""
    size = mask.size
    line = mask.ravel() if mask.flags.c_contiguous else mask.flat
    sample = line[:: size // MASK_SAMPLES | 1].tobytes()
    share = 1 - sample.count(0) / len(sample)
    if size != x.size:
        entry = share * GENERAL_ENTRY
    else:
        entry = (share if share < 0.5 else 1 - share) * MASK_CHANGE
    return size * (1 / MASK_BYTES_PER_NS + entry) + share * x.nbytes / BYTES_PER_NS


def _too_dense(mask: ndarray, budget: int) -> bool:
    most = budget // GENERAL_ENTRY
    return mask.size > most and (
        mask.size > budget * MASK_BYTES_PER_NS or int(count_nonzero(mask)) > most
    )


def positions(array: ndarray, size: int, bounds: Bounds) -> ndarray:
    """A copy that NumPy refuses if, and only if, an entry is bad or dropped."""
    dtype = array.dtype
    if bounds is DEFAULT and dtype.kind == "i":
        return array.copy() if dtype is INTP else array.astype(INTP, "C")
    if dtype.kind == "u" and dtype.itemsize == INTP.itemsize:  # a cast would make these negative
        array = np.asarray(array % size if bounds.mode == "wrap" else np.minimum(array, size))
    elif dtype.kind not in "iu":
        raise IndexError(dtype)
    array = array.astype(INTP, "C")
    mode, wrap_negative = bounds
    if mode == "wrap":
        array %= size
    elif mode == "clip":
        np.minimum(np.maximum(array, -size if wrap_negative else 0, out=array), size - 1, out=array)
    elif not wrap_negative:
        array[array < 0] = size
    return array


def in_range(places: ndarray, size: int) -> ndarray:
    """Which of the `positions` are neither bad nor dropped."""
    return (places >= -size) & (places < size)


def _axes_after_ellipsis(items: tuple[Any, ...]) -> int:
    """A mask of nested lists counts as one axis, so it runs past the last and is declined."""
    axes = 0
    for item in reversed(items):
        if item is ...:
            break
        axes += item.ndim if type(item) is ndarray and item.dtype.kind == "b" else item is not None
    return axes


def _unprepared(
    selection: Selection, shape: Ints, mode: str, wrap: bool
) -> tuple[IndexLike, Bounds]:
    """What a Selection stands for, and the bounds that are left to apply."""
    index = as_index(selection, shape, HOST, mode, wrap)
    if index.memo is None:  # made by a spelling for one call, and left to `launch`
        raise NotImplementedError
    if (items := index.memo.get(items_of)) is None:
        items = index.memo[items_of] = items_of(index)
    return items, DEFAULT if index.bounds is TRUSTED else index.bounds
