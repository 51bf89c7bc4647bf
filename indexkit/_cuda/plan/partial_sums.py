"""Atomic sums into a scratch replica of a small `x`, which is added to `x` if no index was bad.

A write must otherwise read its indices twice: once to check them, and once to use them.
"""

import dataclasses
from functools import partial

import numpy as np

from ..._arrays.buffer import byte_span
from ..._lowering.ops import ADD, SCATTER
from ..._lowering.problem import Loop, Operands, Problem
from ..._numerics.number import Number
from ..kernels.address import Packed
from ..kernels.numbers import WORD_BYTES, Word, splat
from ..kernels.step import Step
from ..launch import Queue
from .direct import Direct, nest_of
from .nest import fuse, points_of

# Reading fewer bytes of indices takes less time than the replica's two launches and its allocation.
FROM_INDEX_BYTES = 64 << 20
# The replica is written, read and added atomically, so it must be this much smaller than they are.
_SIZE_RATIO = 8


def _reach(problem: Problem) -> list[Loop]:
    """Loops over every element that might be written, with the same strides on both sides."""
    pairs = [(size, stride) for _, size, stride in problem.axes]
    pairs += [loop[:2] for loop in problem.entries + problem.slices]
    pairs.sort(key=lambda pair: -abs(pair[1]))
    return fuse([Loop(extent, stride, stride) for extent, stride in pairs if stride])


def span(problem: Problem) -> tuple[int, int]:
    """The offsets between which x might be written."""
    loops = _reach(problem)
    extents, strides = [tuple([loop[k] for loop in loops]) for k in (0, 1)]
    return byte_span(extents, strides, problem.indexed_dtype.itemsize)  # type: ignore[arg-type]


def saves_time(problem: Problem) -> bool:
    if problem.op is not ADD or problem.aliased:
        return False
    index_bytes = sum(points_of(c.entries) * c.axes[0].dtype.itemsize for c in problem.checks)
    low, high = span(problem)
    return index_bytes >= max(FROM_INDEX_BYTES, _SIZE_RATIO * (high - low))


class PartialSums:
    def __init__(self, problem: Problem, step: Step, loops: list[Loop], index_bits: int) -> None:
        self.low, self.high = span(problem)
        self.summer = Direct(step, nest_of(problem, loops, index_bits, checked=False))
        number = Number.of(problem.indexed_dtype)
        word = Word(number, 1, min(step.x.align, number.itemsize))
        everywhere = nest_of(dataclasses.replace(problem, axes=()), _reach(problem), 0, True)
        self.clearer = Direct(Step(SCATTER, word, word, number, constant=True), everywhere)
        # Atomic too: another stream may be writing elements of x that this call does not name.
        self.merger = Direct(Step(ADD, word, word, number, atomic=True), everywhere)
        # Adding -0.0 changes nothing, not even another -0.0.
        self.zero = splat((-np.zeros(1, problem.indexed_dtype)).tobytes())

    def launch(self, queue: Queue, x: int, dense: Packed, indices: Packed, _: Operands) -> bool:
        scratch = queue.like.empty((self.high - self.low + WORD_BYTES,), np.dtype(np.uint8))
        replica = scratch.address - self.low
        replica += (x - replica) % WORD_BYTES
        self.clearer.launch(queue, replica, self.zero, ())
        if queue.ask(partial(self.summer.launch, queue, replica, dense, indices)):
            return False
        self.merger.launch(queue, x, (replica,), ())
        return True
