"""Segment reductions, and sums of duplicate rows."""

import math
from typing import Any

import numpy as np

from .._arrays.buffer import Buffer
from .._arrays.dtypes import widened
from .._frontend.terms import Mask
from .._lowering.bounds import TRUSTED
from .._lowering.problem import ARG_OPS, REDUCE, Groups, identity
from .._lowering.values import assigned_value
from .index import Index, index_of
from .move import copy_of, fill, write
from .segment_edges import Edges, Grouped, Rows, group_rows, in_group_order
from .segment_terms import INT64, Terms, Walker, new_like, offsets_of, single_stride
from .target import Target
from .update import update

# The ops that `update` can do with no grouping, by its names for them.
_UPDATES = {"sum": "add", "mean": "add", "prod": "mul", "min": "min", "max": "max"}
# From this length a row fills its cache lines, and reading rows in grouped order is the faster.
_WIDE_ROW_BYTES = 64
# Filling a result this small costs less than finding its empty rows.
_SMALL_RESULT_BYTES = 1 << 20
_BOOL = np.dtype(bool)


def reduce_segments(
    terms: Terms, edges: Edges, op: str, fill_value: Any = None, unordered: bool = False
) -> Buffer:
    values, dtype = terms.values, terms.dtype(op)
    shape = (edges.segments.size, *terms.features)
    out = new_like(values, shape, INT64 if op in ARG_OPS else dtype)
    if fill_value is None:
        empty = assigned_value(-1 if op in ARG_OPS else identity(op, dtype), out.dtype)
    else:
        empty = assigned_value(fill_value, out.dtype)
        if empty.shape:
            raise ValueError(f"fill_value must be a scalar, got shape {empty.shape}")

    if _can_scatter(terms, edges, op, dtype):
        _scatter(values, edges.segments, op, out, unordered)
        if op == "mean" or fill_value is not None:
            _fill_unnamed(out, edges.segments.index, empty)
        return out
    edges = edges.checked(values)
    if 0 in shape or 0 in edges.segments.shape:
        write(Target(out), empty)
        return out
    grouped = edges.by_segment(values)
    fill_unowned(out, grouped.groups, empty)
    if grouped.groups.length:
        Walker(terms, widened(dtype), edges.segments.shape[0]).run(REDUCE, op, grouped, out)
    return out


def _can_scatter(terms: Terms, edges: Edges, op: str, dtype: np.dtype) -> bool:
    """Whether to apply the values in their own order. It gives the same bits as grouping."""
    if edges.gather or terms.weights or op not in _UPDATES or widened(dtype) != dtype:
        return False
    if op == "mean" and dtype.kind == "c":
        return False
    prepared = edges.segments.index.memo is not None
    return not prepared or math.prod(terms.features) * dtype.itemsize < _WIDE_ROW_BYTES


def _scatter(values: Buffer, segments: Rows, op: str, out: Buffer, unordered: bool) -> None:
    fill(out, identity(op, out.dtype))
    update(Target(out, segments.index), values, _UPDATES[op], unordered)
    if op == "mean" and 0 not in out.shape:
        counts = fill(out.empty(out.shape[:1], INT64), 0)
        update(Target(counts, segments.index), assigned_value(1, INT64), "add", unordered=True)
        divisors = copy_of(counts, out.dtype)
        strides = divisors.strides + (0,) * (len(out.shape) - 1)
        Target(out).launch("div", divisors, strides, out.dtype)


def fill_unowned(out: Buffer, groups: Groups, value: Buffer) -> None:
    """Fill at least the rows that no group owns."""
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


def sum_duplicates(
    rows: Rows, values: Buffer, ranks: bool = False
) -> tuple[Buffer, Buffer, Buffer | None]:
    """The sorted distinct rows, their sums, and on request each entry's place among them."""
    rank = len(rows.shape)
    features, dtype = values.shape[rank:], Terms(values, None).dtype("sum")
    groups = group_rows(rows.checked(values), ranks)
    sums = new_like(values, (groups.length, *features), dtype)
    if 0 not in sums.shape:
        sources = groups.order
        stride = single_stride(rows.shape, values.strides[:rank], 0)
        if stride is None:
            # The entries lie unevenly, so each is named by its offset.
            offsets, stride = offsets_of(rows.shape, values.strides[:rank], values)
            sources = in_group_order(offsets, groups)
        count = math.prod(rows.shape)
        flat = values.restride((count, *features), (stride, *values.strides[rank:]))
        walker = Walker(Terms(flat, None), widened(dtype), count)
        walker.run(REDUCE, "sum", Grouped(groups, sources), sums, keyed=False)
    return copy_of(distinct_keys(groups), INT64, values), sums, groups.ranks
