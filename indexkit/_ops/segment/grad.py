"""A segment reduction's gradients: a walk for the segments' scales, and one for each result."""

import math

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import AnyArray, Buffer
from ..._arrays.dtypes import check_arithmetic
from ..._frontend.segments import gradient_dtype
from ..._lowering.ops import ADD
from ..._lowering.values import assigned_value, expanded
from ..._numerics.folds import Backward, backward
from ..._numerics.number import Number
from ..move import fill, write
from ..target import Target, on_device_of
from ..update import update
from .arguments import Parsed
from .edges import Edges
from .quantiles import quantile_gradient
from .views import axis_first, edges_first, new_like, reshaped
from .walk import as_runs


def segment_gradients(
    parsed: Parsed, grad: Buffer, for_values: bool = True, for_weights: bool = True
) -> tuple[AnyArray | None, AnyArray | None]:
    """Those for the values and for the weights, each only if it is asked for."""
    call, (segments, gather), factors, given, _ = parsed
    check_arithmetic(grad.dtype, "grad")
    if grad.shape != (shape := call.options.leading(call.options.rows[0]) + parsed.result_shape):
        raise ValueError(f"grad has shape {grad.shape}, but the result has shape {shape}")
    (source, (use,), (natural,), _), values = call.recipe, factors[0]
    if source.dated:
        raise TypeError(f"values of dtype {given[0].dtype} have no gradient")
    dtype = gradient_dtype(values.dtype, natural)
    if use.row.between:
        return quantile_gradient(parsed, on_device_of(values, grad, "grad"), dtype).owner, None
    folds = backward(source, use, Number.of(grad.dtype), Number.of(dtype))
    # Several walks follow, so they share one look at whether the ids are sorted.
    if folds.summary or gather:
        segments = as_runs(segments, call.features, values)
    edges = Edges(segments, gather)
    scales = _scales(
        parsed, folds, edges, axis_first(on_device_of(values, grad, "grad"), call.axis)
    )

    of_values = of_weights = None
    if for_values:
        of_values = new_like(values, given[0].shape, dtype)
        inputs, out = (
            factors[not folds.reads_values :] + scales,
            edges_first(of_values, values.shape, call.axis),
        )
        fold, ends = (folds.to_rows, Edges(gather, segments)) if gather else (folds.to_edges, edges)
        parsed.walk(fold, ends, call.features, inputs, (), (out,), (assigned_value(0, dtype),))
    if for_weights and len(factors) > 1:
        of_weights = _of_weights(
            parsed, folds, edges, scales, gradient_dtype(given[1].dtype, natural)
        )
    return of_values and of_values.owner, of_weights and of_weights.owner


def _scales(parsed: Parsed, folds: Backward, edges: Edges, grad: Buffer) -> tuple[Buffer, ...]:
    """What each segment tells its edges. The rows of empty segments are never read."""
    summary, call = folds.summary, parsed.call
    if not summary:
        return (grad,)
    tables = [grad.empty(parsed.result_shape, np.dtype(scale.name)) for scale in summary.results]
    scales = tuple([axis_first(table, call.axis) for table in tables])
    extras = grad, *map(host.describe, call.options.parameters(summary))
    parsed.walk(
        summary, edges, call.features, parsed.factors if summary.inputs else (), extras, scales
    )
    return scales


def _of_weights(
    parsed: Parsed, folds: Backward, edges: Edges, scales: tuple[Buffer, ...], dtype: np.dtype
) -> Buffer:
    """Sums that take more than one step are kept in the fold's own type until the last."""
    (values, weights), shape, features = parsed.factors, parsed.given[1].shape, parsed.call.features
    wide, result = np.dtype(folds.number.name), fill(new_like(values, shape, dtype), 0)
    summed = [n for k, n in enumerate(features, 1) if n > 1 and weights.shape[k : k + 1] != (n,)]
    is_direct = len(summed) <= 1 and math.prod(shape) == math.prod(weights.shape)
    sums = (
        reshaped(result, weights.shape) if is_direct else fill(values.empty(weights.shape, wide), 0)
    )
    parsed.walk(folds.to_weights, edges, features, parsed.factors + scales, (), (sums,))
    if not is_direct:
        whole = parsed.call.edges + weights.shape[1:]
        totals = fill(values.empty(shape, wide), 0)
        update(Target(expanded(totals, whole)), reshaped(sums, whole), ADD)
        if dtype.kind != "c":
            totals = totals.restride(shape, totals.strides, 0, np.finfo(wide).dtype)
        write(Target(result), totals, in_kernel=True)
    return result
