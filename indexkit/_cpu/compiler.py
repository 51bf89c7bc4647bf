"""How every CPU kernel is compiled and cached."""

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import llvmlite
import numba
from numba.extending import register_jitable

from .. import _cache, _loading
from .._private import private_api

with private_api("numba", "compile kernels"):
    from llvmlite.binding.ffi import lib as llvm
    from numba.core import config
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import CPUDispatcher, cpu_target

    _loading.locks += [global_compiler_lock, llvm._lock]

# Kernels allocate nothing and raise nothing. No fastmath: bits are promised.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "boundscheck": False, "no_cfunc_wrapper": True}

# A plain function that kernels call; LLVM inlines it.
helper = register_jitable(forceinline=True, **_OPTIONS)


class Kernel(NamedTuple):
    """A compiled function of int64 arguments that returns an int64."""

    # It owns the code.
    dispatcher: Any
    # For `intrinsics.call`.
    address: int
    # For Python, if this is an entry. It skips the dispatcher's search for a signature.
    call: Callable[..., int]


Factory = Callable[..., Callable[..., Any]]


def stage(factory: Factory) -> Callable[..., Kernel]:
    """Decorate a function that closes a kernel over constants. Other kernels call it by address."""
    return _builder(factory, {"no_cpython_wrapper": True})


def callback(factory: Factory) -> Callable[..., Kernel]:
    """As `stage`, for a kernel whose address is that of a C function."""
    return _builder(factory, {"no_cpython_wrapper": True, "no_cfunc_wrapper": False})


def entry(factory: Factory) -> Callable[..., Kernel]:
    """As `stage`, for a kernel that Python calls too. It runs without the GIL."""
    return _builder(factory, {"nogil": True})


def brief_entry(factory: Factory) -> Callable[..., Kernel]:
    """As `entry`, but it keeps the GIL, which could take longer to get back than it runs."""
    return _builder(factory, {})


def _builder(factory: Factory, options: dict[str, bool]) -> Callable[..., Kernel]:
    @functools.cache
    def compiled(*constants: Any) -> Kernel:
        function = factory(*constants)
        # Symbols are named after this, and two kernels must never share one.
        name = function.__qualname__ = f"{factory.__name__}{constants}"
        dispatcher = CPUDispatcher(
            function, targetoptions={"nopython": True, **_OPTIONS, **options}
        )
        with _optional_cache():
            dispatcher._cache = _disk_cache(f"{factory.__module__}.{name}")
        signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
        call = dispatcher.compile(signature)
        dispatcher.disable_compile()
        result = dispatcher.overloads[signature.args]
        with private_api("numba", "link kernels"):
            names, for_c = result.fndesc, "no_cfunc_wrapper" in options
            symbol = names.llvm_cfunc_wrapper_name if for_c else names.llvm_func_name
            address = result.library.get_pointer_to_function(symbol)
        return Kernel(dispatcher, address, call)

    @functools.cache
    @functools.wraps(factory)
    def build(*constants: Any) -> Kernel:
        # Locked, so that two threads never build the same kernel.
        with _loading.signals_deferred(), global_compiler_lock, _jit_enabled():
            return compiled(*constants)

    return build


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """`NUMBA_DISABLE_JIT` is for the user's own functions. Kernels cannot run as Python."""
    config.reload_config()  # or else a compile would, and undo this
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = disabled


_optional_cache = functools.partial(private_api, "numba", "cache kernels", optional=True)


def _disk_cache(name: str) -> object:
    """One checked file for each kernel.

    Numba's own cache misses changes to helpers in other files, raises on a damaged file or a
    read-only folder, and lets two processes give different kernels the same file.
    """
    from numba.core import caching, compiler, serialize

    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    key = repr((name, versions, _target()))

    class DiskCache(caching.NullCache):
        def load_overload(self, sig: object, context: object) -> object:
            if payload := _cache.load("_cpu", key):
                with _optional_cache():
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
            return None

        def save_overload(self, sig: object, result: Any) -> None:
            with _optional_cache():
                _cache.store("_cpu", key, serialize.dumps(result._reduce()))

    return DiskCache()


@functools.cache
def _target() -> tuple[str, str, str]:
    with global_compiler_lock, private_api("numba", "find the CPU's features"):
        return cpu_target.target_context.codegen().magic_tuple()


@functools.cache
def has_feature(name: str) -> bool:
    """Whether code may use a CPU feature, by LLVM's name. `NUMBA_CPU_NAME=generic` allows none."""
    return f"+{name}" in _target()[2].split(",")
