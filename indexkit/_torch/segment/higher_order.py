"""The gradient of a non-linear segment reduction, in steps that autograd can differentiate again.

Unlike the kernels, this holds every edge's term. Only second and higher derivatives come here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._lowering.ops import Gradient, SegmentOp
from ..._ops.index import selection_of
from ..._ops.segment import calls
from ..._ops.segment.arguments import parse_call
from ..._ops.segment.edges import Edges, Segments
from ..reads import get, get_grad
from ..write_gradients import put_grad


def getitem(x: torch.Tensor, index: Any, fill_value: int = 0) -> torch.Tensor:
    return get(x, index, None, fill_value, "raise", True)


def getitem_grad(grad: torch.Tensor, index: Any, shape: Any) -> torch.Tensor:
    return get_grad(grad, index, shape, True, "raise", True)


def second_derivatives(
    inputs: Sequence[Any],
    wanted: Sequence[bool],
    incoming: Sequence[Any],
    edges: Edges,
    op: SegmentOp,
    reduce: Callable[..., torch.Tensor],
) -> list[Any]:
    """Take what arrives for the two gradients back to `inputs`: grad, values and weights.

    `reduce` is the reduction as autograd records it.
    """
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may come from another. New nodes keep each derivative a partial one.
        grad, values, weights = own = [t if t is None else t.view_as(t) for t in inputs]
        pairs = [
            (output, arrived)
            for output, arrived in zip(
                _gradients(grad, values, weights, edges, op, reduce), incoming, strict=True
            )
            if arrived is not None and output.requires_grad
        ]
        if not pairs:
            return [None] * len(own)
        outputs, arrivals = zip(*pairs, strict=True)
        leaves = [tensor for tensor, wants in zip(own, wanted, strict=True) if wants]
        found = iter(
            torch.autograd.grad(outputs, leaves, arrivals, create_graph=again, allow_unused=True)
        )
    return [next(found) if wants else None for wants in wanted]


def _gradients(
    grad: torch.Tensor,
    values: torch.Tensor,
    weights: torch.Tensor | None,
    edges: Edges,
    op: SegmentOp,
    reduce: Callable[..., torch.Tensor],
) -> tuple[Any, Any]:
    device = values.device
    ids = _positions(edges.segments, device)
    numbers = torch.arange(len(ids), device=device)
    sources = numbers if edges.gather is None else _positions(edges.gather, device)
    kept = getitem(numbers, (ids >= 0) & (sources >= 0))
    ids, sources = getitem(ids, kept), getitem(sources, kept)

    dtype = torch.promote_types(torch.promote_types(grad.dtype, values.dtype), torch.float32)
    if weights is not None:
        dtype = torch.promote_types(dtype, weights.dtype)
    rows, grad = getitem(values, sources).to(dtype), grad.to(device, dtype)
    if weights is None:
        return getitem_grad(_slopes(grad, rows, ids, op, reduce), sources, values.shape), None
    factors = getitem(weights.to(device, dtype), kept).view(-1, *[1] * (values.ndim - 1))
    slopes = _slopes(grad, rows * factors, ids, op, reduce)
    for_values = getitem_grad(slopes * factors.conj(), sources, values.shape)
    for_factors = (slopes * rows.conj()).sum_to_size(factors.shape).reshape(-1)
    for_weights = getitem_grad(for_factors, kept, weights.shape).to(weights.device)
    return _of_kind(for_values, values), _of_kind(for_weights, weights)


def _slopes(
    grad: torch.Tensor,
    terms: torch.Tensor,
    ids: torch.Tensor,
    op: SegmentOp,
    reduce: Callable[..., torch.Tensor],
) -> Any:
    """The gradient for each term."""
    ones = torch.ones_like(grad)
    if op.gradient is Gradient.PRODUCT:
        return put_grad(grad, ones, ids, terms, op.step, "raise", True)[1]
    # The shares of an extreme are constant wherever they have a derivative.
    constant, edges = parse_call(terms, ids, len(grad))[:2]
    edges = edges.checked(constant.values)
    shares: Any = calls.gradients(ones, terms, ids, op)[0]
    if op.gradient is Gradient.SOFTMAX:
        totals = getitem(reduce(terms, None, edges, op, None, False), ids)
        finite = totals.isfinite()
        shares = (terms - totals).where(finite, 0).exp().where(finite, shares)
    return getitem(grad, ids) * shares


def _positions(rows: Segments, device: torch.device) -> Any:
    """Checked rows as a tensor, with -1 where they are dropped."""
    every = torch.arange(rows.size, device=device)
    return getitem(every, selection_of((rows.size,), rows.index), fill_value=-1)


def _of_kind(gradient: torch.Tensor, argument: torch.Tensor) -> Any:
    return gradient if argument.is_complex() else gradient.real
