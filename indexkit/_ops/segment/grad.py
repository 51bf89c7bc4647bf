"""The gradient of a segment reduction."""

import numpy as np

from ..._arrays.buffer import Buffer
from ..._arrays.dtypes import inexact, name_of, widened
from ..._lowering.ops import SEGMENT_OPS, Gradient, SegmentOp, State, way_for
from ..._lowering.problem import SCALE, VALUES_GRAD, WEIGHTS_GRAD
from ..._lowering.values import assigned_value
from ..move import copy_of, fill, read_into
from ..target import Target
from .edges import Edges
from .reduce import fill_ungrouped
from .terms import Reducer, Terms, dense, new_like

# Ops with one kind of gradient share the kernels that take scales back to the terms.
_SLOPES = {op.gradient: op for op in reversed(SEGMENT_OPS.values()) if op.gradient}


def segment_gradients(
    grad: Buffer,
    terms: Terms,
    edges: Edges,
    op: SegmentOp,
    for_values: bool = True,
    for_weights: bool = True,
) -> tuple[Buffer | None, Buffer | None]:
    """The gradients for the values and for the weights, each only if it is asked for."""
    values, weights = terms
    compute = widened(inexact(terms.dtype(op)))
    grad_values = grad_weights = None
    if for_values:
        grad_values = new_like(values, values.shape, _gradient_dtype(values, compute))
    edges = edges.checked(values)
    count = edges.segments.shape[0]
    if for_weights and weights is not None:
        grad_weights = fill(values.empty((count,), compute), 0)

    if 0 in grad.shape or 0 in values.shape or not count:
        if grad_values:
            fill(grad_values, 0)
    else:
        reducer = Reducer(terms, compute, count)
        scales, pivots = _scales(dense(grad, compute, values, "grad"), reducer, edges, op)
        slope = way_for(op, op.gradient, _SLOPES)
        plain = op.gradient is Gradient.SUM and not weights and not edges.gather
        if grad_values and plain and grad_values.dtype == compute:
            read_into(Target(scales, edges.segments.index), grad_values)
        else:
            grouped = edges.by_row(values)
            if grad_values:
                fill_ungrouped(grad_values, grouped.groups, assigned_value(0, grad_values.dtype))
            for step, out in (VALUES_GRAD, grad_values), (WEIGHTS_GRAD, grad_weights):
                if out and grouped.groups.length:
                    reducer.run(step, slope, grouped, out, scales, pivots)

    if grad_weights and weights:
        grad_weights = _narrowed(grad_weights, weights)
    return grad_values, grad_weights


def _scales(
    grad: Buffer, reducer: Reducer, edges: Edges, op: SegmentOp
) -> tuple[Buffer, Buffer | None]:
    """What each segment tells its edges. The rows of empty segments are never read."""
    linear = op.gradient is Gradient.SUM
    if linear and op.state is State.NONE:
        return grad, None
    scales = grad.empty(grad.shape)
    pivots = None if linear else grad.empty(grad.shape)
    grouped = edges.by_segment(grad)
    if grouped.groups.length:
        reducer.run(SCALE, op, grouped, scales, grad, pivots)
    return scales, pivots


def _gradient_dtype(array: Buffer, compute: np.dtype) -> np.dtype:
    if array.dtype.kind in "biu":
        return np.finfo(compute).dtype
    return inexact(array.dtype)


def _narrowed(sums: Buffer, weights: Buffer) -> Buffer:
    """The weights' gradient in their own dtype."""
    dtype = _gradient_dtype(weights, sums.dtype)
    if dtype == sums.dtype:
        return sums
    if dtype.kind != "c":
        sums = sums.restride(sums.shape, sums.strides, dtype=np.finfo(sums.dtype).dtype)
    return copy_of(sums, weights.dtype if name_of(weights.dtype) == "bfloat16" else dtype)
