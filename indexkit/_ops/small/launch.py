"""Small launches of the general path, so that any small call can do without a compiler.

This serves what the guards cannot take as the user wrote it: `out`, dropped entries, other
libraries' arrays, and the steps of gradients and of `prepare`.
"""

import math
import sys
from typing import Any, cast

import numpy as np
from numpy import ndarray

from ..._arrays.buffer import HOST, Buffer, IndexLike, Ints
from ..._arrays.dtypes import promote
from ..._lowering.bounds import DEFAULT
from ..._lowering.ops import CONVERT, GATHER, LOCATE, SCATTER, Op
from ..._lowering.problem import Bounds
from ..._lowering.region import Region
from ..index import Index
from . import limits
from .index import in_range, positions
from .limits import PLAIN_LAUNCH, SURELY_SMALL
from .memory import items_of, window, window_on
from .reads import read
from .writes import assign, quietly, update


def fits(x: Buffer, region: Region) -> bool:
    size = math.prod(x.shape)
    if not limits.enabled or x.device != HOST or size * x.dtype.itemsize > sys.maxsize:
        return False
    if region.masked:
        return size <= SURELY_SMALL
    return math.prod(region.shape) <= (SURELY_SMALL if region.axes else PLAIN_LAUNCH)


def is_short(array: Buffer) -> bool:
    return limits.enabled and array.device == HOST and math.prod(array.shape) <= SURELY_SMALL


def count(mask: Buffer) -> int:
    return int(np.count_nonzero(window_on(mask)))


def in_bounds(array: Buffer, size: int, bounds: Bounds) -> bool:
    entries, lowest = window_on(array), -size if bounds.wrap_negative else 0
    return not entries.size or lowest <= int(entries.min()) <= int(entries.max()) < size


def launch(
    x: Buffer,
    index: Index,
    region: Region,
    op: Op,
    dense: Buffer,
    strides: Ints,
    compute: np.dtype | None,
) -> bool:
    """`Target.launch`, if NumPy can do it. If not, as with a bad index, nothing is written."""
    shape, axis = region.shape, region.resolved.fancy_position
    if region.masked:
        selected = ((1,) * len(shape) + dense.shape)[axis - len(shape)]
        shape = (*shape[:axis], selected, *shape[axis + 1 :])
    own, other = x.dtype, dense.dtype
    if op.moves and own.kind == "V":  # NumPy would copy a record field by field
        own = other = np.dtype((np.bytes_, own.itemsize))
    values, items, bounds = (
        window(dense.address, shape, strides, other),
        items_of(index),
        index.bounds,
    )
    if op is LOCATE:
        return _locate(x, items, bounds, values)
    table = window(x.address, x.shape, x.strides, own)
    kept: Any = ...
    if bounds.mode == "drop" and region.axes:
        if not (block := region.resolved.broadcast_shape):
            return False
        items, inside = _without_dropped(index, region, cast(Ints, block))
        kept, bounds = (*[slice(None)] * axis, inside), DEFAULT
    if op is GATHER:
        result = read(table, items, *bounds)
        if result is None or (region.masked and result.shape != shape):
            return False
        values[kept] = result
        return True
    values = values[kept]
    if op is CONVERT and np.can_cast(other, own, "same_kind") and "V" not in (own.kind, other.kind):
        op, values = SCATTER, quietly().run(values.astype, own)
    if op is SCATTER:
        return assign(table, items, values, *bounds)
    promoted = op.ufunc is not None and compute == promote(own, other)
    return promoted and update(table, items, values, op, *bounds)


def _without_dropped(index: Index, region: Region, block: Ints) -> tuple[IndexLike, ndarray]:
    """An index of the entries that stay, and where in the broadcast index those are."""
    inside = np.ones(block, bool)
    for array, axis in zip(index.arrays, region.axes, strict=True):
        inside &= in_range(positions(window_on(array), axis.size, index.bounds), axis.size)
    items = items_of(index)
    items = items if type(items) is tuple else (items,)
    staying = [np.broadcast_to(i, block)[inside] if type(i) is ndarray else i for i in items]
    return tuple(staying), inside


def _locate(ruler: Buffer, items: IndexLike, bounds: Bounds, offsets: ndarray) -> bool:
    """For one integer array on one axis, which is what `prepare` asks for."""
    if len(ruler.shape) != 1 or type(items) is not ndarray or items.dtype == bool:
        return False
    (size,), (step,) = ruler.shape, ruler.strides
    places = positions(items, size, bounds)
    inside = in_range(places, size)
    if bounds.mode != "drop" and not inside.all():
        return False
    np.copyto(offsets, places % size * step, where=inside)
    return True
