"""What a reduction's tasks do with states: find those of a chunk, merge them, and finish them.

States travel as `Entries`: segments, in any order and perhaps repeated, and then each field.
"""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import numpy as host
from .._arrays.buffer import Buffer, Ints
from .._arrays.dtypes import name_of
from .._frontend.segments import NARROW_FEATURES, Options, Recipe, parse_options, recipe_for
from .._lowering.bounds import DROP_MARKED
from .._numerics.folds import Fold, forward, merging, unfinished
from .._ops.index import index_of
from .._ops.segment.arguments import Arguments, parse_call
from .._ops.segment.edges import Edges, Rows
from .._ops.segment.walk import walk
from ._lengths import PRETENDED_LENGTH
from ._operands import converted
from ._parcels import Entries, distinct, joined, repeats_often

Arrays = tuple[np.ndarray, ...]


class Job(NamedTuple):
    """One fold. Its rows go by name, since they do not keep their identity in a pickle."""

    names: tuple[str, ...]
    acc: np.dtype | None
    skipna: bool
    values: np.dtype
    weights: np.dtype | None
    fills: bool

    @property
    def options(self) -> Options:
        return parse_options(self.names, self.acc, self.skipna)

    @property
    def recipe(self) -> Recipe:
        return recipe_for(self.options, self.values, self.weights)

    @property
    def dtypes(self) -> list[np.dtype]:
        """Of the results. A bfloat16 is that of the operands' own library."""
        given = {name_of(own): own for own in (self.weights, self.values) if own is not None}
        return [given[name_of(own)] if own.kind == "V" else own for own in self.recipe.dtypes]

    @property
    def fold(self) -> Fold:
        return forward(self.recipe.source._replace(in_parts=True), self.recipe.uses, self.fills)


def reduce_chunk(
    job: Job, origin: Ints, whole: Ints, ids: np.ndarray, values: np.ndarray, *weights: np.ndarray
) -> Entries:
    """The ids are checked. `origin` is where the chunk starts, among edges of shape `whole`."""
    fold, edges, features = job.fold, values.shape[: len(whole)], values.shape[len(whole) :]
    ids = np.broadcast_to(ids, edges).ravel()
    keys, places = _rows_for(ids, math.prod(features)) or (ids, np.arange(len(ids)))
    (factors,) = weights or (None,)
    arguments = values, places.reshape(edges), len(keys), None, 0, None, factors, *DROP_MARKED
    parsed = parse_call(job.options, Arguments(*arguments))
    inputs = parsed.factors if fold.inputs else ()
    fields = _walked(job, unfinished(fold), parsed.edges, features, inputs)
    for k in fold.edge_fields:
        np.copyto(fields[k], _renumbered(fields[k], edges, origin, whole), where=fields[k] >= 0)
    return keys, *fields


def _rows_for(ids: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The segments of a table of states, and each id's row in it; unless few ids would share."""
    least, most = (int(ids.min()), int(ids.max())) if len(ids) else (0, -1)
    if (most + 1 - least) * max(1, width) <= len(ids):
        return np.arange(least, most + 1), ids - least if least else ids
    return distinct(ids) if width >= NARROW_FEATURES or repeats_often(ids) else None


def _walked(
    job: Job, fold: Fold, edges: Edges, features: Ints, inputs: tuple[Buffer, ...]
) -> Arrays:
    start = tuple(map(np.array, merging(job.fold).start))
    fields = tuple([np.empty((edges.own.size, *features), value.dtype) for value in start])
    results, blanks = [tuple(map(host.describe, arrays)) for arrays in (fields, start)]
    walk(fold, edges, features, inputs, (), results, blanks)
    return fields


def _renumbered(numbers: np.ndarray, edges: Ints, origin: Ints, whole: Ints) -> np.ndarray:
    total, stride = 0, 1
    for axis in range(len(edges) - 1, 0, -1):
        numbers, place = np.divmod(numbers, max(1, edges[axis]))
        total, stride = total + (place + origin[axis]) * stride, stride * whole[axis]
    return total + (numbers + origin[0]) * stride


def merge(job: Job, *parcels: Entries) -> Entries:
    entries = joined(parcels)
    features = entries[1].shape[1:]
    rows = _rows_for(entries[0], math.prod(features))
    if rows is None or len(rows[0]) == len(entries[0]):
        return entries
    keys, places = rows
    return keys, *_merged(job, places, len(keys), features, entries[1:])


def _merged(job: Job, places: np.ndarray, size: int, features: Ints, fields: Arrays) -> Arrays:
    edges = Edges(Rows(index_of(host.describe(places), DROP_MARKED), size), None)
    return _walked(job, merging(job.fold), edges, features, tuple(map(host.describe, fields)))


def finish(
    job: Job, extras: Arrays, starts: list[int] | None, first: int, shape: Ints, *parcels: Entries
) -> Arrays:
    """The results of this shape, for the segments from `first` on.

    With `starts`, the true ones, edges were numbered as if each chunk had the pretended length.
    """
    fold, entries = job.fold, joined(parcels) if parcels else (np.empty(0, int),)
    fields = _merged(job, entries[0] - first, shape[0], shape[1:], entries[1:])
    if starts is not None:
        for k in fold.edge_fields:
            chunks, places = np.divmod(fields[k], PRETENDED_LENGTH)
            np.copyto(fields[k], np.take(starts, chunks) + places, where=chunks >= 0)
    assert fold.finish
    with np.errstate(all="ignore"):
        results = fold.finish(fields[: len(fold.start)], fields[-1], extras)
        pairs = zip(results, job.dtypes, strict=True)
        return tuple(
            [converted(x, own) if own.kind == "V" else np.array(x, own) for x, own in pairs]
        )
