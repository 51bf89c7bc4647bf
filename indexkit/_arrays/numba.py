"""Numba's device arrays."""

import sys
from typing import Any, cast

import numpy as np
from numba import cuda

from . import driver
from . import numpy as host
from .buffer import AnyArray, Buffer, Ints, Library
from .driver import LEGACY_STREAM, download, upload

__all__ = ["download", "upload"]

_LIBRARY = cast(Library, sys.modules[__name__])

STREAM_PER_ARRAY = True


def describe(array: AnyArray) -> Buffer:
    return _described(array, None)


def _described(array: AnyArray, device: str | None) -> Buffer:
    # Its CUDA array interface raises if the array is bound to a stream of `cuda.core`.
    address = array.device_ctypes_pointer.value or 0
    device = device or driver.device_of(address)
    shape, strides = tuple(map(int, array.shape)), tuple(map(int, array.strides))
    return Buffer(address, shape, strides, array.dtype, device, array, _LIBRARY)


def empty(shape: Ints, dtype: np.dtype, like: Buffer) -> Buffer:
    """The result is bound to `like`'s stream. `like` may be of another library."""
    with driver.on_device(like.device):
        if like.library is _LIBRARY:
            bound = like.owner.stream
        else:
            handle = driver.stream_of(like)
            bound = 0 if handle == LEGACY_STREAM else cuda.external_stream(handle)
        try:
            array = cuda.device_array(shape, dtype, stream=bound)
        except cuda.cudadrv.driver.CudaAPIError as error:
            if error.code != driver.OUT_OF_MEMORY:
                raise
            raise MemoryError(f"unable to allocate an array of shape {shape}") from error
    return _described(array, like.device)


def view(array: AnyArray, buffer: Buffer, index: tuple[Any, ...]) -> Any:
    # Numba's own slicing has no new axes. NumPy works out the layout, and touches no element.
    layout = host.download(buffer)[index]
    if not layout.size or min(layout.strides, default=0) < 0:
        return None  # Numba cannot copy an array with negative strides
    interface = {
        "version": 3,
        "data": (host.address_of(layout), False),
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": buffer.dtype,
    }
    with driver.on_device(buffer.device):
        return cuda.from_cuda_array_interface(interface, owner=array).bind(array.stream)


def check_writable(array: AnyArray) -> None:
    """Numba has no read-only device arrays."""


def mark_written(array: AnyArray, buffer: Buffer) -> None:
    """Numba keeps no record of writes."""


def stream(buffer: Buffer) -> int:
    bound = buffer.owner.stream
    return (int(bound.handle) if bound else 0) or LEGACY_STREAM
