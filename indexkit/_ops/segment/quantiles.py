"""Medians and quantiles: find the two ends of each, and then interpolate."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from ..._arrays.buffer import HOST, Buffer
from ..._arrays.dtypes import promote
from ..._frontend.segments import INT64
from ..._lowering.bounds import INDEX_CHANGED, TRUSTED
from ..._lowering.problem import HostEngine, Picks, Selecting
from ..._lowering.values import assigned_value, expanded
from ..._numerics import quantiles
from ..._numerics.folds import Fold
from ..._numerics.number import Number
from ..engines import engine_for
from ..index import index_of
from ..move import copy_of, fill, read, read_into, write
from ..small import segments as small
from ..target import Target
from .arguments import Parsed
from .edges import Edges, Runs, distinct_keys, numbers_to
from .views import axis_first, part_of, row_of
from .walk import as_runs, end_of, walk


def reduce_quantiles(parsed: Parsed, results: list[Buffer], empties: Sequence[np.ndarray]) -> None:
    """Fill the results of the rows that rank their terms. They share one selection."""
    call, like = parsed.call, parsed.factors[0]
    wanted = [call.options.quantiles(row) if row.between else () for row in call.options.rows]
    low, high, counts = find_ends(parsed, sum(wanted, ()))
    first = 0
    for use, q, result, empty in zip(call.recipe.uses, wanted, results, empties, strict=True):
        if q:
            ends = [axis_first(part_of(end, first, first + len(q)), 1) for end in (low, high)]
            stacked = expanded(result, (len(q), *parsed.result_shape))
            each = axis_first(expanded(counts, (1, *counts.shape)), 1)
            fold = quantiles.interpolation(Number.of(low.dtype), use)
            _map(fold, (*ends, each), (q, empty), (axis_first(stacked, 1 + call.axis),), like)
        first += len(q)


def find_ends(parsed: Parsed, q: tuple[float, ...]) -> tuple[Buffer, Buffer, Buffer]:
    """The low ends and the high, each with a first axis for `q`; and the counts of terms."""
    (call, edges, (values,), *_), source = parsed, parsed.call.recipe.source
    (count,), cells = edges.own.shape, (edges.own.size, *call.features)
    integers = np.dtype(f"i{values.dtype.itemsize}")
    stored = integers.newbyteorder() if source.values.swapped else integers
    ends, counts = values.empty((2, len(q), *cells), integers), fill(values.empty(cells, INT64), 0)
    own = as_runs(edges.own, call.features, values)
    selecting = Selecting(
        count,
        end_of(own.checked(values) if isinstance(own, Runs) else own),
        cast("Picks | None", edges.other and end_of(edges.other)),
        values.view(stored),
        quantiles.Ranking.of(source.values),
        source.skipna,
        np.array(q),
        ends,
        counts,
    )
    if 0 in (count, *cells, *values.shape):
        edges.check(values)
    elif values.device != HOST:
        _by_sorting(selecting, edges)
    elif small.fits(count * math.prod(call.features), cells):
        edges.check(values)
        small.select(selecting)
    elif not cast(HostEngine, engine_for(HOST)).select(selecting):
        edges.check(values)
        raise IndexError(INDEX_CHANGED)
    elif edges.other and isinstance(own, Runs) and own.drops:
        edges.check(values)  # some of `gather` was passed over
    numbers = ends.view(promote(values.dtype, values.dtype))
    return row_of(numbers, 0), row_of(numbers, 1), counts


def _by_sorting(selecting: Selecting, edges: Edges) -> None:
    """For a GPU: group the terms by each digit of their keys in turn, and last by their piles."""
    count, _, _, values, ranking, skipna, q, ends, counts = selecting
    cells, shape = math.prod(counts.shape), (count, *counts.shape[1:])
    fold = quantiles.sort_keys(Number.of(values.dtype), ranking)
    mapped = [values.empty(shape, np.dtype(number.name)) for number in fold.results]
    numbers = copy_of(numbers_to(cells, values), INT64).reshaped(counts.shape)
    blanks = tuple([assigned_value(-1, array.dtype) for array in mapped])
    walk(fold, edges, shape[1:], (values, numbers), (), tuple(mapped), blanks)

    terms, *keys = [array.reshaped((math.prod(shape),)) for array in mapped]
    order = numbers_to(terms.shape[0], values)
    for key in keys:
        size = 2 * cells if key is keys[-1] else 2 ** min(8 * terms.dtype.itemsize, 32)
        groups = engine_for(values.device).group(read(_at(key, order)), size)
        kept = int(values.library.download(row_of(groups.starts, groups.length)))
        if not kept:
            return
        order = read(_at(order, part_of(groups.order, 0, kept)))

    limits = [fill(values.empty((2 * cells,), INT64), 0) for _ in range(2)]
    for k, limit in enumerate(limits):
        write(_at(limit, distinct_keys(groups)), part_of(groups.starts, k, k + groups.length))
    piles = [limit.restride((cells,), (16,), 8 * k) for k in range(2) for limit in limits]
    places = values.empty((3, len(q), cells), INT64)
    found = tuple([axis_first(row_of(places, k), 1) for k in range(3)])
    _map(quantiles.sorted_places(skipna), tuple(piles), (q,), found, values)
    picked = read(_at(order, places.reshaped(ends.shape)))
    read_into(_at(terms, picked), ends)
    write(Target(counts), row_of(places, 2).reshaped(counts.shape))


def _map(
    fold: Fold, inputs: tuple[Buffer, ...], shared: Sequence, out: tuple[Buffer, ...], like: Buffer
) -> None:
    """Over the rows of `out`. They share some host arrays, which lie along its second axis."""
    rows, *features = out[0].shape
    uploaded = [like.library.upload(np.reshape(array, (1, -1)), like) for array in shared]
    one_run = Edges(Runs(np.array([0, rows]), rows, like), None)
    walk(fold, one_run, tuple(features), (*inputs, *uploaded), (), out)


def _at(array: Buffer, positions: Buffer) -> Target:
    return Target(array, index_of(positions, TRUSTED))
