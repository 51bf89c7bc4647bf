"""NumPy's, Paddle's and TensorFlow's names for common indices."""

from typing import Any, Literal, cast

import numpy as np

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._arrays.libraries import describe, describe_array, describe_out, warn_if_dask
from .._arrays.plain import as_plain
from .._lowering.bounds import as_bounds
from .._lowering.ops import SCATTER, WRITES, UpdateName, named
from .._ops.hooks import without_hook
from .._ops.index import Selection
from .._ops.move import copy_of
from .._torch.tracking import is_watched, traceable
from .copies import flattened, part_of, writing_flat, written_through
from .core import accumulate, getitem, setitem
from .indices import AxisIndex, coordinates, index_array, integer_array
from .small import ANY_RANK, AT_MOST_1D, routes
from .typing import Array, takes_lists

_TAKE_MODES = ("raise", "wrap", "clip")


@traceable
def index_select(x: Array, index: IndexLike, axis: int = 0) -> Array:
    """Pick slices of `x` along one axis.

    Parameters
    ----------
    x : array
    index : array_like of int
        1-d, or 0-d to drop the axis. Negative entries count from the end.
    axis : int

    Returns
    -------
    array
        A copy, of `x`'s kind.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.index_select(np.arange(6).reshape(2, 3), [-1, 0], axis=1)
    array([[2, 0],
           [5, 3]])
    """
    if (
        axis is not None
        and (result := routes[type(x)].take(x, axis, index, AT_MOST_1D, "raise", True)) is not None
    ):
        return result
    chosen = AxisIndex(describe_array(x, "x"), axis, index)
    chosen.check_at_most_1d()
    return getitem(x, chosen.slices())


@takes_lists
@traceable
def take(
    x: ArrayLike,
    indices: IndexLike,
    axis: int | None = None,
    out: AnyArray = None,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> AnyArray:
    """Pick elements, or slices along one axis, as `numpy.take` does.

    Parameters
    ----------
    x : array_like
    indices : array_like of int
        Of any shape. Booleans count as 0 and 1.
    axis : int, optional
        By default `x` is flattened in C order, which copies it if it is not contiguous.
    out : array, optional
        Where to put the result.
    mode : {"raise", "wrap", "clip"}
        What an out-of-range index does. "clip" sends every negative index to 0.

    Returns
    -------
    array
        A copy, of `x`'s kind; or `out`.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.take(np.array([[10, 11], [12, 13]]), [-1, 2, 9], mode="clip")
    array([10, 12, 13])
    """
    if mode not in _TAKE_MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _TAKE_MODES))}; got {mode!r}")
    wrap = mode != "clip"
    if (
        out is None
        and (result := routes[type(x)].take(x, axis, indices, ANY_RANK, mode, wrap)) is not None
    ):
        return result
    warn_if_dask("take", x, indices)
    table: AnyArray = x if describe(x) else np.asarray(as_plain(x, "x"))
    source = describe_array(table, "x")
    if axis is None or not source.shape:
        table, axis = flattened(table), 0 if axis is None else axis
        source = describe_array(table, "x")
    chosen = AxisIndex(source, axis, _as_integers(indices), as_bounds(mode, wrap))
    outer, inner = source.shape[: chosen.axis], source.shape[chosen.axis + 1 :]
    if 0 in outer or (0 in inner and mode != "raise"):  # NumPy then looks at no index
        chosen.bounds = as_bounds("drop", True)
    selection = chosen.slices()
    if out is not None:
        destination = describe_out(out)
        # NumPy casts the result into an `out` of a narrower dtype, and into no other.
        if destination.dtype != source.dtype and np.can_cast(destination.dtype, source.dtype):
            result = getitem(table, selection, out=source.empty(destination.shape).owner)
            setitem(without_hook(out), ..., result)
            return out
    return getitem(table, selection, out=out)


def _as_integers(indices: IndexLike) -> Any:
    if type(indices) is Selection:
        return indices
    array = index_array(indices)
    if array.dtype.kind not in "iub":
        raise TypeError(f"indices must be integers, not {array.dtype}")
    if array.dtype != bool:
        return array
    return array.owner.byte() if is_watched(array.owner) else copy_of(array, np.dtype("u1"))


