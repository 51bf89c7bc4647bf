"""Device arrays of any other library, through DLPack or the CUDA array interface.

They are read-only, since JAX's are. Their library lends no allocator, so results are Numba's.
"""

import sys
from typing import Any, NamedTuple, cast

import numpy as np

from . import dlpack, driver
from .buffer import AnyArray, Buffer, Ints, Library, c_strides
from .driver import LEGACY_STREAM, download, upload
from .numpy import mark_written

__all__ = ["download", "mark_written", "upload"]

_LIBRARY = cast(Library, sys.modules[__name__])


class Loan(NamedTuple):
    """What keeps the memory alive, and the stream after whose work it is ready, if any."""

    lender: object
    stream: int | None


def lends(array: AnyArray) -> bool:
    return _speaks_dlpack(array) or hasattr(array, "__cuda_array_interface__")


def _speaks_dlpack(array: AnyArray) -> bool:
    device = getattr(array, "__dlpack_device__", None)
    return device is not None and device()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)


def describe(array: AnyArray) -> Buffer:
    driver.require_extra()
    # DLPack comes first because it can describe bfloat16, and orders streams without a wait.
    return _from_dlpack(array) if _speaks_dlpack(array) else _from_interface(array)


def _from_dlpack(array: AnyArray) -> Buffer:
    # The capsule is never marked as used, so it frees the loan itself when it is dropped.
    capsule = array.__dlpack__(stream=LEGACY_STREAM)
    tensor = dlpack.tensor_in(capsule)
    dtype = dlpack.dtype_of(tensor)
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple([step * dtype.itemsize for step in tensor.strides[: tensor.ndim]])
    else:
        strides = c_strides(shape, dtype.itemsize)
    address, device = tensor.data + tensor.byte_offset, f"cuda:{tensor.device_id}"
    return Buffer(address, shape, strides, dtype, device, Loan(capsule, LEGACY_STREAM), _LIBRARY)


def _from_interface(array: AnyArray) -> Buffer:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("masked arrays are not supported; fill in the missing values first")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and any(field[0] for field in interface.get("descr") or ()):
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    shape = tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or c_strides(shape, dtype.itemsize)))
    address = int(interface["data"][0] or 0)
    loan = Loan(array, interface.get("stream"))
    return Buffer(address, shape, strides, dtype, driver.device_of(address), loan, _LIBRARY)


def empty(shape: Ints, dtype: np.dtype, like: Buffer) -> Buffer:
    from . import numba

    return numba.empty(shape, dtype, like)


def view(array: AnyArray, buffer: Buffer, index: tuple[Any, ...]) -> None:
    """A Numba view could be written through."""


def check_writable(array: AnyArray) -> None:
    raise ValueError(
        "assignment destination is read-only: only torch, CuPy and Numba device arrays are written"
    )


def stream(buffer: Buffer) -> int | None:
    return buffer.owner.stream
