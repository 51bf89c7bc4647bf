"""Choose the words and the kernels for a `Folding`, and launch them."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.buffer import Buffer
from ..._lowering.problem import Axis, Folding, Groups, Loop, Picks, feature_axes
from ..._numerics.folds import At
from ..._numerics.number import Number
from ..jit import BLOCK, WARP
from ..kernels.address import Packed
from ..kernels.numbers import WORD_BYTES, Word, splat
from ..kernels.scan import row_scanner
from ..launch import Queue, blocks_for, queue_for
from ..plan.nest import Nest, alignment, plain_nest, points_of, strided_nest
from .kernels import long_walker, map_walker, short_walker
from .steps import Variant

# A longer group goes to whole blocks. One thread takes about 100 µs over this many dependent loads.
LONG_GROUP = 256
# With this many words in a row, one long group already has threads enough to fill a card.
_WIDE_ROW = 2**15
# Only the card knows how many groups are long. This is several blocks for each multiprocessor of
# the largest cards, which evens out their loads.
_FILLING_BLOCKS = 2048
# Columns that a block stages: fewer would waste its loads, and more would shorten its stretch.
_STAGED_COLUMNS = 8
# Columns that one thread keeps, and the fields of all their states. More would only add registers
# and compile time.
_MAX_LANES, _MAX_FIELDS = 4, 8


class Walk(NamedTuple):
    """A kernel's variant, and the parts of its `Job`."""

    variant: Variant
    lists: Packed
    block: int
    rows: Packed
    edges: Nest
    # The words of a row, with a stride in each array. The fastest axis is the last.
    columns: list[Axis]

    def prepared(self, groups: int = 0) -> tuple[tuple[Any, ...], Packed]:
        """A kernel's constants and its job, whose nest covers one row or those of all `groups`."""
        zeros = (0,) * len(self.variant.words)
        axes = [Axis(extent, (*strides, 0)) for extent, strides in self.columns]
        # The loop over groups goes where its stride in the last result puts it.
        outer = [axis for axis in axes if abs(axis.strides[-2]) > abs(self.rows[-1])]
        if groups or not axes:
            inner = [axis for axis in axes if axis not in outer]
            axes = [*outer, Axis(groups or 1, (*zeros, 1)), *inner]
        words = strided_nest(axes)
        job = *self.lists, self.block, *self.rows, *self.edges.table, *words.table
        return (self.variant, self.edges.form, words.form), job


def walk_groups(queue: Queue, walk: Walk, groups: int, stages: bool) -> None:
    """With `stages`, the long groups go to whole blocks."""
    (constants, job), words, edges = walk.prepared(groups), points_of(walk.columns), walk.edges
    short: Any = short_walker(*constants), blocks_for(groups * words), *job, groups * words
    if not stages or words >= _WIDE_ROW:
        queue.launch(*short, edges.points, 0)
        return
    most = edges.points // LONG_GROUP
    listed = queue.like.empty((1 + most,), np.dtype(np.int64))
    queue.launch(row_scanner(), 1, 0, 0, listed.address)  # the total of no counts clears the list
    queue.launch(*short, LONG_GROUP, listed.address)
    constants, job = walk.prepared()
    shift = (min(words, _STAGED_COLUMNS // walk.variant.lanes) - 1).bit_length()
    blocks = min(most * blocks_for(words, 1 << shift), _FILLING_BLOCKS)
    queue.launch(long_walker(*constants), blocks, *job, words, shift, listed.address)


def fold(folding: Folding) -> bool:
    own: Any = folding.own
    lists = [*own[1:4]] if isinstance(own, Groups) else [own.array] * 3
    lists.append(folding.other.array if isinstance(folding.other, Picks) else lists[0])
    walk, arrays = _in_words(folding, lists), folding.inputs + folding.extras + folding.results
    with queue_for(folding.results[0], [*arrays, *lists]) as queue:
        if isinstance(own, Groups):
            walk_groups(queue, walk, own.length, folding.edges - own.length >= LONG_GROUP)
            return True
        (constants, job), words = walk.prepared(), points_of(walk.columns)
        kept = [axis for axis in walk.columns if axis.strides[-1] or not folding.fold.adds]
        per_edge = points_of(kept)
        summed, results = words // per_edge, folding.edges * per_edge
        team = min(WARP, 1 << (summed - 1).bit_length())
        blocks = blocks_for(results, BLOCK // team)
        queue.launch(map_walker(*constants, team), blocks, *job, results, per_edge, summed)
    return True


def _in_words(folding: Folding, lists: list[Buffer]) -> Walk:
    """With the widest words that the arrays allow."""
    arrays, places = folding.inputs + folding.extras + folding.results, folding.places
    axes, _ = feature_axes(folding.features, folding.layouts)
    if folding.fold.adds:
        axes.sort(key=lambda axis: bool(axis.strides[-1]))
    columns, *outer = axes or [Axis(1, (0,) * len(arrays))]
    most_lanes = min(_MAX_LANES, max(1, _MAX_FIELDS // max(1, len(folding.fold.start))))
    lanes, aligns = alignment(columns.extent, most=1 << most_lanes.bit_length() - 1), []
    for k, (array, step) in enumerate(zip(arrays, columns.strides, strict=True)):
        size, steps = array.dtype.itemsize, [axis.strides[k] for axis in outer]
        steps += [step] * (step != size)
        aligns.append(alignment(array.address, *array.strides[:1], *steps, most=WORD_BYTES))
        if step:
            lanes = min(lanes, max(1, aligns[k] // size) if step == size else 1)
    if folding.fold.adds and columns.strides[-1]:
        lanes = 1

    words: list[Word] = []
    rows: Packed = ()
    for k, (array, step) in enumerate(zip(arrays, columns.strides, strict=True)):
        number, own_lanes = Number.of(array.dtype), lanes if step else 1
        words.append(Word(number, own_lanes, min(aligns[k], own_lanes * number.itemsize)))
        if places[k] is At.ONCE:
            rows += splat(ctypes.string_at(array.address, number.itemsize))
        else:
            rows += array.address, array.strides[0]
    ends = lists[0].dtype.name, lists[-1].dtype.name if folding.other else None
    in_blocks = folding.block < folding.edges
    variant = Variant(folding.fold, tuple(words), places, lanes, *ends, in_blocks)
    addresses = *[array.address for array in lists], 0
    edges = plain_nest([Loop(folding.edges, 0, 1)])
    fastest = Axis(columns.extent // lanes, tuple([step * lanes for step in columns.strides]))
    return Walk(variant, addresses, folding.block, rows, edges, [*outer[::-1], fastest])