@traceable
def take_along_axis(x: Array, indices: IndexLike, axis: int | None = -1) -> Array:
    """Pick from each line of `x` along an axis, as `numpy.take_along_axis` does.

    Parameters
    ----------
    x : array
    indices : array_like of int
        With as many dimensions as `x`. Off the axis, the two broadcast against each other.
    axis : int or None
        `None` flattens `x` in C order.

    Returns
    -------
    array
        A copy, of `x`'s kind.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> x = np.array([[3, 1, 2], [9, 8, 7]])
    >>> ik.take_along_axis(x, np.argsort(x))
    array([[1, 2, 3],
           [7, 8, 9]])
    """
    if (result := routes[type(x)].gather(x, axis, indices, True)) is not None:
        return result
    if axis is None:
        x, axis = flattened(x), 0
    source = describe_array(x, "x")
    return getitem(x, AxisIndex(source, axis, indices).elements(source.shape))


@traceable
def put_along_axis(x: AnyArray, indices: IndexLike, values: ArrayLike, axis: int | None) -> None:
    """Write into each line of `x` along an axis, as `numpy.put_along_axis` does.

    Parameters
    ----------
    x : array
        Changed in place.
    indices : array_like of int
        With as many dimensions as `x`. Off the axis, the two broadcast against each other.
        The last duplicate wins.
    values : array_like
        Broadcast to the selection.
    axis : int or None
        `None` counts the elements of `x` in C order.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> x = np.array([[3, 1, 2], [7, 8, 9]])
    >>> ik.put_along_axis(x, x.argmax(axis=1, keepdims=True), 0, axis=1)
    >>> x
    array([[0, 1, 2],
           [7, 8, 0]])
    """
    if routes[type(x)].scatter(x, axis, indices, values, SCATTER, True):
        return
    if axis is None:
        with writing_flat(x) as flat:
            put_along_axis(flat, indices, values, 0)
        return
    source = describe_array(x, "x")
    setitem(x, AxisIndex(source, axis, indices).elements(source.shape), values)


@traceable
def gather_nd(x: Array, indices: IndexLike) -> Array:
    """Pick elements or slices by their coordinates.

    Parameters
    ----------
    x : array
    indices : array_like of int
        Its last axis holds coordinates on the leading axes of `x`.

    Returns
    -------
    array
        A copy of shape ``indices.shape[:-1] + x.shape[indices.shape[-1]:]``.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.gather_nd(np.arange(6).reshape(2, 3), [[1, 2], [0, 1]])
    array([5, 1])
    """
    return getitem(*_by_coordinates(x, indices))


@traceable
def scatter_nd(
    x: Array, indices: IndexLike, value: ArrayLike, op: Literal["set"] | UpdateName = "set"
) -> Array:
    """Write to elements or slices by their coordinates.

    Parameters
    ----------
    x : array
        Changed in place.
    indices : array_like of int
        Its last axis holds coordinates on the leading axes of `x`.
    value : array_like
        Broadcast to the shape that `gather_nd` would give.
    op : str or ufunc
        "set" is as `setitem`. Any other is one of `accumulate`'s.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.scatter_nd(np.zeros((2, 2), int), [[0, 1], [1, 0], [0, 1]], [1, 2, 4], "add")
    array([[0, 5],
           [2, 0]])
    """
    if not named(op, WRITES).combine:
        setitem(*_by_coordinates(written_through(x), indices), value)
    else:
        accumulate(*_by_coordinates(written_through(x), indices), value, cast(UpdateName, op))
    return x


def _by_coordinates(x: AnyArray, indices: IndexLike) -> tuple[Any, Any]:
    """An array and an index for it."""
    if type(indices) is Selection:
        return x, indices
    if (
        type(x) is np.ndarray is type(indices)
        and indices.ndim == 2
        and indices.dtype.kind in "iu"
        and 0 < indices.shape[1] <= x.ndim
    ):
        if (count := indices.shape[1]) == 2:  # the commonest, and a loop would show in it
            return x, (indices[:, 0], indices[:, 1])
        return x, tuple([indices[:, k] for k in range(count)])
    points = integer_array(indices)
    if not points.shape:
        raise ValueError("indices must have a last axis that holds the coordinates, but it is 0-d")
    shape = describe_array(x, "x").shape
    if points.shape[-1]:
        return x, coordinates(shape, points)
    # With no coordinates, each point names all of x. Only a 0-d x is sure to have a view.
    if shape:
        return x, np.broadcast_to(np.arange(shape[0]), (*points.shape[:-1], shape[0]))
    return part_of(x, None), np.broadcast_to(0, points.shape[:-1])
