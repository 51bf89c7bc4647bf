"""`getitem`, `setitem` and `accumulate` inside a user's `@njit` function."""

# Numba compares an overload's signature with its implementation's, annotations included.
# mypy: disable-error-code="no-untyped-def"

from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype

from .._api.core import accumulate, getitem, setitem
from .._arrays.dtypes import field_spans, promote
from .._lowering.bounds import MODES
from .._lowering.ops import GATHER, SCATTER, UPDATES, Op
from .arguments import constant_choice, constant_op, fill, is_absent
from .bridge import Refusal, kernel
from .refusals import REPORT_WORDS

_SUPPORTED = (
    "inside @njit, the index must be an integer array, a tuple of integer arrays for the leading "
    "axes, or a boolean mask for the leading axes"
)


@overload(getitem, prefer_literal=True)
def _getitem(x, index, out=None, fill_value=0, mode="raise", wrap_negative_indices=True):
    _dtype_of(x)
    rank, mode = _selection_rank(x, index), constant_choice(mode, "mode", MODES)
    if not is_absent(out):
        raise TypingError("inside @njit, getitem takes no `out`; it supports all other arguments")
    measure, gather = (
        kernel("indexing", "shape", mode, results=rank),
        kernel("indexing", GATHER.name, mode),
    )
    prefill = fill if mode == "drop" else _leave

    def get(x, index, out=None, fill_value=0, mode="raise", wrap_negative_indices=True):
        found = measure(x, x, True, index)
        if found[0]:
            raise Refusal(found[0], found[1], found[2], found[3])
        result = np.empty(found[REPORT_WORDS:], x.dtype)
        prefill(result, fill_value)
        reason, a, b, c = gather(x, result, bool(wrap_negative_indices), index)
        if reason:
            raise Refusal(reason, a, b, c)
        return result

    return get


@register_jitable
def _leave(result, value):
    pass


@overload(setitem, prefer_literal=True)
def _setitem(x, index, value, deterministic=True, mode="raise", wrap_negative_indices=True):
    write = _writer(x, index, value, SCATTER, mode)

    def put(x, index, value, deterministic=True, mode="raise", wrap_negative_indices=True):
        reason, a, b, c = write(x, value, bool(wrap_negative_indices), index)
        if reason:
            raise Refusal(reason, a, b, c)
        return x

    return put


@overload(accumulate, prefer_literal=True)
def _accumulate(
    x,
    index,
    value,
    op="add",
    deterministic=True,
    acc_dtype=None,
    mode="raise",
    wrap_negative_indices=True,
):
    if not is_absent(acc_dtype):
        raise TypingError(
            "inside @njit, accumulate takes no `acc_dtype`; it supports all other arguments"
        )
    write = _writer(x, index, value, constant_op(op, UPDATES), mode)

    def update(
        x,
        index,
        value,
        op="add",
        deterministic=True,
        acc_dtype=None,
        mode="raise",
        wrap_negative_indices=True,
    ):
        reason, a, b, c = write(x, value, bool(wrap_negative_indices), index)
        if reason:
            raise Refusal(reason, a, b, c)
        return x

    return update


def _writer(x: types.Type, index: types.Type, value: types.Type, op: Op, mode: types.Type) -> Any:
    """`write(x, value, wraps, index)`, which gives a report."""
    dtype = _dtype_of(x)
    _selection_rank(x, index)
    if not x.mutable:
        raise TypingError("assignment destination is read-only")
    is_array = isinstance(value, types.Array)
    if not is_array and not isinstance(value, types.Number | types.Boolean):
        raise TypingError(f"inside @njit, the value must be an array or a number; got {value}")
    own = _dtype_of(value) if is_array else as_dtype(types.unliteral(value))
    write = kernel("indexing", op.name, constant_choice(mode, "mode", MODES))
    if is_array or dtype.kind not in "iu" or not op.combine or promote(dtype, own).kind != "f":
        return write

    # As outside, a scalar that x's integers hold exactly does not take them through a float.
    narrow, low, high = dtype.type, float(np.iinfo(dtype).min), float(np.iinfo(dtype).max + 1)

    @register_jitable
    def write_either(x, value, wraps, index):
        if low <= value < high and narrow(value) == value:
            return write(x, narrow(value), wraps, index)
        return write(x, value, wraps, index)

    return write_either


def _selection_rank(x: types.Type, index: types.Type) -> int:
    """The rank of `x[index]`, if the index has a supported form."""
    arrays = list(index) if isinstance(index, types.BaseTuple) else [index]
    if not arrays or not all(isinstance(array, types.Array) for array in arrays):
        raise TypingError(f"{_SUPPORTED}; got {index}")
    if len(arrays) == 1 and arrays[0].dtype == types.boolean:
        used_axes, rank = arrays[0].ndim, 1
    elif all(isinstance(array.dtype, types.Integer) for array in arrays):
        used_axes, rank = len(arrays), max(array.ndim for array in arrays)
    else:
        raise TypingError(f"{_SUPPORTED}; got {index}")
    if used_axes > x.ndim:
        raise TypingError(f"{_SUPPORTED}; this one needs more axes than the {x.ndim} of x")
    return rank + x.ndim - used_axes


def _dtype_of(array: types.Type) -> np.dtype:
    if not isinstance(array, types.Array):
        raise TypingError(f"inside @njit, x must be an array; got {array}")
    dtype = as_dtype(array.dtype)
    if field_spans(dtype) != ((0, dtype.itemsize),):
        raise TypingError("inside @njit, only records with no gaps between fields are supported")
    return dtype
