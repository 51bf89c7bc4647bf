"""The graph of a reduction: each chunk's states go to the cells of the result, merging on the way.

A cell has a power of two of segments, so an id is its own address.
"""

import math
from functools import cache
from operator import getitem as item

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from .._arrays.buffer import Ints
from ._batches import UNKNOWN_LENGTH
from ._chunks import (
    check_size,
    common,
    configured_elements,
    cut,
    is_unknown,
    largest,
    starts_of,
)
from ._graph import Graph, mapped
from ._grid import Packing
from ._lengths import PRETENDED_LENGTH, chunk_starts
from ._operands import Aligned, Operand, chunked, compact, known_shape_of
from ._routes import NO_LOAD, Load, Parcel, Routes
from ._states import Fields, Job, States, deal, finish, merge, parcel, reduce_chunk

# Taken for any state, so that the graph, and so the bits, do not depend on the other ops of a call.
_STATE_BYTES = 32
# A cell's states are about as large as a chunk. Beside tiny chunks, they are at least so many, and
# this share of all.
_TERMS_PER_STATE, _FEWEST_STATES, _MOST_CELLS = 4, 1 << 19, 1 << 10
# The states that one task merges.
_FAN_IN = 4


class Segments:
    """Terms, and the ways that their states take. The edges' axes come first in each operand.

    The ids are checked, with -1 for a dropped edge; `runs` are any offsets in memory that they were
    made from. With `checks_all`, even a chunk that reaches no segment is looked at.
    """

    def __init__(
        self,
        terms: da.Array,
        ids: Operand,
        weights: Operand | None,
        size: int,
        runs: np.ndarray | None,
        checks_all: bool,
    ) -> None:
        lazy = [array for array in (ids, weights) if isinstance(array, da.Array)]
        self._features = terms.chunks[ids.ndim :]
        self._edges = edges = tuple(
            common([sizes, *[array.chunks[axis] for array in lazy if array.shape[axis] != 1]])
            for axis, sizes in enumerate(terms.chunks[: ids.ndim])
        )
        ids = compact(ids)
        self._terms, self._ids = chunked(terms, edges + self._features), Aligned(ids, edges)
        self._weights = [] if weights is None else [Aligned(weights, self._terms.chunks)]
        self._blocks = list(np.ndindex(*map(len, edges)))
        self._starts = [
            starts_of((PRETENDED_LENGTH,) * len(sizes) if is_unknown(sizes) else sizes)
            for sizes in edges
        ]
        bits = _cell_bits(size, largest(edges), largest(self._features))
        self._cells = cut(size, 1 << bits)
        self._packing = Packing(len(self._cells), (bits,))
        self._even_load = cache(self._spread_evenly)
        loads = [self._load(block, ids, runs) for block in self._blocks]
        if checks_all:
            loads = [load if len(load.cells) else NO_LOAD for load in loads]
        limit = max(1 << bits, *[int(load.most) for load in loads])
        self._routes = Routes(loads, len(self._cells), limit)
        names = [aligned.array.name for aligned in (self._ids, *self._weights)]
        self._identity = self._terms.name, names, bits, checks_all, isinstance(ids, np.ndarray)

    def _load(self, block: Ints, ids: Operand, runs: np.ndarray | None) -> Load:
        """The states that a chunk sends to each cell."""
        spans = [slice(*line[k : k + 2]) for line, k in zip(self._starts, block, strict=True)]
        bits, cells = self._packing.bits, self._packing.cells
        if runs is not None:
            ends = runs[np.minimum(np.arange(cells + 1) << bits, len(runs) - 1)]
            counts = np.diff(ends.clip(spans[0].start, spans[0].stop))
        elif isinstance(ids, np.ndarray):
            pairs = zip(spans, ids.shape, strict=True)
            part = ids[tuple([slice(None) if n == 1 else span for span, n in pairs])]
            counts = np.bincount((part >> bits).ravel() + 1)[1:]  # without the dropped
        else:
            lengths = [sizes[k] for sizes, k in zip(self._edges, block, strict=True)]
            return self._even_load(math.prod([n if n == n else UNKNOWN_LENGTH for n in lengths]))
        return Load(np.flatnonzero(counts), counts[counts > 0].clip(0, 1 << bits), None)

    def _spread_evenly(self, edges: int) -> Load:
        cells = len(self._cells)
        return Load(np.arange(cells), np.full(cells, min(edges / cells, self._cells[0])), None)

    def reduced(self, job: Job, extras: Fields) -> list[da.Array]:
        """A result for each of the job's rows, with the segments first."""
        graph, starts = Graph("reduce", repr(job), extras, self._identity), None
        if job.fold.edge_fields and any(map(is_unknown, self._edges)):
            if len(self._edges) > 1:
                known_shape_of(self._terms, "values")
            starts = chunk_starts(graph, self._ids.array, -1)
        for lane in np.ndindex(*map(len, self._features)):
            sent = self._sent(graph, job, lane)
            extents = [sizes[k] for sizes, k in zip(self._features, lane, strict=True)]
            for cell, size in enumerate(self._cells):
                parts = [sent[own] for own, _ in self._routes.arrivals.get(cell, ())]
                while len(parts) > 1:
                    runs = [parts[k : k + _FAN_IN] for k in range(0, len(parts), _FAN_IN)]
                    parts = [graph.add(merge, job, *run) if run[1:] else run[0] for run in runs]
                if starts is not None:
                    parts = [graph.add(_without_gaps, job, starts, part) for part in parts]
                place = cell << self._packing.bits, (size, *extents)
                graph.put((cell, *lane), graph.add(finish, job, extras, *place, *parts))
        tuples = graph.array((self._cells, *self._features), np.dtype(object))
        return [mapped(item, tuples, dtype, k) for k, dtype in enumerate(job.recipe.dtypes)]

    def _sent(self, graph: Graph, job: Job, lane: Ints) -> dict[Parcel, TaskRef]:
        sent: dict[Parcel, TaskRef] = {}
        for number, (parcels, digit, outputs) in enumerate(self._routes.dealers):
            if not outputs:
                continue
            parts = [sent[own] for own in parcels]
            parts = parts or [self._states(graph, job, self._blocks[number], lane)]
            if len(self._cells) == 1:
                (sent[Parcel(number, 0)],) = parts
            else:
                dealt = graph.add(deal, job, self._packing, digit, *parts)
                sent |= {Parcel(number, k): graph.add(parcel, dealt, k) for k in outputs}
        return sent

    def _states(self, graph: Graph, job: Job, block: Ints, lane: Ints) -> TaskRef:
        origin = tuple([line[k] for line, k in zip(self._starts, block, strict=True)])
        whole = tuple([line[-1] for line in self._starts])
        chunks = graph.chunk(self._terms, block + lane), self._ids.chunk(graph, block)
        weights = [aligned.chunk(graph, block + lane) for aligned in self._weights]
        return graph.add(reduce_chunk, job, origin, whole, *chunks, *weights)


def _cell_bits(size: int, edges: int, features: int) -> int:
    """For so many segments, of chunks with at most so many edges and features."""
    check_size(size, max(1, configured_elements(8) // features), "segments or bins")
    states = max(edges * features // _TERMS_PER_STATE, _FEWEST_STATES)
    rows = max(states // features, size // _MOST_CELLS)
    rows = max(1, min(rows, configured_elements(_STATE_BYTES) // features))
    return rows.bit_length() - (rows < size)


def _without_gaps(job: Job, starts: np.ndarray, states: States) -> States:
    """Edges were numbered as if each chunk had the pretended length, so that none had to wait."""
    fields = list(states.fields)
    for k in job.fold.edge_fields:
        chunks, places = np.divmod(fields[k], PRETENDED_LENGTH)
        fields[k] = np.where(chunks < 0, fields[k], starts[chunks] + places)
    return States(states.keys, tuple(fields))
