"""One element from each line along an axis."""

from typing import Any, Literal

import numpy as np

from ..._arrays.buffer import AnyArray, ArrayLike, IndexLike, Ints
from ..._arrays.libraries import describe_array
from ..._lowering.ops import ADD, SCATTER
from ..._torch.extents import are_equal, is_met
from ..._torch.tracking import traceable
from .. import core, spellings
from ..copies import filled, flattened, part_of, written_through
from ..small import routes
from ..typing import Array
from .arguments import as_array, is_empty, on_axis, scalar, shape_of, wrapped
from .reducing import Reduce, reduce_into
from .twins import copying

_REDUCE: dict[str, Reduce] = {"add": "sum", "multiply": "prod"}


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
    if (result := routes[type(x)].gather(x, dim, index, False)) is not None:
        return result
    lifted, selection, _ = _elements(x, dim, index)
    return core.getitem(lifted, selection)


@traceable
def take_along_dim(x: Array, indices: IndexLike, dim: int | None = None) -> Array:
    """Pick from each line along an axis, where `x` and the indices broadcast off that axis.

    Parameters
    ----------
    x : array
    indices : array_like of int
        With as many dimensions as `x`.
    dim : int, optional
        By default both are flattened in C order, and a negative entry is refused.

    Returns
    -------
    array
        A copy.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.take_along_dim(np.arange(6).reshape(2, 3), [[2, 0]], 1)
    array([[2, 0],
           [5, 3]])
    """
    if dim is None:
        flat, chosen = on_axis(flattened(x), 0, indices)
        return flattened(core.getitem(flat, chosen.slices()))
    if not describe_array(x, "x").shape:
        return gather(x, dim, indices)
    return spellings.take_along_axis(x, indices, dim)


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
        How to combine with what is there. With `None`, the last duplicate wins. Half types sum
        in float32.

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
    if value is not None:
        src = value if type(value) in (int, float) else scalar(value, "value", x)
    if reduce is None and routes[type(x)].scatter(x, dim, index, src, SCATTER, False):
        return x
    lifted, selection, shape = _elements(written_through(x), dim, index)
    src = _corner(wrapped(src, x), shape, x, reduce is None)
    if reduce is None:
        core.setitem(lifted, selection, src)
        return x
    if np.isscalar(src):  # torch casts it first, where `accumulate` would promote
        src = filled(describe_array(x, "x"), (), src)
    reduce_into(lifted, selection, src, _REDUCE[reduce], include_self=True)
    return x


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
    if routes[type(x)].scatter(x, dim, index, src, ADD, False):
        return x
    return scatter_(x, dim, index, src, reduce="add")


@traceable
def scatter_reduce_(
    x: Array,
    dim: int,
    index: IndexLike,
    src: ArrayLike,
    reduce: Reduce,
    *,
    include_self: bool = True,
) -> Array:
    """Reduce into each line along an axis: ``src[i, j]`` into ``x[i, index[i, j]]`` for ``dim=1``.

    Parameters
    ----------
    x : array
        Changed in place.
    dim : int
    index : array_like of int
        With as many dimensions as `x`, and no longer than `x` on any axis but `dim`.
    src : array_like or scalar
        At least as long as `index` on every axis. What lies beyond is not used.
    reduce : {"sum", "prod", "mean", "amax", "amin"}
        A mean of integers rounds down.
    include_self : bool
        Whether what `x` holds takes part. An element that is not named keeps it either way.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.scatter_reduce_(np.full(3, 3), 0, [2, 0, 2], [1, 2, 4], "amax")
    array([3, 3, 4])
    """
    lifted, selection, shape = _elements(written_through(x), dim, index)
    reduce_into(lifted, selection, _corner(src, shape, x, assigns=False), reduce, include_self)
    return x


scatter = copying(scatter_)
scatter_add = copying(scatter_add_)
scatter_reduce = copying(scatter_reduce_)


def _elements(x: AnyArray, dim: int, index: IndexLike) -> tuple[Any, Any, Ints]:
    """The array to index, the selection, and the shape of both the selection and the index."""
    x, chosen = on_axis(x, dim, index)
    shape = chosen.array.shape
    if len(chosen.shape) == 1 and not shape:
        return x, chosen.slices(), shape
    empty = is_empty(shape)
    if empty and len(shape) != len(chosen.shape):
        # Torch takes an empty index of any rank. This one selects nothing, in that shape.
        return x, (np.empty(shape, np.intp),) * len(chosen.shape), shape
    selection = chosen.elements(shape)
    for axis, (extent, size) in enumerate(zip(shape, chosen.shape, strict=True)):
        if not (axis == chosen.axis or empty or is_met(extent <= size)):
            raise ValueError(
                f"the index, of shape {shape}, is longer on axis {axis} than x, "
                f"of shape {chosen.shape}"
            )
    return x, selection, shape


def _corner(src: ArrayLike, shape: Ints, x: AnyArray, assigns: bool) -> Any:
    """The leading part of `src` that has the shape of the index."""
    own = shape_of(src)
    if not own or are_equal(own, shape):
        return src
    array = as_array(src, x, assigns)
    if len(own) == 1 and not shape and own[0]:
        return part_of(array, 0)
    if len(own) == len(shape) and all(is_met(n >= m) for n, m in zip(own, shape, strict=True)):
        return part_of(array, tuple(map(slice, shape)))
    if is_empty(shape):  # nothing is written, and torch does not look at src
        return 0
    raise ValueError(f"src, of shape {own}, does not cover the index, of shape {shape}")
