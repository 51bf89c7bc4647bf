"""Reads. Addresses go to the cells, and rows come back by the same routes."""

from operator import getitem as item
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from .._api.core import getitem, setitem
from .._arrays.buffer import Ints
from ._batches import Batches
from ._chunks import in_c_order, starts_of, unknown
from ._graph import Graph
from ._grid import Lane, Packing
from ._indexing import Indexing
from ._operands import chunked
from ._parcels import Choice, concatenated, distinct, partition, repeats_often
from ._routes import Digit, Parcel


def read_slices(indexing: Indexing) -> da.Array:
    """A basic index."""
    x, graph = indexing.x, Graph("getitem", indexing.identity)
    for lane in indexing.lanes:
        graph.put(lane.target, graph.add(_slice, lane, graph.chunk(x, lane.source_block(()))))
    return graph.array(indexing.kept_chunks, x.dtype)


def read_masked(indexing: Indexing, mask: da.Array) -> da.Array:
    x, axes = indexing.x, indexing.grid.axes
    cells = in_c_order(tuple(x.chunks[axis] for axis in axes))
    x = chunked(x, x.chunks[: axes[0]] + cells + x.chunks[axes[-1] + 1 :])
    mask = chunked(mask, cells)
    graph = Graph("getitem", indexing.identity, x.name, mask.name)
    for lane in indexing.lanes:
        for number, cell in enumerate(np.ndindex(mask.numblocks)):
            chunks = graph.chunk(x, lane.source_block(cell)), graph.chunk(mask, cell)
            graph.put(lane.target_block((number,)), graph.add(_select, lane, *chunks))
    return graph.array(indexing.chunks((unknown(mask.npartitions),)), x.dtype)


def read_entries(indexing: Indexing, fill: np.ndarray | None = None) -> da.Array:
    """`fill` is what a dropped entry reads."""
    batches = Batches(indexing)
    x, grid, routes = indexing.x, indexing.grid, batches.routes
    fill = np.zeros((), x.dtype) if fill is None else fill
    graph = Graph("getitem", batches.identity, fill.tobytes())
    addresses = batches.addresses()
    requests: dict[Parcel, TaskRef] = {}
    receipts = []
    for number, (parcels, digit) in enumerate(routes.dealers):
        inputs = [requests[parcel] for parcel in parcels]
        inputs = inputs or [graph.chunk(addresses, batches.blocks[number])]
        dealt = graph.add(_deal_requests, grid.packing, digit, *inputs)
        receipts.append(graph.add(item, dealt, -1))
        requests |= {(number, k): graph.add(item, dealt, k) for k in range(len(digit.values))}

    for lane in indexing.lanes:
        answers: dict[Parcel, TaskRef] = {}
        for cell, arrivals in routes.arrivals.items():
            chunk = graph.chunk(x, lane.source_block(grid.block_of(cell)))
            for parcel, _ in arrivals:
                answers[parcel] = graph.add(_answer, lane, grid.packing, chunk, requests[parcel])
        for number, (parcels, digit) in reversed(list(enumerate(routes.dealers))):
            inputs = [answers[number, k] for k in range(len(digit.values))]
            rows = graph.add(_collect, lane, fill, receipts[number], *inputs)
            if not parcels:
                graph.put(lane.target_block(batches.blocks[number]), rows)
            for place, parcel in enumerate(parcels):
                answers[parcel] = graph.add(_pass_back, lane, rows, receipts[number], place)
    return graph.array(indexing.chunks(batches.chunks), x.dtype)


def _slice(lane: Lane, chunk: np.ndarray) -> np.ndarray:
    part = getitem(lane.view(chunk), lane.at(0, ...))
    return part if part.size == np.size(chunk) else part.copy()  # a view would keep it all alive


def _select(lane: Lane, chunk: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return getitem(lane.view(chunk), lane.at(mask))


class _Receipt(NamedTuple):
    """What a dealer did to its entries, in order. `_collect` undoes it."""

    shapes: list[Ints]
    # Of each entry among the distinct ones, if duplicates were combined.
    places: np.ndarray | None
    dealt: int
    choices: list[Choice]


def _deal_requests(packing: Packing, digit: Digit, *parcels: np.ndarray) -> tuple[object, ...]:
    """The addresses for each of the digit's values, and then the receipt."""
    addresses, places = concatenated([parcel.reshape(-1) for parcel in parcels]), None
    if packing.cells > 1 and repeats_often(addresses):
        addresses, places = distinct(addresses)
    choices = partition(addresses, packing, digit)
    receipt = _Receipt([parcel.shape for parcel in parcels], places, len(addresses), choices)
    return *[getitem(addresses, choice) for choice in choices], receipt


def _answer(lane: Lane, packing: Packing, chunk: np.ndarray, addresses: np.ndarray) -> np.ndarray:
    return getitem(lane.view(chunk), lane.at(*packing.places(addresses)))


def _collect(lane: Lane, fill: np.ndarray, receipt: _Receipt, *answers: np.ndarray) -> np.ndarray:
    shapes, places, dealt, choices = receipt
    rows = next((answer for answer in answers if answer.shape[lane.position] == dealt), None)
    if rows is None:
        rows = np.full(lane.shape((dealt,)), fill)
        for choice, answer in zip(choices, answers, strict=True):
            setitem(rows, lane.at(choice), answer)
    if places is not None:
        rows = getitem(rows, lane.at(places))
    return rows.reshape(lane.shape(shapes[0])) if len(shapes) == 1 else rows


def _pass_back(lane: Lane, rows: np.ndarray, receipt: _Receipt, place: int) -> np.ndarray:
    start, stop = starts_of(tuple(length for (length,) in receipt.shapes))[place : place + 2]
    return rows[lane.at(slice(start, stop))]
