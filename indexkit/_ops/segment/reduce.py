"""Segment reductions, and sums of duplicate rows."""

import math

import numpy as np

from ..._arrays.buffer import ArrayLike, Buffer
from ..._arrays.dtypes import widened
from ..._frontend.subscripts import Mask
from ..._lowering.bounds import TRUSTED
from ..._lowering.ops import ADD, DIVIDE, SegmentOp, State
from ..._lowering.problem import REDUCE, Groups
from ..._lowering.values import assigned_value
from ..index import Index, index_of
from ..move import copy_of, fill, write
from ..target import Target
from ..update import update
from .edges import Edges, Rows
from .terms import INT64, Reducer, Terms, new_like

# From this length a row fills its cache lines, and reading rows in grouped order is the faster.
_WIDE_ROW_BYTES = 64
# Filling a result this small costs less than finding its empty rows.
_SMALL_RESULT_BYTES = 1 << 20
_BOOL = np.dtype(bool)


def reduce_segments(
    terms: Terms, edges: Edges, op: SegmentOp, fill_value: ArrayLike = None, unordered: bool = False
) -> Buffer:
    values, dtype = terms.values, terms.dtype(op)
    shape = (edges.segments.size, *terms.features)
    out = new_like(values, shape, op.result_dtype(dtype))
    if fill_value is None:
        empty = assigned_value(op.empty(dtype), out.dtype)
    else:
        empty = assigned_value(fill_value, out.dtype)
        if empty.shape:
            raise ValueError(f"fill_value must be a scalar, got shape {empty.shape}")

    if _can_scatter(terms, edges, op, dtype):
        _scatter(values, edges.segments, op, out, unordered)
        if op.state is State.COUNT or fill_value is not None:
            _fill_unnamed(out, edges.segments.index, empty)
        return out
    edges = edges.checked(values)
    if 0 in shape or 0 in edges.segments.shape:
        write(Target(out), empty)
        return out
    grouped = edges.by_segment(values)
    fill_ungrouped(out, grouped.groups, empty)
    if grouped.groups.length:
        Reducer(terms, widened(dtype), edges.segments.shape[0]).run(REDUCE, op, grouped, out)
    return out


def _can_scatter(terms: Terms, edges: Edges, op: SegmentOp, dtype: np.dtype) -> bool:
    """Whether to apply the values in their own order. It gives the same bits as grouping."""
    if edges.gather or terms.weights or widened(dtype) != dtype:
        return False
    if not (op.state is State.NONE or (op.state is State.COUNT and dtype.kind != "c")):
        return False
    prepared = edges.segments.index.memo is not None
    return not prepared or math.prod(terms.features) * dtype.itemsize < _WIDE_ROW_BYTES


def _scatter(values: Buffer, segments: Rows, op: SegmentOp, out: Buffer, unordered: bool) -> None:
    fill(out, op.start(out.dtype))
    update(Target(out, segments.index), values, op.step, unordered)
    if op.state is State.COUNT and 0 not in out.shape:
        counts = fill(out.empty(out.shape[:1], INT64), 0)
        update(Target(counts, segments.index), assigned_value(1, INT64), ADD, unordered=True)
        divisors = copy_of(counts, out.dtype)
        strides = divisors.strides + (0,) * (len(out.shape) - 1)
        Target(out).launch(DIVIDE, divisors, strides, out.dtype)


def fill_ungrouped(out: Buffer, groups: Groups, value: Buffer) -> None:
    """Fill at least the rows that have no group."""
    rows = out.shape[0]
    if groups.length == rows:
        return
    if 2 * groups.length < rows or rows * out.strides[0] <= _SMALL_RESULT_BYTES:
        write(Target(out), value)
    else:
        _fill_unnamed(out, index_of(distinct_keys(groups), TRUSTED), value)


def _fill_unnamed(out: Buffer, index: Index, value: Buffer) -> None:
    if 0 in out.shape:
        return
    unnamed = fill(out.empty(out.shape[:1], _BOOL), True)
    write(Target(unnamed, index), assigned_value(False, _BOOL), unordered=True)
    write(Target(out, Index((Mask(unnamed.shape, None),), [], [unnamed], TRUSTED)), value)


def distinct_keys(groups: Groups) -> Buffer:
    return groups.keys.restride((groups.length,), groups.keys.strides)
