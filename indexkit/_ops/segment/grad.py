"""The gradient of a segment reduction."""

import numpy as np

from ..._arrays.buffer import Buffer
from ..._arrays.dtypes import inexact, name_of, promote, widened
from ..._lowering.bounds import DROP_MARKED
from ..._lowering.ops import (
    ADD,
    DIVIDE,
    MAX,
    MUL,
    SEGMENT_OPS,
    SUB,
    Gradient,
    SegmentOp,
    State,
    way_for,
)
from ..._lowering.problem import SCALE, VALUES_GRAD, WEIGHTS_GRAD
from ..._lowering.values import assigned_value
from ..index import index_of
from ..move import copy_of, fill, read_into, write
from ..target import Target
from ..update import update
from .direct import fill_ungrouped
from .edges import Edges
from .elementwise import apply, complex_part, conjugate, equal_to, round_into, write_where
from .expanded import (
    at_edges,
    counts_of,
    every_term,
    gathered,
    moments_of,
    needs_expanding,
    picked_edges,
    without_nans,
)
from .terms import Recipe, Reducer, Terms, dense, new_like
from .views import head_of, reshaped, stretched

# Ops with one kind of gradient share the kernels that take scales back to the terms.
_SLOPES = {op.gradient: op for op in reversed(SEGMENT_OPS.values()) if op.gradient}


def segment_gradients(
    grad: Buffer,
    terms: Terms,
    edges: Edges,
    recipe: Recipe,
    for_values: bool = True,
    for_weights: bool = True,
) -> tuple[Buffer | None, Buffer | None]:
    """The gradients for the values and for the weights, each only if it is asked for."""
    (values, weights), op = terms, recipe.op
    natural = widened(inexact(terms.dtype(op)))
    recipe = recipe._replace(compute=promote(recipe.compute, natural))
    grad_values = grad_weights = None
    if for_values:
        grad_values = new_like(values, values.shape, _gradient_dtype(values, natural))
    edges = edges.checked(values)
    count = edges.segments.shape[0]
    if for_weights and weights is not None:
        grad_weights = fill(values.empty(weights.shape, recipe.compute), 0)

    if 0 in grad.shape or 0 in values.shape or not count:
        if grad_values:
            fill(grad_values, 0)
    else:
        grad = dense(grad, recipe.compute, values, "grad")
        if needs_expanding(terms, recipe):
            _through_terms(grad, terms, edges, recipe, grad_values, grad_weights)
        elif terms.heads:
            _by_head(grad, terms, edges, recipe, grad_values, grad_weights)
        else:
            _in_kernels(grad, terms, edges, recipe, grad_values, grad_weights)

    if grad_weights and weights:
        grad_weights = _narrowed(grad_weights, weights, natural)
    return grad_values, grad_weights


def _in_kernels(
    grad: Buffer,
    terms: Terms,
    edges: Edges,
    recipe: Recipe,
    grad_values: Buffer | None,
    grad_weights: Buffer | None,
) -> None:
    """All three arrays are C-contiguous. The weights' gradient is added to."""
    op, values = recipe.op, terms.values
    reducer = Reducer(terms, recipe.compute, edges.segments.shape[0])
    scales, pivots = _scales(grad, reducer, edges, op)
    if grad_values and op.gradient is Gradient.SUM and not terms.weights and not edges.gather:
        rounded = scales
        if scales.dtype != grad_values.dtype:
            rounded = round_into(scales.empty(scales.shape, grad_values.dtype), scales)
        read_into(Target(rounded, edges.segments.index), grad_values)
        return
    grouped, slope = edges.by_row(values), way_for(op, op.gradient, _SLOPES)
    if grad_values:
        fill_ungrouped(grad_values, grouped.groups, assigned_value(0, grad_values.dtype))
    for step, out in (VALUES_GRAD, grad_values), (WEIGHTS_GRAD, grad_weights):
        if out and grouped.groups.length:
            reducer.run(step, slope, grouped, out, scales, pivots)


def _by_head(
    grad: Buffer,
    terms: Terms,
    edges: Edges,
    recipe: Recipe,
    grad_values: Buffer | None,
    grad_weights: Buffer | None,
) -> None:
    for head in np.ndindex(terms.heads):
        own = terms.of_head(head)
        of_values = grad_values and grad_values.empty(own.values.shape)
        of_weights = grad_weights and copy_of(head_of(grad_weights, head))
        _in_kernels(copy_of(head_of(grad, head)), own, edges, recipe, of_values, of_weights)
        for whole, part in (grad_values, of_values), (grad_weights, of_weights):
            if whole and part:
                write(Target(head_of(whole, head)), part)


