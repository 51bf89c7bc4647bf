"""PyTorch's indexing operators, with its names and argument order, on any supported array.

A name that ends in an underscore writes to `x` and returns it. The others return a new array.
All follow the core's rules where those are looser than torch's: a negative index counts from the
end, an index may have any integer dtype, and a value is cast to the dtype of `x`.
"""

import math
from typing import Any, Literal

import numpy as np

from ._api import core
from ._api.at import at
from ._api.copies import copied, filled, flattened
from ._api.indices import AxisIndex, broadcast_mask, common_shape, mask_array
from ._api.typing import Array
from ._arrays.buffer import AnyArray, ArrayLike, Buffer, IndexLike, Ints
from ._arrays.libraries import describe, describe_array
from ._lowering.ops import UpdateName
from ._ops.index import Selection, as_index
from ._ops.target import Target
from ._torch.tracking import traceable

__all__ = [
    "gather",
    "index",
    "index_add",
    "index_add_",
    "index_copy",
    "index_copy_",
    "index_fill",
    "index_fill_",
    "index_put",
    "index_put_",
    "index_select",
    "masked_fill",
    "masked_fill_",
    "masked_scatter",
    "masked_scatter_",
    "masked_select",
    "scatter",
    "scatter_",
    "scatter_add",
    "scatter_add_",
]

_REDUCE: dict[str, UpdateName] = {"add": "add", "multiply": "mul"}


@traceable
def index(x: Array, indices: IndexLike) -> Array:
    """Read with one optional index array for each axis.

    Parameters
    ----------
    x : array
    indices : list of array_like or None
        One entry for each leading axis; a mask takes as many axes as it has. `None` is the whole
        axis, so an empty or all-`None` list selects all of `x`.

    Returns
    -------
    array
        A copy.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index(np.arange(6).reshape(2, 3), [None, [2, 0]])
    array([[2, 0],
           [5, 3]])
    """
    return at(x)[_optional_indices(indices)].get()


@traceable
def index_put_(x: Array, indices: IndexLike, values: ArrayLike, accumulate: bool = False) -> Array:
    """Write with one optional index array for each axis.

    Parameters
    ----------
    x : array
        Changed in place.
    indices : list of array_like or None
        One entry for each leading axis; a mask takes as many axes as it has. `None` is the whole
        axis, so an empty or all-`None` list selects all of `x`.
    values : array_like
        Broadcast to the selection.
    accumulate : bool
        Whether to add, so that duplicates sum. Otherwise the last duplicate wins.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index_put_(np.zeros(3), [[0, 2, 0]], 1.0, accumulate=True)
    array([2., 0., 1.])
    """
    write = core.accumulate if accumulate else core.setitem
    return write(x, _optional_indices(indices), values)


@traceable
def index_put(x: Array, indices: IndexLike, values: ArrayLike, accumulate: bool = False) -> Array:
    """`index_put_` on a copy of `x`.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index_put(np.zeros(3), [[0, 2, 0]], 1.0, accumulate=True)
    array([2., 0., 1.])
    """
    return index_put_(copied(x, indices, values), indices, values, accumulate)


@traceable
def index_select(x: Array, dim: int, index: IndexLike) -> Array:
    """Pick slices along one axis.

    Parameters
    ----------
    x : array
    dim : int
    index : array_like of int
        1-d. A 0-d index counts as one of length one.

    Returns
    -------
    array
        A copy, with as many dimensions as `x`.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index_select(np.arange(6).reshape(2, 3), 1, [2])
    array([[2],
           [5]])
    """
    lifted, chosen = _slices(x, dim, index)
    result = core.getitem(lifted, chosen.slices())
    if lifted is x:
        return result
    if chosen.array.shape != (1,):
        raise ValueError(f"a 0-d array takes an index of one entry, got shape {chosen.array.shape}")
    return core.getitem(result, 0)


@traceable
def index_add_(
    x: Array, dim: int, index: IndexLike, source: ArrayLike, *, alpha: ArrayLike = 1
) -> Array:
    """Add slices along one axis. Duplicates sum, in order.

    Parameters
    ----------
    x : array
        Changed in place.
    dim : int
    index : array_like of int
        1-d. A 0-d index counts as one of length one.
    source : array_like
        The shape of `x`, with the length of `index` on axis `dim`; or a scalar.
    alpha : scalar
        Multiplies `source` first, in the dtype of `x`.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index_add_(np.zeros(3), 0, [2, 0, 2], [1.0, 2.0, 4.0], alpha=10)
    array([20.,  0., 50.])
    """
    lifted, chosen = _slices(x, dim, index)
    shape = _source_shape(chosen, source)
    if not (isinstance(alpha, int | float) and alpha == 1):
        like = describe_array(x, "x")
        factor = filled(like, (), _scalar(alpha, "alpha"))
        source = core.accumulate(filled(like, shape, source), ..., factor, "mul")
    core.accumulate(lifted, chosen.slices(), source)
    return x


