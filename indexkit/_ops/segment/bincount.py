"""`np.bincount`, as a segment reduction."""

import operator
from typing import SupportsIndex

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import AnyArray, ArrayLike, Buffer
from ..._arrays.dtypes import NUMBERS, name_of
from ..._arrays.libraries import describe
from ..._lowering.bounds import as_bounds
from ..._lowering.ops import COUNT, SUM
from ..._lowering.values import assigned_value
from ..index import index_of
from ..move import copy_of
from ..small import segments as small
from ..target import on_device_of
from .arguments import largest
from .edges import Edges, Rows
from .reduce import reduce_segments
from .terms import INT64, Recipe, Terms

_DOUBLE = np.dtype(np.float64)


def count_bins(x: ArrayLike, weights: ArrayLike, minlength: SupportsIndex) -> AnyArray:
    if (result := small.bincount(x, weights, minlength)) is not None:
        return result
    ids = describe(x)
    if ids is None:
        array = np.asarray(x)
        if array.dtype.kind in "iu" and hasattr(x, "dtype"):  # such as a column of pandas
            return count_bins(array, weights, minlength)
        # Reading a list takes longer than counting it, and NumPy has rules of its own for one.
        if array.dtype.itemsize >= INT64.itemsize and np.any(array == small.FATAL_BIN):
            raise ValueError(f"the result is too large: {small.FATAL_BIN + 1} bins")
        return np.bincount(array if array.dtype.kind == "i" else x, weights, minlength)
    if len(ids.shape) != 1:
        raise ValueError(f"x must have one axis, got shape {ids.shape}")
    if ids.dtype.kind not in "biu":
        raise TypeError(f"x must hold integers, got dtype {name_of(ids.dtype)}")
    if ids.dtype.kind == "b":
        ids = copy_of(ids, np.dtype(np.uint8))
    if (least := operator.index(minlength)) < 0:
        raise ValueError(f"minlength must not be negative, got {least}")
    if least >= 2**63:
        raise OverflowError(f"minlength is too large: {least}")
    # NumPy looks at no weights for an empty x, and then gives integers.
    values, recipe = ids, Recipe(COUNT, INT64)
    if weights is not None and ids.shape[0]:
        values, recipe = _weights(weights, ids), Recipe(SUM, _DOUBLE)
    size = max(least, largest(ids) + 1)
    if size * INT64.itemsize >= 2**63:
        raise ValueError(f"the result is too large: {size} bins")
    out = ids.empty((size,), recipe.compute)
    edges = Edges(Rows(index_of(ids, as_bounds("raise", False)), size), None)
    try:
        reduce_segments(Terms(values, None), edges, recipe, out, assigned_value(0, out.dtype))
    except IndexError:
        raise ValueError("x must have no negative elements") from None
    return out.owner


def _weights(weights: ArrayLike, ids: Buffer) -> Buffer:
    buffer = describe(weights) or host.describe(np.asarray(weights, _DOUBLE))
    if buffer.shape != ids.shape:
        raise ValueError(f"weights has shape {buffer.shape}, but x has shape {ids.shape}")
    if name_of(buffer.dtype) not in NUMBERS or buffer.dtype.kind == "c":
        raise TypeError(
            f"weights of dtype {name_of(buffer.dtype)} cannot be cast to float64 safely"
        )
    return on_device_of(ids, buffer, "weights")
