"""What a reduction's tasks do with states: find those of a chunk, merge them, and finish them."""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import numpy as host
from .._arrays.buffer import Ints
from .._frontend.segments import Options, Recipe, recipe_for, row_named
from .._lowering.bounds import DROP_MARKED
from .._numerics.folds import Fold, forward, unfinished
from .._ops.segment.arguments import Arguments, parse_call
from .._ops.segment.walk import walk
from ._grid import Packing
from ._parcels import distinct, partition
from ._routes import Digit

Fields = tuple[np.ndarray, ...]


class States(NamedTuple):
    """Of the segments `keys`, which ascend. Each field has a row for each."""

    keys: np.ndarray
    # Those of the fold, and then the number of edges if it counts them.
    fields: Fields


class Job(NamedTuple):
    """One fold. Its rows go by name, since they do not keep their identity in a pickle."""

    names: tuple[str, ...]
    # With no rows.
    settings: Options
    values: np.dtype
    weights: np.dtype | None
    fills: bool
    segments: int

    @property
    def options(self) -> Options:
        return self.settings._replace(rows=tuple(map(row_named, self.names)))

    @property
    def recipe(self) -> Recipe:
        return recipe_for(self.options, self.values, self.weights)

    @property
    def fold(self) -> Fold:
        recipe = self.recipe
        return forward(recipe.source, recipe.uses, self.fills)


def reduce_chunk(
    job: Job, origin: Ints, whole: Ints, values: np.ndarray, ids: np.ndarray, *weights: np.ndarray
) -> States:
    """The ids are checked. `origin` is where the chunk starts, among edges of shape `whole`."""
    fold, edges, features = job.fold, values.shape[: ids.ndim], values.shape[ids.ndim :]
    ids = np.broadcast_to(ids, edges)
    if 0 < job.segments * math.prod(features) <= ids.size:  # less work than seeing which occur
        keys = np.arange(job.segments)
    else:
        keys, ids = _ranked(ids)
    (factors,) = weights or (None,)
    arguments = Arguments(values, ids, len(keys), None, 0, None, factors, *DROP_MARKED)
    parsed, start = parse_call(job.options, arguments), _start(fold)
    fields = [np.empty(parsed.result_shape, value.dtype) for value in start]
    inputs = parsed.factors if fold.inputs else ()
    results, blanks = [tuple(map(host.describe, arrays)) for arrays in (fields, start)]
    walk(unfinished(fold), parsed.edges, features, inputs, (), results, blanks)
    for k in fold.edge_fields:
        fields[k] = np.where(fields[k] < 0, fields[k], _renumbered(fields[k], edges, origin, whole))
    return States(keys, tuple(fields))


def _start(fold: Fold) -> Fields:
    return tuple(map(np.array, fold.start + (np.int64(0),) * fold.counts))


def _ranked(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The segments that occur, and each id's place among them. A dropped one stays -1."""
    if not ids.size:
        return np.empty(0, np.int64), ids
    least = int(ids.min())
    keys, places = distinct((ids - least).ravel())
    keys, places = keys.astype(np.int64) + least, places.reshape(ids.shape)
    return (keys[1:], places - 1) if least < 0 else (keys, places)


def _renumbered(numbers: np.ndarray, edges: Ints, origin: Ints, whole: Ints) -> np.ndarray:
    total, stride = 0, 1
    for axis in range(len(edges) - 1, 0, -1):
        numbers, place = np.divmod(numbers, max(1, edges[axis]))
        total, stride = total + (place + origin[axis]) * stride, stride * whole[axis]
    return total + (numbers + origin[0]) * stride


def merge(job: Job, *parts: States) -> States:
    """In order."""
    first, *rest = [part for part in parts if len(part.keys)] or parts[:1]
    if not rest:
        return first
    keys = first.keys
    if not all(np.array_equal(keys, part.keys) for part in rest):
        keys, _ = _ranked(np.concatenate([part.keys for part in parts]))
    fold = job.fold
    fields, count = _spread(fold, first, keys), len(fold.start)
    assert fold.merge
    for part in rest:
        rows = _rows(keys, part.keys)
        own = tuple([field[rows] for field in fields])
        with np.errstate(all="ignore"):
            merged = fold.merge(own[:count], part.fields[:count])
        counts = map(np.add, own[count:], part.fields[count:])
        for field, new in zip(fields, (*merged, *counts), strict=True):
            field[rows] = new
    return States(keys, fields)


def _rows(keys: np.ndarray, some: np.ndarray) -> np.ndarray | slice:
    if len(some) == len(keys):
        return slice(None)
    return np.searchsorted(keys, some)


def _spread(fold: Fold, states: States, keys: np.ndarray) -> Fields:
    """A copy of the fields, with a row for each of these keys."""
    if len(keys) == len(states.keys):
        return tuple([field.copy() for field in states.fields])
    rows, shape = _rows(keys, states.keys), (len(keys), *states.fields[0].shape[1:])
    fields = tuple([np.full(shape, value) for value in _start(fold)])
    for field, own in zip(fields, states.fields, strict=True):
        field[rows] = own
    return fields


def deal(job: Job, packing: Packing, digit: Digit, *parts: States) -> dict[int | None, States]:
    """The states for each value of the digit; and no states, for any other."""
    keys, fields = merge(job, *parts)
    choices = {None: np.empty(0, int), **partition(keys, packing, digit)}
    return {
        value: States(keys[choice], tuple([field[choice] for field in fields]))
        for value, choice in choices.items()
    }


def parcel(dealt: dict[int | None, States], value: int) -> States:
    return dealt.get(value, dealt[None])


def finish(job: Job, extras: Fields, first: int, shape: Ints, *parts: States) -> Fields:
    """The results of this shape, for the segments from `first` on."""
    fold, start = job.fold, _start(job.fold)
    nothing = tuple([np.empty((0, *shape[1:]), value.dtype) for value in start])
    states = merge(job, States(np.empty(0, int), nothing), *parts)
    fields = _spread(fold, states, np.arange(first, first + shape[0]))
    assert fold.finish
    with np.errstate(all="ignore"):
        results = fold.finish(fields[: len(fold.start)], fields[-1], extras)
        return tuple(map(np.array, results, job.recipe.dtypes))
