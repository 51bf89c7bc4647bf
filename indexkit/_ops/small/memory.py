"""NumPy's look at any library's memory on the host."""

import ctypes
import sys

import numpy as np
from numpy import ndarray

from ..._arrays.buffer import Buffer, IndexLike, Ints
from ..._frontend.subscripts import Along
from ..index import Index

# A view of this takes a tenth of the time of one through `__array_interface__`. It starts at 1,
# since NumPy takes a null pointer for no buffer.
_ADDRESS_SPACE = memoryview((ctypes.c_char * (sys.maxsize - 1)).from_address(1))
_WORDS = ndarray(sys.maxsize // 8 - 1, np.uint64, _ADDRESS_SPACE, 7)


def window(address: int, shape: Ints, strides: Ints | None, dtype: np.dtype) -> ndarray:
    """A writable view that keeps nothing alive, and so must never reach the user."""
    return ndarray(shape, dtype, _ADDRESS_SPACE, (address or 1) - 1, strides)


def window_on(buffer: Buffer) -> ndarray:
    return window(buffer.address, buffer.shape, buffer.strides, buffer.dtype)


def words(address: int, count: int) -> ndarray:
    """Aligned 64-bit integers. Unsigned, so that the largest is a negative one if any is."""
    start = address // 8 - 1
    return _WORDS[start : start + count]


def items_of(index: Index) -> IndexLike:
    """A parsed index of host arrays, as it would stand between brackets."""
    items = [
        np.arange(item.extent).reshape(item.shape) if type(item) is Along else item
        for item in index.items(map(window_on, index.arrays))
    ]
    return items[0] if len(items) == 1 else tuple(items)
