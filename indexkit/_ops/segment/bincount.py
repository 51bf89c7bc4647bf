"""`np.bincount`, as a segment reduction."""

import operator
from typing import SupportsIndex

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import AnyArray, ArrayLike, Buffer
from ..._arrays.dtypes import NUMBERS, name_of
from ..._arrays.libraries import describe
from ..._arrays.plain import as_array, as_plain, only_numbers
from ..._frontend.segments import DOUBLE, INT64
from ..._lowering.bounds import as_bounds
from ..._lowering.values import assigned_value
from ..._numerics.folds import Source, Use, forward
from ..._numerics.number import Number
from ..._numerics.reductions import COUNT, SUM
from ..index import index_of
from ..move import copy_of
from ..small import limits
from ..target import on_device_of
from .arguments import largest
from .edges import Edges, Rows
from .walk import walk

# `np.bincount` overflows as it adds one to this, and then writes outside its result.
_FATAL_BIN = 2**63 - 1


def count_bins(x: ArrayLike, weights: ArrayLike, minlength: SupportsIndex) -> AnyArray:
    if (result := _small(x, weights, minlength)) is not None:
        return result
    ids = describe(only_numbers(x, "x"))
    if ids is None:
        array = as_array(x, "x")
        if array.dtype.kind in "iu" and hasattr(x, "dtype"):  # such as a column of pandas
            return count_bins(array, weights, minlength)
        # Reading a list takes longer than counting it, and NumPy has rules of its own for one.
        if array.dtype.itemsize >= INT64.itemsize and np.any(array == _FATAL_BIN):
            raise ValueError(f"the result is too large: {_FATAL_BIN + 1} bins")
        return np.bincount(
            array if array.dtype.kind == "i" else x, as_plain(weights, "weights"), minlength
        )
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
    terms = (_weights(weights, ids),) if weights is not None and ids.shape[0] else ()
    row, dtype = (SUM, DOUBLE) if terms else (COUNT, INT64)
    size = max(least, largest(ids) + 1)
    if size * INT64.itemsize >= 2**63:
        raise ValueError(f"the result is too large: {size} bins")
    out, number = ids.empty((size,), dtype), Number.of(dtype)
    fold = forward(
        Source(Number.of(terms[0].dtype) if terms else number), (Use(row, number, number),), False
    )
    edges = Edges(Rows(index_of(ids, as_bounds("raise", False)), size), None)
    try:
        walk(fold, edges, (), terms, (), (out,), (assigned_value(0, dtype),), in_one_block=True)
    except IndexError:
        raise ValueError("x must have no negative elements") from None
    return out.owner


def _small(x: ArrayLike, weights: ArrayLike, minlength: SupportsIndex) -> np.ndarray | None:
    if not (limits.enabled and type(x) is np.ndarray and type(minlength) is int):
        return None
    if x.dtype.kind != "i" or not 0 < x.size * limits.UPDATE <= limits.BUDGET:
        return None
    if weights is not None and (type(weights) is not np.ndarray or weights.shape != x.shape):
        return None
    try:
        # NumPy finds the range of x first, and then trusts it.
        x = x.copy()
        return None if x.item(x.argmax()) == _FATAL_BIN else np.bincount(x, weights, minlength)
    except limits.REFUSALS:
        return None


def _weights(weights: ArrayLike, ids: Buffer) -> Buffer:
    buffer = describe(only_numbers(weights, "weights"))
    buffer = buffer or host.describe(np.asarray(as_plain(weights, "weights"), DOUBLE))
    if buffer.shape != ids.shape:
        raise ValueError(f"weights has shape {buffer.shape}, but x has shape {ids.shape}")
    if name_of(buffer.dtype) not in NUMBERS or buffer.dtype.kind == "c":
        raise TypeError(
            f"weights of dtype {name_of(buffer.dtype)} cannot be cast to float64 safely"
        )
    return on_device_of(ids, buffer, "weights")
