"""The calls that take the place of a chain. They run once, while autograd traces the graph."""

from typing import Any

import torch

from .._api import segment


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
    return result.movedim(0, axis).contiguous()


def segment_softmax(
    scores: torch.Tensor, target: torch.Tensor, axis: int, ids: torch.Tensor
) -> torch.Tensor:
    edges = _along(ids, axis), target.shape[axis]
    shares = segment.segment_softmax(scores.clone(), *edges, axis=axis, wrap_negative_indices=False)
    # A segment of only -inf has our zeros, where the model's own steps give NaN.
    totals = segment.segment_reduce(shares.detach(), *edges, axis=axis, wrap_negative_indices=False)
    return shares * (totals / totals).index_select(axis, edges[0])


def _along(index: torch.Tensor, axis: int) -> torch.Tensor:
    """One line of an index that repeats it along every other axis."""
    return index if index.ndim == 1 else index.movedim(axis, -1)[(0,) * (index.ndim - 1)]


def _product(factors: list[tuple[Any, bool]], like: torch.Tensor) -> torch.Tensor:
    product = like.new_ones([1] * like.ndim)
    for factor, divides in factors:
        product = product / factor if divides else product * factor
    return product.to(like.dtype)
