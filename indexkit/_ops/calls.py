"""The core calls on users' own arrays: describe them, run the operation, hand back an array."""

from typing import Any

import numpy as np

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._arrays.dtypes import as_dtype, check_arithmetic
from .._arrays.libraries import describe_array, describe_out
from .._lowering.ops import Op
from .._lowering.values import assigned_value, compute_dtype, operand_value, plain_value
from .index import as_index
from .move import read, read_into, view, write
from .target import Target
from .update import update, update_wide


def get(
    x: AnyArray, index: IndexLike, out: AnyArray, fill_value: ArrayLike, mode: str, wrap: bool
) -> Any:
    source = describe_array(x, "x")
    target = Target(source, as_index(index, source.shape, source.device, mode, wrap))
    if out is not None:
        destination = describe_out(out)
        read_into(target, destination, fill_value)
        destination.library.mark_written(out, destination)
        return out
    if target.region.resolved.is_view and (shared := view(target, x)) is not None:
        return shared
    return read(target, fill_value).owner


def put(
    x: AnyArray,
    index: IndexLike,
    value: ArrayLike,
    op: Op,
    ordered: bool,
    acc_dtype: Any,
    mode: str,
    wrap: bool,
) -> Any:
    destination = describe_array(x, "x")
    destination.library.check_writable(destination.owner)
    dtype = destination.dtype
    target = Target(destination, as_index(index, destination.shape, destination.device, mode, wrap))
    if not op.combine:
        write(target, assigned_value(value, dtype), not ordered)
    else:
        check_arithmetic(dtype, "x")
        if type(value) in (int, float) and ("f" not in op.kinds or dtype.kind not in op.kinds):
            value = _in_own_kind(value, dtype)
        if acc_dtype is None:
            update(target, operand_value(value, dtype), op, not ordered)
        else:
            wide = as_dtype(acc_dtype)
            check_arithmetic(wide, "acc_dtype")
            compute_dtype(op, wide, wide)  # refuses a kind that the op lacks
            value, _ = plain_value(value, dtype)  # `wide` may hold a null that x cannot
            update_wide(target, operand_value(value, wide), op, wide, not ordered)
    destination.library.mark_written(x, destination)
    return x


def _in_own_kind(number: float, dtype: np.dtype) -> ArrayLike:
    """For an op that lacks some kinds, 1.0 must not pass for an integer, nor 1 for a bool."""
    return np.asarray(number) if type(number) is float or dtype.kind == "b" else number
