"""The public calls that index: their arguments and docstrings."""

import math
from typing import Any, Literal, SupportsIndex, cast

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from .._api import at as eager
from .._api import core, spellings
from .._api.indices import AxisIndex, checked_axis, index_array
from .._api.shapes import known_shape
from .._api.typing import ShapeLike
from .._arrays import numpy as host
from .._arrays.buffer import ArrayLike, IndexLike, Ints, c_strides
from .._arrays.dtypes import as_dtype, check_arithmetic, name_of, promote, widened
from .._frontend.subscripts import Along
from .._lowering.bounds import DROP_MARKED, Mode, as_bounds
from .._lowering.ops import ADD, SCATTER, UPDATES, UpdateName, named
from .._lowering.problem import Bounds
from .._lowering.values import plain_value
from .._ops.index import Selection
from .._ops.move import fill
from ._chunks import check_size, configured_elements
from ._graph import mapped, rebound
from ._grid import positions_in
from ._indexing import Indexing
from ._lengths import match_lengths
from ._operands import (
    Operand,
    as_lazy,
    as_operand,
    converted,
    known_shape_of,
    lazy_or_none,
    on_host,
    refuse_lazy,
    shape_of,
)
from ._reads import read_entries, read_masked, read_slices
from ._writes import written


def getitem(
    x: ArrayLike,
    index: IndexLike,
    *,
    fill_value: ArrayLike = 0,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> da.Array:
    """Return ``x[index]``, lazily.

    Parameters
    ----------
    x : array
        Lazy or in memory.
    index : index
        Anything that NumPy accepts between brackets, with any of its arrays lazy; or a `Selection`.
        A lazy entry that is out of range raises `IndexError` when it is computed.
    fill_value, mode, wrap_negative_indices
        As in `indexkit.getitem`.

    Returns
    -------
    dask.array.Array
        Chunked like the lazy index arrays, and like `x` along its slices. A lazy mask gives
        unknown chunk sizes.

    Examples
    --------
    >>> import dask.array as da
    >>> import indexkit.dask as dk
    >>> x = da.arange(12, chunks=4).reshape(3, 4)
    >>> dk.getitem(x, (da.from_array([2, 0, 2], 2), [1, 3, 0])).compute()
    array([9, 3, 8])
    """
    return _read(as_lazy(as_operand(x, "x")), index, mode, wrap_negative_indices, fill_value)


def _read(x: da.Array, index: IndexLike, mode: str, wrap: bool, fill_value: Any = 0) -> da.Array:
    indexing, blank = Indexing(x, index, mode, wrap), np.zeros((), x.dtype)
    if indexing.resolved.is_basic:
        return read_slices(indexing)
    if (mask := indexing.lone_mask) is not None:
        return read_masked(indexing, mask)
    if indexing.bounds.mode == "drop":
        is_lazy = lazy_or_none(fill_value, "fill_value") is not None
        if is_lazy or np.ndim(fill_value) > (x.dtype.names is not None):
            raise TypeError("fill_value must be a scalar in memory")
        fill(host.describe(blank), fill_value)
    match_lengths(indexing)
    return read_entries(indexing, blank)


def setitem(
    x: da.Array,
    index: IndexLike,
    value: ArrayLike,
    *,
    deterministic: bool = True,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> da.Array:
    """Do ``x[index] = value``, lazily. The last duplicate wins.

    Parameters
    ----------
    x : dask.array.Array
        Its graph is replaced, as by Dask's own assignment. No chunk is changed.
    index : index
        As in `getitem`.
    value : array_like
        Lazy or in memory.
    deterministic, mode, wrap_negative_indices
        As in `indexkit.setitem`.

    Returns
    -------
    dask.array.Array
        `x` itself.

    Examples
    --------
    >>> import dask.array as da
    >>> import indexkit.dask as dk
    >>> x = da.zeros(4, dtype=int, chunks=2)
    >>> dk.setitem(x, da.from_array([1, 3, 1], 2), [5, 6, 7]).compute()
    array([0, 7, 0, 6])
    """
    indexing = Indexing(_destination(x), index, mode, wrap_negative_indices)
    return rebound(x, written(indexing, value, SCATTER, deterministic))


def accumulate(
    x: da.Array,
    index: IndexLike,
    value: ArrayLike,
    op: UpdateName | np.ufunc = "add",
    *,
    deterministic: bool = True,
    acc_dtype: DTypeLike | None = None,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> da.Array:
    """Do ``ufunc.at(x, index, value)``, lazily and with NumPy's bits.

    Parameters
    ----------
    x, index, value
        As in `setitem`.
    op, acc_dtype, mode, wrap_negative_indices
        As in `indexkit.accumulate`.
    deterministic : bool
        Whether updates to one element must apply in the C order of the index. Otherwise floats
        may be combined before they are moved, and in a tree.

    Returns
    -------
    dask.array.Array
        `x` itself.

    Examples
    --------
    >>> import dask.array as da
    >>> import indexkit.dask as dk
    >>> dk.accumulate(da.zeros(3, chunks=2), da.from_array([0, 2, 0], 2), [1, 2, 4]).compute()
    array([5., 0., 2.])
    """
    row, table, bounds = named(op, UPDATES), _destination(x), (mode, wrap_negative_indices)
    if acc_dtype is not None:
        core.accumulate(np.empty(0, x.dtype), ..., 0, op, acc_dtype=acc_dtype)  # checks acc_dtype
    if acc_dtype is None or name_of(wide := as_dtype(acc_dtype)) == name_of(x.dtype):
        return rebound(x, written(Indexing(table, index, *bounds), value, row, deterministic))
    # Update a wider copy, and round back once.
    if lazy_or_none(value, "the value") is None:
        value, _ = plain_value(value, x.dtype)  # `wide` may hold a null that x cannot
    indexing = Indexing(converted(table, promote(wide, wide)), index, *bounds)
    result = written(indexing, value, row, deterministic)
    result = converted(result if x.dtype.kind in "cb" else result.real, x.dtype)
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:  # these may not survive the round trip
        indexing = Indexing(da.zeros(x.shape, dtype=bool, chunks=x.chunks), index, *bounds)
        result = da.where(written(indexing, True, SCATTER, False), result, table)
    return rebound(x, converted(result, x.dtype))


def _destination(x: object) -> da.Array:
    if not isinstance(x, da.Array):
        raise TypeError(
            f"x must be a Dask array, not {type(x).__name__}; `at` takes one that is in memory"
        )
    return cast(da.Array, lazy_or_none(x, "x"))


class at(eager.at[Any]):
    """Read or update ``at(x)[index]`` and get a new Dask array.

    It has the methods of `indexkit.at`, with the keyword arguments of `getitem`, `setitem` and
    `accumulate`. With ``copy=False`` an update replaces the graph of `x`, and returns that.

    Parameters
    ----------
    x : array
        Lazy or in memory.

    Examples
    --------
    >>> import dask.array as da
    >>> import numpy as np
    >>> import indexkit.dask as dk
    >>> dk.at(np.zeros(3))[da.from_array([0, 0, 7], 2)].add(1.5, mode="drop").compute()
    array([3., 0., 0.])
    """

    def __getitem__(self, index: IndexLike) -> "Indexed":
        return Indexed(self._x, index)


class Indexed(eager.Indexed[da.Array]):
    """An array and an index, waiting to be told what to do. Made by ``at(x)[index]``."""

    def get(self, *, copy: bool = True, **options: Any) -> da.Array:
        """``x[index]``; see `getitem`. A Dask array is never a view, whatever `copy` says."""
        return getitem(self._x, self._index, **options)

    def _write(self, write: Any, copy: bool, operands: tuple[Any, ...], options: Any) -> da.Array:
        x = as_lazy(as_operand(self._x, "x")).copy() if copy else self._x
        lazy_write: Any = setitem if write is core.setitem else accumulate
        return lazy_write(x, self._index, *operands, **options)


def getitem_grad(
    grad: ArrayLike,
    index: IndexLike,
    shape: ShapeLike,
    *,
    deterministic: bool = True,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> da.Array:
    """The gradient of ``x[index]`` with respect to `x`, lazily. Duplicates sum.

    Parameters
    ----------
    grad : array
        Lazy or in memory, in the shape of the selection. Half types sum in float32.
    index, shape, deterministic, mode, wrap_negative_indices
        As in `indexkit.getitem_grad`.

    Returns
    -------
    dask.array.Array
        In chunks of Dask's configured size. For others, `accumulate` into zeros.

    Examples
    --------
    >>> import dask.array as da
    >>> import indexkit.dask as dk
    >>> dk.getitem_grad(da.from_array([1.0, 2.0, 4.0], 2), [3, 0, 3], (4,)).compute()
    array([2., 0., 0., 5.])
    """
    refuse_lazy(shape=shape)
    source, extents = as_operand(grad, "grad"), known_shape(shape)
    check_arithmetic(source.dtype, "grad")
    check_size(math.prod(extents), configured_elements(source.dtype.itemsize), "elements")
    zeros = da.zeros(extents, dtype=source.dtype, chunks="auto" if all(extents) else -1)
    indexing = Indexing(converted(zeros, widened(source.dtype)), index, mode, wrap_negative_indices)
    own, selected = shape_of(source), indexing.resolved.final_shape
    pairs = zip(own, selected, strict=False)
    if len(own) != len(selected) or any(None not in pair and len({*pair}) > 1 for pair in pairs):
        raise ValueError(f"grad has shape {own}, but the index selects {selected}")
    return converted(written(indexing, source, ADD, deterministic), source.dtype)


def take(
    x: ArrayLike,
    indices: IndexLike,
    axis: SupportsIndex | None = None,
    *,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> da.Array:
    """Pick elements, or slices along one axis, as `numpy.take` does, lazily.

    Parameters
    ----------
    x, indices : array_like
        Lazy or in memory.
    axis, mode
        As in `indexkit.take`. Without an axis, no chunk of `x` is reshaped.

    Returns
    -------
    dask.array.Array

    Examples
    --------
    >>> import dask.array as da
    >>> import indexkit.dask as dk
    >>> dk.take([10, 20, 30], da.from_array([2, 9, 0], 2), mode="clip").compute()
    array([30, 30, 10])
    """
    refuse_lazy(axis=axis)
    table = as_lazy(as_operand(x, "x"))
    table = table if table.ndim else table[None]
    shape, bounds = known_shape_of(table, "x"), as_bounds(mode, mode != "clip")
    extents = (math.prod(shape),) if axis is None else shape
    own = checked_axis(axis or 0, len(extents))
    array, applied = _axis_index(indices, extents, own, bounds)
    spellings.take(np.empty(1), np.empty(0, array.dtype), mode=mode)  # checks the mode and dtype
    array = array.astype(np.uint8) if array.dtype == bool else array
    if 0 in extents[:own] or (0 in extents[own + 1 :] and mode != "raise"):
        applied = as_bounds("drop", True)  # NumPy then looks at no index
    if extents != shape:
        return _read_flat(table, array, applied)
    return _read(table, (*[slice(None)] * own, array), *applied)


def take_along_axis(x: ArrayLike, indices: IndexLike, axis: SupportsIndex | None = -1) -> da.Array:
    """Pick from each line of `x` along an axis, as `numpy.take_along_axis` does, lazily.

    Parameters
    ----------
    x, indices : array_like
        Lazy or in memory.
    axis : int or None
        As in `indexkit.take_along_axis`.

    Returns
    -------
    dask.array.Array

    Examples
    --------
    >>> import dask.array as da
    >>> import indexkit.dask as dk
    >>> x = da.from_array([[3, 1, 2], [7, 8, 9]], (1, 2))
    >>> dk.take_along_axis(x, x.argmax(axis=1, keepdims=True)).compute()
    array([[3],
           [9]])
    """
    refuse_lazy(axis=axis)
    table = as_lazy(as_operand(x, "x"))
    shape = known_shape_of(table, "x")
    extents = (math.prod(shape),) if axis is None else shape
    own = checked_axis(axis or 0, len(extents))
    array, bounds = _axis_index(indices, extents, own, as_bounds("raise", True))
    if array.dtype.kind not in "iu":
        raise IndexError(f"the index must be an array of integers, not of {array.dtype}")
    if array.ndim != len(extents):
        raise ValueError(
            "the index and the array must have the same number of dimensions, "
            f"got shapes {array.shape} and {extents}"
        )
    if extents != shape:
        return _read_flat(table if shape else table[None], array, bounds)
    index = [array if k == own else Along(n, len(shape) - 1 - k) for k, n in enumerate(shape)]
    return _read(table, tuple(index), *bounds)


def _read_flat(x: da.Array, places: Operand, bounds: Bounds) -> da.Array:
    """At places in the C order of x."""
    index = [
        mapped(_coordinate, places, np.dtype(np.int64), math.prod(x.shape), bounds, stride, extent)
        for stride, extent in zip(c_strides(x.shape, 1), x.shape, strict=True)
    ]
    return _read(x, tuple(index), *DROP_MARKED)


def _coordinate(
    places: np.ndarray, size: int, bounds: Bounds, stride: int, extent: int
) -> np.ndarray:
    positions = positions_in(places, 0, size, bounds).astype(np.int64, copy=False)
    if extent == size:
        return positions
    return np.where(positions < 0, positions, positions // max(1, stride) % max(1, extent))


def _axis_index(
    indices: IndexLike, shape: Ints, axis: int, bounds: Bounds
) -> tuple[Operand, Bounds]:
    """One array for one axis, which a Selection may stand for, and the bounds to read it with."""
    if (array := lazy_or_none(indices, "indices")) is not None:
        return array, bounds
    if type(indices) is not Selection:
        return on_host(index_array(indices), "indices"), bounds
    chosen = AxisIndex(host.describe(np.broadcast_to(False, shape)), axis, indices, bounds)
    return on_host(chosen.array, "the Selection"), chosen.bounds
