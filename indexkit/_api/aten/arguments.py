"""Arguments, as torch reads them."""

from typing import Any

import numpy as np

from ..._arrays.buffer import AnyArray, ArrayLike, IndexLike, Ints
from ..._arrays.dtypes import HALVES, name_of, widened
from ..._arrays.libraries import describe, describe_array
from ..._arrays.plain import as_plain
from ..._lowering.bounds import as_bounds
from ..._lowering.values import assigned_value
from ..._ops.hooks import has_hook, listed_for_hook
from ..._ops.index import Selection
from ..._torch.extents import holds
from ..copies import part_of
from ..indices import AxisIndex


def on_axis(x: AnyArray, dim: int, index: IndexLike, wrap: bool = False) -> tuple[Any, AxisIndex]:
    """Torch gives a 0-d array one axis, so this gives a view that has it.

    Most of its operators refuse a negative entry. Those that count it from the end ask to `wrap`.
    """
    source = describe_array(x, "x")
    if not source.shape:
        return on_axis(part_of(x, None), dim, index, wrap)
    if type(index) is not Selection:
        return x, AxisIndex(source, dim, index, as_bounds("raise", wrap))
    if index._wraps and not wrap:
        raise IndexError("this Selection has a negative entry, which torch refuses in this call")
    return x, AxisIndex(source, dim, index)


def as_array(value: ArrayLike, x: AnyArray, assigns: bool) -> Any:
    """A list that is assigned is checked into the dtype of `x`. One that is added keeps its own."""
    if describe(value):
        return value
    dtype = describe_array(x, "x").dtype
    if assigns and has_hook(x):
        return listed_for_hook(value, dtype)
    if assigns:
        return assigned_value(value, dtype).owner
    return np.asarray(as_plain(value, "the value", dtype))


def shape_of(value: ArrayLike) -> Ints:
    return (describe(value) or np.asarray(as_plain(value, "the value"))).shape


def is_empty(shape: Ints) -> bool:
    return any(holds(n == 0) for n in shape)


def scalar(value: ArrayLike, role: str, x: AnyArray) -> Any:
    """A number or a 0-d array."""
    if shape := shape_of(value):
        raise ValueError(f"{role} must be a scalar or a 0-d array, got shape {shape}")
    return wrapped(value, x)


def wrapped(value: ArrayLike, x: AnyArray) -> Any:
    """As in torch, a negative integer wraps into an unsigned `x`."""
    is_integer = hasattr(value, "__index__") and not hasattr(value, "dtype")  # it may be a symbol
    if is_integer and (dtype := describe_array(x, "x").dtype).kind == "u" and value < 0:
        modulus = 256**dtype.itemsize
        return value + modulus if value > -modulus else value
    return value


def sum_dtype(x: AnyArray) -> np.dtype | None:
    """The `acc_dtype` of a sum into `x`. In its own dtype, a sum of halves would stall."""
    dtype = describe_array(x, "x").dtype
    return widened(dtype) if name_of(dtype) in HALVES else None
