"""Reads and their gradient, as autograd records them. Each is the derivative of the other."""

from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike, Ints
from .._arrays.libraries import describe_array
from .._ops import calls, gradients
from .._ops.index import Index, as_index
from .._ops.move import read, view
from .._ops.target import Target
from .saving import lasting, restore, save
from .tracking import needs_grad, untraced


def get(
    x: AnyArray, index: IndexLike, out: AnyArray, fill_value: ArrayLike, mode: str, wrap: bool
) -> torch.Tensor:
    if out is not None:
        raise RuntimeError(
            "out= does not support automatic differentiation, but an argument requires grad"
        )
    if needs_grad(fill_value):
        raise RuntimeError("fill_value gets no gradient, but it requires grad; detach it")
    source = describe_array(x, "x")
    target = Target(source, as_index(index, source.shape, source.device, mode, wrap))
    if target.region.resolved.is_view and (shared := view(target, x)) is not None:
        return shared
    return _Get.apply(x, lasting(target), fill_value)


def get_grad(grad: torch.Tensor, index: Index, shape: Ints, ordered: bool) -> torch.Tensor:
    stand_in = describe_array(grad, "grad").restride(shape, (0,) * len(shape))
    return _GetGrad.apply(grad, lasting(Target(stand_in, index)), shape, ordered)


def getitem(x: torch.Tensor, index: IndexLike, fill_value: ArrayLike = 0) -> torch.Tensor:
    """For a backward pass, which autograd records in its turn if asked to."""
    return (get if needs_grad(x) else calls.get)(x, index, None, fill_value, "raise", True)


def getitem_grad(grad: torch.Tensor, index: IndexLike, shape: Ints) -> torch.Tensor:
    source, shape = describe_array(grad, "grad"), tuple(shape)
    parsed = as_index(index, shape, source.device)
    if needs_grad(grad):
        return get_grad(grad, parsed, shape, True)
    return gradients.read_grad(source, parsed, shape).owner


class _Get(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx, x: torch.Tensor, index: Index, fill_value: ArrayLike
    ) -> torch.Tensor:
        source = describe_array(x, "x")
        save(ctx, index, source.shape)
        return read(Target(source, index), fill_value).owner

    @staticmethod
    @untraced
    def backward(ctx: FunctionCtx, grad: torch.Tensor) -> tuple[Any, ...]:
        return getitem_grad(grad.to_dense(), restore(ctx)[0], ctx.shape), None, None


class _GetGrad(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx, grad: torch.Tensor, index: Index, shape: Ints, ordered: bool
    ) -> torch.Tensor:
        save(ctx, index, shape)
        return gradients.read_grad(describe_array(grad, "grad"), index, shape, not ordered).owner

    @staticmethod
    @untraced
    def backward(ctx: FunctionCtx, grad: torch.Tensor) -> tuple[Any, ...]:
        return getitem(grad.to_dense(), restore(ctx)[0]), None, None, None
