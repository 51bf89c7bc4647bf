"""Test data: contents, and the ways that they can lie in memory."""

import math

import numpy as np

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
NUMBERS = ["?", *INTEGERS, "f2", "f4", "f8", "c8", "c16"]


def counting(*shape, dtype="i8"):
    """Distinct values from 10 up, so that none is mistaken for a zero or for an index."""
    return np.arange(10, 10 + math.prod(shape)).astype(dtype).reshape(shape)


def random_bits(rng, shape, dtype):
    """Any bit pattern, signalling NaNs included: a move must keep them all."""
    dtype = np.dtype(dtype)
    raw = rng.integers(0, 2 if dtype.kind == "b" else 256, math.prod(shape) * dtype.itemsize, "u1")
    return raw.view(dtype).reshape(shape)


def random_numbers(rng, shape, dtype, specials=True):
    """Numbers whose sum depends on the order of the terms."""
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        return random_bits(rng, shape, dtype)
    size = math.prod(shape)
    if dtype.kind == "c":
        # Products of these are exact, with a fused multiply-add or without.
        values = rng.choice([1, -1, 1j, -1j, 1 + 1j, 0.5 - 0.5j, 2, 0.5j], size)
    else:
        values = rng.standard_normal(size) * 4.0 ** rng.integers(-2, 3, size)
        if specials:
            tiny = float(np.finfo(dtype).smallest_subnormal)
            odd = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, tiny], size)
            values = np.where(rng.random(size) < 0.05, odd, values)
    return values.astype(dtype).reshape(shape)


def _strided(shape, dtype):
    return np.zeros((*shape[:-1], 2 * shape[-1] + 1), dtype)[..., 1::2]


def _padded(shape, dtype):
    return np.zeros((*shape[:-1], shape[-1] + 3), dtype)[..., 1:-2]


def _rotated(shape, dtype):
    return np.moveaxis(np.zeros(shape[1:] + shape[:1], dtype), -1, 0)


def _unaligned(shape, dtype):
    return np.zeros(math.prod(shape) * dtype.itemsize + 1, "u1")[1:].view(dtype).reshape(shape)


def _field(shape, dtype):
    """The stride is no multiple of the item size."""
    return np.zeros(shape, [("flag", "u1"), ("data", dtype)])["data"]


LAYOUTS = {
    "c": np.zeros,
    "fortran": lambda shape, dtype: np.zeros(shape, dtype, order="F"),
    "reversed": lambda shape, dtype: np.flip(np.zeros(shape, dtype)),
    "rows_reversed": lambda shape, dtype: np.zeros(shape, dtype)[::-1],
    "strided": _strided,
    "padded": _padded,
    "rotated": _rotated,
    "unaligned": _unaligned,
    "field": _field,
}


def laid_out(array, layout):
    """A copy with one of the `LAYOUTS`."""
    if not array.ndim:
        return array.copy()
    result = LAYOUTS[layout](array.shape, array.dtype)
    result[...] = array
    return result


def read_only(array):
    array.flags.writeable = False
    return array
