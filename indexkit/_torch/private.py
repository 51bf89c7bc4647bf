"""What torch can do and has no public name for."""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any, cast

import torch

from .._arrays.watched import is_in_forward_mode, is_transforming
from .._private import private_api


def view_origin(x: torch.Tensor) -> tuple[torch.Tensor | None, bool]:
    """The tensor that `x` is a view of, and whether autograd lets that view be written."""
    with private_api("torch", "check a write in place"):
        base, autograd = x._base, torch._C._autograd
        return base, base is None or autograd._get_creation_meta(x) == autograd.CreationMeta.DEFAULT


def jagged_like(model: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """The public constructor refuses a tracer, and the longest length decides a padded shape."""
    with private_api("torch", "make a jagged tensor"):
        from torch.nested._internal.nested_tensor import nested_view_from_values_offsets_lengths

        known = model._ragged_idx, model._maybe_min_seqlen, model._maybe_max_seqlen
    return nested_view_from_values_offsets_lengths(values, model.offsets(), model.lengths(), *known)


def keep_neighbours_copies(overload: Any) -> None:
    """Take an operator off Inductor's lists of those whose tensors are always in memory.

    It lists one after compiling it once. Beside a listed one, that of torch 2.13 drops the copy
    in `t[1:] = t[:-1].clone()`, and overwrites what it has yet to read.
    """
    lowering = sys.modules.get("torch._inductor.lowering")  # absent, or half imported: none listed
    for name in "fallbacks", "needs_realized_inputs":
        getattr(lowering, name, set()).discard(overload)


def apply_on_this_level(function: type[torch.autograd.Function], *args: Any) -> Any:
    """Record a function for the current transform alone, as torch's own operators do."""
    if not is_transforming():
        return function.apply(*args)
    with private_api("torch", "run under torch.func"):
        from torch._functorch.utils import enable_single_level_autograd_function

        twin = _single_level(cast(Hashable, function))
    with enable_single_level_autograd_function():
        return twin.apply(*args)


@cache
def _single_level(function: Any) -> Any:
    """The same methods, on the base class that hands no call to the transforms."""
    methods = {name: vars(function)[name] for name in ("forward", "backward", "jvp")}
    return type(function.__name__, (torch.autograd.function._SingleLevelFunction,), methods)


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`apply`, for when no transform is on. The public one takes as long again to find that out."""
    with private_api("torch", "record a call for autograd"):
        return vars(torch._C._FunctionBase)["apply"].__get__(None, function)


def profiled(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """As an event for the profiler. The public `record_function` would leave a node in a trace."""
    with private_api("torch", "name a call for the profiler"):
        event = torch._C._profiler._RecordFunctionFast(label)

    def run(*args: Any, **kwargs: Any) -> Any:
        with event:
            return function(*args, **kwargs)

    return run


def is_under_jvp() -> bool:
    if not is_transforming():
        return False
    with private_api("torch", "tell whether forward mode is on"):
        functorch = torch._C._functorch
        levels = functorch.get_interpreter_stack() or ()
        return any(level.key() == functorch.TransformType.Jvp for level in levels)


@contextmanager
def tangents_shown(in_forward_mode: bool) -> Iterator[None]:
    """A compiled graph enters forward mode behind Python's back, so `unpack_dual` finds nothing."""
    if not in_forward_mode or is_in_forward_mode():
        yield
        return
    torch.autograd.forward_ad._current_level = 0
    try:
        yield
    finally:
        torch.autograd.forward_ad._current_level = -1


def forward_mode() -> AbstractContextManager[None]:
    with private_api("torch", "differentiate in forward mode"):
        return torch.autograd.forward_ad._set_fwd_grad_enabled(True)


@contextmanager
def below_autograd(in_forward: bool = False) -> Iterator[None]:
    """Let an operator go on to whatever lies beneath the current level of autograd.

    A Function's forward pass turns differentiation off, but outer transforms still need it.
    """
    with ExitStack() as stack:
        with private_api("torch", "differentiate its operators"):
            stack.enter_context(torch._C._AutoDispatchBelowAutograd())
            if in_forward and is_transforming():
                stack.enter_context(torch.enable_grad())
                stack.enter_context(forward_mode())
        yield
