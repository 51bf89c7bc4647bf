"""Numba's managed arrays. They are NumPy arrays in form, but kernels may be at work on them."""

import sys
from typing import Any, cast

import numpy as np

from . import driver
from . import numpy as host
from .buffer import AnyArray, Buffer, Library
from .driver import download, upload
from .numba import empty, handle_of
from .numpy import check_writable, view

__all__ = ["check_writable", "download", "empty", "upload", "view"]

_LIBRARY = cast(Library, sys.modules[__name__])


def _allocation(array: Any) -> Any:
    """The array that Numba made. A copy, or a ufunc's result, has its class but host memory."""
    while isinstance(array, np.ndarray) and not hasattr(array, "gpu_data"):
        array = array.base
    return array if isinstance(array, np.ndarray) else None


def describe(array: AnyArray) -> Buffer:
    allocation = _allocation(array)
    if allocation is None:
        return host.describe(np.asarray(array))
    address, device = host.address_of(array), driver.device_of(host.address_of(allocation))
    return Buffer(address, array.shape, array.strides, array.dtype, device, array, _LIBRARY)


def mark_written(array: AnyArray, buffer: Buffer) -> None:
    """The caller may go on to read it with NumPy, which knows nothing of streams."""
    with driver.on_device(buffer.device):
        driver.synchronize(stream(buffer))


def stream(buffer: Buffer) -> int:
    return handle_of(_allocation(buffer.owner).stream)
