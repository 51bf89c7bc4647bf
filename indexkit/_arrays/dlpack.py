"""DLPack capsules of CUDA memory, in both directions."""

import ctypes
from typing import Any

import numpy as np

from .buffer import Buffer
from .dtypes import name_of, placeholder
from .numpy import look_at

CUDA, CUDA_MANAGED = 2, 13  # kinds of device

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMES = {
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
}
# The types that NumPy does not export itself.
_EXTRA_CODES = {"bfloat16": 4} | {name: code for code, name in _NAMES.items()}


class Tensor(ctypes.Structure):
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


def tensor_in(capsule: Any) -> Tensor:
    return Tensor.from_address(_open_capsule(capsule, b"dltensor"))


def dtype_of(tensor: Tensor) -> np.dtype:
    kind = _KINDS.get(tensor.code)
    name = f"{kind}{tensor.bits}" if kind else _NAMES.get(tensor.code)
    if name is None or tensor.lanes != 1 or tensor.bits % 8:
        raise TypeError(f"DLPack type {tensor.code} of {tensor.bits} bits is not supported")
    try:
        return np.dtype(name)  # knows bfloat16 once ml_dtypes has been imported
    except TypeError:
        return placeholder(name, tensor.bits // 8)


def capsule_of(buffer: Buffer) -> Any:
    """NumPy makes it, for a host array that is never read, and keeps the owner alive for it."""
    code = _EXTRA_CODES.get(name_of(buffer.dtype))
    dtype = buffer.dtype if code is None else np.dtype(f"u{buffer.dtype.itemsize}")
    stand_in = look_at(buffer.view(dtype), writable=True)
    capsule = stand_in.__dlpack__()
    tensor = tensor_in(capsule)
    tensor.data, tensor.code = buffer.address, code or tensor.code
    tensor.device_type, tensor.device_id = CUDA, int(buffer.device.removeprefix("cuda:"))
    return capsule
