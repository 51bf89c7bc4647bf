"""The dense side of a write: conversion of host values, and broadcasting."""

import math
import warnings
from functools import lru_cache

import numpy as np

from .._arrays import numpy as host
from .._arrays.buffer import HOST, ArrayLike, Buffer, Ints
from .._arrays.dtypes import (
    NUMBERS,
    check_arithmetic,
    check_kind,
    is_placeholder,
    name_of,
    promote,
    same_bytes,
)
from .._arrays.libraries import describe
from .._arrays.plain import as_plain, only_numbers
from .ops import Op
from .problem import CACHE_SIZE
from .region import broadcast_strides

_PYTHON_SCALARS = (bool, int, float, complex)


def assigned_value(value: ArrayLike, dtype: np.dtype) -> Buffer:
    """The value of an assignment. An array keeps its dtype; anything else is checked into x's."""
    value, buffer = plain_value(value, dtype)
    if is_placeholder(dtype) and (buffer is None or buffer.dtype == object):
        # NumPy lacks this dtype, so the value is checked as for one of the same kind.
        numbers = _numbers(value)
        if numbers.dtype.kind not in "biuf":
            numbers = np.asarray(value, complex if "complex" in name_of(dtype) else float)
        return host.describe(numbers)
    if buffer is not None:
        return buffer
    return host.describe(np.asarray(value, dtype))


def operand_value(value: ArrayLike, dtype: np.dtype) -> Buffer:
    """The value of an accumulation, in its own dtype: `ufunc.at` promotes, it does not cast."""
    if type(value) in _PYTHON_SCALARS:
        return _scalar(value, dtype)
    value, buffer = plain_value(value, dtype)
    if buffer is None or buffer.dtype == object:
        return host.describe(_numbers(value))
    return buffer


def plain_value(value: ArrayLike, dtype: np.dtype) -> tuple[ArrayLike, Buffer | None]:
    """A value that is safe to convert to `dtype`, and its buffer if it is an array."""
    buffer = describe(value if type(value) is np.ndarray else only_numbers(value, "the value"))
    if buffer is None or buffer.dtype.kind == "O":
        value = as_plain(value, "the value", dtype)
    return value, buffer


def _scalar(value: complex, dtype: np.dtype) -> Buffer:
    """A Python scalar, in x's dtype if that holds it exactly."""
    if name_of(dtype) == "bfloat16":
        single = exact_scalar(value, np.dtype(np.float32))
        if single is not None and not (bits := single.view(np.uint32)) % 2**16:
            return host.describe(np.array(bits >> 16, np.uint16).view(dtype))
    elif (exact := exact_scalar(value, dtype)) is not None:
        return host.describe(exact)
    if isinstance(value, int) and not -(2**63) <= value < 2**64 and dtype.kind in "iu":
        raise OverflowError(f"Python integer {value} is out of bounds for {dtype}")
    return host.describe(_numbers(value))


def exact_scalar(value: ArrayLike, dtype: np.dtype) -> np.ndarray | None:
    """A Python scalar as a 0-d array of one of NumPy's number types, if that loses nothing."""
    if type(value) not in _PYTHON_SCALARS or not (limits := _limits(dtype)):
        return None
    low, high = limits
    real = value.real
    infinite = dtype.kind == "f" and real in (math.inf, -math.inf)
    if value.imag and dtype.kind != "c":
        return None
    if not ((low <= real <= high or infinite) and low <= value.imag <= high):
        return None
    narrow = np.array(value if dtype.kind == "c" else real, dtype)
    return narrow if narrow.item() == value else None


@lru_cache
def _limits(dtype: np.dtype) -> tuple[float, float] | None:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if dtype.kind in "fc" and name_of(dtype) in NUMBERS:
        return -float(np.finfo(dtype).max), float(np.finfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else None


def _numbers(value: ArrayLike) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype == object:
        array = np.array(array.tolist())
    # Integers too large for 64 bits are the only numbers that stay objects.
    if array.dtype == object and all(type(item) in _PYTHON_SCALARS for item in array.flat):
        return array.astype(np.float64)
    return array


@lru_cache(maxsize=CACHE_SIZE)
def compute_dtype(op: Op, indexed: np.dtype, dense: np.dtype) -> np.dtype:
    """The dtype in which each step is computed."""
    check_arithmetic(indexed, "x")
    check_arithmetic(dense, "the value")
    compute = promote(indexed, dense)
    check_kind(op.name, op.kinds, compute)
    return compute


def warn_if_imaginary_lost(source: np.dtype, target: np.dtype) -> None:
    if source.kind == "c" and target.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=4)


def cast_on_host(value: Buffer, dtype: np.dtype) -> Buffer:
    """NumPy's unsafe cast, or torch's for the dtypes that only it has. Broadcast axes stay so."""
    if same_bytes(value.dtype, dtype):
        return value
    compact = value.compact()
    if is_placeholder(dtype) or is_placeholder(value.dtype):
        from .._arrays import torch

        cast = torch.convert(compact, dtype)
    elif value.dtype.hasobject:
        cast = host.describe(value.owner.astype(dtype))
    else:
        assert value.device == HOST
        cast = host.describe(host.download(compact).astype(dtype))
    return expanded(cast, value.shape)


def expanded(compact: Buffer, shape: Ints) -> Buffer:
    """Broadcast a buffer to a shape that it is known to fit."""
    return compact.restride(shape, broadcast_strides(compact.shape, compact.strides, len(shape)))


@lru_cache(maxsize=CACHE_SIZE)
def value_strides(shape: Ints, strides: Ints, target: Ints, leading: str) -> Ints:
    """The strides of a value once broadcast to the selection.

    `leading` says which extra leading axes may go: "none" (`ufunc.at`), "ones" (a basic
    assignment), or "reshape" (an advanced assignment, which also lets an empty value through).
    """
    extra = max(0, len(shape) - len(target))
    fits = all(n in (1, m) for n, m in zip(shape[::-1], target[::-1], strict=False))
    if extra:
        ones = all(n == 1 for n in shape[:extra])
        fits &= leading != "none" and (ones or (leading == "reshape" and 0 in shape[extra:]))
    if not fits:
        raise ValueError(
            f"shape mismatch: value array of shape {shape} could not be broadcast to "
            f"indexing result of shape {target}"
        )
    return broadcast_strides(shape[extra:], strides[extra:], len(target))
