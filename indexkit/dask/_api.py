"""The public calls that index: their arguments and docstrings."""

import math
from functools import partialmethod
from typing import Any, Literal, SupportsIndex, cast

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from .._api import core, spellings
from .._api.indices import AxisIndex, checked_axis, index_array
from .._api.shapes import known_shape
from .._api.typing import ShapeLike
from .._arrays import numpy as host
from .._arrays.buffer import ArrayLike, IndexLike, Ints
from .._arrays.dtypes import as_dtype, check_arithmetic, widened
from .._frontend.subscripts import Along
from .._lowering.bounds import DROP_MARKED, Mode, as_bounds
from .._lowering.ops import ADD, SCATTER, UPDATES, UpdateName, named
from .._lowering.problem import Bounds
from .._ops.index import Selection
from ._calls import read, unravelled, written, written_wide
from ._chunks import check_size, configured_elements
from ._graph import rebound
from ._indexing import Indexing
from ._operands import (
    Operand,
    as_lazy,
    as_operand,
    known_shape_of,
    lazy_or_none,
    on_host,
    refuse_lazy,
    shape_of,
)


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
    return read(as_lazy(as_operand(x, "x")), index, fill_value, mode, wrap_negative_indices)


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
    row = named(op, UPDATES)
    indexing = Indexing(_destination(x), index, mode, wrap_negative_indices)
    if acc_dtype is None:
        return rebound(x, written(indexing, value, row, deterministic))
    core.accumulate(np.empty(0, x.dtype), ..., 0, op, acc_dtype=acc_dtype)  # checks acc_dtype
    return rebound(x, written_wide(indexing, value, row, as_dtype(acc_dtype), deterministic))


def _destination(x: object) -> da.Array:
    if not isinstance(x, da.Array):
        raise TypeError(
            f"x must be a Dask array, not {type(x).__name__}; `at` takes one that is in memory"
        )
    return cast(da.Array, lazy_or_none(x, "x"))


class at:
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

    __iter__ = None  # Python would otherwise iterate by indexing, for ever

    def __init__(self, x: ArrayLike) -> None:
        self._x = x

    def __getitem__(self, index: IndexLike) -> "Indexed":
        return Indexed(self._x, index)


class Indexed:
    """An array and an index, waiting to be told what to do. Made by ``at(x)[index]``."""

    def __init__(self, x: ArrayLike, index: IndexLike) -> None:
        self._x, self._index = x, index

    def get(self, *, copy: bool = True, **options: Any) -> da.Array:
        """``x[index]``; see `getitem`. A Dask array is never a view, whatever `copy` says."""
        return getitem(self._x, self._index, **options)

    def set(self, value: ArrayLike, *, copy: bool = True, **options: Any) -> da.Array:
        """Assign the value; see `setitem`."""
        return setitem(self._destination(copy), self._index, value, **options)

    def _update(
        self, op: UpdateName, value: ArrayLike, *, copy: bool = True, **options: Any
    ) -> da.Array:
        """Combine each element with the value, once for each duplicate; see `accumulate`."""
        return accumulate(self._destination(copy), self._index, value, op, **options)

    add = partialmethod(_update, "add")
    sub = partialmethod(_update, "sub")
    mul = partialmethod(_update, "mul")
    min = partialmethod(_update, "min")
    max = partialmethod(_update, "max")

    def _destination(self, copy: bool) -> Any:
        return as_lazy(as_operand(self._x, "x")).copy() if copy else self._x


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
    indexing = Indexing(zeros, index, mode, wrap_negative_indices)
    own, selected = shape_of(source), indexing.resolved.final_shape
    pairs = zip(own, selected, strict=False)
    if len(own) != len(selected) or any(None not in pair and len({*pair}) > 1 for pair in pairs):
        raise ValueError(f"grad has shape {own}, but the index selects {selected}")
    wide = widened(source.dtype) if indexing.items else source.dtype
    return written_wide(indexing, source, ADD, wide, deterministic)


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
        return read(table, unravelled(array, shape, applied), 0, *DROP_MARKED)
    return read(table, (*[slice(None)] * own, array), 0, *applied)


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
        table = table if shape else table[None]
        return read(table, unravelled(array, table.shape, bounds), 0, *DROP_MARKED)
    index = [array if k == own else Along(n, len(shape) - 1 - k) for k, n in enumerate(shape)]
    return read(table, tuple(index), 0, *bounds)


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
