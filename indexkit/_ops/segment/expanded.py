"""Reductions out of simpler ones, for what an engine's kernels lack. These hold every term."""

import math

import numpy as np

from ..._arrays.buffer import Buffer, Ints, c_strides
from ..._lowering.bounds import DROP_MARKED
from ..._lowering.ops import MUL, State
from ..._lowering.values import assigned_value
from ..index import index_of
from ..move import copy_of, fill, read, write
from ..target import Target, locate, position_dtype
from .direct import reduce_directly
from .edges import Edges, marked, numbers_to
from .elementwise import apply, equal_to, write_where
from .terms import INT64, Recipe, Terms, dense
from .views import reshaped, stretched

# Up to this many heads are walked one by one, however narrow each is.
_FEW_HEADS = 16


def takes_heads_in_turn(terms: Terms) -> bool:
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
    if not recipe.skipna:
        reduce_directly(Terms(every, None), edges, recipe, out, empty)
        return
    result = out.empty(out.shape)
    numbers, single = without_nans(every, edges)
    flat = reshaped(result, (single.segments.size,))
    if recipe.op.state is State.EDGE:
        reduce_directly(Terms(numbers, None), single, recipe, flat, assigned_value(-1, INT64))
        result = _edges_at(result, every, empty)
    else:
        reduce_directly(Terms(numbers, None), single, recipe, flat, empty)
    write(Target(out), result)


def _edges_at(places: Buffer, every: Buffer, empty: Buffer) -> Buffer:
    """The edge of each of these places among all the terms, where -1 is no place."""
    edges = copy_of(stretched(numbers_to(every.shape[0], every), every.shape), INT64)
    table = reshaped(edges, (math.prod(every.shape),))
    index = index_of(places, DROP_MARKED)
    return write_where(read(Target(table, index)), equal_to(places, -1), empty)
