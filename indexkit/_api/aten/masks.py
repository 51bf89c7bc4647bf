"""The elements where a mask is true."""

import math
from typing import Any

import numpy as np

from ..._arrays.buffer import AnyArray, ArrayLike, IndexLike
from ..._arrays.libraries import describe_array
from ..._ops.hooks import has_hook
from ..._ops.index import as_index
from ..._ops.target import Target
from ..._torch.tracking import is_watched, traceable
from .. import core
from ..copies import filled, flattened, part_of
from ..indices import masked
from ..torch_layer import torch_layer
from ..typing import Array
from .arguments import as_array, scalar, shape_of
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
    return core.getitem(*_broadcast(x, mask))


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
    index, destination = _masked(x, mask), describe_array(x, "x")
    source = as_array(source, x, assigns=True)
    if is_watched(x, index):
        return core.setitem(x, ..., torch_layer().writes.scattered(x, index, source))
    (needed,) = Target(destination, as_index(index, destination.shape, None)).shape
    if (given := math.prod(shape_of(source))) < needed:
        raise ValueError(f"the mask selects {needed} elements, but source has {given}")
    return core.setitem(x, index, part_of(flattened(source), slice(needed)))


def _masked(x: AnyArray, mask: IndexLike) -> IndexLike:
    """The mask as an index for `x`, which cannot grow."""
    shape, index = masked(source := describe_array(x, "x"), mask)
    if shape != source.shape:
        raise ValueError(f"the mask does not broadcast to shape {source.shape}, but to {shape}")
    return index


def _broadcast(x: AnyArray, mask: IndexLike) -> tuple[Any, IndexLike]:
    """`x`, grown to fit the mask, and the mask as an index for it."""
    shape, index = masked(source := describe_array(x, "x"), mask)
    if shape != source.shape:
        x = np.broadcast_to(x, shape, subok=True) if has_hook(x) else filled(source, shape, x)
    return x, index


def _broadcast_copy(x: AnyArray, mask: IndexLike, *args: Any, **kwargs: Any) -> Any:
    return copy_for(_broadcast(x, mask)[0], mask, *args, **kwargs)


_NOTE = " `x` and the mask broadcast against each other."
masked_fill = copying(masked_fill_, _broadcast_copy, _NOTE)
masked_scatter = copying(masked_scatter_, _broadcast_copy, _NOTE)
