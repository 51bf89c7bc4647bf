"""Find the library that an array belongs to. Imports none that the user has not."""

import sys
import warnings
from importlib import import_module
from traceback import walk_stack
from typing import cast

import numpy as np

from . import borrowed, driver
from . import numpy as host
from .buffer import AnyArray, ArrayLike, Buffer, Library
from .plain import as_array, carries_more, is_dask, is_lazy, only_numbers

# (module that defines the class, the class, our module for it)
_KNOWN = (
    ("torch", "Tensor", "torch"),
    ("cupy", "ndarray", "cupy"),
    ("numba.cuda.cudadrv.devicearray", "DeviceNDArray", "numba"),
    ("numba.cuda.cudadrv.devicearray", "ManagedNDArray", "managed"),
    ("numba.cuda.cudadrv.devicearray", "FakeCUDAArray", "simulator"),
)
# Common arguments that need no search.
_NOT_ARRAYS = frozenset([bool, int, float, complex, list, tuple])

_libraries: dict[type, Library] = {np.ndarray: cast(Library, host)}


def describe(array: AnyArray) -> Buffer | None:
    """Describe an array of any library, or give `None` for a list, a scalar or anything else.

    This looks at memory alone, and so past a subclass's unit.
    """
    library = _libraries.get(type(array))
    if library is not None:
        return library.describe(array)
    if type(array) in _NOT_ARRAYS:
        return None
    for module, name, ours in _KNOWN:
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            if ours != "torch":
                driver.require_extra()
            _libraries[type(array)] = cast(Library, import_module(f".{ours}", __package__))
            return describe(array)
    if isinstance(array, np.ndarray):
        return host.describe(np.asarray(only_numbers(array, "an operand", holder=array)))
    if isinstance(array, type):  # an array class has all the attributes that we go by below
        return None
    # These may offer DLPack too, which has no place for a unit or a null.
    if carries_more(type(array)) or (hasattr(type(array), "null_count") and array.null_count):
        return None
    if borrowed.lends(array):
        return borrowed.describe(array)
    if hasattr(array, "__dlpack__"):
        return _borrow(array)
    return None


def describe_array(array: AnyArray, role: str) -> Buffer:
    """Describe an argument that must be an array of fixed-size elements."""
    buffer = describe(array)
    if buffer is None:
        if is_dask(array):
            raise TypeError(f"{role} is a Dask array; `indexkit.dask` has the calls for those")
        if not isinstance(array, np.generic):
            raise TypeError(
                f"{role} must be a NumPy array, a torch tensor or a CUDA array, "
                f"not {type(array).__name__}"
            )
        buffer = host.describe(np.broadcast_to(array, ()))
    if buffer.dtype.hasobject:
        raise TypeError(
            f"{role} has dtype {buffer.dtype}; object and variable-width string arrays "
            "are not supported"
        )
    return buffer


def describe_operand(given: ArrayLike, role: str) -> Buffer:
    """Describe an array of any library, or convert anything else on the host, with no loss."""
    if type(given) is np.ndarray:
        return host.describe(given)
    return describe(only_numbers(given, role)) or host.describe(as_array(given, role))


def describe_out(out: AnyArray) -> Buffer:
    """Describe an array that a result is to be written to."""
    buffer = describe_array(only_numbers(out, "out"), "out")
    buffer.library.check_writable(buffer.owner)
    return buffer


def warn_if_dask(call: str, *arguments: object) -> None:
    """For a call that converts whatever it is given with `np.asarray`."""
    if "dask.array" in sys.modules and any(map(is_lazy, arguments)):
        message = f"`indexkit.{call}` loads a Dask array whole; `indexkit.dask.{call}` is lazy"
        # How many wrappers lie between here and the user depends on what torch has loaded.
        packages = [
            frame.f_globals.get("__package__") or "" for frame, _ in walk_stack(sys._getframe())
        ]
        inner = [name.split(".")[0] in (__name__.split(".")[0], "torch") for name in packages]
        warnings.warn(message, stacklevel=1 + [*inner, False].index(False))


def _borrow(array: AnyArray) -> Buffer:
    """A read-only look at a DLPack producer's memory."""
    # `__array__` comes first because DLPack cannot hand bfloat16 to NumPy.
    borrowed = np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)
    return host.describe(np.broadcast_to(borrowed, borrowed.shape))
