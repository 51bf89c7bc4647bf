"""Writes to an array that is tiny beside its index, where a copy of it costs next to nothing.

If the order of the updates cannot matter, each thread works on a private table and these are
merged into x at the end. Otherwise x is saved, and restored if an index turns out to be bad.
Either way the index is read once, with no check pass.
"""

import ctypes
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._arrays.numpy import address_of
from .._lowering.problem import READS, REDUCTIONS, WRITES_BOTH, Problem
from .intrinsics import pointer_to
from .jit import entry
from .nest import Nest, ceil_div
from .numbers import Number
from .rows import Row, applier

# All the copies together are at most this share of the index's bytes.
_LARGEST_SHARE = 1 / 8
# A shorter index is checked faster than a copy can be allocated.
_FEWEST_ENTRIES = 1 << 15
_PAGE = 4096


class Table(NamedTuple):
    size: int
    # The distance between private tables; 0 if x is to be saved instead.
    spacing: int


def small_table(nest: Nest, threads: int) -> Table | None:
    problem = nest.problem
    if problem.op in READS + WRITES_BOTH or problem.aliased or nest.length < _FEWEST_ENTRIES:
        return None
    size = _packed_size(problem)
    index_bytes = sum(
        axis.dtype.itemsize * math.prod([e.extent for e in nest.entries if e.index[k]])
        for k, axis in enumerate(problem.axes)
    )
    if not size or size > index_bytes * _LARGEST_SHARE:
        return None
    if threads > 1 and _takes_any_order(problem) and size * threads <= index_bytes * _LARGEST_SHARE:
        return Table(size, ceil_div(size, _PAGE) * _PAGE)
    return Table(size, 0) if problem.checks else None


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


def _takes_any_order(problem: Problem) -> bool:
    dtype, compute = problem.indexed_dtype, problem.compute
    if problem.op not in REDUCTIONS or compute is None:
        return False
    if not dtype.isnative or dtype.kind not in "iuf" or (dtype.itemsize == 2 and dtype.kind == "f"):
        return False
    if problem.op in ("min", "max"):
        return compute == dtype
    wraps_around = dtype.kind in "iu" and compute.kind in "iu"
    return wraps_around or (problem.unordered and dtype.kind == "f")


def run_on_table(
    problem: Problem, table: Table, parts: int, address: int, launch: Callable[[int, object], bool]
) -> bool:
    """`launch(address, owner)` runs the problem on the array at that address."""
    if not table.spacing:
        saved = ctypes.string_at(address, table.size)
        succeeded = launch(address, None)
        if not succeeded:
            ctypes.memmove(address, saved, table.size)
        return succeeded
    dtype = problem.indexed_dtype
    tables = np.full((parts, table.spacing // dtype.itemsize), _identity(problem.op, dtype), dtype)
    untouched = int(tables.view(f"i{dtype.itemsize}")[0, 0])
    if not launch(address_of(tables), tables):
        return False
    merge = _merger(problem.op, Number.of(dtype)).call
    for part in tables:
        merge(address, address_of(part), table.size // dtype.itemsize, untouched)
    return True


def _identity(op: str, dtype: np.dtype) -> float:
    if op in ("add", "mul"):
        return -0.0 if op == "add" else 1
    if dtype.kind == "f":
        return math.inf if op == "min" else -math.inf
    return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min


@entry
def _merger(op: str, number: Number) -> Callable[..., int]:
    apply_row = applier(Row(op, number, number, number, 1, False))
    itemsize = number.itemsize
    as_bits = pointer_to(f"int{8 * itemsize}")

    def merge(indexed: int, table: int, count: int, untouched: int) -> int:
        """Elements that the index never named are left alone: another thread may be using them."""
        for k in range(count):
            if as_bits(table)[k] != untouched:
                apply_row(indexed + k * itemsize, table + k * itemsize, 0)
        return 0

    return merge
