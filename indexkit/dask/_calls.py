"""The steps of a read and of a write: check the arguments, and choose the kind of graph."""

import math

import dask.array as da
import numpy as np

from .._arrays import numpy as host
from .._arrays.buffer import ArrayLike, IndexLike, Ints, c_strides
from .._arrays.dtypes import name_of, promote
from .._lowering.ops import SCATTER, Op, Order
from .._lowering.problem import Bounds
from .._lowering.values import (
    assigned_value,
    compute_dtype,
    operand_value,
    plain_value,
    value_strides,
)
from .._ops.move import copy_of, fill
from ._graph import Array, mapped
from ._grid import positions_in
from ._indexing import Indexing
from ._lengths import columns_of
from ._operands import Operand, compact, lazy_or_none, on_host, shape_of
from ._reads import read_entries, read_masked, read_slices
from ._writes import Update, write_entries, write_in_place


def read(
    x: da.Array, index: IndexLike, fill_value: ArrayLike = 0, mode: str = "raise", wrap: bool = True
) -> da.Array:
    indexing = Indexing(x, index, mode, wrap)
    if indexing.resolved.is_basic:
        return read_slices(indexing)
    if (mask := indexing.lone_mask) is not None:
        return read_masked(indexing, mask)
    drops = indexing.bounds.mode == "drop"
    columns, _, _ = columns_of(indexing)
    return read_entries(indexing, columns, as_fill(fill_value, x.dtype) if drops else None)


def unravelled(places: Operand, shape: Ints, bounds: Bounds) -> tuple[Operand, ...]:
    """Places in the C order of a shape, as an index. A dropped one has negative coordinates."""
    return tuple(
        mapped(_coordinate, places, np.dtype(np.int64), math.prod(shape), bounds, stride, extent)
        for stride, extent in zip(c_strides(shape, 1), shape, strict=True)
    )


def _coordinate(
    places: np.ndarray, size: int, bounds: Bounds, stride: int, extent: int
) -> np.ndarray:
    positions = positions_in(places, 0, size, bounds).astype(np.int64, copy=False)
    if extent == size:
        return positions
    return np.where(positions < 0, positions, positions // max(1, stride) % max(1, extent))


def as_fill(value: ArrayLike, dtype: np.dtype) -> np.ndarray:
    if lazy_or_none(value, "fill_value") is not None or np.ndim(value) > (dtype.names is not None):
        raise TypeError("fill_value must be a scalar in memory")
    return fill(host.describe(np.zeros((), dtype)), value).owner


def written(indexing: Indexing, value: ArrayLike, op: Op, ordered: bool = True) -> da.Array:
    """A new array: x after the write."""
    dtype, resolved = indexing.x.dtype, indexing.resolved
    operand = _fitted(_as_value(value, dtype, op), indexing, op)
    if (update := _update(op, dtype, operand.dtype, ordered)).merge and op.combine:
        operand = converted(operand, compute_dtype(op, dtype, operand.dtype))
    mask, own = indexing.lone_mask, resolved.fancy_position - len(resolved.final_shape)
    constant = mask is not None and (operand.ndim < -own or operand.shape[own] == 1)
    if resolved.is_basic or constant:
        return write_in_place(indexing, mask, operand, update)
    columns, shape, matched = columns_of(indexing, operand)
    assert matched is not None
    return write_entries(indexing, columns, shape, matched, update)


def written_wide(
    indexing: Indexing, value: ArrayLike, op: Op, wide: np.dtype, ordered: bool
) -> da.Array:
    """Update a copy in the dtype `wide`, and round back once."""
    x = indexing.x
    if name_of(wide) == name_of(x.dtype):
        return written(indexing, value, op, ordered)
    if lazy_or_none(value, "the value") is None:
        value, _ = plain_value(value, x.dtype)  # `wide` may hold a null that x cannot
    table = written(indexing.of(converted(x, promote(wide, wide))), value, op, ordered)
    result = converted(table.real if x.dtype.kind not in "cb" else table, x.dtype)
    if x.dtype.kind not in "iu" or x.dtype.itemsize < 8:
        return result
    # 64-bit integers do not survive a round trip through a float.
    touched = written(
        indexing.of(da.zeros(x.shape, dtype=bool, chunks=x.chunks)), True, SCATTER, False
    )
    return converted(da.where(touched, result, x), x.dtype)


def converted(array: Array, dtype: np.dtype) -> Array:
    """Numbers in another dtype, as the kernels convert them."""
    return array if array.dtype == dtype else mapped(_convert, array, dtype, dtype)


def _convert(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return copy_of(host.describe(np.asarray(array)), dtype).owner


def _as_value(value: ArrayLike, dtype: np.dtype, op: Op) -> Operand:
    """An assigned value in x's dtype, or that of an accumulation in its own."""
    operand: Operand | None = lazy_or_none(value, "the value")
    if op.combine:
        compute_dtype(op, dtype, dtype)  # refuses an x that holds no numbers
    if operand is None:
        buffer = operand_value(value, dtype) if op.combine else assigned_value(value, dtype)
        operand = on_host(buffer, "the value")
    if op.combine or operand.dtype == dtype:
        return operand
    if isinstance(operand, da.Array):
        return operand.astype(dtype)
    return np.broadcast_to(compact(operand).astype(dtype), operand.shape)


def _fitted(value: Operand, indexing: Indexing, op: Op) -> Operand:
    """Check that the value broadcasts to the selection, and drop any axes that it has in excess."""
    own, selected = list(shape_of(value)), list(indexing.resolved.final_shape)
    for axis in range(-min(len(own), len(selected)), 0):
        # An unknown extent is checked once it is known.
        if own[axis] is None:
            own[axis] = selected[axis] or 1
        if selected[axis] is None:
            selected[axis] = own[axis]
    leading = "none" if op.combine else "ones" if indexing.resolved.is_basic else "reshape"
    value_strides(tuple(own), (0,) * len(own), tuple(selected), leading)
    if (extra := len(own) - len(selected)) > 0:
        first: IndexLike = (*[0] * extra, ...)
        value = np.empty([n or 0 for n in own[extra:]], value.dtype) if 0 in own else value[first]
    return compact(value)


def _update(op: Op, indexed: np.dtype, dense: np.dtype, ordered: bool) -> Update:
    if not op.combine:
        return Update(op.name, op.name, ordered)  # the last of the last is the last
    compute = compute_dtype(op, indexed, dense)
    same = name_of(compute) == name_of(indexed)
    if op.order is Order.FREE:
        free = same
    elif op.order is not Order.ROUNDS:
        free = False
    elif indexed.kind in "biu":
        free = same or (indexed.kind != "b" and compute.kind in "iu")  # wrapping commutes
    else:
        free = not ordered and (same or compute.kind == indexed.kind)
    return Update(op.name, op.merge.name if free else None, ordered and not free)
