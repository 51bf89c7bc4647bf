"""Gathers that feed no scatter, with a segment sum for a gradient. Inductor's adds atomically."""

from typing import Any

import torch

from .._api.core import getitem
from .._api.segment import segment_reduce

# A table, the rows to read, and whether a negative one counts from the end.
Read = tuple[torch.Tensor, torch.Tensor, bool]


def gathered(read: Read) -> torch.Tensor:
    return _Gather.apply(read[0], _checked(*read))


def dot_product(one: Read, other: Read) -> torch.Tensor:
    # The backward pass keeps both tables, and the model may write to them.
    return _DotProduct.apply(one[0].clone(), other[0].clone(), _checked(*one), _checked(*other))


def _checked(table: torch.Tensor, rows: torch.Tensor, wraps: bool) -> torch.Tensor:
    """Inductor would wrap every negative id, and its threads end the process at one too large."""
    every_row = torch.arange(table.shape[0], dtype=rows.dtype, device=rows.device)
    return getitem(every_row, rows, wrap_negative_indices=wraps)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(rows)
        ctx.size = table.shape[0]
        return table[rows]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        return _sums(grad, ctx.saved_tensors[0], ctx.size), None


class _DotProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *operands: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(*operands)
        a, b, i, j = operands
        return (a[i] * b[j]).sum(-1)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        a, b, i, j = ctx.saved_tensors
        of_a = _sums(b, i, a.shape[0], gather=j, weights=grad)
        of_b = _sums(a, j, b.shape[0], gather=i, weights=grad)
        return of_a, of_b, None, None


def _sums(values: torch.Tensor, ids: torch.Tensor, size: int, **edges: Any) -> torch.Tensor:
    precision = torch.promote_types(values.dtype, torch.float32)
    return segment_reduce(values, ids, size, **edges, acc_dtype=precision)
