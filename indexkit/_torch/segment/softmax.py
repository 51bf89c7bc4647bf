"""`segment_softmax`, as an operator."""

from typing import Any

import torch

from ..._arrays.torch import numpy_dtype, torch_dtype
from ..._ops.segment import calls, replay
from ..._ops.segment.arguments import Arguments, parse_call
from ..._ops.segment.softmax import OPTIONS, softmax_dtype, without_gaps
from ..._ops.segment.walk import most_segments
from ..extents import holds
from ..keys import tensor_of
from ..operators import BatchAxes, Operator, has_batch
from ..replay import TENSORS
from ..tracking import is_traced
from ..write_gradients import stand_in
from .edges import SEGMENTS_SCHEMA, Edges, parse_edges, renumbered
from .reduce import gradients, reduce
from .rule import Rule


def tracked_softmax(arguments: Arguments) -> torch.Tensor:
    """`calls.softmax`, on torch's route."""
    _, size, edges = parse_edges(OPTIONS, arguments)
    return softmax(arguments.values, size, *edges[:5])


class _Softmax(Operator):
    schema = f"segment_softmax(Tensor values, SymInt? num_segments, {SEGMENTS_SCHEMA}) -> Tensor"

    @staticmethod
    def kernel(values: torch.Tensor, size: int | None, *edges: Any) -> torch.Tensor:
        arguments = Edges(*edges).arguments(values, None, size)
        shares = replay.softmax(arguments, TENSORS)
        return calls.softmax(arguments) if shares is None else shares

    @staticmethod
    def fake(values: torch.Tensor, *others: Any) -> torch.Tensor:
        dtype = torch_dtype(softmax_dtype(numpy_dtype(values.dtype)))
        return values.new_empty(values.shape, dtype=dtype)

    @staticmethod
    def keep(result: torch.Tensor, values: torch.Tensor, *others: Any) -> Any:
        return result, *others

    @staticmethod
    def backward(grad: torch.Tensor, wanted: Any, shares: torch.Tensor, *others: Any) -> Any:
        return (times_jacobian(grad, shares, *others),)

    @staticmethod
    def tangent(result: torch.Tensor, tangents: Any, values: torch.Tensor, *others: Any) -> Any:
        return times_jacobian(tangents[0], result, *others)

    def batched(self, size: int, axes: BatchAxes, *args: Any) -> Any:
        if has_batch(*axes[1:]):
            return None
        return self(args[0].movedim(axes[0], -1), *args[1:]), args[0].ndim - 1


def times_jacobian(
    vector: torch.Tensor, shares: torch.Tensor, size: int | None, *edges: Any
) -> torch.Tensor:
    """The Jacobian is symmetric, so this serves both modes."""
    size, own = _compacted(Edges(*edges), shares, size)
    rule = Rule("sum", False, 0.0, own, True).flat()
    wide = shares.to(torch.promote_types(shares.dtype, torch.float32))
    # An edge with no share has no part in its segment, whatever arrives for it.
    parts = wide * vector.where(wide != 0, 0)
    totals = reduce(parts, None, None, size, None, True, *rule)
    at_edges = gradients(totals, (True, False), stand_in(parts, parts.shape), None, *rule)[0]
    return (parts - wide * at_edges).to(shares.dtype)


def _compacted(edges: Edges, shares: torch.Tensor, size: int | None) -> tuple[int | None, Edges]:
    """With ids below their own count, where a row for each segment might be far more than that."""
    ids = edges.ids
    if ids is None or (size is not None and not holds(size > most_segments(ids.numel()))):
        return size, edges
    if is_traced(ids) or is_traced(shares):
        places = renumbered(ids if size is None else _bounded(edges, ids, size))[1]
    else:
        parsed = parse_call(OPTIONS, edges.arguments(shares, None, size))
        rows = without_gaps(parsed.edges.own, parsed.factors[0])
        if rows is None:
            return parsed.edges.own.size, edges  # so that it is not inferred again
        places = tensor_of(rows.positions).view(ids.shape)
    return places.numel(), Edges(edges.axis, places, None, "drop", False)


def _bounded(edges: Edges, ids: torch.Tensor, size: int) -> torch.Tensor:
    """The segment of each edge. One that is dropped keeps an id that no segment has."""
    signed = ids.long()
    if ids.dtype == torch.uint64:  # the top bit now counts as -2**63, not 2**63
        top = signed & -(2**63)
        beyond = (signed - top) % size - top % size if edges.mode == "wrap" else size
        signed = signed.where(top == 0, beyond)
    if edges.mode == "wrap":
        return signed % size
    if edges.wrap:
        signed = signed.where(signed >= 0, signed + size)
    return signed.clamp(0, size - 1) if edges.mode == "clip" else signed


softmax = _Softmax()
