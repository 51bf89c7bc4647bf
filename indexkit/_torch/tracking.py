"""Whether torch is watching a call: autograd, or the tracer of `torch.compile`.

Nothing here imports torch before the user has.
"""

from collections.abc import Callable
from functools import cache, wraps
from sys import modules
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Until this module is loaded, nothing can be tracing.
TRACER = "torch._dynamo"

_call_outside_tracer: Callable[..., Any] | None = None


def needs_grad(*arrays: Any) -> bool:
    """Whether autograd must record a call on these arguments, which may be of any type."""
    torch = modules.get("torch")
    if torch is None:
        return False
    forward_ad = torch.autograd.forward_ad
    for array in arrays:
        if isinstance(array, torch.Tensor):
            if torch.jit.is_tracing():
                # The trace would hold the result's allocation, and not the kernel that fills it.
                raise RuntimeError("torch.jit.trace cannot record indexkit; use torch.compile")
            if array.requires_grad and torch.is_grad_enabled():
                return True
            # A dual tensor must meet autograd too, or its tangent would vanish without a word.
            if forward_ad.unpack_dual(array).tangent is not None:
                return True
    return False


def is_watched(*arguments: Any) -> bool:
    """Whether torch must see a call as an operator: a tracer, a mode, `torch.func` or a subclass.

    The arguments may be of any type. Tuples are looked into, as an index may be one.
    """
    torch = modules.get("torch")
    if torch is None:
        return False
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            if _tensors().is_watched(argument):
                return True
        elif type(argument) is tuple and is_watched(*argument):
            return True
    return False


@cache
def _tensors() -> Any:
    from .._arrays import watched

    return watched


def untraced(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make `torch.compile` break its graph at this function and run all of it eagerly."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if TRACER not in modules:
            return function(*args, **kwargs)
        global _call_outside_tracer
        if _call_outside_tracer is None:
            from .dynamo import call_outside_tracer

            _call_outside_tracer = call_outside_tracer
        return _call_outside_tracer(function, args, kwargs)

    return call
