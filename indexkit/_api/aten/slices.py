"""Whole slices along one axis."""

from typing import Any

from ..._arrays.buffer import AnyArray, ArrayLike, IndexLike, Ints
from ..._arrays.libraries import describe_array
from ..._lowering.ops import ADD, SCATTER
from ..._ops.hooks import has_hook
from ..._torch.extents import are_equal, is_met
from ..._torch.tracking import traceable
from .. import core
from ..copies import filled, written_through
from ..indices import AxisIndex
from ..small import ONLY_1D, routes
from ..typing import Array
from .arguments import on_axis, scalar, shape_of, sum_dtype
from .reducing import Reduce, reduce_into
from .twins import copying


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
    if (
        dim is not None
        and (result := routes[type(x)].take(x, dim, index, ONLY_1D, "raise", False)) is not None
    ):
        return result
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
    """Add slices along one axis. Duplicates sum, in order. Half types sum in float32.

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
        Multiplies `source` first, in the dtype of the sum.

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
    if type(alpha) is int and alpha == 1 and routes[type(x)].put(x, dim, index, source, ADD):
        return x
    lifted, chosen = _slices(written_through(x), dim, index)
    shape, wide = _source_shape(chosen, source), sum_dtype(x)
    if not (isinstance(alpha, int | float) and alpha == 1):
        like = describe_array(x, "x")
        factor = filled(like, (), scalar(alpha, "alpha", x), wide)
        if has_hook(x) and has_hook(source):
            source = source * factor
        else:
            source = core.accumulate(filled(like, shape, source, wide), ..., factor, "mul")
    core.accumulate(lifted, chosen.slices(), source, acc_dtype=wide)
    return x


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
    if routes[type(x)].put(x, dim, index, source, SCATTER):
        return x
    lifted, chosen = _slices(written_through(x), dim, index)
    _source_shape(chosen, source)
    core.setitem(lifted, chosen.slices(), source)
    return x


@traceable
def index_fill_(x: Array, dim: int, index: IndexLike, value: ArrayLike) -> Array:
    """Fill slices along one axis.

    Parameters
    ----------
    x : array
        Changed in place.
    dim : int
    index : array_like of int
        1-d. A 0-d index counts as one of length one. Negative entries count from the end.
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
    if type(value) in (int, float) and routes[type(x)].put(x, dim, index, value, SCATTER):
        return x
    lifted, chosen = _slices(written_through(x), dim, index, wrap=True)
    core.setitem(lifted, chosen.slices(), scalar(value, "value", x))
    return x


@traceable
def index_reduce_(
    x: Array,
    dim: int,
    index: IndexLike,
    source: ArrayLike,
    reduce: Reduce,
    *,
    include_self: bool = True,
) -> Array:
    """Reduce slices into those of `x` along one axis.

    Parameters
    ----------
    x : array
        Changed in place.
    dim : int
    index : array_like of int
        1-d. A 0-d index counts as one of length one.
    source : array_like
        The shape of `x`, with the length of `index` on axis `dim`; or a scalar.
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
    >>> aten.index_reduce_(np.ones(3), 0, [2, 0, 2], [1.0, 2.0, 4.0], "mean", include_self=False)
    array([2. , 1. , 2.5])
    """
    lifted, chosen = _slices(written_through(x), dim, index)
    _source_shape(chosen, source)
    reduce_into(lifted, chosen.slices(), source, reduce, include_self, chosen.axis)
    return x


index_add = copying(index_add_)
index_copy = copying(index_copy_)
index_fill = copying(index_fill_)
index_reduce = copying(index_reduce_)


def _slices(x: AnyArray, dim: int, index: IndexLike, wrap: bool = False) -> tuple[Any, AxisIndex]:
    x, chosen = on_axis(x, dim, index, wrap)
    chosen.check_at_most_1d()
    chosen.ensure_1d()
    return x, chosen


def _source_shape(chosen: AxisIndex, source: ArrayLike) -> Ints:
    """Check that `source` holds one slice for each entry of the index."""
    shape, axis = shape_of(source), chosen.axis
    expected = chosen.shape[:axis] + chosen.array.shape + chosen.shape[axis + 1 :]
    if shape and not are_equal(shape, expected, is_met):
        raise ValueError(f"source has shape {shape}, but the index selects shape {expected}")
    return shape