@traceable
def index_add(
    x: Array, dim: int, index: IndexLike, source: ArrayLike, *, alpha: ArrayLike = 1
) -> Array:
    """`index_add_` on a copy of `x`.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index_add(np.zeros(3), 0, [2, 0, 2], [1.0, 2.0, 4.0], alpha=10)
    array([20.,  0., 50.])
    """
    return index_add_(copied(x, dim, index, source), dim, index, source, alpha=alpha)


@traceable
def index_copy_(x: Array, dim: int, index: IndexLike, source: ArrayLike) -> Array:
    """Assign slices along one axis. The last duplicate wins.

    Parameters
    ----------
    x : array
        Changed in place.
    dim : int
    index : array_like of int
        1-d. A 0-d index counts as one of length one.
    source : array_like
        The shape of `x`, with the length of `index` on axis `dim`; or a scalar.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index_copy_(np.zeros(3), 0, [2, 0], [1.0, 2.0])
    array([2., 0., 1.])
    """
    lifted, chosen = _slices(x, dim, index)
    _source_shape(chosen, source)
    core.setitem(lifted, chosen.slices(), source)
    return x


@traceable
def index_copy(x: Array, dim: int, index: IndexLike, source: ArrayLike) -> Array:
    """`index_copy_` on a copy of `x`.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index_copy(np.zeros(3), 0, [2, 0], [1.0, 2.0])
    array([2., 0., 1.])
    """
    return index_copy_(copied(x, dim, index, source), dim, index, source)


@traceable
def index_fill_(x: Array, dim: int, index: IndexLike, value: ArrayLike) -> Array:
    """Fill slices along one axis.

    Parameters
    ----------
    x : array
        Changed in place.
    dim : int
    index : array_like of int
        1-d. A 0-d index counts as one of length one.
    value : scalar or 0-d array

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index_fill_(np.zeros((2, 3), int), 1, [0, 2], 7)
    array([[7, 0, 7],
           [7, 0, 7]])
    """
    return index_copy_(x, dim, index, _scalar(value, "value"))


@traceable
def index_fill(x: Array, dim: int, index: IndexLike, value: ArrayLike) -> Array:
    """`index_fill_` on a copy of `x`.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index_fill(np.zeros((2, 3), int), 1, [0, 2], 7)
    array([[7, 0, 7],
           [7, 0, 7]])
    """
    return index_fill_(copied(x, dim, index, value), dim, index, value)


@traceable
def gather(x: Array, dim: int, index: IndexLike) -> Array:
    """Pick from each line along an axis: ``result[i, j] = x[i, index[i, j]]`` for ``dim=1``.

    Parameters
    ----------
    x : array
    dim : int
    index : array_like of int
        With as many dimensions as `x`, and no longer than `x` on any axis but `dim`.

    Returns
    -------
    array
        A copy, in the shape of `index`.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.gather(np.arange(6).reshape(2, 3), 1, [[2, 2], [1, 0]])
    array([[2, 2],
           [4, 3]])
    """
    lifted, selection, _ = _elements(x, dim, index)
    return core.getitem(lifted, selection)


@traceable
def scatter_(
    x: Array,
    dim: int,
    index: IndexLike,
    src: ArrayLike = None,
    *,
    value: ArrayLike = None,
    reduce: Literal["add", "multiply"] | None = None,
) -> Array:
    """Write into each line along an axis: ``x[i, index[i, j]] = src[i, j]`` for ``dim=1``.

    Parameters
    ----------
    x : array
        Changed in place.
    dim : int
    index : array_like of int
        With as many dimensions as `x`, and no longer than `x` on any axis but `dim`.
    src : array_like or scalar
        At least as long as `index` on every axis. What lies beyond is not used.
    value : scalar
        In place of `src`.
    reduce : {None, "add", "multiply"}
        How to combine with what is there. With `None`, the last duplicate wins.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.scatter_(np.zeros((2, 3), int), 1, [[2], [0]], value=1)
    array([[0, 0, 1],
           [1, 0, 0]])
    """
    if (src is None) == (value is None):
        raise TypeError("scatter takes exactly one of src and value")
    if reduce not in (None, *_REDUCE):
        raise ValueError(f"reduce must be None, 'add' or 'multiply'; got {reduce!r}")
    lifted, selection, shape = _elements(x, dim, index)
    src = _corner(src, shape) if value is None else _scalar(value, "value")
    if reduce is None:
        core.setitem(lifted, selection, src)
        return x
    if np.isscalar(src):  # torch casts it first, where `accumulate` would promote
        src = filled(describe_array(x, "x"), (), src)
    core.accumulate(lifted, selection, src, _REDUCE[reduce])
    return x


