"""How every CUDA kernel is compiled and cached."""

import contextlib
import functools
import importlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numba import cuda

from .. import _cache
from .._private import private_api
from .intrinsics import BLOCK
from .tracing import type_of

# Blocks that must fit on a multiprocessor at once. Left alone, the assembler gives the unrolled
# kernels so many registers that one fits, which hides no latency.
_RESIDENT_BLOCKS = 4

# A card's (major, minor) compute capability.
Capability = tuple[int, int]
# For each argument of a kernel: the length of a tuple of integers, or None for one integer.
Shape = tuple[int | None, ...]


class Kernel:
    """A function of int64s and flat tuples of them, compiled for each `Shape` that it is given."""

    __slots__ = ("function", "loaded", "name")

    def __init__(self, name: str, function: Callable[..., None]) -> None:
        self.name = name
        self.function = function
        self.loaded: dict[tuple[Any, ...], Any] = {}


def kernel(factory: Callable[..., Callable[..., None]]) -> Callable[..., Kernel]:
    """Decorate a function that closes a kernel over constants, whose reprs name it on disk."""

    @functools.cache
    @functools.wraps(factory)
    def build(*constants: Any) -> Kernel:
        function = factory(*constants)
        function.__qualname__ = function.__name__  # what a profiler shows
        return Kernel(f"{factory.__module__}.{factory.__name__}{constants}", function)

    return build


def load(kernel: Kernel, shape: Shape, capability: Capability) -> Any:
    """The driver's handle of a kernel. It serves every card of that capability."""
    from cuda.core import ObjectCode

    entry, cubin = binary(kernel, shape, capability)
    return ObjectCode.from_cubin(cubin).get_kernel(entry)


def binary(kernel: Kernel, shape: Shape, capability: Capability) -> tuple[bytes, bytes]:
    """The name of a kernel's entry point, and its machine code."""
    key = repr((kernel.name, shape, capability, _toolchain()))
    payload = _cache.load("_cuda", key)
    if payload is None:
        ptx = compile_ptx(kernel, shape, capability)
        (entry,) = re.findall(r"\.entry\s+([^\s(]+)", ptx)
        payload = entry.encode() + b"\0" + assemble(ptx, capability)
        _cache.store("_cuda", key, payload)
    entry, _, cubin = payload.partition(b"\0")
    return entry, cubin


def compile_ptx(kernel: Kernel, shape: Shape, capability: Capability) -> str:
    signature = tuple([type_of(0 if length is None else (0,) * length) for length in shape])
    with _row_stack_lent():
        ptx, _ = cuda.compile_ptx(
            kernel.function,
            signature,
            cc=capability,
            debug=False,
            launch_bounds=(BLOCK, _RESIDENT_BLOCKS),
        )
    return ptx


def assemble(ptx: str, capability: Capability) -> bytes:
    """With the toolkit's assembler: the driver's refuses PTX from a toolkit newer than itself."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)


@functools.cache
def _toolchain() -> tuple[Any, ...]:
    from cuda.bindings import nvrtc

    compiler = importlib.import_module("numba_cuda").__version__
    return numba.__version__, compiler, nvrtc.nvrtcVersion()[1:]


@contextlib.contextmanager
def _row_stack_lent() -> Iterator[None]:
    """numba-cuda's first compile looks up `np.row_stack`, which NumPy 2.5 removed."""
    with private_api("numba-cuda", "compile kernels"):
        from numba.cuda.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        missing = "row_stack" not in vars(np)
        if missing:
            vars(np)["row_stack"] = functools.partial(np.vstack)
        try:
            yield
        finally:
            if missing:
                del vars(np)["row_stack"]
