"""The stage that runs one step of a `Reduction` over a range of groups and of columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from .._lowering.problem import ARG_OPS, REDUCE, SCALE, VALUES_GRAD, WEIGHTS_GRAD, identity
from . import numbers
from .intrinsics import emit_prefetch, emits
from .jit import stage
from .numbers import Number, Parts
from .segment_block import Block, Job, Variant, element_at
from .segment_math import choose, conjugate, divide, is_zero, lane_sum, log_of_large, share
from .vectors import I64, Vector

_UFUNCS = {"sum": "add", "mean": "add", "prod": "mul", "min": "min", "max": "max"}


def _fold_terms(block: Block, initial: Parts, step: Callable[[Parts, Parts, Any], Parts]) -> Parts:
    """Emit `state = step(state, term, place)` over a segment."""

    def prefetch(place: Any) -> None:
        block.prefetch_values(block.source(place))
        if block.variant.weighted:
            emit_prefetch(block.builder, block.per_edge(block.job.weights, place))

    def visit(state: Parts, place: Any) -> Parts:
        return step(state, _term(block, block.values(block.source(place)), place), place)

    return block.fold(initial, visit, prefetch)


def _term(block: Block, values: Parts, place: Any) -> Parts:
    return _times(block, block.weight(place), values) if block.variant.weighted else values


def _times(block: Block, x: Parts, y: Parts) -> Parts:
    return numbers.combine("mul", x, y, block.variant.compute)


def _identity(block: Block, op: str) -> Parts:
    return block.constant(identity(op, np.dtype(block.variant.compute.name)))


def _combined(block: Block, op: str) -> Parts:
    def step(so_far: Parts, term: Parts, place: Any) -> Parts:
        return numbers.combine(_UFUNCS[op], so_far, term, block.variant.compute)

    return _fold_terms(block, _identity(block, op), step)


def _per_edge(block: Block, total: Parts) -> Parts:
    b = block.builder
    count = Vector.splat(
        b, b.sitofp(b.sub(block.stop, block.start), total[0].element), total[0].lanes
    )
    return tuple(part / count for part in total)


def _pivot_and_shares(block: Block, op: str) -> tuple[Vector, Vector]:
    (pivot,) = _combined(block, "min" if op == "min" else "max")
    (shares,) = _fold_terms(
        block, block.constant(0), lambda total, term, _: (total[0] + share(op, term[0], pivot),)
    )
    return pivot, shares


def _first_extreme(block: Block, op: str) -> Parts:
    variant = block.variant

    def edge(place: Any) -> Vector:
        return Vector.splat(block.builder, block.edge(place), variant.lanes)

    def step(state: Parts, term: Parts, place: Any) -> Parts:
        best, signed = state[0], variant.compute.kind == "i"
        keeps = best.compare("<=" if op == "argmin" else ">=", term[0], signed) | best.is_nan()
        return choose(keeps, state, (term[0], edge(place)))

    return _fold_terms(block, (*_identity(block, op), edge(block.start)), step)[1:]


def _reduce(block: Block) -> None:
    variant, op = block.variant, block.variant.op
    if op in ARG_OPS:
        block.store(_first_extreme(block, op), block.job.out, variant.out)
        return
    if op == "logsumexp":
        pivot, shares = _pivot_and_shares(block, op)
        result: Parts = (pivot + log_of_large(shares),)
    else:
        result = _per_edge(block, _combined(block, op)) if op == "mean" else _combined(block, op)
    block.store(numbers.convert(result, variant.compute, variant.out), block.job.out, variant.out)


def _scale(block: Block) -> None:
    job, op, compute = block.job, block.variant.op, block.variant.compute
    grad = block.row(job.grad, block.own)
    if op == "mean":
        block.store(_per_edge(block, grad), job.out, compute)
        return
    if op == "prod":

        def step(state: Parts, term: Parts, place: Any) -> Parts:
            zero, product = is_zero(term), state[1:]
            zeros = zero.where(state[0] + 1.0, state[0])
            return (zeros, *choose(zero, product, _times(block, product, term)))

        zeros, *product = _fold_terms(block, block.constant(0)[:1] + block.constant(1), step)
        pivots = (zeros,) * len(grad)
        scales = _times(block, grad, conjugate(tuple(product)))
    else:
        pivot, shares = _pivot_and_shares(block, op)
        pivots, scales = (pivot,), (grad[0] / shares,)
    block.store(pivots, job.pivots, compute)
    block.store(scales, job.out, compute)


def _slope(block: Block, own: Parts, place: Any) -> tuple[Parts, Vector | None]:
    """The gradient for one term, and which lanes have no share, if any may not."""
    job, op, source = block.job, block.variant.op, block.source(place)
    scale = block.row(job.grad, source)
    if op == "sum":
        return scale, None
    term, pivot = _term(block, own, place), block.row(job.pivots, source)[0]
    if op == "prod":
        zero = is_zero(term)
        slope = choose(zero, scale, divide(scale, conjugate(term), block.variant.compute))
        return slope, pivot.compare(">", zero.where(pivot.like(1.0), 0.0))
    part = share(op, term[0], pivot)
    return (scale[0] * part,), part.compare("==", 0.0)


def _fold_slopes(
    block: Block, initial: Parts, factor: Callable[[Parts, Any], Parts | None], use: Any
) -> Parts:
    """Emit `state = use(state, conj(factor(own values, place)) * slope, place)` over a row."""
    job, variant = block.job, block.variant
    own = block.values(block.own)

    def prefetch(place: Any) -> None:
        block.prefetch_row(job.grad, block.source(place))
        if variant.op != "sum":
            block.prefetch_row(job.pivots, block.source(place))
        if variant.weighted:
            emit_prefetch(block.builder, block.per_edge(job.weights, place))
        if variant.step == WEIGHTS_GRAD:
            emit_prefetch(block.builder, block.per_edge(job.out, place), write=True)

    def visit(state: Parts, place: Any) -> Parts:
        slope, idle = _slope(block, own, place)
        if other := factor(own, place):
            slope = _times(block, conjugate(other), slope)
        return use(state, slope if idle is None else choose(idle, block.constant(0), slope), place)

    return block.fold(initial, visit, prefetch)


def _values_grad(block: Block) -> None:
    variant = block.variant
    total = _fold_slopes(
        block,
        block.constant(0),
        lambda own, place: block.weight(place) if variant.weighted else None,
        lambda total, part, place: numbers.combine("add", total, part, variant.compute),
    )
    block.store(numbers.convert(total, variant.compute, variant.out), block.job.out, variant.out)


def _weights_grad(block: Block) -> None:
    compute, counted = block.variant.compute, block.unrepeated()

    def add_to_edge(state: Parts, products: Parts, place: Any) -> Parts:
        address = block.per_edge(block.job.out, place)
        total = tuple(lane_sum(counted.where(part, 0.0)) for part in products)
        so_far = numbers.load(block.builder, address, compute, 1)
        numbers.store(numbers.combine("add", so_far, total, compute), address, compute)
        return state

    _fold_slopes(block, (), lambda own, place: own, add_to_edge)


_STEPS = {REDUCE: _reduce, SCALE: _scale, VALUES_GRAD: _values_grad, WEIGHTS_GRAD: _weights_grad}


@stage
def segment_stage(variant: Variant) -> Callable[..., int]:
    @emits(types.void)
    def walk_blocks(builder: Any, job_at: Any, *ranges: Any) -> None:
        fields = range(len(Job._fields))
        job = Job(*[element_at(builder, job_at, Number("int64"), I64(k)) for k in fields])
        with (
            cgutils.for_range_slice(builder, *ranges[:2], I64(1)) as (group, _),
            cgutils.for_range_slice(builder, *ranges[2:], I64(variant.lanes)) as (column, _),
        ):
            _STEPS[variant.step](Block(builder, variant, job, group, column))

    def walk(job_at: int, first_group: int, end_group: int, first: int, end: int) -> int:
        walk_blocks(job_at, first_group, end_group, first, end)
        return 0

    return walk