@traceable
def scatter(
    x: Array,
    dim: int,
    index: IndexLike,
    src: ArrayLike = None,
    *,
    value: ArrayLike = None,
    reduce: Literal["add", "multiply"] | None = None,
) -> Array:
    """`scatter_` on a copy of `x`.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.scatter(np.zeros((2, 3), int), 1, [[2], [0]], value=1)
    array([[0, 0, 1],
           [1, 0, 0]])
    """
    return scatter_(copied(x, dim, index, src), dim, index, src, value=value, reduce=reduce)


@traceable
def scatter_add_(x: Array, dim: int, index: IndexLike, src: ArrayLike) -> Array:
    """Add into each line along an axis: ``x[i, index[i, j]] += src[i, j]`` for ``dim=1``.

    Parameters
    ----------
    x : array
        Changed in place.
    dim : int
    index : array_like of int
        With as many dimensions as `x`, and no longer than `x` on any axis but `dim`.
    src : array_like or scalar
        At least as long as `index` on every axis. What lies beyond is not used.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.scatter_add_(np.zeros((1, 3)), 1, [[2, 0, 2]], [[1.0, 2.0, 4.0]])
    array([[2., 0., 5.]])
    """
    return scatter_(x, dim, index, src, reduce="add")


@traceable
def scatter_add(x: Array, dim: int, index: IndexLike, src: ArrayLike) -> Array:
    """`scatter_add_` on a copy of `x`.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.scatter_add(np.zeros((1, 3)), 1, [[2, 0, 2]], [[1.0, 2.0, 4.0]])
    array([[2., 0., 5.]])
    """
    return scatter_add_(copied(x, dim, index, src), dim, index, src)


@traceable
def masked_select(x: Array, mask: IndexLike) -> Array:
    """The elements where a mask is true, in C order.

    Parameters
    ----------
    x : array
    mask : array_like of bool
        It and `x` broadcast against each other.

    Returns
    -------
    array
        A 1-d copy.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.masked_select(np.arange(6).reshape(2, 3), [True, False, True])
    array([0, 2, 3, 5])
    """
    x, mask = _broadcast_together(x, mask, copy=False)
    return core.getitem(x, _masked(x, mask))


@traceable
def masked_fill_(x: Array, mask: IndexLike, value: ArrayLike) -> Array:
    """Fill the elements where a mask is true.

    Parameters
    ----------
    x : array
        Changed in place.
    mask : array_like of bool
        Broadcast to the shape of `x`.
    value : scalar or 0-d array

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.masked_fill_(np.ones((2, 2)), [False, True], -np.inf)
    array([[  1., -inf],
           [  1., -inf]])
    """
    return core.setitem(x, _masked(x, mask), _scalar(value, "value"))


@traceable
def masked_fill(x: Array, mask: IndexLike, value: ArrayLike) -> Array:
    """`masked_fill_` on a copy of `x`. `x` and the mask broadcast against each other.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.masked_fill(np.ones((2, 2)), [False, True], -np.inf)
    array([[  1., -inf],
           [  1., -inf]])
    """
    return masked_fill_(*_broadcast_together(x, mask, copy=True), value)


@traceable
def masked_scatter_(x: Array, mask: IndexLike, source: ArrayLike) -> Array:
    """Assign the first elements of `source`, in C order, to the places where a mask is true.

    Parameters
    ----------
    x : array
        Changed in place.
    mask : array_like of bool
        Broadcast to the shape of `x`.
    source : array_like
        Of any shape, with at least as many elements as the mask selects.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.masked_scatter_(np.zeros(3, int), [True, False, True], [[5, 6], [7, 8]])
    array([5, 0, 6])
    """
    selection, destination = _masked(x, mask), describe_array(x, "x")
    (needed,) = Target(destination, as_index(selection, destination.shape, None)).shape
    source, shape = _as_array(source)
    if math.prod(shape) < needed:
        raise ValueError(f"the mask selects {needed} elements, but source has {math.prod(shape)}")
    return core.setitem(x, selection, core.getitem(flattened(source), slice(needed)))


