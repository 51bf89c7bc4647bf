"""Torch autograd for `segment_reduce`, `segment_reduce_grad` and `coalesce`."""

from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from ..._arrays.buffer import AnyArray, ArrayLike, c_strides
from ..._lowering.bounds import DROP_MARKED
from ..._lowering.ops import Gradient, SegmentOp
from ..._ops.index import Selection, index_of, selection_of
from ..._ops.segment import calls
from ..._ops.segment.coalesce import sum_duplicates
from ..._ops.segment.edges import Edges, Rows
from ..._ops.segment.terms import as_numbers
from ..tracking import needs_grad, untraced
from .higher_order import getitem, second_derivatives


def tracked_reduce(
    values: torch.Tensor,
    weights: torch.Tensor | None,
    edges: Edges,
    op: SegmentOp,
    fill_value: ArrayLike,
    unordered: bool,
) -> Any:
    if needs_grad(fill_value):
        raise ValueError("autograd does not follow fill_value; detach it")
    values, weights = _tensors(values, weights)
    return Reduce.apply(values, weights, _kept(edges, values), op, fill_value, unordered)


def tracked_gradients(
    grad: torch.Tensor,
    values: torch.Tensor,
    weights: torch.Tensor | None,
    edges: Edges,
    op: SegmentOp,
) -> Any:
    values, weights, grad = _tensors(values, weights, grad)
    return Gradients.apply(grad, values, weights, _kept(edges, values), op, True, True)


def _kept(edges: Edges, values: torch.Tensor) -> Edges:
    """The backward pass must not see later changes to the caller's index arrays."""
    return edges.checked(as_numbers(values, "values"))


def _selections(edges: Edges) -> list[Selection | None]:
    return [rows and selection_of((rows.size,), rows.index) for rows in edges]


def _tensors(values: torch.Tensor, *others: Any) -> list[Any]:
    if not isinstance(values, torch.Tensor):
        raise TypeError(
            "another argument requires grad, so values must be a torch tensor, "
            f"not {type(values).__name__}"
        )
    return [values, *[_tensor(other, values) for other in others]]


def _tensor(array: AnyArray, values: torch.Tensor) -> Any:
    if array is None or isinstance(array, torch.Tensor):
        return array
    buffer, like = as_numbers(array, "an argument"), as_numbers(values, "values")
    return like.library.upload(buffer.library.download(buffer), like).owner


class Reduce(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx,
        values: torch.Tensor,
        weights: torch.Tensor | None,
        edges: Edges,
        op: SegmentOp,
        fill_value: ArrayLike,
        unordered: bool,
    ) -> Any:
        kept = values
        if op.gradient is Gradient.SUM and not ctx.needs_input_grad[1]:
            # Only their shape matters then, so the values may be freed or changed.
            kept = values.new_zeros(values.shape[1:]).expand(values.shape)
        ctx.save_for_backward(kept, weights)
        ctx.edges, ctx.op = edges, op
        ids, gather = _selections(edges)
        return calls.reduce(
            values,
            ids,
            None,
            op,
            gather=gather,
            weights=weights,
            fill_value=fill_value,
            deterministic=not unordered,
        )

    @staticmethod
    @untraced
    def backward(ctx: FunctionCtx, grad: torch.Tensor) -> Any:
        wanted = ctx.needs_input_grad[:2]
        found = Gradients.apply(grad.to_dense(), *ctx.saved_tensors, ctx.edges, ctx.op, *wanted)
        return *found, None, None, None, None


class Gradients(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx,
        grad: torch.Tensor,
        values: torch.Tensor,
        weights: torch.Tensor | None,
        edges: Edges,
        op: SegmentOp,
        *wanted: bool,
    ) -> Any:
        ctx.save_for_backward(grad, values, weights)
        ctx.set_materialize_grads(False)
        ctx.edges, ctx.op = edges, op
        ids, gather = _selections(edges)
        grad_values, grad_weights = calls.gradients(
            grad,
            values,
            ids,
            op,
            gather=gather,
            weights=weights,
            for_values=wanted[0],
            for_weights=wanted[1],
        )
        return grad_values, None if weights is None or grad_weights is None else grad_weights.to(
            weights.device
        )

    @staticmethod
    @untraced
    def backward(ctx: FunctionCtx, for_values: torch.Tensor, for_weights: torch.Tensor) -> Any:
        edges, op, wanted = ctx.edges, ctx.op, ctx.needs_input_grad[:3]
        unused = (None,) * 4
        incoming = [t if t is None else t.to_dense() for t in (for_values, for_weights)]
        if op.gradient is not Gradient.SUM:
            found = second_derivatives(ctx.saved_tensors, wanted, incoming, edges, op, Reduce.apply)
            return *found, *unused

        # A sum or mean is linear in each argument, so swapping one gives each derivative.
        for_values, for_weights = incoming
        grad, values, weights = ctx.saved_tensors
        wants_grad, wants_values, wants_weights = wanted
        results = []
        to_values = to_weights = None
        if for_values is not None:
            if wants_grad:
                results.append(Reduce.apply(for_values, weights, edges, op, None, False))
            if wants_weights:
                to_weights = Gradients.apply(grad, for_values, weights, edges, op, False, True)[1]
        if for_weights is not None:
            if wants_grad:
                results.append(Reduce.apply(values, for_weights, edges, op, None, False))
            if wants_values:
                to_values = Gradients.apply(grad, values, for_weights, edges, op, True, False)[0]
        to_grad = sum(results[1:], results[0]).to(grad.device) if results else None
        return to_grad, to_values, to_weights, *unused


class Coalesce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, values: torch.Tensor, rows: Rows) -> Any:
        distinct, sums, ranks = sum_duplicates(rows, as_numbers(values, "values"), ranks=True)
        assert ranks is not None
        places = ranks.restride(rows.shape, c_strides(rows.shape, ranks.dtype.itemsize))
        index = index_of(places, DROP_MARKED, {})
        ctx.places = Selection(sums.shape, sums.device, index, DROP_MARKED)
        ctx.mark_non_differentiable(distinct.owner)
        return distinct.owner, sums.owner

    @staticmethod
    @untraced
    def backward(ctx: FunctionCtx, _: Any, grad: torch.Tensor) -> Any:
        return getitem(grad.to_dense(), ctx.places), None