def _through_terms(
    grad: Buffer,
    terms: Terms,
    edges: Edges,
    recipe: Recipe,
    grad_values: Buffer | None,
    grad_weights: Buffer | None,
) -> None:
    """Find the gradient for every term, and take that back to its factors."""
    (values, weights), compute = terms, recipe.compute
    every, plain = every_term(terms, edges, compute), edges.of_terms(values)
    shape = every.shape
    if recipe.skipna:
        every, plain = without_nans(every, plain)
        grad = reshaped(grad, (plain.segments.size,))
    ways = {Gradient.PICK: _of_picked, Gradient.SPREAD: _of_spread}
    way = way_for(recipe.op, recipe.op.gradient, dict.fromkeys(Gradient, _of_any) | ways)
    slopes = reshaped(way(grad, every, plain, recipe._replace(skipna=False)), shape)

    def times(factor: Buffer) -> Buffer:
        """A term that has no part in the result gives nothing, even to an infinite factor."""
        product = apply(conjugate(copy_of(factor, compute, slopes)), MUL, slopes)
        return write_where(product, equal_to(slopes, 0), 0)

    if grad_weights:
        sums = stretched(grad_weights, slopes.shape)
        apply(sums, ADD, times(gathered(values, edges)))
    if grad_values:
        parts = times(stretched(weights, slopes.shape)) if weights else slopes
        if edges.gather:
            sums = fill(parts.empty(values.shape), 0)
            update(Target(sums, edges.gather.index), parts, ADD)
            parts = sums
        round_into(grad_values, parts)


def _of_any(grad: Buffer, every: Buffer, edges: Edges, recipe: Recipe) -> Buffer:
    slopes = every.empty(every.shape)
    _in_kernels(grad, Terms(every, None), edges, recipe, slopes, None)
    return slopes


def _of_picked(grad: Buffer, every: Buffer, edges: Edges, recipe: Recipe) -> Buffer:
    slopes = fill(every.empty(every.shape), 0)
    write(Target(slopes, index_of(picked_edges(edges, recipe.op, every), DROP_MARKED)), grad)
    return slopes


def _of_spread(grad: Buffer, every: Buffer, edges: Edges, recipe: Recipe) -> Buffer:
    """Zero where there are too few terms, and at the corner where a standard deviation is 0."""
    distances, shift, result, freedom, _ = moments_of(every, edges, recipe)
    divisors = apply(copy_of(freedom), MUL, result if recipe.op.root else 0.5)
    scales = write_where(apply(copy_of(grad), DIVIDE, divisors), equal_to(divisors, 0), 0)
    write_where(scales, equal_to(apply(freedom, MAX, 0), 0), 0)
    scales = at_edges(scales, edges)
    slopes = apply(apply(distances, SUB, at_edges(shift, edges)), MUL, scales)
    return write_where(slopes, equal_to(scales, 0), 0)


def _scales(
    grad: Buffer, reducer: Reducer, edges: Edges, op: SegmentOp
) -> tuple[Buffer, Buffer | None]:
    """What each segment tells its edges. The rows of empty segments are never read."""
    linear = op.gradient is Gradient.SUM
    if linear and op.state is State.NONE:
        return grad, None
    if linear:
        scales = copy_of(grad)
        counts = stretched(counts_of(edges.of_terms(grad), grad), grad.shape)
        for part in range(1 + (grad.dtype.kind == "c")):
            apply(complex_part(scales, part), DIVIDE, counts)
        return scales, None
    scales, pivots = grad.empty(grad.shape), grad.empty(grad.shape)
    grouped = edges.by_segment(grad)
    if grouped.groups.length:
        reducer.run(SCALE, op, grouped, scales, grad, pivots)
    return scales, pivots


def _gradient_dtype(array: Buffer, compute: np.dtype) -> np.dtype:
    if array.dtype.kind in "biu":
        return np.finfo(compute).dtype
    return inexact(array.dtype)


def _narrowed(sums: Buffer, weights: Buffer, natural: np.dtype) -> Buffer:
    """The weights' gradient in their own dtype."""
    dtype = _gradient_dtype(weights, natural)
    if dtype == sums.dtype:
        return sums
    own = weights.dtype if name_of(weights.dtype) == "bfloat16" else dtype
    return round_into(sums.empty(sums.shape, own), sums)
