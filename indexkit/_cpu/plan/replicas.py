"""Writes to an array that is tiny beside its index, where a copy of it costs next to nothing.

If the order of the updates cannot matter, each thread works on a private replica and these are
merged into x at the end. Otherwise x is saved, and restored if an index turns out to be bad.
Either way the index is read once, with no check pass.
"""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._arrays.numpy import address_of
from ..._lowering.problem import Problem
from ..._numerics.number import Number
from ..kernels.merge import merger
from .nest import Nest, ceil_div

# All the copies together are at most this share of the index's bytes.
_LARGEST_SHARE = 1 / 8
# A shorter index is checked faster than a copy can be allocated.
_FEWEST_ENTRIES = 1 << 15
_PAGE = 4096


class Replica(NamedTuple):
    size: int
    # The distance between private replicas; 0 if x is to be saved instead.
    spacing: int


def replica_for(nest: Nest, threads: int) -> Replica | None:
    problem = nest.problem
    only_x = problem.op.writes_x and not problem.op.writes_dense
    if not only_x or problem.aliased or nest.length < _FEWEST_ENTRIES:
        return None
    size = _packed_size(problem)
    index_bytes = nest.index_bytes
    if not size or size > index_bytes * _LARGEST_SHARE:
        return None
    if threads > 1 and _can_merge(problem) and size * threads <= index_bytes * _LARGEST_SHARE:
        return Replica(size, ceil_div(size, _PAGE) * _PAGE)
    return Replica(size, 0) if problem.checks else None


def _packed_size(problem: Problem) -> int:
    """The bytes that the problem can reach, if they are one gapless block; else 0."""
    steps = [(axis.stride, axis.size) for axis in problem.axes if axis.size > 1]
    steps += [
        (loop.indexed, loop.extent) for loop in problem.slices + problem.entries if loop.indexed
    ]
    size = problem.indexed_dtype.itemsize
    for stride, extent in sorted(steps):
        if stride != size:
            return 0
        size *= extent
    return size


def _can_merge(problem: Problem) -> bool:
    dtype, compute = problem.indexed_dtype, problem.compute
    if not dtype.isnative or dtype.kind not in "iuf" or (dtype.itemsize == 2 and dtype.kind == "f"):
        return False
    return compute is not None and problem.op.combines_first(dtype, compute, not problem.unordered)


def run_on_replicas(
    problem: Problem,
    replica: Replica,
    parts: int,
    address: int,
    launch: Callable[[int], bool],
) -> bool:
    """`launch(address)` runs the problem on the array at that address."""
    if not replica.spacing:
        saved = np.empty(replica.size, np.uint8)
        ctypes.memmove(address_of(saved), address, replica.size)
        succeeded = launch(address)
        if not succeeded:
            ctypes.memmove(address, address_of(saved), replica.size)
        return succeeded
    dtype, identity = problem.indexed_dtype, problem.op.identity
    assert identity
    replicas = np.full((parts, replica.spacing // dtype.itemsize), identity(dtype), dtype)
    untouched = int(replicas.view(f"i{dtype.itemsize}")[0, 0])
    if not launch(address_of(replicas)):
        return False
    merge = merger(problem.op.merge, Number.of(dtype)).call
    for part in replicas:
        merge(address, address_of(part), replica.size // dtype.itemsize, untouched)
    return True
