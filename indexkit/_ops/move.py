"""Reads and assignments."""

import math
from typing import Any

import numpy as np

from .._arrays.buffer import HOST, AnyArray, ArrayLike, Buffer, Ints
from .._arrays.dtypes import NUMBERS, field_spans, is_placeholder, name_of, same_bytes
from .._frontend.resolve import checked_integer
from .._lowering.ops import CONVERT, GATHER, SCATTER
from .._lowering.values import (
    assigned_value,
    cast_on_host,
    expanded,
    value_strides,
    warn_if_imaginary_lost,
)
from .in_place import assign_in_place, is_large
from .index import Index
from .target import Target, on_device_of


def view(target: Target, array: AnyArray) -> Any:
    """The library's own view for a basic index, or `None` if it has none."""
    x, resolved = target.x, target.region.resolved
    integers = zip(resolved.integer_axes, target.index.integers, strict=True)
    pending = [(axis, checked_integer(value, axis, x.shape[axis])) for axis, value in integers]
    items: list[Any] = []
    for axis, start, step, extent in resolved.kept:
        assert extent is not None
        if axis is None:
            items.append(None)
            continue
        while pending and pending[0][0] < axis:
            items.append(pending.pop(0)[1])
        stop = start + extent * step
        items.append(slice(start, None if stop < 0 else stop, step))
    return x.library.view(array, x, (*items, *[value for _, value in pending], ...))


def read(target: Target, fill_value: ArrayLike = 0) -> Buffer:
    """A new C-contiguous copy of the selection."""
    result = target.x.empty(target.shape)
    if target.index.bounds.mode == "drop" and target.region.axes:
        fill(result, fill_value)
    target.launch(GATHER, result, result.strides)
    return result


def read_into(target: Target, out: Buffer, fill_value: ArrayLike = 0) -> None:
    x = target.x
    check_out(out, x.device, target.shape, x.dtype)
    if target.touches(out) or not takes_result(out, x.dtype, target.index.arrays):
        write(Target(out), read(target, fill_value))
        return
    if target.index.bounds.mode == "drop" and target.region.axes:
        fill(out, fill_value)
    target.launch(GATHER, out, out.strides, protect=True)


def check_out(out: Buffer, device: str, shape: Ints, dtype: np.dtype) -> None:
    """That it fits such a result, but for its byte order."""
    if out.device != device:
        raise ValueError(f"the array is on {device}, but out is on {out.device}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if not (same_bytes(dtype, out.dtype) or np.can_cast(dtype, out.dtype, "equiv")):
        raise TypeError(f"out has dtype {name_of(out.dtype)}, but the result has {name_of(dtype)}")


def takes_result(out: Buffer, dtype: np.dtype, others: list[Buffer]) -> bool:
    """Whether a kernel may write this dtype straight into it, while it uses the other arrays."""
    whole = Target(out)
    is_plain = same_bytes(dtype, out.dtype) and not (whole.region.aliased or _has_gaps(dtype))
    return is_plain and not any(map(whole.touches, others))


def copy_of(buffer: Buffer, dtype: np.dtype | None = None, like: Buffer | None = None) -> Buffer:
    """A C-contiguous copy, from `like`'s library if given. Conversion needs no temporary."""
    result = (like or buffer).empty(buffer.shape, buffer.dtype if dtype is None else dtype)
    write(Target(result), buffer, in_kernel=True)
    return result


def fill(buffer: Buffer, value: ArrayLike) -> Buffer:
    if type(value) is int and value == 0 and buffer.dtype.kind in "SUV":
        # The default fill of a string or a record is empty, not "0".
        value = np.zeros((), buffer.dtype)
    write(Target(buffer), assigned_value(value, buffer.dtype))
    return buffer


def write(target: Target, value: Buffer, unordered: bool = False, in_kernel: bool = False) -> None:
    """`x[index] = value`. With `in_kernel`, host numbers skip NumPy's cast and its warnings."""
    x = target.x
    op, compute = SCATTER, None
    in_kernel = in_kernel or (_casts_silently(value.dtype, x.dtype) and is_large(value))
    same = same_bytes(value.dtype, x.dtype)
    if (same or not in_kernel) and assign_in_place(target, value):
        return
    if not same:
        on_host = value.device == HOST
        numbers = name_of(value.dtype) in NUMBERS and name_of(x.dtype) in NUMBERS
        odd = is_placeholder(value.dtype) or is_placeholder(x.dtype)
        if numbers and (in_kernel or odd or not on_host):
            warn_if_imaginary_lost(value.dtype, x.dtype)
            op, compute = CONVERT, x.dtype
        elif on_host or odd:
            value = cast_on_host(value, x.dtype)
        else:
            raise TypeError(f"cannot cast {value.dtype} to {x.dtype} on {value.device}")
    leading = "ones" if target.region.resolved.is_basic else "reshape"
    target, value, strides = isolate(target, value, leading)
    if x.dtype.names and _has_gaps(x.dtype):
        for start, size in field_spans(x.dtype):
            field = np.dtype((np.void, size))
            Target(x.view(field, start), target.index).launch(op, value.view(field, start), strides)
    else:
        target.launch(op, value, strides, compute, unordered)


def _casts_silently(source: np.dtype, target: np.dtype) -> bool:
    """Whether NumPy would have nothing to warn of, whatever the numbers."""
    return source.kind in "biu" and target.kind in "biufc" and target.char != "e"


def isolate(target: Target, value: Buffer, leading: str) -> tuple[Target, Buffer, Ints]:
    """Ready a write: broadcast the value, and copy whichever operand shares memory with x."""
    x, index, region = target.x, target.index, target.region
    shape = region.shape
    if region.masked:
        # A value that is the same for every selected entry needs no count.
        axis = region.resolved.fancy_position
        own = axis - len(shape) + len(value.shape)
        constant = own < 0 or value.shape[own] == 1
        fits = all(n in (1, m) for n, m in zip(value.shape[::-1], shape[::-1], strict=False))
        if constant and fits and len(value.shape) <= len(shape):
            shape = shape[:axis] + (1,) + shape[axis + 1 :]
        else:
            shape = target.shape
    strides = value_strides(value.shape, value.strides, shape, leading)
    moved = value
    if value.device != x.device:
        if value.device != HOST or math.prod(value.compact().shape) != 1:
            moved = on_device_of(x, value, "the value")
    elif target.touches(value):
        moved = _private(value)
    if moved is not value:
        strides = value_strides(moved.shape, moved.strides, shape, leading)
    for array in index.arrays:
        if target.touches(array):
            arrays = [_private(a) if target.touches(a) else a for a in index.arrays]
            target = Target(x, Index(index.subscripts, index.integers, arrays, index.bounds))
            break
    return target, moved, strides


def _private(buffer: Buffer) -> Buffer:
    return expanded(read(Target(buffer.compact())), buffer.shape)


def _has_gaps(dtype: np.dtype) -> bool:
    return field_spans(dtype) != ((0, dtype.itemsize),)
