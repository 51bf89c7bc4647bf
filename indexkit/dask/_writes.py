"""Writes. Addresses and values go to the cells together, and each cell applies them in order."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from .._api.core import accumulate, setitem
from .._arrays.buffer import Ints
from .._frontend.subscripts import Shape
from .._lowering.ops import WRITES
from ._batches import Batches, Column, check_lengths
from ._graph import Graph
from ._grid import Lane, Packing
from ._indexing import Indexing
from ._operands import Aligned, Operand, chunked, shape_of
from ._parcels import Entries, Step, distinct, joined, merged_in_a_tree, repeats_often, shuffled
from ._routes import bundles

# Chunks' worth of entries that one task applies. Each such task also copies its chunk of x.
_FOLD = 4


class Update(NamedTuple):
    """Ops go by name, since a row of their table does not keep its identity in a pickle."""

    op: str
    # The op that makes one value of two for the same element, where that changes no promise.
    merge: str | None
    ordered: bool

    def apply(self, x: np.ndarray, index: tuple[object, ...], value: np.ndarray) -> np.ndarray:
        if WRITES[self.op].combine:
            return accumulate(x, index, value, self.op)  # type: ignore[arg-type]
        return setitem(x, index, value)


def write_in_place(
    indexing: Indexing, mask: da.Array | None, value: Operand, update: Update
) -> da.Array:
    """Where no entry changes chunk: a basic index, or a lone mask with one value for all."""
    x = indexing.x
    entries = () if mask is None else (0,)
    values = Aligned(value, indexing.chunks(((1,),) * len(entries)))
    if mask is not None:
        mask = chunked(mask, tuple(x.chunks[axis] for axis in indexing.grid.axes))
    graph = Graph(update.op, indexing.identity, values.array.name, mask is None or mask.name)
    written = {}
    for lane in indexing.lanes:
        part = values.chunk(graph, lane.target_block(entries))
        for cell in np.ndindex(indexing.grid.counts):
            block = lane.source_block(cell)
            index = 0 if mask is None else graph.chunk(mask, cell)
            written[block] = graph.add(_write, update, lane, graph.chunk(x, block), index, part)
    return _with_chunks(graph, x, written)


def write_entries(
    indexing: Indexing, columns: Sequence[Column], shape: Shape, value: Operand, update: Update
) -> da.Array:
    batches = Batches(indexing, columns, shape, value, update.ordered)
    x, grid, routes = indexing.x, indexing.grid, batches.routes
    values = Aligned(value, indexing.chunks(batches.chunks))
    graph = Graph(update.op, batches.identity, values.array.name, tuple(update))
    addresses, declared = batches.addresses(), shape_of(values.array)

    def of_batch(job: _Job, number: int) -> Step:
        batch = batches.blocks[number]
        part = values.chunk(graph, job.lane.target_block(batch))
        return _entries, job, graph.chunk(addresses, batch), part, declared

    written = {}
    for lane in indexing.lanes:
        job = _Job(update, lane, grid.packing)
        merge = _merge, job
        sent = shuffled(graph, routes, grid.packing, lane.position, partial(of_batch, job), merge)
        for cell, arrivals in routes.arrivals.items():
            block = lane.source_block(grid.block_of(cell))
            written[block] = graph.chunk(x, block)
            sizes = [min(n, batches.limit) if update.merge else n for _, n in arrivals]
            inputs = [sent[parcel] for parcel, _ in arrivals]
            folds = [inputs[run] for run in bundles(sizes, _FOLD * batches.limit)]
            if update.merge and len(folds) > 2:
                folds = [merged_in_a_tree(graph, merge, folds)]
            for fold in folds:
                written[block] = graph.add(_fold, job, written[block], *fold)
    return _with_chunks(graph, x, written)


def _with_chunks(graph: Graph, x: da.Array, written: dict[Ints, TaskRef]) -> da.Array:
    for block in np.ndindex(x.numblocks):
        graph.put(block, written[block] if block in written else graph.chunk(x, block))
    return graph.array(x.chunks, x.dtype)


def _write(
    update: Update, lane: Lane, chunk: np.ndarray, index: int | np.ndarray, value: np.ndarray
) -> np.ndarray:
    result = np.array(chunk)
    update.apply(lane.view(result), lane.at(index, ...), np.asarray(value))
    return result


class _Job(NamedTuple):
    update: Update
    lane: Lane
    packing: Packing


def _entries(job: _Job, addresses: np.ndarray, value: np.ndarray, declared: Shape) -> Entries:
    lane, value = job.lane, np.asarray(value)
    shape = lane.shape(addresses.shape)
    check_lengths(declared, value.shape, shape)
    # Only the entries are broadcast, so one number for a whole row travels as one number.
    own = ((1,) * len(shape) + value.shape)[value.ndim :]
    before, after = own[: lane.position], own[lane.position + addresses.ndim :]
    rows = np.broadcast_to(value.reshape(own), before + addresses.shape + after)
    return _merge(job, (addresses.reshape(-1), rows.reshape(*before, addresses.size, *after)))


def _merge(job: _Job, *parcels: Entries) -> Entries:
    """Join parcels, and combine their duplicates if that is allowed and worth it."""
    merge, axis = job.update.merge, job.lane.position
    entries = joined(parcels, axis)
    if not (entries and merge and repeats_often(entries[0])):
        return entries
    addresses, rows = entries
    addresses, places = distinct(addresses)
    table = np.empty((*rows.shape[:axis], len(addresses), *rows.shape[axis + 1 :]), rows.dtype)
    if identity := WRITES[merge].identity:
        table[...] = identity(table.dtype)
    return addresses, Update(merge, None, True).apply(table, job.lane.at(places), rows)


def _fold(job: _Job, chunk: np.ndarray, *parcels: Entries) -> np.ndarray:
    update, lane, packing = job
    if not (filled := [parcel for parcel in parcels if parcel is not None]):
        return chunk
    result = np.array(chunk)
    for addresses, rows in filled:
        update.apply(lane.view(result), lane.at(*packing.places(addresses)), rows)
    return result
