"""Torch tensors, on the CPU or on a CUDA device."""

import ctypes
import math
import mmap
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, cast

import numpy as np
import torch

from .._private import private_api
from . import driver, watched
from . import numpy as host
from .buffer import HOST, Buffer, Ints, Library, c_strides
from .dtypes import is_placeholder, name_of, placeholder

_LIBRARY = cast(Library, sys.modules[__name__])

# From this size NumPy asks for huge pages too. Faulting in small ones costs more than the gather.
HUGE_PAGES_FROM = 4 << 20

# Its `sum` of unsigned integers is an int64. No other library needs to say so.
SIGNED_SUMS = True


@cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    if name.startswith("q"):
        raise TypeError(f"quantized tensors are not supported, got {dtype}")
    return np.dtype(name) if hasattr(np, name) else placeholder(name, dtype.itemsize)


@cache
def torch_dtype(dtype: np.dtype) -> torch.dtype:
    found = getattr(torch, name_of(dtype), None)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"torch has no dtype that holds {dtype}")
    return found


def is_lazy(tensor: torch.Tensor) -> bool:
    """Whether memory holds the conjugates or the negatives of the tensor's values."""
    return tensor.is_conj() or tensor.is_neg()


def describe(tensor: torch.Tensor) -> Buffer:
    return Unseen(tensor) if watched.is_watched(tensor) else _in_memory(tensor)


class Unseen(Buffer):
    """A tensor that torch watches. Its shape may be symbolic, and it may have no memory.

    Arguments can be checked on it. Asking where it lies raises if a kernel must not go there.
    """

    __slots__ = ()

    def __init__(self, tensor: torch.Tensor) -> None:
        self.shape, self.dtype = tuple(tensor.shape), numpy_dtype(tensor.dtype)
        self.device, self.library = str(tensor.device), _LIBRARY
        self.owner = tensor.resolve_conj().resolve_neg() if is_lazy(tensor) else tensor

    @property
    def address(self) -> int:  # type: ignore[override]
        watched.check_memory(self.owner)
        return _in_memory(self.owner).address

    @property
    def strides(self) -> Ints:  # type: ignore[override]
        return tuple([step * self.dtype.itemsize for step in self.owner.stride()])

    def empty(self, shape: Ints, dtype: np.dtype | None = None) -> Buffer:
        kind = self.owner.dtype if dtype is None else torch_dtype(dtype)
        return describe(self.owner.new_empty(shape, dtype=kind))


def _in_memory(tensor: torch.Tensor) -> Buffer:
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("sparse and nested tensors are not supported; make the tensor dense first")
    if tensor.is_cuda:
        device = f"cuda:{tensor.get_device()}"
    elif tensor.is_cpu:
        device = HOST
    else:
        raise TypeError(f"tensors on device '{tensor.device}' are not supported")
    if is_lazy(tensor):
        tensor = tensor.resolve_conj().resolve_neg()
    dtype, strides = _in_bytes(tensor.dtype, tensor.stride())
    address, shape = tensor.data_ptr(), tuple(tensor.shape)
    if address == tensor.storage_offset() * dtype.itemsize and 0 not in shape:
        raise TypeError("this tensor has no memory behind it")
    return Buffer(address, shape, strides, dtype, device, tensor, _LIBRARY)


# This and the next are cached because each takes a microsecond, which shows beside a launch.
@lru_cache(maxsize=1024)
def _in_bytes(kind: torch.dtype, steps: Ints) -> tuple[np.dtype, Ints]:
    dtype = numpy_dtype(kind)
    return dtype, tuple([step * dtype.itemsize for step in steps])


@lru_cache(maxsize=1024)
def _contiguous(shape: Ints, dtype: np.dtype) -> tuple[torch.dtype, np.dtype, Ints, int]:
    """A new tensor's dtype, as torch and as a buffer name it, its strides and its size."""
    kind, size = torch_dtype(dtype), math.prod(shape) * dtype.itemsize
    return kind, numpy_dtype(kind), c_strides(shape, dtype.itemsize), size


