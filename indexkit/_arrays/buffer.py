"""Strided memory, whichever library owns it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, TypeAlias

import numpy as np

HOST = "cpu"

Ints = tuple[int, ...]
# What users hand in, and only run-time checks can tell apart: an array of any library; that, or a
# list or a number; and anything that goes between brackets.
AnyArray: TypeAlias = Any
ArrayLike: TypeAlias = Any
IndexLike: TypeAlias = Any


class Library(Protocol):
    """What one array library must provide. Each is a module of this package."""

    def describe(self, array: AnyArray) -> "Buffer":
        """Describe one of this library's arrays, without copying it."""

    def empty(self, shape: Ints, dtype: np.dtype, like: "Buffer") -> "Buffer":
        """A C-contiguous array on `like`'s device. Raises `MemoryError` if it cannot be had."""

    def view(self, array: AnyArray, buffer: "Buffer", index: tuple[Any, ...]) -> Any:
        """Apply a basic index that is known to be valid; `None` if no view can express it."""

    def check_writable(self, array: AnyArray) -> None:
        """Raise `ValueError` if the array may not be written."""

    def mark_written(self, array: AnyArray, buffer: "Buffer") -> None:
        """Tell the library that a kernel has written to `buffer`, which describes `array`."""

    def upload(self, array: np.ndarray, like: "Buffer") -> "Buffer":
        """A host array on `like`'s device."""

    def download(self, buffer: "Buffer") -> np.ndarray:
        """The buffer's elements on the host. For errors and plans, never for a fast path."""


class DeviceLibrary(Library, Protocol):
    """What a library with CUDA arrays provides as well."""

    def stream(self, buffer: "Buffer") -> int | None:
        """The handle of the stream that work on this array goes to; `None` if it has none."""


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class Buffer:
    """An address, a shape and byte strides. `owner` is the array that keeps the memory alive.

    `device` is ``"cpu"`` or ``"cuda:N"``.
    """

    address: int
    shape: Ints
    strides: Ints
    dtype: np.dtype
    device: str
    owner: AnyArray
    library: Library

    def restride(
        self, shape: Ints, strides: Ints, offset: int = 0, dtype: np.dtype | None = None
    ) -> "Buffer":
        """Another look at the same memory. Its `owner` no longer has its shape."""
        dtype = self.dtype if dtype is None else dtype
        return Buffer(
            self.address + offset, shape, strides, dtype, self.device, self.owner, self.library
        )

    def reshaped(self, shape: Ints) -> "Buffer":
        """Of a C-contiguous buffer."""
        return self.restride(shape, c_strides(shape, self.dtype.itemsize))

    def view(self, dtype: np.dtype, offset: int = 0) -> "Buffer":
        """The bytes from `offset` on in each element, as another type."""
        return self.restride(self.shape, self.strides, offset, dtype)

    def part(self, which: int) -> "Buffer":
        """The real parts (0) or the imaginary ones (1). Numbers that have none stay as they are."""
        if self.dtype.kind != "c":
            return self
        size = self.dtype.itemsize // 2
        return self.view(np.dtype(f"{self.dtype.byteorder}f{size}"), which * size)

    def empty(self, shape: Ints, dtype: np.dtype | None = None) -> "Buffer":
        """A new array from the same library, on the same device."""
        return self.library.empty(shape, self.dtype if dtype is None else dtype, self)

    def compact(self) -> "Buffer":
        """The buffer with each broadcast axis cut to length one."""
        if 0 not in self.strides:
            return self
        shape = [n if step else min(n, 1) for n, step in zip(self.shape, self.strides, strict=True)]
        return self.restride(tuple(shape), self.strides)

    def overlaps(self, low: int, high: int) -> bool:
        """Whether any of the addresses from `low` up to `high` may belong to this buffer."""
        first, last = byte_span(self.shape, self.strides, self.dtype.itemsize)
        return self.address + first < high and low < self.address + last


@lru_cache(maxsize=1024)  # each write asks for that of every operand
def byte_span(shape: Ints, strides: Ints, itemsize: int) -> tuple[int, int]:
    """The offsets of an array's first byte and of the byte after its last."""
    low, high = 0, itemsize
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return (0, 0) if 0 in shape else (low, high)


def c_strides(shape: Ints, itemsize: int) -> Ints:
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= extent
    return tuple(reversed(strides))
