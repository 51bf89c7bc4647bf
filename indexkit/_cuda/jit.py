"""How every CUDA kernel is compiled and cached."""

import contextlib
import functools
import importlib.metadata
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from cuda import pathfinder
from cuda.bindings import nvjitlink
from cuda.core import ObjectCode
from numba import cuda
from numba.cuda import types

from .. import _cache
from .._private import private_api

# Every kernel runs in blocks of this many threads.
WARP, BLOCK = 32, 256
WARPS = BLOCK // WARP
# Blocks that must fit on a multiprocessor at once. Left alone, the assembler gives the unrolled
# kernels so many registers that one fits, which hides no latency.
_RESIDENT_BLOCKS = 4

# A card's (major, minor) compute capability.
Capability = tuple[int, ...]
DeviceFunction: TypeAlias = Callable[..., Any]
# What device code indexes: a pointer to global memory, and a local or shared array. The compiler
# unrolls the loops over a local array, which then lives in registers.
Pointer: TypeAlias = Any
Array: TypeAlias = Any
# A `@cuda.jit` kernel, and the Numba types of its arguments. Those are int64s, pointers and tuples
# of them, so that a launch passes a flat row of 64-bit words.
Definition: TypeAlias = tuple[Any, tuple[Any, ...]]

device = cuda.jit(device=True, forceinline=True)


def pointer_to(name: str) -> Any:
    return types.CPointer(getattr(types, name))


class Kernel(NamedTuple):
    """`define` is called only if the machine code is not on disk, under `name`."""

    name: str
    define: Callable[[], Definition]
    loaded: dict[Capability, Any]


def kernel(factory: Callable[..., Definition]) -> Callable[..., Kernel]:
    """Decorate a function that closes a kernel over constants, whose reprs name it on disk."""

    @functools.cache
    @functools.wraps(factory)
    def build(*constants: Any) -> Kernel:
        name = f"{factory.__module__}.{factory.__name__}{constants}"
        return Kernel(name, functools.partial(factory, *constants), {})

    return build


def load(kernel: Kernel, capability: Capability) -> Any:
    """The driver's handle of a kernel. It serves every card of that capability."""
    entry, cubin = binary(kernel, capability)
    return ObjectCode.from_cubin(cubin).get_kernel(entry)


def binary(kernel: Kernel, capability: Capability) -> tuple[str, bytes]:
    """The name of a kernel's entry point, and its machine code."""
    key = repr((kernel.name, capability, toolchain()))
    payload = _cache.load("_cuda", key)
    if payload is None:
        ptx = compile_ptx(kernel, capability)
        (entry,) = re.findall(r"\.entry\s+([^\s(]+)", ptx)
        payload = entry.encode() + b"\0" + assemble(ptx, capability)
        _cache.store("_cuda", key, payload)
    entry, _, cubin = payload.partition(b"\0")
    return entry.decode(), cubin


def compile_ptx(kernel: Kernel, capability: Capability) -> str:
    dispatcher, signature = kernel.define()
    function = dispatcher.py_func
    function.__qualname__ = function.__name__  # what a profiler shows
    with _row_stack_lent():
        code, _ = cuda.compile(
            function,
            signature,
            debug=False,
            device=False,
            cc=capability,
            abi="numba",
            output="ltoir",
            launch_bounds=(BLOCK, _RESIDENT_BLOCKS),
        )
    # Only the linker can be told not to fuse a multiply with an add.
    with _linked(code, nvjitlink.InputType.LTOIR, capability, "-lto", "-ptx", "-fma=0") as linker:
        ptx = bytearray(nvjitlink.get_linked_ptx_size(linker))
        nvjitlink.get_linked_ptx(linker, ptx)
    return ptx.rstrip(b"\0").decode()


def assemble(ptx: str, capability: Capability) -> bytes:
    """With the toolkit's assembler: the driver's refuses PTX from a toolkit newer than itself."""
    with _linked(ptx.encode(), nvjitlink.InputType.PTX, capability) as linker:
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    return bytes(cubin)


@contextlib.contextmanager
def _linked(code: bytes, kind: int, capability: Capability, *flags: str) -> Iterator[int]:
    """Not through `cuda.core.Linker`, whose spelling of `-fma` toolkit 12.8 refuses."""
    target = "sm_{}{}".format(*capability)
    try:
        linker = nvjitlink.create(1 + len(flags), [f"-arch={target}", *flags])
    except nvjitlink.nvJitLinkError as error:
        raise RuntimeError(
            "CUDA toolkit {}.{} cannot build kernels for {}. If the card is newer than the "
            "toolkit, upgrade that, with the cu13 extra or a later one. Cards before sm_75 are "
            "not supported.".format(*nvjitlink.version(), target)
        ) from error
    try:
        nvjitlink.add_data(linker, kind, bytes(code), len(code), "kernel")
        nvjitlink.complete(linker)
        yield linker
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        raise RuntimeError(_link_failure(log.rstrip(b"\0").decode(errors="replace"))) from error
    finally:
        nvjitlink.destroy(linker)


def _link_failure(log: str) -> str:
    installed = sorted(
        f"{package.name} {package.version}"
        for package in importlib.metadata.distributions()
        if re.match("nvidia.(cuda.nvcc|nvvm|nvjitlink)", package.name)
    )
    return (
        "indexkit could not link a kernel. The usual cause is that nvJitLink is older than NVVM "
        f"(installed: {', '.join(installed) or 'none by pip'}). Install the cu12 or cu13 extra in "
        f"one command with torch, CuPy or JAX, so that they share a toolkit.\n{log}"
    )


@functools.cache
def toolchain() -> tuple[Any, ...]:
    """What builds a kernel. NVVM and nvJitLink report no patch number, so their sizes stand in."""
    with private_api("numba-cuda", "find its compiler"):
        from numba.cuda.cudadrv.libs import get_cudalib

    paths = get_cudalib("nvvm"), pathfinder.load_nvidia_dynamic_lib("nvJitLink").abs_path
    front_end = importlib.import_module("numba_cuda").__version__
    return numba.__version__, front_end, nvjitlink.version(), *map(os.path.getsize, paths)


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
