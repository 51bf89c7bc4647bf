"""The calls that take the place of a chain. They run once, while autograd traces the graph."""

from typing import Any

import torch

from .._api import core, segment

# A table, the rows to read, and whether a negative one counts from the end.
Read = tuple[torch.Tensor, torch.Tensor, bool]


def segment_reduce(
    table: torch.Tensor,
    rows: torch.Tensor | None,
    wraps: bool,
    factors: list[tuple[Any, bool]],
    target: torch.Tensor,
    axis: int,
    ids: torch.Tensor,
    op: Any,
    fill: float,
) -> torch.Tensor:
    rows, ids = None if rows is None else _along(rows, axis), _along(ids, axis)
    if wraps and rows is not None:  # `table[rows]` counts from the end, and no scatter does
        rows = rows.where(rows >= 0, rows + table.shape[axis])
    weights = None
    if factors:
        weights = _product(factors, target).movedim(axis, 0)
        weights = weights.expand(ids.shape[0], *weights.shape[1:])
    # The backward pass keeps the table, and the model may write to it. Inductor drops idle copies.
    values = table.to(target.dtype, copy=True).movedim(axis, 0)
    result = segment.segment_reduce(
        values,
        ids,
        target.shape[axis],
        op,
        gather=rows,
        weights=weights,
        fill_value=fill,
        acc_dtype=torch.promote_types(target.dtype, torch.float32) if op == "sum" else None,
        wrap_negative_indices=False,
    )
    return result.to(target.dtype).movedim(0, axis).contiguous()


def segment_softmax(
    scores: torch.Tensor, target: torch.Tensor, axis: int, ids: torch.Tensor
) -> torch.Tensor:
    edges = _along(ids, axis), target.shape[axis]
    shares = segment.segment_softmax(scores.clone(), *edges, axis=axis, wrap_negative_indices=False)
    # With only -inf, or with any inf, a segment has our limits, and the model's own steps give NaN.
    parts = shares.detach().where(scores != torch.inf, torch.nan)
    totals = segment.segment_reduce(parts, *edges, axis=axis, wrap_negative_indices=False)
    return shares * (totals / totals).index_select(axis, edges[0])


def _along(index: torch.Tensor, axis: int) -> torch.Tensor:
    """One line of an index that repeats it along every other axis."""
    return index if index.ndim == 1 else index.movedim(axis, -1)[(0,) * (index.ndim - 1)]


def _product(factors: list[tuple[Any, bool]], like: torch.Tensor) -> torch.Tensor:
    """Made wide: it, or a divisor's slope, may overflow where the model's own steps do not."""
    dtype = torch.promote_types(like.dtype, torch.float32)
    is_lone = len(factors) == 1 and not factors[0][1]
    product = like.new_ones([1] * like.ndim, dtype=dtype if is_lone else torch.float64)
    for factor, divides in factors:
        product = product / factor if divides else product * factor
    return product.to(dtype)


def gathered(read: Read) -> torch.Tensor:
    """A gather that feeds no scatter. Its gradient is a segment sum, where Inductor's is atomic."""
    return _Gather.apply(read[0], _checked(*read))


def dot_product(one: Read, other: Read) -> torch.Tensor:
    # The backward pass keeps both tables, and the model may write to them.
    return _DotProduct.apply(one[0].clone(), other[0].clone(), _checked(*one), _checked(*other))


def _checked(table: torch.Tensor, rows: torch.Tensor, wraps: bool) -> torch.Tensor:
    """Inductor would wrap every negative id, and its threads end the process at one too large."""
    every_row = torch.arange(table.shape[0], dtype=rows.dtype, device=rows.device)
    return core.getitem(every_row, rows, wrap_negative_indices=wraps)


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
    return segment.segment_reduce(values, ids, size, **edges, acc_dtype=precision)
