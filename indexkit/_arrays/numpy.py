"""NumPy arrays."""

import ctypes
import sys
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from .buffer import HOST, AnyArray, Buffer, Ints, Library

_LIBRARY = cast(Library, sys.modules[__name__])

# The data pointer follows the object header in NumPy's C ABI. Reading it there takes a tenth
# of the time of `array.ctypes.data`, which would be most of a small call.
_DATA_FIELD = object.__basicsize__
_word_at = ctypes.c_size_t.from_address

# From this size malloc always maps new pages. Ends that do not fill a huge page fault in as a
# thousand small ones, which takes as long as the next 32 MB, so such results are aligned.
_FRESH_PAGES_FROM = 32 << 20
_HUGE_PAGE = 2 << 20


def address_of(array: np.ndarray) -> int:
    return _word_at(id(array) + _DATA_FIELD).value


def describe(array: np.ndarray) -> Buffer:
    return Buffer(address_of(array), array.shape, array.strides, array.dtype, HOST, array, _LIBRARY)


def empty(shape: Ints, dtype: np.dtype, like: Buffer) -> Buffer:
    return describe(allocate(shape, dtype))


def allocate(shape: Ints, dtype: np.dtype) -> np.ndarray:
    array = np.empty(shape, dtype)
    size = array.nbytes
    if size < _FRESH_PAGES_FROM:
        return array
    del array
    whole = np.empty(size + -size % _HUGE_PAGE + _HUGE_PAGE, np.uint8)
    return np.ndarray(shape, dtype, whole, -address_of(whole) % _HUGE_PAGE)


def view(array: AnyArray, buffer: Buffer, index: tuple[Any, ...]) -> np.ndarray:
    return buffer.owner[index]


def check_writable(array: np.ndarray) -> None:
    if not array.flags.writeable:
        raise ValueError("assignment destination is read-only")


def mark_written(array: AnyArray, buffer: Buffer) -> None:
    """Only torch keeps a record of writes."""


def upload(array: np.ndarray, like: Buffer) -> Buffer:
    return describe(array)


def download(buffer: Buffer) -> np.ndarray:
    return look_at(buffer)


def look_at(buffer: Buffer, writable: bool = False) -> np.ndarray:
    """A view of any host buffer."""
    if 0 in buffer.shape or not buffer.dtype.itemsize:
        return np.empty(buffer.shape, buffer.dtype)
    interface = {
        "version": 3,
        "data": (buffer.address, not writable),
        "shape": buffer.shape,
        "strides": buffer.strides,
        "typestr": f"V{buffer.dtype.itemsize}",
    }
    memory = SimpleNamespace(__array_interface__=interface, owner=buffer.owner)
    return np.asarray(memory).view(buffer.dtype)
