"""Whether torch follows a call: autograd, a tracer, a mode or a transform.

Nothing here imports torch before the user has.
"""

from collections.abc import Callable
from functools import cache, wraps
from inspect import ismethod
from sys import modules
from typing import Any, ParamSpec, TypeVar

from numpy import ndarray

from .._arrays.buffer import HOST
from .._ops.index import Selection
from .._settings import this_call

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Until this module is loaded, `torch.compile` cannot be reading Python code.
TRACER = "torch._dynamo"
_PROFILER = "torch.autograd.profiler"
_LISTS = list, tuple


def is_compiling() -> bool:
    """Whether `torch.compile` is reading the caller, which must then call something `traceable`."""
    return TRACER in modules and modules["torch"].compiler.is_dynamo_compiling()


def needs_grad(*arrays: Any) -> bool:
    """Whether autograd must record a call on these arguments, which may be of any type."""
    torch = modules.get("torch")
    if torch is None:
        return False
    tensors = _tensors()
    in_forward_mode = tensors.is_in_forward_mode()
    for array in arrays:
        if isinstance(array, torch.Tensor):
            if tensors.is_jit_tracing():
                # The trace would hold the result's allocation, and not the kernel that fills it.
                raise RuntimeError("torch.jit.trace cannot record indexkit; use torch.export")
            if array.requires_grad and torch.is_grad_enabled():
                return True
            # A dual tensor must meet autograd too, or its tangent would vanish without a word.
            if in_forward_mode and torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
                return True
        # NumPy refuses a list of tensors that require grad, but not one of dual tensors.
        elif in_forward_mode and type(array) in _LISTS and needs_grad(*array):
            return True
    return False


def is_watched(*arguments: Any) -> bool:
    """Whether torch must see a call as an operator: a tracer, a mode, `torch.func` or a subclass.

    The arguments may be of any type. Tuples and Selections are looked into, as an index may be one.
    """
    torch = modules.get("torch")
    if torch is None:
        return False
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            if _tensors().is_watched(argument):
                return True
        elif type(argument) is Selection:
            if is_watched(*[array.owner for array in argument._index.arrays]):
                return True
        elif type(argument) is tuple and is_watched(*argument):
            return True
    return False


def meets_subclass(x: Any, operands: tuple[Any, ...]) -> bool:
    """Whether `x` is a tensor, and an operand is of a subclass that torch's result would have."""
    torch = modules.get("torch")
    if torch is None or not isinstance(x, torch.Tensor):
        return False
    plain = _tensors().PLAIN
    for operand in operands:
        if type(operand) not in plain and isinstance(operand, torch.Tensor):
            return True
    return False


def is_traced(tensor: Any) -> bool:
    """`is_watched`, for a backward pass: compiled autograd reads its Python."""
    return is_compiling() or is_watched(tensor)


@cache
def _tensors() -> Any:
    from .._arrays import watched

    return watched


@cache
def _parts_of_torch() -> tuple[type, Any]:
    return modules["torch"].Tensor, modules[_PROFILER]


def unwrapped(index: Any) -> Any:
    """The index with plain tensors for those that wrap one, such as PyG's `EdgeIndex`."""
    return _tensors().unwrapped(index) if is_watched(index) else index


def with_tensors(selection: Selection) -> Selection:
    """Give it tensors for `torch.compile` to read, which fails on NumPy's arrays in some modes."""
    if "torch" in modules and selection._device == HOST:
        selection._tensors = _tensors().lasting([array.owner for array in selection._index.arrays])
    return selection


def goes_to_torch(first: Any, *others: Any) -> bool:
    """Whether a call must take torch's route. `first` is the array whose kind the result has."""
    torch = modules.get("torch")
    if torch is None:
        return False
    if isinstance(first, torch.Tensor) and is_watched(first, *others):
        return True
    return needs_grad(first, *others)


def traceable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make `torch.compile` put a call on tensors into its graph whole, without reading its code.

    Later stages run it on fake tensors, and so find our operators. Any other call is `untraced`.
    """
    return _guarded(function, f"{function.__module__}:{function.__name__}")


def untraced(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make `torch.compile` break its graph at this function and run all of it eagerly."""
    return _guarded(function, None)


def _guarded(
    function: Callable[Arguments, Result], name: str | None
) -> Callable[Arguments, Result]:
    disabled = None
    first = function.__code__.co_varnames[0]
    # For the profiler. The dispatcher names the methods of an operator itself.
    label = None if ismethod(function) else "indexkit::" + function.__name__.lstrip("_")

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        nonlocal disabled
        if _PROFILER not in modules:
            return function(*args, **kwargs)
        run = function
        if TRACER not in modules:
            pass
        elif modules["torch"].compiler.is_dynamo_compiling():
            # After a graph break inside a `try`, the compiler leaves this frame alone for good.
            # Otherwise it would compile it anew for each shape, until it warned of that.
            try:
                from . import graph

                array = args[0] if args else kwargs[first]
                return graph.add_call(function, name, array, args, kwargs)
            finally:
                pass
        else:
            run = disabled = disabled or modules["torch"].compiler.disable(function)
        tensor, profiler = _parts_of_torch()
        if label and getattr(profiler, "_is_profiler_enabled", False):
            from .private import profiled

            run = profiled(label, run)
        # A call is on tensors if it starts with one, or with a shape and one.
        for argument in args[:2] or kwargs.values():
            if type(argument) is not ndarray and isinstance(argument, tensor):
                break
        else:
            return run(*args, **kwargs)
        # As `on_tensors`, whose frame would show.
        before = this_call.is_on_tensors
        try:
            this_call.is_on_tensors = True
            return run(*args, **kwargs)
        finally:
            this_call.is_on_tensors = before

    # What the compiler decides, it decides for a code object.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return wraps(function)(call)
