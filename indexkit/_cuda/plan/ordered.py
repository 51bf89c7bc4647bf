"""Writes whose entries may collide: group them by destination, then apply each group in order."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.buffer import c_strides
from ..._arrays.driver import remembered
from ..._lowering.problem import Loop, Problem
from ..._numerics.number import Number
from ..jit import BLOCK, Kernel
from ..kernels.address import Packed
from ..kernels.fold import Folding, last_writer, long_folder, short_folder
from ..kernels.group import LONG_RUN, Runs
from ..kernels.step import Step
from ..launch import Queue, blocks_for
from .direct import Direct
from .group import addresses_of, find_runs, number_dtype
from .nest import fuse, indexed_nest, plain_nest, points_of
from .words import offset_step

# With this many words in its slices, one long run already has threads enough to fill a card.
_WIDE_SLICES = 2**15
# A block of a long run takes columns that fill a sector of memory: fewer would waste its loads,
# and more would shorten the stretch that it stages.
_SECTOR_BYTES = 32
_MAX_COLUMNS = 8


class Keys(NamedTuple):
    """A numbering of the destinations."""

    # For each index array and then each entry loop, what one step adds to the key.
    weights: list[int]
    first: int
    # From a key back to an offset in x.
    loops: list[Loop]
    offset: int


def reach_of(problem: Problem) -> list[tuple[int, int]]:
    """The (extent, stride in x) of each index array's axis, then of each entry loop."""
    axes = [(size, stride * (size > 1)) for _, size, stride in problem.axes]
    return axes + [(loop.extent, loop.indexed) for loop in problem.entries]


def overlaps_partly(problem: Problem) -> bool:
    """Whether two different destinations might share some bytes."""
    return 0 < math.gcd(*[step for _, step in reach_of(problem)]) < problem.indexed_dtype.itemsize


def number_destinations(problem: Problem) -> Keys:
    reach = reach_of(problem)
    if problem.aliased:
        # Only the offset tells whether two entries collide.
        unit = math.gcd(*[step for _, step in reach]) or 1
        low = sum(min(0, (extent - 1) * step) for extent, step in reach)
        span = sum((extent - 1) * abs(step) for extent, step in reach)
        loops = [Loop(span // unit + 1, unit, 0)]
        return Keys([step // unit for _, step in reach], -low // unit, fuse(loops), low)
    # In memory order, so that neighbouring runs write to neighbouring bytes.
    moving = sorted(
        [k for k, (_, step) in enumerate(reach) if step], key=lambda k: -abs(reach[k][1])
    )
    weights = dict(zip(moving, c_strides(tuple([reach[k][0] for k in moving]), 1), strict=True))
    loops = fuse([Loop(*reach[k], 0) for k in moving])
    return Keys([weights.get(k, 0) for k in range(len(reach))], 0, loops, 0)


class Grouper:
    """Works out each entry's key, and groups them. This checks the bounds too."""

    def __init__(self, problem: Problem, keys: Keys, index_bits: int) -> None:
        self.size, self.count, self.first = (
            points_of(keys.loops),
            points_of(problem.entries),
            keys.first,
        )
        self.dtype = number_dtype(np.dtype(np.int32), self.count, self.size)
        weights = iter(keys.weights)
        axes = [axis._replace(stride=next(weights)) for axis in problem.axes]
        places = c_strides(tuple([loop.extent for loop in problem.entries]), self.dtype.itemsize)
        loops = [
            Loop(loop.extent, weight, place, loop.index)
            for loop, weight, place in zip(problem.entries, weights, places, strict=True)
        ]
        self.mode = problem.bounds.mode if axes else "clip"
        nest = indexed_nest(fuse(loops), axes, self.mode, problem.bounds.wrap_negative, index_bits)
        self.locator = Direct(offset_step(Number.of(self.dtype)), nest, marks_dropped=True)
        # Problems that agree in this have the same runs.
        self.identity = Runs, nest, self.first, self.size

    def runs(self, queue: Queue, indices: Packed, memo: dict[Any, Any] | None) -> Runs | None:
        """`None` if mode "raise" met a bad index."""
        if memo is None:
            return self._group(queue, indices)
        return remembered(memo, self.identity, queue.like, lambda: self._group(queue, indices))

    def _group(self, queue: Queue, indices: Packed) -> Runs | None:
        found: list[Runs] = []

        def enqueue(flag: int) -> None:
            keys = queue.like.empty((self.count,), self.dtype)
            self.locator.launch(queue, self.first, (keys.address,), indices, flag)
            found.append(find_runs(queue, keys, self.size, self.mode == "drop"))

        if self.mode != "raise":
            enqueue(0)
        elif queue.ask(enqueue):
            return None
        return found[0]


class Ordered:
    def __init__(
        self, problem: Problem, step: Step, slices: Sequence[Loop], index_bits: int
    ) -> None:
        destinations = number_destinations(problem)
        self.grouper = grouper = Grouper(problem, destinations, index_bits)
        self.offset = destinations.offset
        keys = plain_nest(destinations.loops)
        entries = plain_nest(fuse([Loop(loop.extent, 0, loop.dense) for loop in problem.entries]))

        # The loop over runs goes where its stride in x puts it.
        nearest = min([abs(loop.indexed) for loop in destinations.loops], default=math.inf)
        outer = [loop for loop in slices if abs(loop.indexed) > nearest]
        inner = [loop for loop in slices if abs(loop.indexed) <= nearest]
        each_run = Loop(min(grouper.count, grouper.size), 0, 0, (1,))
        points = plain_nest([*outer, each_run, *inner], columns=1)
        folding = Folding(step, points.form, keys.form, entries.form, grouper.dtype.name)
        tables = *points.table, *keys.table, *entries.table, points.points

        # (kernel, blocks or None for enough to fill the card, the arguments after the runs)
        self.launches: list[tuple[Kernel, int | None, Packed]]
        if not step.op.reads_x:
            blocks = blocks_for(points.points, step.items * BLOCK)
            self.launches = [(last_writer(folding), blocks, tables)]
            return
        words = plain_nest(slices)
        stages = (
            grouper.count > LONG_RUN and words.points < _WIDE_SLICES and not step.op.writes_dense
        )
        longest = LONG_RUN if stages else grouper.count
        blocks = blocks_for(points.points)
        self.launches = [(short_folder(folding), blocks, (*tables, longest))]
        if stages:
            columns = min(_SECTOR_BYTES // step.v.size, _MAX_COLUMNS, words.points)
            shift = (columns - 1).bit_length()
            arguments = *words.table, *keys.table, *entries.table, words.points, shift
            self.launches.append(
                (long_folder(folding._replace(points=words.form)), None, arguments)
            )

    def launch(
        self, queue: Queue, x: int, dense: Packed, indices: Packed, memo: dict[Any, Any] | None
    ) -> bool:
        runs = self.grouper.runs(queue, indices, memo)
        if runs is None:
            return False
        for kernel, blocks, arguments in self.launches:
            blocks = blocks or queue.card.filling_blocks
            queue.launch(kernel, blocks, x + self.offset, *dense, *addresses_of(runs), *arguments)
        return True
