"""Numba's device arrays."""

import sys
from typing import Any, cast

import numpy as np
from numba import cuda
from numba.cuda.cudadrv.devicearray import DeviceNDArray

from . import dlpack, driver
from . import numpy as host
from .buffer import AnyArray, Buffer, Ints, Library, c_strides
from .driver import LEGACY_STREAM, download, upload
from .numpy import mark_written

__all__ = ["download", "mark_written", "upload"]

_LIBRARY = cast(Library, sys.modules[__name__])


class DLPackArray(DeviceNDArray):
    """The result for another library's array. Only DLPack can hand that library a bfloat16."""

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, int(describe(self).device.removeprefix("cuda:"))

    def __dlpack__(self, *, stream: int | None = None, copy: bool | None = None, **_: Any) -> Any:
        if copy:
            raise BufferError("this array can only be shared; copy it afterwards")
        buffer = describe(self)
        if stream != -1:  # which asks for no ordering
            with driver.on_device(buffer.device):
                driver.follow(stream or LEGACY_STREAM, driver.stream_of(buffer))
        return dlpack.capsule_of(buffer)


def describe(array: AnyArray) -> Buffer:
    return _described(array, None)


def _described(array: AnyArray, device: str | None) -> Buffer:
    # Its CUDA array interface raises if the array is bound to a stream of `cuda.core`.
    address = array.device_ctypes_pointer.value or 0
    # An empty array has no address to ask about, but knows the context that it was made in.
    device = device or (
        driver.device_of(address) if address else f"cuda:{array.gpu_data.context.device.id}"
    )
    shape, strides = tuple(map(int, array.shape)), tuple(map(int, array.strides))
    return Buffer(address, shape, strides, array.dtype, device, array, _LIBRARY)


def empty(shape: Ints, dtype: np.dtype, like: Buffer) -> Buffer:
    """The result is bound to `like`'s stream. `like` may be of another library."""
    with driver.on_device(like.device):
        if like.library is _LIBRARY:
            bound = like.owner.stream
        else:
            # Even the default stream is named, or a consumer would not know to wait for it.
            bound = cuda.external_stream(driver.stream_of(like))
        is_plain = like.library is _LIBRARY and type(like.owner) is not DLPackArray
        try:
            kind = DeviceNDArray if is_plain else DLPackArray
            array = kind(shape, c_strides(shape, dtype.itemsize), dtype, bound)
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
    interface = layout.__array_interface__ | {"strides": layout.strides, "typestr": buffer.dtype}
    with driver.on_device(buffer.device):
        return cuda.from_cuda_array_interface(interface, owner=array).bind(array.stream)


def check_writable(array: AnyArray) -> None:
    """Numba has no read-only device arrays."""


def stream(buffer: Buffer) -> int:
    return handle_of(buffer.owner.stream)


def handle_of(bound: Any) -> int:
    return (int(bound.handle) if bound else 0) or LEGACY_STREAM
