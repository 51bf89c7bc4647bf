"""The libraries that `--device cuda` and `--device softcard` run the tests on."""

import functools
import importlib.util
import os

import numpy as np
import pytest

from indexkit._arrays.buffer import byte_span
from indexkit._arrays.libraries import describe

from .. import softcard
from .libraries import NumPy, Torch


def _memory_of(array):
    """A copy of the bytes that an array spans, as aligned as they were, and its offset in them."""
    low, high = byte_span(array.shape, array.strides, array.itemsize)
    padding = (array.ctypes.data + low) % 16
    memory = np.zeros(padding + high - low + 1, np.uint8)
    np.ndarray(array.shape, array.dtype, memory, padding - low, array.strides)[...] = array
    return memory, padding - low


class OnDevice(NumPy):
    def supports(self, dtype):
        # Text stays on the host, where it can be parsed into numbers. Byte strings stand for it.
        return np.dtype(dtype).kind not in "OUT"

    def vast(self, size):
        """That many bytes, left untouched so that they cost no time."""
        return describe(self.put(np.zeros(1, "u1"))).empty((size,)).owner


class TorchCuda(Torch, OnDevice):
    name = "torch-cuda"
    device = "cuda"

    def put(self, array):
        import torch

        size = array.itemsize
        if array.ctypes.data % size or any(step < 0 or step % size for step in array.strides):
            array = array.copy()
        memory, offset = _memory_of(array)
        dtype = getattr(torch, array.dtype.name)
        flat = torch.from_numpy(np.append(memory, np.zeros(-memory.size % 16, "u1"))).cuda()
        strides = [step // size for step in array.strides]
        return flat.view(dtype).as_strided(array.shape, strides, offset // size)


class CuPy(Torch, OnDevice):
    name = "cupy"

    def put(self, array):
        import cupy

        # NumPy calls a complex array aligned at half its itemsize, where CuPy's kernels fault.
        if any(number % array.itemsize for number in (array.ctypes.data, *array.strides)):
            array = array.copy()
        memory, offset = _memory_of(array)
        return cupy.ndarray(
            array.shape, array.dtype, cupy.asarray(memory).data + offset, array.strides
        )

    def get(self, array):
        import cupy

        assert type(array) is cupy.ndarray
        return array.get()


class NumbaCuda(OnDevice):
    """These arrays can have any dtype and layout, though Numba itself handles few of them."""

    name = "numba"

    def put(self, array):
        from numba import cuda

        memory, offset = _memory_of(array)
        owner = cuda.to_device(memory)
        kind = cuda.devicearray.DeviceNDArray
        # Numba refuses some strides, but its `reshape` goes by those that it was given.
        strides = array.strides if array.flags.c_contiguous else (0,) * array.ndim
        result = kind(array.shape, strides, array.dtype, gpu_data=owner.gpu_data.view(offset))
        result.strides = array.strides
        return result

    def get(self, array):
        from numba import cuda

        assert type(array) is cuda.devicearray.DeviceNDArray
        low, high = byte_span(array.shape, array.strides, array.dtype.itemsize)
        if low == high:
            return np.empty(array.shape, array.dtype)
        address = array.__cuda_array_interface__["data"][0] + low
        interface = {
            "version": 3,
            "data": (address, False),
            "shape": (high - low,),
            "typestr": "u1",
        }
        memory = cuda.from_cuda_array_interface(interface).copy_to_host()
        return np.ndarray(array.shape, array.dtype, memory, -low, array.strides)


class Softcard(NumbaCuda):
    is_slow = True

    def __init__(self, card, order):
        self.card, self.order = card, order
        self.name = f"softcard-sm_{softcard.CAPABILITIES[card].replace('.', '')}-{order}"

    def put(self, array):
        from numba import cuda

        softcard.set_order(self.order)
        with cuda.gpus[self.card]:
            return super().put(array)

    def get(self, array):
        from numba import cuda

        with cuda.gpus[self.card]:
            return super().get(array)


@functools.cache
def device_libraries(device):
    if device == "softcard":
        if not softcard.IS_AVAILABLE:
            return []
        softcard.install()
        return [Softcard(0, "shuffled"), Softcard(1, "reversed"), Softcard(0, "forward")]
    from numba import cuda

    if not cuda.is_available():
        raise pytest.UsageError("--device cuda needs a card, and none was found")
    # Otherwise JAX takes three quarters of the card, and the vast cases may not fit.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    found = [NumbaCuda()]
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        found.append(TorchCuda())
    if importlib.util.find_spec("cupy"):
        found.append(CuPy())
    return found
