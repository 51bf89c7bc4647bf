"""CuPy arrays."""

import sys
from typing import Any, cast

import cupy
import numpy as np

from .buffer import AnyArray, Buffer, Ints, Library
from .driver import LEGACY_STREAM, download, upload
from .numpy import mark_written

__all__ = ["download", "mark_written", "upload"]

_LIBRARY = cast(Library, sys.modules[__name__])


def describe(array: AnyArray) -> Buffer:
    memory = array.data
    device = f"cuda:{memory.device_id}"
    return Buffer(memory.ptr, array.shape, array.strides, array.dtype, device, array, _LIBRARY)


def empty(shape: Ints, dtype: np.dtype, like: Buffer) -> Buffer:
    with cupy.cuda.Device(like.owner.data.device_id):
        return describe(cupy.empty(shape, dtype))


def view(array: AnyArray, buffer: Buffer, index: tuple[Any, ...]) -> Any:
    return array[index]


def check_writable(array: AnyArray) -> None:
    """CuPy has no read-only arrays."""


def stream(buffer: Buffer) -> int:
    return cupy.cuda.get_current_stream(buffer.owner.data.device_id).ptr or LEGACY_STREAM
