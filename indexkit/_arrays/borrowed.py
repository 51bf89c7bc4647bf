"""Device arrays of any other library, through DLPack or the CUDA array interface.

They are read-only, since JAX's are. Their library lends no allocator, so results are Numba's.
"""

import ctypes
import sys
from typing import Any, NamedTuple, cast

import numpy as np

from . import driver
from .buffer import AnyArray, Buffer, Ints, Library, c_strides
from .driver import LEGACY_STREAM, download, upload
from .dtypes import placeholder

__all__ = ["download", "upload"]

_LIBRARY = cast(Library, sys.modules[__name__])

STREAM_PER_ARRAY = True

_DLPACK_CUDA_DEVICES = (2, 13)  # plain and managed memory
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_NAMES = {
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
}


class Loan(NamedTuple):
    """What keeps the memory alive, and the stream after whose work it is ready, if any."""

    lender: object
    stream: int | None


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = [
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def lends(array: AnyArray) -> bool:
    return _speaks_dlpack(array) or hasattr(array, "__cuda_array_interface__")


def _speaks_dlpack(array: AnyArray) -> bool:
    device = getattr(array, "__dlpack_device__", None)
    return device is not None and device()[0] in _DLPACK_CUDA_DEVICES


def describe(array: AnyArray) -> Buffer:
    driver.require_extra()
    # DLPack comes first because it can describe bfloat16, and orders streams without a wait.
    return _from_dlpack(array) if _speaks_dlpack(array) else _from_interface(array)


def _from_dlpack(array: AnyArray) -> Buffer:
    # The capsule is never marked as used, so it frees the loan itself when it is dropped.
    capsule = array.__dlpack__(stream=LEGACY_STREAM)
    tensor = _Tensor.from_address(_open_capsule(capsule, b"dltensor"))
    dtype = _dlpack_dtype(tensor)
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple([step * dtype.itemsize for step in tensor.strides[: tensor.ndim]])
    else:
        strides = c_strides(shape, dtype.itemsize)
    address, device = tensor.data + tensor.byte_offset, f"cuda:{tensor.device_id}"
    return Buffer(address, shape, strides, dtype, device, Loan(capsule, LEGACY_STREAM), _LIBRARY)


def _dlpack_dtype(tensor: _Tensor) -> np.dtype:
    kind = _DLPACK_KINDS.get(tensor.code)
    name = f"{kind}{tensor.bits}" if kind else _DLPACK_NAMES.get(tensor.code)
    if name is None or tensor.lanes != 1 or tensor.bits % 8:
        raise TypeError(f"DLPack type {tensor.code} of {tensor.bits} bits is not supported")
    try:
        return np.dtype(name)  # knows bfloat16 once ml_dtypes has been imported
    except TypeError:
        return placeholder(name, tensor.bits // 8)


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


def mark_written(array: AnyArray, buffer: Buffer) -> None:
    """Nothing is."""


def stream(buffer: Buffer) -> int | None:
    return buffer.owner.stream
