"""`coalesce` under eager autograd. It has no operator."""

from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from ..._arrays.libraries import describe_array
from ..._ops.segment.coalesce import sum_duplicates
from ..._ops.segment.edges import Rows
from ..keys import along, tensor_of
from ..reads import getitem, getitem_grad


class Coalesce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, values: torch.Tensor, rows: Rows) -> Any:
        distinct, sums, ranks = sum_duplicates(rows, describe_array(values, "values"), ranks=True)
        assert ranks is not None
        ctx.places = tensor_of(ranks.reshaped(rows.shape))
        ctx.size = distinct.shape[0]
        ctx.mark_non_differentiable(distinct.owner)
        return distinct.owner, sums.owner

    @staticmethod
    def backward(ctx: FunctionCtx, _: Any, grad: torch.Tensor) -> Any:
        return getitem(grad.to_dense(), None, *along(0, ctx.places, "drop", False)), None

    @staticmethod
    def jvp(ctx: FunctionCtx, tangent: torch.Tensor, _: None) -> Any:
        shape = [ctx.size, *tangent.shape[ctx.places.ndim :]]
        return None, getitem_grad(tangent, shape, True, *along(0, ctx.places, "drop", False))
