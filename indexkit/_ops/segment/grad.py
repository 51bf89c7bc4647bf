"""A segment reduction's gradients: a walk for the segments' scales, and one for each result."""

import math

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import AnyArray, Buffer
from ..._arrays.dtypes import check_arithmetic
from ..._frontend.segments import gradient_dtype
from ..._lowering.ops import ADD
from ..._lowering.values import assigned_value, expanded
from ..._numerics.folds import Backward, Fold, backward
from ..._numerics.number import Number
from ..._numerics.quantiles import QuantileBackward
from ..move import fill, write
from ..target import Target, on_device_of
from ..update import update
from .arguments import Parsed
from .edges import Edges
from .quantiles import find_ends
from .views import axis_first, edges_first, new_like, row_of
from .walk import Buffers, as_runs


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
    dtype, grad = gradient_dtype(values.dtype, natural), on_device_of(values, grad, "grad")
    make = QuantileBackward if use.row.between else backward
    folds = make(source, use, Number.of(grad.dtype), Number.of(dtype))
    # Several walks follow, so they share one look at whether the ids are sorted.
    if folds.summary or gather:
        parsed = parsed._replace(edges=Edges(as_runs(segments, call.features, values), gather))
    if use.row.between:
        return _of_quantiles(parsed, folds, grad, dtype).owner, None
    grad = axis_first(grad, call.axis)
    scales: Buffers = (grad,)
    if summary := folds.summary:
        extras = grad, *map(host.describe, call.options.parameters(summary))
        scales = _scales(parsed, summary, factors if summary.inputs else (), extras)
    of_values = _of_values(parsed, folds, scales, dtype).owner if for_values else None
    if not for_weights or len(factors) == 1:
        return of_values, None
    dtype = gradient_dtype(given[1].dtype, natural)
    return of_values, _of_weights(parsed, folds, scales, dtype).owner


def _scales(parsed: Parsed, summary: Fold, inputs: Buffers, extras: Buffers) -> Buffers:
    """What each segment tells its edges. The rows of empty segments are never read."""
    call, like = parsed.call, parsed.factors[0]
    tables = [like.empty(parsed.result_shape, np.dtype(scale.name)) for scale in summary.results]
    scales = tuple([axis_first(table, call.axis) for table in tables])
    parsed.walk(summary, parsed.edges, call.features, inputs, extras, scales)
    return scales


def _of_values(parsed: Parsed, folds: Backward, scales: Buffers, dtype: np.dtype) -> Buffer:
    call, edges, factors, given, walk = parsed
    result = new_like(factors[0], given[0].shape, dtype)
    inputs = factors[not folds.reads_values :] + scales
    out, fold = edges_first(result, factors[0].shape, call.axis), folds.to_edges
    if edges.other:
        fold, edges = folds.to_rows, Edges(edges.other, edges.own)
    walk(fold, edges, call.features, inputs, (), (out,), (assigned_value(0, dtype),))
    return result


def _of_quantiles(parsed: Parsed, folds: Backward, grad: Buffer, dtype: np.dtype) -> Buffer:
    """That for the values. Several quantiles' are added from the last, as autograd adds them."""
    call, total = parsed.call, None
    q = call.options.quantiles(call.options.rows[0])
    low, high, counts = find_ends(parsed, q)
    grads = expanded(grad, (len(q), *parsed.result_shape))
    assert folds.summary
    for k in reversed(range(len(q))):
        ends, incoming = (row_of(low, k), row_of(high, k)), axis_first(row_of(grads, k), call.axis)
        extras = *ends, counts, host.describe(np.array(q[k])), incoming
        scales = _scales(parsed, folds.summary, parsed.factors + ends, extras)
        part = _of_values(parsed, folds, scales, dtype)
        if total:
            update(Target(part), total, ADD)
        total = part
    return part


def _of_weights(parsed: Parsed, folds: Backward, scales: Buffers, dtype: np.dtype) -> Buffer:
    """Sums that take more than one step are kept in the fold's own type until the last."""
    (values, weights), shape, features = parsed.factors, parsed.given[1].shape, parsed.call.features
    wide, result = np.dtype(folds.number.name), fill(new_like(values, shape, dtype), 0)
    summed = [n for k, n in enumerate(features, 1) if n > 1 and weights.shape[k : k + 1] != (n,)]
    is_direct = len(summed) <= 1 and math.prod(shape) == math.prod(weights.shape)
    sums = (
        result.reshaped(weights.shape) if is_direct else fill(values.empty(weights.shape, wide), 0)
    )
    parsed.walk(folds.to_weights, parsed.edges, features, parsed.factors + scales, (), (sums,))
    if not is_direct:
        whole = parsed.call.edges + weights.shape[1:]
        totals = fill(values.empty(shape, wide), 0)
        update(Target(expanded(totals, whole)), sums.reshaped(whole), ADD)
        write(Target(result), totals if dtype.kind == "c" else totals.part(0), in_kernel=True)
    return result