def empty(shape: Ints, dtype: np.dtype, like: Buffer) -> Buffer:
    kind, dtype, strides, size = _contiguous(shape, dtype)
    try:
        tensor = torch.empty(size=shape, dtype=kind, device=_device(like.device))
    except RuntimeError as error:
        # A card reports here whatever went wrong earlier, in anyone's kernel.
        is_refusal = like.device == HOST or size >= 2**63
        if not (is_refusal or isinstance(error, torch.cuda.OutOfMemoryError)):
            raise
        raise MemoryError(f"unable to allocate {size} bytes for shape {shape}") from error
    address = tensor.data_ptr()
    if like.device == HOST:
        ask_for_huge_pages(address, size)
    if not address:  # it is empty, or it has no memory
        return describe(tensor)
    return Buffer(address, shape, strides, dtype, like.device, tensor, _LIBRARY)


def ask_for_huge_pages(address: int, size: int) -> None:
    if size >= HUGE_PAGES_FROM and sys.platform == "linux":
        first_page = address & -mmap.PAGESIZE
        _libc().madvise(ctypes.c_void_p(first_page), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


@cache
def _device(name: str) -> torch.device:
    return torch.device(name)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def view(tensor: torch.Tensor, buffer: Buffer, index: tuple[Any, ...]) -> torch.Tensor | None:
    if any(isinstance(item, slice) and item.step < 0 for item in index):
        return None
    return tensor[index]


def check_writable(tensor: torch.Tensor) -> None:
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError("an inference tensor is read-only outside torch.inference_mode()")


def mark_written(tensor: torch.Tensor, buffer: Buffer) -> None:
    if buffer.owner is not tensor:  # a lazy tensor, whose values were written in a copy
        tensor.copy_(buffer.owner)
    torch.autograd.graph.increment_version(tensor)


def upload(array: np.ndarray, like: Buffer) -> Buffer:
    if like.device == HOST:
        return describe(from_host(array))
    return driver.upload(array.astype(array.dtype.newbyteorder("="), copy=False), like)


def download(buffer: Buffer) -> np.ndarray:
    return host.download(buffer) if buffer.device == HOST else driver.download(buffer)


def stream(buffer: Buffer) -> int:
    return stream_finder()(_device(buffer.device).index) or driver.LEGACY_STREAM


@cache
def stream_finder() -> Callable[[int], int]:
    # `torch.cuda.current_stream` builds an object, and takes as long as a launch.
    with private_api("torch", "find the current stream"):
        return torch._C._cuda_getCurrentRawStream


def convert(buffer: Buffer, dtype: np.dtype) -> Buffer:
    """Cast to or from a dtype that only torch knows."""
    if buffer.library is _LIBRARY:
        tensor = view_of(buffer)
    else:
        tensor = from_host(buffer.library.download(buffer))
    if is_placeholder(dtype) or dtype.isnative:
        return describe(tensor.to(torch_dtype(dtype)))
    return host.describe(download(convert(buffer, dtype.newbyteorder())).astype(dtype))


def view_of(buffer: Buffer) -> torch.Tensor:
    owner, size = buffer.owner.detach(), buffer.dtype.itemsize
    offset = owner.storage_offset() + (buffer.address - owner.data_ptr()) // size
    return owner.as_strided(buffer.shape, [step // size for step in buffer.strides], offset)


def from_host(array: np.ndarray) -> torch.Tensor:
    """A copy, which is native, aligned and writable. A tracer sees it as a constant."""
    dtype = torch_dtype(array.dtype)
    clean = np.array(array, array.dtype.newbyteorder("="), order="C")
    if hasattr(np, name_of(array.dtype)):
        return torch.from_numpy(clean.view(clean.dtype.str))
    return torch.from_numpy(clean.view(f"i{dtype.itemsize}")).view(dtype)  # such as bfloat16
