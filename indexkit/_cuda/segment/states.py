"""How a walk *absorbs* what it has fetched, in order, and what it makes of that in the end.

Each column keeps three numbers: the running `result`, which starts as the op's identity; an `extra`
of the same type; and an int64 `tally`. The last two start as 0, and cost nothing if unused.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import cuda

from ..._lowering.ops import SUM, Gradient, SegmentOp, State, way_for
from ..._lowering.problem import SCALE, VALUES_GRAD
from ..._numerics.elementary import log_of_large, share
from ..._numerics.number import INT64, Number
from ..._numerics.primitives import Scalar
from ..jit import Array, DeviceFunction, device
from ..kernels.numbers import combiner, on_device
from .edges import Job, Variant, row_loader, row_storer

# One column's (result, extra, tally), and the arrays of each for a word.
Column = tuple[Scalar, Scalar, int]
Kept = tuple[Array, Array, Array]


class Rule(NamedTuple):
    """Device functions for one column."""

    # One for each pass over the edges, at most two: (column, term, its rank in the group) -> column
    passes: tuple[DeviceFunction, ...]
    # (column, job, the group's begin, its count of edges) -> the result
    # or for SCALE: (column, gradient, count of edges) -> (scale, pivot)
    finish: DeviceFunction


def _plain(op: SegmentOp, number: Number) -> Rule:
    combine = combiner(op.step, number)
    absorb = device(lambda kept, term, rank: (combine(kept[0], term), kept[1], kept[2]))
    return Rule((absorb,), device(lambda kept, job, begin, count: kept[0]))


def _divider(number: Number) -> DeviceFunction:
    real = number.part.scalar
    if number.kind == "c":
        return device(lambda x, count: complex(x.real / real(count), x.imag / real(count)))
    return device(lambda x, count: x / real(count))


def _mean(op: SegmentOp, number: Number) -> Rule:
    divide = _divider(number)
    finish = device(lambda kept, job, begin, count: divide(kept[0], count))
    return _plain(op, number)._replace(finish=finish)


def _first_extreme(op: SegmentOp, number: Number) -> Rule:
    assert op.stays
    stays = on_device(op.stays)
    absorb = device(
        lambda kept, term, rank: kept if stays(kept[0], term) else (term, kept[1], rank)
    )
    return Rule((absorb,), device(lambda kept, job, begin, count: job.order[begin + kept[2]]))


def _shares(op: SegmentOp, number: Number) -> Rule:
    """Shares are summed in a second pass, once the pivot is known."""
    share_of = on_device(share(number, op.gradient is Gradient.SOFTMAX))
    log = on_device(log_of_large(number))
    again = device(lambda kept, term, rank: (kept[0], kept[1] + share_of(term, kept[0]), kept[2]))
    finish = device(lambda kept, job, begin, count: kept[0] + log(kept[1]))
    return Rule((*_plain(op, number).passes, again), finish)


def _scale_of_mean(op: SegmentOp, number: Number) -> Rule:
    divide = _divider(number)
    finish = device(lambda kept, grad, count: (divide(grad, count), kept[0]))
    return _plain(op, number)._replace(finish=finish)


def _scale_of_product(op: SegmentOp, number: Number) -> Rule:
    zero = number.scalar(0)

    @device
    def absorb(kept: Column, term: Scalar, rank: int) -> Column:
        product, extra, zeros = kept
        return (product, extra, zeros + 1) if term == zero else (product * term, extra, zeros)

    return Rule((absorb,), device(lambda kept, grad, count: (grad * kept[0].conjugate(), kept[2])))


def _scale_of_shares(op: SegmentOp, number: Number) -> Rule:
    finish = device(lambda kept, grad, count: (grad / kept[1], kept[0]))
    return _shares(op, number)._replace(finish=finish)


_RESULTS: dict[State, Callable[[SegmentOp, Number], Rule]] = {
    State.NONE: _plain,
    State.COUNT: _mean,
    State.EDGE: _first_extreme,
    State.SHARES: _shares,
}
_SCALES: dict[Gradient, Callable[[SegmentOp, Number], Rule]] = {
    Gradient.SUM: _scale_of_mean,
    Gradient.PRODUCT: _scale_of_product,
    Gradient.EXTREME: _scale_of_shares,
    Gradient.SOFTMAX: _scale_of_shares,
}


class Walk(NamedTuple):
    """A `Rule` for a word of columns."""

    start: DeviceFunction  # (kept)
    absorb: DeviceFunction  # (kept, the number of the pass, word, rank)
    finish: DeviceFunction  # (kept, job, position in the result, begin, count of edges)
    passes: int


@cache
def walk_of(variant: Variant) -> Walk:
    op = SUM if variant.step == VALUES_GRAD else variant.op
    number, lanes, kind = variant.number, variant.compute.lanes, variant.number.scalar
    scales, has_pivots = variant.step == SCALE, op.gradient is not Gradient.SUM
    way = way_for(op, op.gradient, _SCALES) if scales else way_for(op, op.state, _RESULTS)
    passes, finish_column = way(op, number)
    first, second, identity = passes[0], passes[-1], kind(op.start(np.dtype(number.name)))
    found = INT64 if op.state is State.EDGE else number
    found_kind, store_result = found.scalar, row_storer(variant.out, found)
    load_row, store_row = row_loader(variant.compute), row_storer(variant.compute, number)

    @device
    def start(kept: Kept) -> None:
        results, extras, tallies = kept
        for lane in range(lanes):
            results[lane], extras[lane], tallies[lane] = identity, 0, 0

    @device
    def absorb(kept: Kept, walk: int, word: Array, rank: int) -> None:
        results, extras, tallies = kept
        for lane in range(lanes):
            column, term = (results[lane], extras[lane], tallies[lane]), word[lane]
            column = second(column, term, rank) if walk else first(column, term, rank)
            results[lane], extras[lane], tallies[lane] = column

    @device
    def finish_results(kept: Kept, job: Job, position: int, begin: int, count: int) -> None:
        results, extras, tallies = kept
        word = cuda.local.array(lanes, found_kind)
        for lane in range(lanes):
            column = results[lane], extras[lane], tallies[lane]
            word[lane] = finish_column(column, job, begin, count)
        store_result(job.out, position, word)

    @device
    def finish_scales(kept: Kept, job: Job, position: int, begin: int, count: int) -> None:
        results, extras, tallies = kept
        word, pivots = cuda.local.array(lanes, kind), cuda.local.array(lanes, kind)
        load_row(word, job.grad, position)
        for lane in range(lanes):
            column = results[lane], extras[lane], tallies[lane]
            word[lane], pivots[lane] = finish_column(column, word[lane], count)
        store_result(job.out, position, word)
        if has_pivots:
            store_row(job.pivots, position, pivots)

    return Walk(start, absorb, finish_scales if scales else finish_results, len(passes))
