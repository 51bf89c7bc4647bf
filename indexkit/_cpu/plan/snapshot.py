"""A private copy of the index, for a read that takes several passes over it.

If another thread changed an entry between them, it might belong to none, and its part of the
result would keep whatever the heap held.
"""

import dataclasses
from functools import lru_cache

from ..._arrays import numpy as host
from ..._arrays.buffer import Buffer, Ints
from ..._lowering.problem import Problem


def snapshot(problem: Problem, indices: list[Buffer]) -> tuple[Problem, list[Buffer]]:
    """The same problem, over copies of its index arrays."""
    copies = []
    for k, index in enumerate(indices):
        strides = tuple([loop.index[k] for loop in problem.entries])
        shape = tuple([loop.extent if loop.index[k] else 1 for loop in problem.entries])
        copies.append(host.describe(host.download(index.restride(shape, strides)).copy()))
    return _restrided(problem, tuple([copy.strides for copy in copies])), copies


@lru_cache
def _restrided(problem: Problem, strides: tuple[Ints, ...]) -> Problem:
    entries = [
        loop._replace(index=tuple([old and new for old, new in zip(loop.index, own, strict=True)]))
        for loop, own in zip(problem.entries, zip(*strides, strict=True), strict=True)
    ]
    return dataclasses.replace(problem, entries=tuple(entries), checks=())
