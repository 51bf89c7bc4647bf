"""Reductions out of simpler ones, for what an engine's kernels lack. These hold every term."""

import math
from typing import NamedTuple

import numpy as np

from ..._arrays.buffer import HOST, Buffer, Ints, c_strides
from ..._lowering.bounds import DROP_MARKED
from ..._lowering.ops import (
    ADD,
    DIVIDE,
    MAX,
    MIN,
    MOST_CANCELLATION,
    MUL,
    REPEATS,
    ROOT,
    SUB,
    Op,
    SegmentOp,
    State,
)
from ..._lowering.values import assigned_value
from ..index import index_of
from ..move import copy_of, fill, read, write
from ..target import Target, locate, position_dtype
from .direct import reduce_directly
from .edges import Edges, marked, numbers_to
from .elementwise import BOOL, any_of, apply, below, equal_to, round_into, write_where
from .host import reduce_on_host
from .terms import INT64, Recipe, Terms, dense
from .views import reshaped, stretched

# Up to this many heads are walked one by one, however narrow each is.
_FEW_HEADS = 16


def _takes_heads_in_turn(terms: Terms) -> bool:
    """Otherwise there are nearly as many weights as terms, and holding those costs little."""
    heads = math.prod(terms.heads)
    return heads <= _FEW_HEADS or heads * heads <= math.prod(terms.features)


def gathered(values: Buffer, edges: Edges) -> Buffer:
    return read(Target(values, edges.gather.index)) if edges.gather else values


def every_term(terms: Terms, edges: Edges, compute: np.dtype) -> Buffer:
    """A C-contiguous array, which must not be changed: it may be the values."""
    values, weights = terms
    rows = gathered(values, edges)
    if not weights:
        return dense(rows, compute, values, "values")
    return apply(copy_of(rows, compute), MUL, stretched(weights, rows.shape))


def without_nans(every: Buffer, edges: Edges) -> tuple[Buffer, Edges]:
    """Make each number an edge, and each element of the result a segment. NaNs are dropped."""
    segments, count = edges.segments, math.prod(every.shape)
    shape: Ints = (segments.size, *every.shape[1:])
    keys = fill(every.empty(every.shape, position_dtype(math.prod(shape))), -1)
    locate(segments.index, shape, c_strides(shape, 1), every, keys)
    write_where(keys, equal_to(every, np.nan), -1)
    return reshaped(every, (count,)), Edges(
        marked(reshaped(keys, (count,)), math.prod(shape)), None
    )


def reduce_expanded(terms: Terms, edges: Edges, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    """As `reduce_directly`, for any recipe."""
    edges = edges.checked(terms.values)
    every, edges = every_term(terms, edges, recipe.compute), edges.of_terms(terms.values)
    way = _WAYS.get(recipe.op.state, _plainly)
    if not recipe.skipna:
        way(every, edges, recipe, out, empty)
        return
    result = out.empty(out.shape)
    numbers, single = without_nans(every, edges)
    flat, recipe = reshaped(result, (single.segments.size,)), recipe._replace(skipna=False)
    if recipe.op.state is State.EDGE:
        way(numbers, single, recipe, flat, assigned_value(-1, INT64))
        owners = copy_of(stretched(numbers_to(every.shape[0], every), every.shape), INT64)
        result = _at(reshaped(owners, numbers.shape), result, empty)
    else:
        way(numbers, single, recipe, flat, empty)
    write(Target(out), result)


def _plainly(every: Buffer, edges: Edges, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    run = reduce_on_host if out.device == HOST else reduce_directly
    run(Terms(every, None), edges, recipe, out, empty)


def repeated(every: Buffer, edges: Edges, op: Op, empty: float = 0) -> Buffer:
    """The reduction that repeats an op, in the terms' own dtype."""
    out = every.empty((edges.segments.size, *every.shape[1:]))
    _plainly(every, edges, Recipe(REPEATS[op], every.dtype), out, assigned_value(empty, out.dtype))
    return out


def counts_of(edges: Edges, like: Buffer) -> Buffer:
    return repeated(stretched(fill(like.empty((), INT64), 1), edges.segments.shape), edges, ADD)


def picked_edges(edges: Edges, op: SegmentOp, like: Buffer) -> Buffer:
    """For each segment, the edge that gives its result, or -1."""
    return repeated(numbers_to(edges.segments.shape[0], like), edges, op.step, -1)


def at_edges(segments: Buffer, edges: Edges) -> Buffer:
    """Each edge's row of an array that has one for each segment, or zeros if it is dropped."""
    return read(Target(segments, edges.segments.index))


class Moments(NamedTuple):
    """With the arithmetic of the CPU's fold, step for step."""

    # For each term, its distance from a centre; and for each segment, the mean of those.
    distances: Buffer
    shift: Buffer
    # The result; what the squares were divided by; and the number of terms, on one axis.
    result: Buffer
    freedom: Buffer
    counts: Buffer


def moments_of(every: Buffer, edges: Edges, recipe: Recipe) -> Moments:
    counts = copy_of(counts_of(edges, every), every.dtype)
    firsts = repeated(numbers_to(every.shape[0], every), edges, MIN, -1)
    centres = read(Target(every, index_of(firsts, DROP_MARKED)))
    divisors = stretched(counts, centres.shape)
    for last_try in False, True:
        distances = apply(copy_of(every), SUB, at_edges(centres, edges))
        sums = repeated(distances, edges, ADD)
        squares = repeated(apply(copy_of(distances), MUL, distances), edges, ADD)
        shift = apply(copy_of(sums), DIVIDE, divisors)
        result = apply(copy_of(squares), SUB, apply(sums, MUL, shift))
        unsettled = below(apply(copy_of(result), MUL, MOST_CANCELLATION), squares)
        if last_try or not any_of(unsettled):
            break
        apply(centres, ADD, write_where(shift, equal_to(unsettled, False), -0.0))
    freedom = apply(copy_of(divisors), SUB, recipe.ddof)
    apply(write_where(result, below(result, 0), 0), DIVIDE, freedom)
    write_where(result, equal_to(apply(copy_of(freedom), MAX, 0), 0), np.nan)
    return Moments(
        distances, shift, apply(result, ROOT, 0) if recipe.op.root else result, freedom, counts
    )


def _spread(every: Buffer, edges: Edges, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    moments = moments_of(every, edges, recipe)
    round_into(out, moments.result)
    write_where(out, equal_to(moments.counts, 0), empty)


def _tally(every: Buffer, edges: Edges, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    counts = counts_of(edges, every)
    write(Target(out), stretched(write_where(counts, equal_to(counts, 0), empty), out.shape))


def _truth(every: Buffer, edges: Edges, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    _plainly(copy_of(every, BOOL), edges, Recipe(REPEATS[recipe.op.step], BOOL), out, empty)


def _term(every: Buffer, edges: Edges, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    picked = picked_edges(edges, recipe.op, every)
    round_into(out, read(Target(every, index_of(picked, DROP_MARKED))))
    write_where(out, equal_to(picked, -1), empty)


def _at(table: Buffer, places: Buffer, empty: Buffer) -> Buffer:
    """A place of -1 gives `empty`."""
    return write_where(
        read(Target(table, index_of(places, DROP_MARKED))), equal_to(places, -1), empty
    )


# The states that only the CPU's kernels keep.
_WAYS = {State.MOMENTS: _spread, State.TALLY: _tally, State.TRUTH: _truth, State.TERM: _term}


def needs_expanding(terms: Terms, recipe: Recipe) -> bool:
    return recipe.skipna or recipe.op.state in _WAYS or not _takes_heads_in_turn(terms)
