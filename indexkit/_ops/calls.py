"""The core calls on users' own arrays: describe them, run the operation, hand back an array."""

import sys
from typing import Any

import numpy as np
from numpy import ndarray

from .._arrays.buffer import AnyArray, ArrayLike, Buffer, IndexLike
from .._arrays.dtypes import BFLOAT16, check_arithmetic
from .._arrays.libraries import describe, describe_array
from .._lowering.ops import GATHER, Op
from .._lowering.values import assigned_value, compute_dtype, exact_scalar, operand_value
from . import shortcuts
from .index import as_index
from .move import read, read_into, view, write
from .shortcuts import signature_of, value_key
from .target import Target
from .update import update, update_wide


def get(
    x: AnyArray, index: IndexLike, out: AnyArray, fill_value: ArrayLike, mode: str, wrap: bool
) -> Any:
    key = None
    if type(x) is ndarray and out is None and type(mode) is str and (known := signature_of(index)):
        key = x.shape, x.strides, x.dtype, known[0], mode, not wrap
        shortcut = shortcuts.known.get(key)
        if shortcut and (result := shortcuts.read(x, shortcut, known)) is not None:
            return result
    source = describe_array(x, "x")
    target = Target(source, as_index(index, source.shape, source.device, mode, wrap))
    if out is not None:
        destination = _writable(out, "out")
        read_into(target, destination, fill_value)
        destination.library.mark_written(out, destination)
        return out
    if target.region.resolved.is_view and (shared := view(target, x)) is not None:
        return shared
    result = read(target, fill_value).owner
    if key and known and key not in shortcuts.known:
        shortcuts.record(key, known, target, GATHER, None)
    return result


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
    key = None
    plain = type(x) is ndarray and acc_dtype is None and type(mode) is str
    if plain and (known := signature_of(index)):
        dense = value if type(value) is ndarray else _real_scalar(value, x.dtype)
        if dense is not None:
            key = (
                x.shape,
                x.strides,
                x.dtype,
                known[0],
                mode,
                not wrap,
                op,
                value_key(dense, known[3]),
            )
            shortcut = shortcuts.known.get(key)
            if shortcut and shortcuts.write(x, dense, shortcut, known):
                return x
    destination = _writable(x, "x")
    dtype = destination.dtype
    target = Target(destination, as_index(index, destination.shape, destination.device, mode, wrap))
    if not op.combine:
        write(target, assigned_value(value, dtype), not ordered)
    else:
        compute_dtype(op, dtype, dtype)  # refuses an x that holds no numbers
        if acc_dtype is None:
            update(target, operand_value(value, dtype), op, not ordered)
        else:
            wide = _as_dtype(acc_dtype)
            check_arithmetic(wide, "acc_dtype")
            compute_dtype(op, wide, wide)  # refuses a kind that the op lacks
            update_wide(target, operand_value(value, wide), op, wide, not ordered)
    destination.library.mark_written(x, destination)
    if key and known and key not in shortcuts.known:
        shortcuts.record(key, known, target, op, describe(dense))
    return x


def _real_scalar(value: ArrayLike, dtype: np.dtype) -> ndarray | None:
    # Assignment and arithmetic treat a complex scalar differently, even with no imaginary part.
    return None if type(value) is complex else exact_scalar(value, dtype)


def _writable(array: AnyArray, role: str) -> Buffer:
    buffer = describe_array(array, role)
    buffer.library.check_writable(buffer.owner)
    return buffer


def _as_dtype(dtype: Any) -> np.dtype:
    if isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ())):
        dtype = str(dtype).removeprefix("torch.")
    return BFLOAT16 if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)
