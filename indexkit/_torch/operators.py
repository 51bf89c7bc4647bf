"""One definition of an operation, for eager calls and for torch's dispatcher alike.

An operator's schema is a stored format: exported programs hold it. Add an argument only at its
end and with a default, and never change what an old one means.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad
from torch.autograd.function import FunctionCtx

from .._arrays.watched import is_in_forward_mode, is_watched
from .._ops.index import PREPARED
from .._private import private_api
from .._settings import on_tensors
from . import private
from .keys import prepared_index
from .tracking import needs_grad, untraced

Pair = tuple[torch.Tensor, torch.Tensor]
MaybeTensor: TypeAlias = torch.Tensor | None
# For each argument, the axis that `vmap` runs over. A list of tensors has a list of them.
BatchAxes = Sequence[Any]

_LIBRARY = torch.library.Library("indexkit", "DEF")
with private_api("torch", "register its operators"):
    # Kernels take any strides. A check of bounds waits for the device, which a CUDA graph cannot.
    _TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout, torch.Tag.cudagraph_unsafe)
# Most arguments are of these types, which take less time to rule out than to test for a tensor.
_CONSTANTS = frozenset([type(None), bool, int, float, str])


class Operator:
    """A subclass gives a schema and the static methods below. Its one instance is registered.

    Calling that picks the cheapest route that is right: the dispatcher is slow beside a small call.
    """

    schema: str
    # How many of the leading arguments autograd follows.
    followed = 1
    # Which argument's device the result has.
    placed_by = 0
    # Whether the result is linear in the first argument, and has no derivative by any other.
    is_linear = False

    # Computes the result from plain tensors.
    kernel: Callable[..., Any]
    # Gives empty tensors like the kernel's, from shapes that may be symbolic.
    fake: Callable[..., Any]
    # Takes the result and the arguments, and gives the arguments for `backward`.
    keep: Callable[..., Sequence[Any]]
    # Takes the result's gradient, which ones are wanted, and what was kept.
    backward: Callable[..., Sequence[MaybeTensor]]

    def __init__(self) -> None:
        name = _LIBRARY.define(self.schema, tags=_TAGS)
        self.overload = getattr(torch.ops.indexkit, name).default
        self.function = _function_for(self, name)
        self._lists = {k for k, argument in enumerate(self.schema.split(",")) if "[]" in argument}
        _LIBRARY.impl(name, untraced(self._dispatched), "CompositeExplicitAutograd")
        _LIBRARY.impl(name, untraced(self._autograd), "Autograd")
        torch.library.register_fake(self.overload, self._traced, lib=_LIBRARY)
        torch.library.register_vmap(self.overload, self._vmap, lib=_LIBRARY)

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or any(map(is_watched, tensors := _tensors(args))):
            return self.overload(*args)
        if needs_grad(*tensors):
            return self._differentiated(args)
        return on_tensors(self.kernel, args, {})  # a backward pass is outside any public call

    def differentiated(self, *args: Any) -> Any:
        """The result, such that autograd can follow it backwards and forwards."""
        return private.apply_on_this_level(self.function, *args)

    def tangent(self, result: Any, tangents: Any, *args: Any) -> torch.Tensor:
        """The result's. Only a linear operator may do without its own."""
        if not self.is_linear:
            raise NotImplementedError(f"{self.overload} has no derivative in forward mode")
        return self(tangents[0], *args[1:])

    def batched(self, size: int, axes: BatchAxes, *args: Any) -> tuple[Any, int] | None:
        """All of a `vmap` in one call, and the result's batch axis; `None` if there is no way."""
        return None

    def is_followed(self, *args: Any) -> bool:
        """Whether the result of this call has a derivative."""
        return True

    def _differentiated(self, args: Sequence[Any]) -> Any:
        if needs_grad(*_tensors(args[self.followed :])):
            raise RuntimeError("fill_value gets no gradient, but it requires grad; detach it")
        if self.is_followed(*args):
            return self.differentiated(*args)
        return self(*[arg.detach() if isinstance(arg, torch.Tensor) else arg for arg in args])

    def _with_lists(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """AOTInductor passes an empty list as None."""
        lists = self._lists
        return tuple([[] if arg is None and k in lists else arg for k, arg in enumerate(args)])

    def _dispatched(self, *args: Any) -> Any:
        return self.kernel(*self._with_lists(args))

    def _traced(self, *args: Any) -> Any:
        # Any meta tensor brings a call here, and an empty result would then pass for a real one.
        if not (array := args[self.placed_by]).is_meta and any(t.is_meta for t in _tensors(args)):
            raise ValueError(f"the array is on {array.device}, but another argument is on meta")
        private.keep_neighbours_copies(self.overload)
        return self.fake(*args)

    def _autograd(self, *args: Any) -> Any:
        args = self._with_lists(args)
        with private.tangents_shown(private.is_under_jvp()):
            if needs_grad(*args):
                return self._differentiated(args)
        with private.below_autograd():
            return self.overload(*args)

    def _vmap(self, info: Any, axes: BatchAxes, *args: Any) -> tuple[Any, Any]:
        if whole := self.batched(info.batch_size, axes, *args):
            return whole
        results = [self(*_member(list(args), axes, k)) for k in range(info.batch_size or 1)]
        if isinstance(results[0], torch.Tensor):
            return torch.stack(results)[: info.batch_size], 0
        parts = [torch.stack(part)[: info.batch_size] for part in zip(*results, strict=True)]
        return tuple(parts), (0,) * len(parts)


def _tensors(args: Sequence[Any]) -> list[torch.Tensor]:
    found = []
    for arg in args:
        if type(arg) in _CONSTANTS:
            continue
        if isinstance(arg, torch.Tensor):
            found.append(arg)
        elif isinstance(arg, list):
            found += _tensors(arg)
    return found


def _member(argument: Any, axis: Any, number: int) -> Any:
    """One member of a batch. An empty batch has a member of zeros, to give the result's shape."""
    if isinstance(axis, list | tuple):
        return [_member(*pair, number) for pair in zip(argument, axis, strict=True)]
    if axis is None:
        return argument
    if argument.shape[axis] == 0:
        return argument.sum(axis, dtype=argument.dtype)
    return argument.select(axis, number)


def has_tangent(*tensors: MaybeTensor) -> bool:
    return is_in_forward_mode() and any(
        t is not None and forward_ad.unpack_dual(t).tangent is not None for t in tensors
    )


def has_batch(*axes: Any) -> bool:
    return any(
        has_batch(*axis) if isinstance(axis, list | tuple) else axis is not None for axis in axes
    )


def batch_last(tensor: torch.Tensor, axis: int | None, size: int) -> torch.Tensor:
    return (
        tensor.unsqueeze(-1).expand(*tensor.shape, size)
        if axis is None
        else tensor.movedim(axis, -1)
    )


def as_kind_of(gradient: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return gradient.real if gradient.is_complex() and not dtype.is_complex else gradient


def scaled(gradient: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
    """The product with constant slopes. It is zero where they are, even for infinite gradients."""
    return gradient.where(slopes != 0, 0) * slopes


def _function_for(operator: Operator, name: str) -> type[torch.autograd.Function]:
    def forward(ctx: FunctionCtx, *args: Any) -> Any:
        if any(map(is_watched, _tensors(args))):
            with private.below_autograd(in_forward=True):
                result = operator.overload(*args)
        else:
            result = operator.kernel(*args)
        save(ctx, operator.keep(result, *args))
        if is_in_forward_mode():
            tensors: list[torch.Tensor] = []
            ctx.for_jvp = _marked([result, *args], tensors)
            ctx.save_for_forward(*tensors)
        return result

    def backward(ctx: FunctionCtx, *grads: torch.Tensor) -> tuple[MaybeTensor, ...]:
        return run_backward(operator, ctx, grads)

    def jvp(ctx: FunctionCtx, *tangents: MaybeTensor) -> torch.Tensor:
        # Torch turns forward mode off here, so an outer `jvp` would get zeros.
        with private.forward_mode():
            primals = [forward_ad.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]
            result, *args = _restored(ctx.for_jvp, primals)
            found = operator.tangent(result, tangents[: operator.followed], *args)
            return as_kind_of(found, result.dtype).to(result.dtype)

    methods = {method.__name__: staticmethod(method) for method in (forward, backward, jvp)}
    return type(name.title().replace("_", ""), (torch.autograd.Function,), methods)


def attaching(name: str, backward: Callable[..., Any]) -> Callable[..., torch.Tensor]:
    """Let autograd follow a result that is already made, in a fraction of an operator's time.

    The function that this gives takes two tensors to follow, of which the second may be `None`, and
    `(result, tensors, constants)`. `backward` takes the gradient, which of the two are wanted, and
    the tensors and the constants. Nothing may be watched, and forward mode must be off.
    """

    def forward(ctx: FunctionCtx, first: torch.Tensor, second: MaybeTensor, made: Any) -> Any:
        result, tensors, ctx.constants = made
        ctx.set_materialize_grads(False)
        if tensors:
            ctx.save_for_backward(
                *[t if t is None or not t.is_inference() else t.clone() for t in tensors]
            )
        return result

    def run(ctx: FunctionCtx, grad: MaybeTensor) -> Any:
        if grad is None:
            return None, None, None
        dense = grad if grad.layout == torch.strided else grad.to_dense()
        return *backward(dense, ctx.needs_input_grad[:2], *ctx.saved_tensors, *ctx.constants), None

    methods = {"forward": staticmethod(forward), "backward": staticmethod(run)}
    return private.bare_apply(type(name, (torch.autograd.Function,), methods))


class _Saved:
    """Marks the place of a tensor that autograd holds, and checks for changes."""


def save(ctx: FunctionCtx, arguments: Sequence[Any]) -> None:
    tensors: list[torch.Tensor] = []
    ctx.kept = _marked(list(arguments), tensors)
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)
    # A prepared index keeps its groupings for as long as something holds it.
    if PREPARED:
        ctx.prepared = [prepared_index(t) for t in tensors if not t.is_floating_point()]


def _marked(argument: Any, tensors: list[torch.Tensor]) -> Any:
    if isinstance(argument, list):
        return [part if type(part) in _CONSTANTS else _marked(part, tensors) for part in argument]
    if not isinstance(argument, torch.Tensor):
        return argument
    tensors.append(argument.clone() if argument.is_inference() else argument)
    return _Saved


def run_backward(
    operator: Operator, ctx: FunctionCtx, grads: Sequence[MaybeTensor]
) -> tuple[MaybeTensor, ...]:
    """Compiled autograd reads this, and the operator's `backward`, so both are plain Python."""
    wanted = ctx.needs_input_grad
    if all(grad is None for grad in grads):
        return (None,) * len(wanted)
    dense = [g if g is None or g.layout == torch.strided else g.to_dense() for g in grads]
    kept = _restored(ctx.kept, list(ctx.saved_tensors))
    found = operator.backward(*dense, wanted[: operator.followed], *kept)
    return (*found, *[None] * (len(wanted) - len(found)))


def _restored(kept: list[Any], tensors: list[torch.Tensor]) -> list[Any]:
    return [
        tensors.pop(0)
        if part is _Saved
        else _restored(part, tensors)
        if type(part) is list
        else part
        for part in kept
    ]
