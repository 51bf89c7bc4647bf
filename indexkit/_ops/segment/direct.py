"""The reductions that an engine does by itself."""

import math
from functools import cache

import numpy as np

from ..._arrays.buffer import Buffer, c_strides
from ..._arrays.dtypes import same_bytes
from ..._lowering.bounds import TRUSTED
from ..._lowering.ops import SegmentOp, State
from ..._lowering.problem import REDUCE, Groups
from ..._lowering.values import assigned_value
from ..index import Index, index_of
from ..move import fill, write
from ..target import Target
from ..update import update
from .edges import Edges, Rows
from .elementwise import BOOL, write_where
from .terms import Recipe, Reducer, Terms

# From this length a row fills its cache lines, and reading rows in grouped order is the faster.
WIDE_ROW_BYTES = 64
# Filling a result this small costs less than finding its empty rows.
_SMALL_RESULT_BYTES = 1 << 20


def reduce_directly(terms: Terms, edges: Edges, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    """Neither `out` nor the edges may be empty. A bad index raises before any write."""
    values, op = terms.values, recipe.op
    if can_scatter(terms, edges, recipe, out):
        scatter(values, edges.segments.index, recipe, out, empty)
        return
    grouped = edges.checked(values).by_segment(values)
    size = out.dtype.itemsize
    ready = out.strides == c_strides(out.shape, size) and not out.address % size
    result = out if ready else out.empty(out.shape)
    fill_ungrouped(result, grouped.groups, empty)
    if grouped.groups.length:
        Reducer(terms, recipe.compute, edges.segments.shape[0]).run(REDUCE, op, grouped, result)
    if not ready:
        write(Target(out), result)


def can_scatter(terms: Terms, edges: Edges, recipe: Recipe, out: Buffer) -> bool:
    """Whether to apply the values in their own order. It gives the same bits as grouping."""
    if edges.gather or terms.weights or recipe.skipna or not isinstance(edges.segments, Rows):
        return False
    if recipe.op.state is not State.NONE or not same_bytes(recipe.compute, out.dtype):
        return False
    prepared = edges.segments.index.memo is not None
    return not prepared or math.prod(terms.features) * out.dtype.itemsize < WIDE_ROW_BYTES


def scatter(values: Buffer, ids: Index, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    fill(out, recipe.op.start(out.dtype))
    update(Target(out, ids), values, recipe.op.step, recipe.unordered)
    if not is_start(empty, recipe.op):
        _fill_unnamed(out, ids, empty)


def is_start(empty: Buffer, op: SegmentOp) -> bool:
    """Whether a running result that takes no term is right as it is."""
    return empty.library.download(empty).tobytes() == _start_bytes(op, empty.dtype)


@cache
def _start_bytes(op: SegmentOp, dtype: np.dtype) -> bytes | None:
    start = assigned_value(op.start(dtype), dtype)
    return start.owner.tobytes() if start.dtype == dtype else None


def fill_ungrouped(out: Buffer, groups: Groups, value: Buffer) -> None:
    """Fill at least the rows that have no group."""
    rows = out.shape[0]
    if groups.length == rows:
        return
    if 2 * groups.length < rows or math.prod(out.shape) * out.dtype.itemsize <= _SMALL_RESULT_BYTES:
        write(Target(out), value)
    else:
        _fill_unnamed(out, index_of(distinct_keys(groups), TRUSTED), value)


def _fill_unnamed(out: Buffer, index: Index, value: Buffer) -> None:
    unnamed = fill(out.empty(out.shape[:1], BOOL), True)
    write(Target(unnamed, index), assigned_value(False, BOOL), unordered=True)
    write_where(out, unnamed, value)


def distinct_keys(groups: Groups) -> Buffer:
    return groups.keys.restride((groups.length,), groups.keys.strides)
