"""Choose the words and the kernels for a `Folding`, and launch them."""

import ctypes
import math
from typing import Any

import numpy as np

from ..._arrays.buffer import Buffer
from ..._lowering.problem import Axis, Folding, Groups, Picks, feature_axes
from ..._numerics.folds import At
from ..._numerics.number import Number
from ..jit import BLOCK, WARP
from ..kernels.group import LONG_RUN
from ..kernels.numbers import WORD_BYTES, Word, splat
from ..launch import Queue, blocks_for
from ..plan.nest import alignment
from .kernels import MOST_STAGED_COLUMNS, Job, list_clearer, long_walker, map_walker, short_walker
from .steps import Variant

# Columns that one thread keeps, and the fields of all their states. More would only add registers
# and compile time.
_MAX_LANES, _MAX_FIELDS = 4, 8
# With this many words in a row, one long group already has threads enough to fill a card.
_WIDE_ROW = 2**15


def fold(folding: Folding) -> bool:
    own: Any = folding.own
    arrays = folding.inputs + folding.extras + folding.results
    axes, _ = feature_axes(folding.features, folding.layouts)
    if folding.fold.adds:
        axes.sort(key=lambda axis: bool(axis.strides[-1]))
    axes = axes or [Axis(1, (0,) * len(arrays))]
    lists = [*own[1:4]] if isinstance(own, Groups) else [own.array] * 3
    lists.append(folding.other.array if isinstance(folding.other, Picks) else lists[0])
    most_lanes = min(_MAX_LANES, max(1, _MAX_FIELDS // max(1, len(folding.fold.start))))
    variant, layout = _words(folding, axes, lists, 1 << most_lanes.bit_length() - 1)
    words = math.prod(folding.features) // variant.lanes
    job = Job._make([*[array.address for array in lists], words, folding.block])
    with Queue(folding.results[0], [*arrays, *lists]) as queue:
        if isinstance(own, Groups):
            in_blocks, total = folding.block < folding.edges, own.length * words
            short: Any = short_walker(variant, in_blocks), blocks_for(total), *job, *layout, total
            if folding.edges - own.length < LONG_RUN or words >= _WIDE_ROW:
                queue.launch(*short, folding.edges, 0)
                return True
            listed = queue.like.empty((1 + folding.edges // LONG_RUN,), np.dtype(np.int64))
            queue.launch(list_clearer(), 1, listed.address, threads=1)
            queue.launch(*short, LONG_RUN, listed.address)
            variant, layout = _words(folding, axes, lists, 1)
            job = job._replace(words=math.prod(folding.features))
            shift = (min(job.words, MOST_STAGED_COLUMNS) - 1).bit_length()
            long = long_walker(variant, in_blocks), queue.card.filling_blocks
            queue.launch(*long, *job, *layout, shift, listed.address)
            return True
        kept = math.prod([axis.extent for axis in axes if axis.strides[-1]])
        summed = words // kept if folding.fold.adds else 1
        team, results = min(WARP, 1 << (summed - 1).bit_length()), folding.edges * words // summed
        blocks = blocks_for(results, BLOCK // team)
        queue.launch(map_walker(variant, team), blocks, *job, *layout, results, summed)
    return True


def _words(
    folding: Folding, axes: list[Axis], lists: list[Buffer], most_lanes: int
) -> tuple[Variant, list[int]]:
    """With the widest words that the arrays allow; and their layout."""
    arrays, places = folding.inputs + folding.extras + folding.results, folding.places
    columns, *outer = axes
    lanes, aligns = alignment(columns.extent, most=most_lanes), []
    for k, (array, step) in enumerate(zip(arrays, columns.strides, strict=True)):
        size, steps = array.dtype.itemsize, [axis.strides[k] for axis in outer]
        steps += [step] * (step != size)
        aligns.append(alignment(array.address, *array.strides[:1], *steps, most=WORD_BYTES))
        if step:
            lanes = min(lanes, max(1, aligns[k] // size) if step == size else 1)
    if folding.fold.adds and columns.strides[-1]:
        lanes = 1

    words, layout = [], [columns.extent // lanes, *[axis.extent for axis in outer]]
    for k, (array, step) in enumerate(zip(arrays, columns.strides, strict=True)):
        number, own_lanes = Number.of(array.dtype), lanes if step else 1
        words.append(Word(number, own_lanes, min(aligns[k], own_lanes * number.itemsize)))
        if places[k] is At.ONCE:
            layout += splat(ctypes.string_at(array.address, number.itemsize))
        else:
            layout += array.address, array.strides[0]
        layout += step * lanes, *[axis.strides[k] for axis in outer]
    ends = lists[0].dtype.name, lists[-1].dtype.name if folding.other else None
    return Variant(folding.fold, tuple(words), places, lanes, len(axes), *ends), layout
