"""Writes. Addresses and values go to the cells together, and each cell applies them in order."""

from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from .._api.core import accumulate, setitem
from .._arrays.buffer import ArrayLike, IndexLike, Ints
from .._lowering.ops import WRITES, Op
from .._lowering.values import assigned_value, compute_dtype, operand_value, value_strides
from ._batches import Batches
from ._graph import Graph
from ._grid import Lane, Packing
from ._indexing import Indexing
from ._lengths import match_lengths
from ._operands import (
    Operand,
    aligned,
    chunked,
    compact,
    converted,
    lazy_or_none,
    on_host,
    shape_of,
)
from ._parcels import Entries, distinct, joined, merged_in_a_tree, repeats_often, shuffled
from ._routes import bundles

# Chunks' worth of entries that one task applies. Each such task also copies its chunk of x.
_FOLD = 4


class _Job(NamedTuple):
    """Ops go by name, since a row of their table does not keep its identity in a pickle."""

    op: str
    # The op that makes one value of two for the same element, where that changes no promise.
    merge: str | None
    lane: Lane
    packing: Packing


def written(indexing: Indexing, value: ArrayLike, op: Op, ordered: bool = True) -> da.Array:
    """A new array: x after the write."""
    dtype, resolved = indexing.x.dtype, indexing.resolved
    operand = _fitted(_as_value(value, dtype, op), indexing, op)
    merge = None if op.combine else op.name  # the last of the last is the last
    if op.combine:
        compute = compute_dtype(op, dtype, operand.dtype)
        if op.combines_first(dtype, compute, ordered):
            operand, merge, ordered = converted(operand, compute), op.merge.name, False
    else:
        operand = operand.astype(dtype, copy=False)
    mask, own = indexing.lone_mask, resolved.fancy_position - len(resolved.final_shape)
    constant = mask is not None and (operand.ndim < -own or operand.shape[own] == 1)
    if resolved.is_basic or constant:
        return _write_in_place(indexing, mask, operand, op.name)
    return _write_entries(indexing, match_lengths(indexing, operand), op.name, merge, ordered)


def _as_value(value: ArrayLike, dtype: np.dtype, op: Op) -> Operand:
    """An array keeps its own dtype. `dtype` is that of x."""
    operand = lazy_or_none(value, "the value")
    if op.combine:
        compute_dtype(op, dtype, dtype)  # refuses an x that holds no numbers
    if operand is not None:
        return operand
    buffer = operand_value(value, dtype) if op.combine else assigned_value(value, dtype)
    return on_host(buffer, "the value")


def _fitted(value: Operand, indexing: Indexing, op: Op) -> Operand:
    """Check that the value broadcasts to the selection, and drop any axes that it has in excess."""
    own, selected = list(shape_of(value)), list(indexing.resolved.final_shape)
    for axis in range(-min(len(own), len(selected)), 0):
        # An unknown extent is checked once it is known.
        if own[axis] is None:
            own[axis] = selected[axis] or 1
        if selected[axis] is None:
            selected[axis] = own[axis]
    leading = "none" if op.combine else "ones" if indexing.resolved.is_basic else "reshape"
    value_strides(tuple(own), (0,) * len(own), tuple(selected), leading)
    if (extra := len(own) - len(selected)) > 0:
        first: IndexLike = (*[0] * extra, ...)
        value = np.empty([n or 0 for n in own[extra:]], value.dtype) if 0 in own else value[first]
    return compact(value)


def _write_in_place(indexing: Indexing, mask: da.Array | None, value: Operand, op: str) -> da.Array:
    """Where no entry changes chunk: a basic index, or a lone mask with one value for all."""
    x, entries = indexing.x, () if mask is None else (0,)
    values = aligned(value, indexing.chunks(((1,),) * len(entries)))
    mask = None if mask is None else chunked(mask, indexing.grid.chunks)
    graph, written = Graph(op, indexing.identity, values, mask), {}
    for lane in indexing.lanes:
        part = graph.chunk(values, lane.target_block(entries))
        for cell in np.ndindex(indexing.grid.counts):
            block = lane.source_block(cell)
            index = 0 if mask is None else graph.chunk(mask, cell)
            written[block] = graph.add(_write, op, lane, graph.chunk(x, block), index, part)
    return _with_chunks(graph, x, written)


