"""The elements where a mask is true."""

import math
from typing import Any

import numpy as np

from ..._arrays.buffer import AnyArray, ArrayLike, Buffer, IndexLike, Ints
from ..._arrays.libraries import describe_array
from ..._ops.hooks import has_hook
from ..._ops.index import Selection, as_index
from ..._ops.target import Target
from ..._torch.extents import are_equal
from ..._torch.tracking import is_watched, traceable
from .. import core
from ..copies import filled, flattened, part_of
from ..indices import broadcast_mask, common_shape, mask_array
from ..small import routes
from ..typing import Array
from .arguments import as_array, scalar
from .twins import copy_for, copying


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
    if _is_whole_mask(x, mask) and (result := routes[type(x)].read(x, mask)) is not None:
        return result
    source = describe_array(x, "x")
    array = mask_array(mask, source)
    if (shape := _common_shape(source, array)) != source.shape:
        x = _broadcast(x, source, shape)
    return core.getitem(x, broadcast_mask(shape, array))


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
    if (
        type(value) in (int, float)
        and _is_whole_mask(x, mask)
        and routes[type(x)].assign(x, mask, value)
    ):
        return x
    return core.setitem(x, _masked(x, mask), scalar(value, "value", x))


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
    source, shape = as_array(source, x)
    if is_watched(x, selection):
        from ..._torch.masks import scattered

        return core.setitem(x, ..., scattered(x, selection, source))
    (needed,) = Target(destination, as_index(selection, destination.shape, None)).shape
    if math.prod(shape) < needed:
        raise ValueError(f"the mask selects {needed} elements, but source has {math.prod(shape)}")
    return core.setitem(x, selection, part_of(flattened(source), slice(needed)))


def _is_whole_mask(x: AnyArray, mask: IndexLike) -> bool:
    """Whether `x[mask]` means the same. A watched tensor's shape must not be looked at."""
    if type(mask) is not type(x) or is_watched(x) or not hasattr(mask, "dtype"):
        return False
    return mask.shape == x.shape and (
        mask.dtype.kind == "b" if type(x) is np.ndarray else str(mask.dtype) == "torch.bool"
    )


def _masked(x: AnyArray, mask: IndexLike) -> Selection:
    source = describe_array(x, "x")
    return broadcast_mask(source.shape, mask_array(mask, source))


def _common_shape(x: Buffer, mask: Buffer) -> Ints:
    return x.shape if are_equal(x.shape, mask.shape) else common_shape(x.shape, mask.shape)


def _broadcast(x: Any, source: Buffer, shape: Ints) -> Any:
    return np.broadcast_to(x, shape, subok=True) if has_hook(x) else filled(source, shape, x)


def _broadcast_copy(x: AnyArray, mask: IndexLike, *args: Any, **kwargs: Any) -> Any:
    source = describe_array(x, "x")
    shape = _common_shape(source, mask_array(mask, source))
    if shape != source.shape:
        x = _broadcast(x, source, shape)
    return copy_for(x, mask, *args, **kwargs)


_NOTE = " `x` and the mask broadcast against each other."
masked_fill = copying(masked_fill_, _broadcast_copy, _NOTE)
masked_scatter = copying(masked_scatter_, _broadcast_copy, _NOTE)
