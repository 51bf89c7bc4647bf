"""The device arrays of Numba's CUDA simulator, each of which wraps a NumPy array.

They are on the host, so the CPU engine serves them.
"""

import sys
from typing import Any, cast

import numpy as np
from numba.cuda.cudadrv.devicearray import FakeCUDAArray

from . import numpy as host
from .buffer import HOST, AnyArray, Buffer, Ints, Library
from .numpy import download, mark_written

__all__ = ["download", "mark_written"]

_LIBRARY = cast(Library, sys.modules[__name__])


def describe(array: AnyArray) -> Buffer:
    held = array._ary
    address = host.address_of(held)
    return Buffer(address, held.shape, held.strides, held.dtype, HOST, array, _LIBRARY)


def empty(shape: Ints, dtype: np.dtype, like: Buffer) -> Buffer:
    return describe(FakeCUDAArray(np.empty(shape, dtype)))


def view(array: AnyArray, buffer: Buffer, index: tuple[Any, ...]) -> Any:
    return FakeCUDAArray(array._ary[index])


def check_writable(array: AnyArray) -> None:
    host.check_writable(array._ary)


def upload(array: np.ndarray, like: Buffer) -> Buffer:
    return describe(FakeCUDAArray(array.copy()))
