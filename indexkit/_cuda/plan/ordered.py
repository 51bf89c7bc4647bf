"""Writes whose entries may collide: group them by destination, then fold each group into x."""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from ..._arrays.buffer import Buffer, byte_span, c_strides
from ..._arrays.driver import remembered
from ..._lowering.problem import Axis, Groups, Loop, Operands, Problem, merge
from ..._numerics.folds import At, Fold
from ..._numerics.number import Number
from ..._numerics.primitives import Scalar
from ..._numerics.rules import State
from ..kernels.address import Packed
from ..kernels.step import Step
from ..launch import Queue
from ..segment.plan import LONG_GROUP, Walk, walk_groups
from ..segment.steps import Variant
from .direct import Launcher, pointwise
from .group import empty_groups, find_groups, number_dtype
from .nest import indexed_nest, plain_nest, points_of
from .words import offset_step


def reach_of(problem: Problem) -> list[tuple[int, int]]:
    """The (extent, stride in x) of each index array's axis, then of each entry loop."""
    axes = [(size, stride * (size > 1)) for _, size, stride in problem.axes]
    return axes + [(loop.extent, loop.indexed) for loop in problem.entries]


def overlaps_partly(problem: Problem) -> bool:
    """Whether two different destinations might share some bytes."""
    return 0 < math.gcd(*[step for _, step in reach_of(problem)]) < problem.indexed_dtype.itemsize


class Grouper:
    """Works out each entry's key, and groups them. This checks the bounds too.

    A key counts the `unit`s from the `lowest` offset in x, since only offsets tell what collides.
    """

    def __init__(self, problem: Problem, index_align: int) -> None:
        extents, steps = zip(*reach_of(problem), strict=True)
        self.unit = math.gcd(*steps) or 1
        self.lowest, end = byte_span(extents, steps, self.unit)
        self.size, self.count = (end - self.lowest) // self.unit, points_of(problem.entries)
        self.first = -self.lowest // self.unit
        self.dtype = number_dtype(np.dtype(np.int32), self.count, self.size)
        weights = (step // self.unit for step in steps)
        axes = [axis._replace(stride=next(weights)) for axis in problem.axes]
        places = c_strides(tuple([loop.extent for loop in problem.entries]), self.dtype.itemsize)
        loops = [
            Loop(loop.extent, weight, place, loop.index)
            for loop, weight, place in zip(problem.entries, weights, places, strict=True)
        ]
        self.mode = problem.bounds.mode if axes else "clip"
        nest = indexed_nest(
            merge(loops), axes, self.mode, problem.bounds.wrap_negative, index_align
        )
        self.locate = pointwise(offset_step(Number.of(self.dtype)), nest, marks_dropped=True)
        # Problems that agree in this have the same groups.
        self.identity = Grouper, nest, self.first, self.size

    def group(self, queue: Queue, indices: Packed) -> tuple[Groups, Buffer] | None:
        """The groups, and their number on the card. `None` if mode "raise" met a bad index."""
        keys = queue.like.empty((self.count,), self.dtype)
        groups, length = empty_groups(keys, self.size), keys.empty((1,), np.dtype(np.int64))

        def enqueue(flag: int) -> None:
            self.locate(queue, self.first, (keys.address,), indices, flag)
            find_groups(queue, keys, self.size, self.mode == "drop", groups, length.address)

        if self.mode != "raise":
            enqueue(0)
        elif queue.ask(enqueue):
            return None
        return groups, length


@cache
def _as_fold(step: Step, integer: str) -> Variant:
    """Its input is the dense array, and its state and result are elements of x, as stored."""
    x, v = [word._replace(number=word.element) for word in (step.x, step.v)]

    def apply(state: State, inputs: State, edge: Scalar) -> State:
        new = step.updated(*state, *inputs)
        return (new, step.handed_back(*state)) if step.op.writes_dense else (new,)

    places = At.ONCE if step.constant else At.EDGE, At.OWN
    start = (x.number.scalar(0),)
    fold = Fold(str(step), places[:1], (), (x.number,), start, apply, lambda state, *_: state)
    return Variant(fold, (v, x), places, x.lanes, integer, integer, write=step.op)


def ordered(problem: Problem, step: Step, slices: Sequence[Loop], index_align: int) -> Launcher:
    """An entry is an edge, whose number is its offset in the dense array."""
    grouper, op = Grouper(problem, index_align), step.op
    variant = _as_fold(step, grouper.dtype.name)
    edges = plain_nest(merge([Loop(n, 0, dense) for n, _, dense, _ in problem.entries]))
    columns = [Axis(loop.extent, (loop.dense, loop.indexed)) for loop in slices]
    # Staging gains nothing where only the last entry counts, or where each must be stored.
    stages = grouper.count > LONG_GROUP and op.reads_x and not op.writes_dense

    def launch(queue: Queue, x: int, dense: Packed, indices: Packed, operands: Operands) -> bool:
        group, memo = partial(grouper.group, queue, indices), operands.memo
        found = group() if memo is None else remembered(memo, grouper.identity, queue.like, group)
        if found is None:
            return False
        (most, keys, starts, order, _), length = found
        lists = tuple([array.address for array in (keys, starts, order, order, length)])
        rows = *(dense if step.constant else (*dense, 1)), x + grouper.lowest, grouper.unit
        walk_groups(queue, Walk(variant, lists, 0, rows, edges, columns), most, stages)
        return True

    return launch