def _write_entries(
    indexing: Indexing, value: Operand, op: str, merge: str | None, ordered: bool
) -> da.Array:
    # A lazy column is checked even where one in memory drops all of its entries.
    is_lazy = any(isinstance(column, da.Array) for column in indexing.columns)
    batches = Batches(indexing, value, ordered, visits_all=is_lazy)
    x, grid, routes = indexing.x, indexing.grid, batches.routes
    addresses, values = batches.addresses(), aligned(value, indexing.chunks(batches.chunks))
    graph = Graph(op, batches.identity, values, merge, ordered)

    written = {}
    for lane in indexing.lanes:
        job = _Job(op, merge, lane, grid.packing)
        step = _merge, job
        sources = [
            (_entries, job, graph.chunk(addresses, k), graph.chunk(values, lane.target_block(k)))
            for k in batches.blocks
        ]
        sent = shuffled(graph, routes, grid.packing, lane.position, sources, step)
        for cell, arrivals in routes.arrivals.items():
            block = lane.source_block(grid.block_of(cell))
            written[block] = graph.chunk(x, block)
            sizes = [min(n, batches.limit) if merge else n for _, n in arrivals]
            inputs = [sent[parcel] for parcel, _ in arrivals]
            folds = [inputs[run] for run in bundles(sizes, _FOLD * batches.limit)]
            if merge and len(folds) > 2:
                folds = [merged_in_a_tree(graph, step, folds)]
            for fold in folds:
                written[block] = graph.add(_fold, job, written[block], *fold)
    return _with_chunks(graph, x, written)


def _with_chunks(graph: Graph, x: da.Array, written: dict[Ints, TaskRef]) -> da.Array:
    for block in np.ndindex(x.numblocks):
        graph.put(block, written[block] if block in written else graph.chunk(x, block))
    return graph.array(x.chunks, x.dtype)


def _apply(op: str, x: np.ndarray, index: IndexLike, value: np.ndarray) -> np.ndarray:
    if WRITES[op].combine:
        return accumulate(x, index, value, op)  # type: ignore[arg-type]
    return setitem(x, index, value)


def _write(
    op: str, lane: Lane, chunk: np.ndarray, index: int | np.ndarray, value: np.ndarray
) -> np.ndarray:
    result = np.array(chunk)
    _apply(op, lane.view(result), lane.at(index, ...), np.asarray(value))
    return result


def _entries(job: _Job, addresses: np.ndarray, value: np.ndarray) -> Entries:
    lane, value = job.lane, np.asarray(value)
    # Only the entries are broadcast, so one number for a whole row travels as one number.
    own = ((1,) * len(lane.shape(addresses.shape)) + value.shape)[value.ndim :]
    before, after = own[: lane.position], own[lane.position + addresses.ndim :]
    rows = np.broadcast_to(value.reshape(own), before + addresses.shape + after)
    return _merge(job, (addresses.reshape(-1), rows.reshape(*before, addresses.size, *after)))


def _merge(job: _Job, *parcels: Entries) -> Entries:
    """Join parcels, and combine their duplicates if that is allowed and worth it."""
    merge, axis = job.merge, job.lane.position
    addresses, rows = joined(parcels, axis)
    if not (merge and repeats_often(addresses)):
        return addresses, rows
    addresses, places = distinct(addresses)
    table = np.empty((*rows.shape[:axis], len(addresses), *rows.shape[axis + 1 :]), rows.dtype)
    if identity := WRITES[merge].identity:
        table[...] = identity(table.dtype)
    return addresses, _apply(merge, table, job.lane.at(places), rows)


def _fold(job: _Job, chunk: np.ndarray, *parcels: Entries) -> np.ndarray:
    op, _, lane, packing = job
    if not (filled := [parcel for parcel in parcels if len(parcel[0])]):
        return chunk
    result = np.array(chunk)
    for addresses, rows in filled:
        _apply(op, lane.view(result), lane.at(*packing.places(addresses)), rows)
    return result