@traceable
def masked_scatter(x: Array, mask: IndexLike, source: ArrayLike) -> Array:
    """`masked_scatter_` on a copy of `x`. `x` and the mask broadcast against each other.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.masked_scatter(np.zeros(3, int), [True, False, True], [[5, 6], [7, 8]])
    array([5, 0, 6])
    """
    return masked_scatter_(*_broadcast_together(x, mask, copy=True), source)


def _optional_indices(indices: IndexLike) -> Any:
    if type(indices) is Selection:
        return indices
    if not isinstance(indices, list | tuple):
        raise TypeError(f"indices must be a list of arrays or None, not {type(indices).__name__}")
    return tuple([slice(None) if item is None else item for item in indices])


def _on_axis(x: AnyArray, dim: int, index: IndexLike) -> tuple[Any, AxisIndex]:
    """Torch gives a 0-d array one axis, so this gives a view that has it."""
    source = describe_array(x, "x")
    if not source.shape:
        return _on_axis(core.getitem(x, None), dim, index)
    return x, AxisIndex(source, dim, index)


def _slices(x: AnyArray, dim: int, index: IndexLike) -> tuple[Any, AxisIndex]:
    x, chosen = _on_axis(x, dim, index)
    chosen.check_at_most_1d()
    chosen.ensure_1d()
    return x, chosen


def _elements(x: AnyArray, dim: int, index: IndexLike) -> tuple[Any, Any, Ints]:
    """The array to index, the selection, and the shape of both the selection and the index."""
    x, chosen = _on_axis(x, dim, index)
    shape = chosen.array.shape
    if len(chosen.shape) == 1 and not shape:
        return x, chosen.slices(), shape
    if 0 in shape and len(shape) != len(chosen.shape):
        # Torch takes an empty index of any rank. This one selects nothing, in that shape.
        return x, (np.empty(shape, np.intp),) * len(chosen.shape), shape
    selection = chosen.elements(shape)
    for axis, (extent, size) in enumerate(zip(shape, chosen.shape, strict=True)):
        if extent > size and axis != chosen.axis and 0 not in shape:
            raise ValueError(
                f"the index, of shape {shape}, is longer on axis {axis} than x, "
                f"of shape {chosen.shape}"
            )
    return x, selection, shape


def _masked(x: AnyArray, mask: IndexLike) -> Selection:
    source = describe_array(x, "x")
    return broadcast_mask(source.shape, mask_array(mask, source))


def _broadcast_together(x: AnyArray, mask: IndexLike, copy: bool) -> tuple[Any, Buffer]:
    source = describe_array(x, "x")
    array = mask_array(mask, source)
    shape = common_shape(source.shape, array.shape)
    return filled(source, shape, x) if copy or shape != source.shape else x, array


def _as_array(value: ArrayLike) -> tuple[Any, Ints]:
    buffer = describe(value)
    return (value, buffer.shape) if buffer else _as_array(np.asarray(value))


def _scalar(value: ArrayLike, role: str) -> Any:
    if shape := _as_array(value)[1]:
        raise ValueError(f"{role} must be a scalar or a 0-d array, got shape {shape}")
    return value


def _source_shape(chosen: AxisIndex, source: ArrayLike) -> Ints:
    """Check that `source` holds one slice for each entry of the index."""
    shape, axis = _as_array(source)[1], chosen.axis
    expected = chosen.shape[:axis] + chosen.array.shape + chosen.shape[axis + 1 :]
    if shape not in (expected, ()):
        raise ValueError(f"source has shape {shape}, but the index selects shape {expected}")
    return shape


def _corner(src: ArrayLike, shape: Ints) -> Any:
    """The leading part of `src` that has the shape of the index."""
    array, own = _as_array(src)
    if own in (shape, ()):
        return src
    if len(own) == 1 and own[0] and not shape:
        return core.getitem(array, 0)
    if len(own) == len(shape) and all(n >= m for n, m in zip(own, shape, strict=True)):
        return core.getitem(array, tuple(map(slice, shape)))
    if 0 in shape:  # nothing is written, and torch does not look at src
        return 0
    raise ValueError(f"src, of shape {own}, does not cover the index, of shape {shape}")
