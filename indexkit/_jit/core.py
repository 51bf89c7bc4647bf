"""`getitem`, `setitem` and `accumulate` inside a user's `@njit` function."""

# Numba compares an overload's signature with its implementation's, annotations included.
# mypy: disable-error-code="no-untyped-def"

from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype
from numba.np.unsafe.ndarray import to_fixed_tuple

from .._api.core import accumulate, getitem, setitem
from .._arrays.dtypes import NUMBERS, field_runs, promote
from .._cpu.numbers import BYTE, Number
from .._cpu.program import EXTENT
from .._cpu.rows import Row
from .._lowering.bounds import MODES
from .._lowering.problem import GATHER, REDUCTIONS, SCATTER
from .._lowering.values import compute_dtype
from .loops import apart_from
from .selection import Form, form_of, kernels_for, launcher, selector
from .support import constant_choice, is_absent, linked


@overload(getitem, prefer_literal=True)
def _getitem(x, index, out=None, fill_value=0, mode="raise", wrap_negative_indices=True):
    dtype, form = _dtype_of(x), form_of(x, index)
    mode = constant_choice(mode, "mode", MODES)
    if not is_absent(out):
        raise TypingError("inside @njit, getitem takes no `out`; it supports all other arguments")
    select, as_arrays = selector(form), _tuple_maker(index)
    row = _move(GATHER, dtype, form)
    launch = launcher(form, mode, row, dtype.itemsize, dtype.itemsize)
    link = kernels_for(form, mode, row)
    masked = form.dtypes is None
    rank = (1 if masked else form.rank) + x.ndim - form.used_axes
    as_shape = register_jitable((lambda s: to_fixed_tuple(s, rank)) if rank else lambda s: ())
    fill = _fill if mode == "drop" else register_jitable(lambda result, value: None)

    def get(x, index, out=None, fill_value=0, mode="raise", wrap_negative_indices=True):
        arrays, kernels = as_arrays(index), link()
        selection = select(x, arrays, kernels)
        loops, _, selected = selection
        shape = np.empty(rank, np.int64)
        for axis in range(rank):
            shape[axis] = selected if masked and not axis else loops[axis - rank, EXTENT]
        result = np.empty(as_shape(shape), x.dtype)
        fill(result, fill_value)
        launch(x, arrays, selection, result, wrap_negative_indices, kernels)
        return result

    return get


@overload(setitem, prefer_literal=True)
def _setitem(x, index, value, deterministic=True, mode="raise", wrap_negative_indices=True):
    write, link, link_exact = _writer(x, index, value, "set", mode)

    def put(x, index, value, deterministic=True, mode="raise", wrap_negative_indices=True):
        write(x, index, value, wrap_negative_indices, link(), link_exact())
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
    write, link, link_exact = _writer(x, index, value, constant_choice(op, "op", REDUCTIONS), mode)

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
        write(x, index, value, wrap_negative_indices, link(), link_exact())
        return x

    return update


def _writer(x: Any, index: Any, value: Any, op: str, mode: Any) -> tuple[Any, Any, Any]:
    """`write(x, index, value, wraps, kernels, exact_kernels)`, and intrinsics for the last two."""
    dtype, form = _dtype_of(x), form_of(x, index)
    mode = constant_choice(mode, "mode", MODES)
    if not x.mutable:
        raise TypingError("assignment destination is read-only")
    is_array = isinstance(value, types.Array)
    if not is_array and not isinstance(value, types.Number | types.Boolean):
        raise TypingError(f"inside @njit, the value must be an array or a number; got {value}")
    own = _dtype_of(value) if is_array else as_dtype(types.unliteral(value))
    scalar = not is_array or not value.ndim
    select, as_arrays = selector(form), _tuple_maker(index)
    as_dense = _apart if is_array else _boxed

    row = _write_row(op, dtype, own, form, scalar)
    launch = launcher(form, mode, row, dtype.itemsize, own.itemsize)
    link = kernels_for(form, mode, row)

    @register_jitable
    def write(x, index, value, wraps, kernels, exact_kernels):
        arrays = apart_from(x, as_arrays(index))
        launch(x, arrays, select(x, arrays, kernels), as_dense(x, value), wraps, kernels)

    if is_array or dtype.kind not in "iu" or op == "set" or promote(dtype, own).kind != "f":
        return write, link, linked([None])

    # As outside, a scalar that x's integers hold exactly does not take them through a float.
    write_exact, link_exact, _ = _writer(x, index, x.dtype, op, mode)
    narrow, low, high = dtype.type, float(np.iinfo(dtype).min), float(np.iinfo(dtype).max + 1)

    @register_jitable
    def write_either(x, index, value, wraps, kernels, exact_kernels):
        if low <= value < high and narrow(value) == value:
            write_exact(x, index, narrow(value), wraps, exact_kernels, exact_kernels)
        else:
            write(x, index, value, wraps, kernels, kernels)

    return write_either, link, link_exact


def _write_row(op: str, dtype: np.dtype, own: np.dtype, form: Form, scalar: bool) -> Row:
    if op == "set" and own == dtype and not (scalar and dtype.name in NUMBERS):
        return _move(SCATTER, dtype, form)
    try:
        compute = compute_dtype(op, dtype, own)
    except TypeError as error:
        raise TypingError(str(error)) from None
    if op == "set":
        op, compute = "convert", dtype
    x_type, v_type, compute_type = map(Number.of, (dtype, own, compute))
    return Row(op, x_type, v_type, compute_type, int(not form.has_rows), scalar and form.has_rows)


def _dtype_of(array: Any) -> np.dtype:
    if not isinstance(array, types.Array):
        raise TypingError(f"inside @njit, x must be an array; got {array}")
    dtype = as_dtype(array.dtype)
    if field_runs(dtype) != ((0, dtype.itemsize),):
        raise TypingError("inside @njit, only records with no gaps between fields are supported")
    return dtype


def _move(op: str, dtype: np.dtype, form: Form) -> Row:
    return Row(op, BYTE, BYTE, BYTE, 0 if form.has_rows else dtype.itemsize, False)


def _tuple_maker(index: Any) -> Any:
    return _same if isinstance(index, types.BaseTuple) else _alone


@register_jitable
def _same(index):
    return index


@register_jitable
def _alone(index):
    return (index,)


@register_jitable
def _apart(x, value):
    return apart_from(x, (value,))[0]


@register_jitable
def _boxed(x, value):
    return np.array(value)


@register_jitable
def _fill(result, value):
    flat = result.ravel()
    for k in range(len(flat)):
        flat[k] = value
