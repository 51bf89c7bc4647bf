"""The steps of a segment reduction's gradient, for one group and one block of columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...._lowering.ops import ADD, MUL, Gradient, SegmentOp
from ...._lowering.problem import SCALE, VALUES_GRAD, WEIGHTS_GRAD
from ...emit import numbers
from ...emit.intrinsics import emit_prefetch
from ...emit.numbers import Parts
from ...emit.vectors import Value, Vector
from .block import Block
from .math import choose, conjugate, divide, is_zero, lane_sum, share


def _fold_terms(
    block: Block, initial: Parts, step: Callable[[Parts, Parts, Value], Parts]
) -> Parts:
    """Emit `state = step(state, term, place)` over a segment."""

    def prefetch(place: Value) -> None:
        block.prefetch_values(block.source(place))
        if block.variant.weighted:
            emit_prefetch(block.builder, block.per_edge(block.job.weights, place))

    def visit(state: Parts, place: Value) -> Parts:
        return step(state, _term(block, block.values(block.source(place)), place), place)

    return block.fold(initial, visit, prefetch)


def _term(block: Block, values: Parts, place: Value) -> Parts:
    return _times(block, block.weight(place), values) if block.variant.weighted else values


def _times(block: Block, x: Parts, y: Parts) -> Parts:
    return numbers.combine(MUL, x, y, block.variant.compute)


def _pivot_and_shares(block: Block, op: SegmentOp) -> tuple[Vector, Vector]:
    compute = block.variant.compute
    (pivot,) = _fold_terms(
        block,
        block.constant(op.start(np.dtype(compute.name))),
        lambda so_far, term, _: numbers.combine(op.step, so_far, term, compute),
    )
    (shares,) = _fold_terms(
        block, block.constant(0), lambda total, term, _: (total[0] + share(op, term[0], pivot),)
    )
    return pivot, shares


def _scale(block: Block) -> None:
    job, op, compute = block.job, block.variant.op, block.variant.compute
    grad = block.row(job.grad, block.own)
    if op.gradient is Gradient.PRODUCT:

        def step(state: Parts, term: Parts, place: Value) -> Parts:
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


def _slope(block: Block, own: Parts, place: Value) -> tuple[Parts, Vector | None]:
    """The gradient for one term, and which lanes have no share, if any may not."""
    job, op, source = block.job, block.variant.op, block.source(place)
    scale = block.row(job.grad, source)
    if op.gradient is Gradient.SUM:
        return scale, None
    term, pivot = _term(block, own, place), block.row(job.pivots, source)[0]
    if op.gradient is Gradient.PRODUCT:
        zero = is_zero(term)
        slope = choose(zero, scale, divide(scale, conjugate(term), block.variant.compute))
        return slope, pivot.compare(">", zero.where(pivot.like(1.0), 0.0))
    part = share(op, term[0], pivot)
    return (scale[0] * part,), part.compare("==", 0.0)


def _fold_slopes(
    block: Block, initial: Parts, factor: Callable[[Parts, Value], Parts | None], use: Any
) -> Parts:
    """Emit `state = use(state, conj(factor(own values, place)) * slope, place)` over a row."""
    job, variant = block.job, block.variant
    own = block.values(block.own)

    def prefetch(place: Value) -> None:
        block.prefetch_row(job.grad, block.source(place))
        if variant.op.gradient is not Gradient.SUM:
            block.prefetch_row(job.pivots, block.source(place))
        if variant.weighted:
            emit_prefetch(block.builder, block.per_edge(job.weights, place))
        if variant.step == WEIGHTS_GRAD:
            emit_prefetch(block.builder, block.per_edge(job.out, place), write=True)

    def visit(state: Parts, place: Value) -> Parts:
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
        lambda total, part, place: numbers.combine(ADD, total, part, variant.compute),
    )
    block.store(numbers.convert(total, variant.compute, variant.out), block.job.out, variant.out)


def _weights_grad(block: Block) -> None:
    compute, counted = block.variant.compute, block.unrepeated()

    def add_to_edge(state: Parts, products: Parts, place: Value) -> Parts:
        address = block.per_edge(block.job.out, place)
        total = tuple(lane_sum(counted.where(part, 0.0)) for part in products)
        so_far = numbers.load(block.builder, address, compute, 1)
        numbers.store(numbers.combine(ADD, so_far, total, compute), address, compute)
        return state

    _fold_slopes(block, (), lambda own, place: own, add_to_edge)


STEPS = {SCALE: _scale, VALUES_GRAD: _values_grad, WEIGHTS_GRAD: _weights_grad}
