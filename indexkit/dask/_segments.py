"""The graph of a reduction: each chunk's states go to the cells of the result, merging on the way.

A cell has a power of two of segments, so an id is its own address.
"""

import itertools
from collections import defaultdict
from operator import getitem as item
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from .._api.segment import segment_reduce
from .._frontend.segments import Options
from .._lowering.bounds import DROP_MARKED
from .._numerics.rules import Reduction
from ._batches import Batches
from ._chunks import check_size, configured_elements, is_unknown, largest, starts_of
from ._graph import Graph, mapped
from ._indexing import Indexing
from ._lengths import PRETENDED_LENGTH, chunk_starts
from ._operands import Operand, aligned, chunked, known_shape_of
from ._parcels import merged_in_a_tree, shuffled
from ._routes import Parcel, Routes, bundles
from ._states import Arrays, Job, finish, merge, reduce_chunk

# Taken for any state, so that the graph, and so the bits, do not depend on the other ops of a call.
_STATE_BYTES = 32
# A cell's states are about as large as a chunk. Beside tiny chunks, they are at least so many, and
# this share of all.
_TERMS_PER_STATE, _FEWEST_STATES, _MOST_CELLS = 4, 1 << 19, 1 << 10


class Operands(NamedTuple):
    """The edges' axes come first in each, and the ids are checked: a dropped one is -1."""

    values: da.Array
    ids: Operand
    weights: Operand | None
    segments: int
    # Those that the ids were made from, if they are in memory.
    offsets: np.ndarray | None
    # Whether even a chunk that reaches no segment has something to check.
    visits_all: bool


def reduced(job: Job, operands: Operands, extras: Arrays) -> list[da.Array]:
    """A result for each of the job's rows, with the segments first."""
    values, ids, weights, size, offsets, visits_all = operands
    rank, features = ids.ndim, values.chunks[ids.ndim :]
    rows = _cell_rows(size, largest(values.chunks[:rank]), largest(features))
    table = da.empty((size, *values.shape[rank:]), chunks=(rows, *features))
    indexing = Indexing(table, ids, *DROP_MARKED)
    batches = Batches(indexing, values, False, offsets, visits_all)
    chunks, (own,) = indexing.chunks(batches.chunks), batches.columns
    factors = [aligned(array, chunks) for array in (values, weights) if array is not None]
    graph = Graph("reduce", repr(job), extras, batches.identity, factors, visits_all)
    # Where lengths are unknown, no chunk waits for those before it: `finish` closes the gaps.
    lengths = [(PRETENDED_LENGTH,) * len(s) if is_unknown(s) else s for s in batches.chunks]
    origins = list(itertools.product(*[starts_of(sizes)[:-1] for sizes in lengths]))
    whole, true_starts = tuple(map(sum, lengths)), None
    if job.fold.edge_fields and None in indexing.shape:
        if rank > 1:
            known_shape_of(values, "values")
        true_starts = chunk_starts(graph, own, -1)

    routes, step = batches.routes, (merge, job)
    for lane in indexing.lanes:
        sources = []
        for block, origin in zip(batches.blocks, origins, strict=True):
            terms = [graph.chunk(factor, block + lane.target) for factor in factors]
            sources.append((reduce_chunk, job, origin, whole, graph.chunk(own, block), *terms))
        sent = shuffled(graph, routes, indexing.grid.packing, 0, sources, step)
        for cell, extent in enumerate(table.chunks[0]):
            cohorts = _cohorts(routes, cell, sent, extent, rows)
            parts = merged_in_a_tree(
                graph, step, [merged_in_a_tree(graph, step, c) for c in cohorts]
            )
            place = true_starts, cell * rows, lane.shape((extent,))
            graph.put((cell, *lane.target), graph.add(finish, job, extras, *place, *parts))
    tuples = graph.array(indexing.chunks(table.chunks[:1]), np.dtype(object))
    return [mapped(item, tuples, dtype, k) for k, dtype in enumerate(job.dtypes)]


def _cohorts(
    routes: Routes, cell: int, sent: dict[Parcel, TaskRef], extent: int, limit: int
) -> list[list[list[TaskRef]]]:
    """A cell's parcels, in runs of a task's worth, grouped by the cells that their senders reach.

    A scheduler works on one cell at a time. What that yields for others can so be merged at once.
    """
    cohorts = defaultdict(list)
    for parcel, size in routes.arrivals.get(cell, ()):
        reached = routes.dealers[parcel[0]].digit.values
        cohorts[reached].append((sent[parcel], min(size, extent)))
    pairs = [zip(*cohort, strict=True) for cohort in cohorts.values()]
    return [[list(parts[run]) for run in bundles(sizes, limit)] for parts, sizes in pairs]


def _cell_rows(size: int, edges: int, features: int) -> int:
    """For so many segments, of chunks with at most so many edges and features."""
    check_size(size, max(1, configured_elements(8) // features), "segments or bins")
    rows = max(edges // _TERMS_PER_STATE, _FEWEST_STATES // features, size // _MOST_CELLS)
    rows = max(1, min(rows, configured_elements(_STATE_BYTES) // features))
    return 1 << (rows.bit_length() - (rows < size))


def ranked(
    options: Options, row: Reduction, operands: Operands, fill: np.ndarray, dtype: np.dtype
) -> da.Array:
    """A quantile needs all of a segment's terms, so it takes chunks that are whole along the edges.

    The result has any axis for `q` first, and then the segments.
    """
    terms, ids, _, size, *_ = operands
    shape, rank, leading = known_shape_of(terms, "values"), ids.ndim, options.leading(row)
    wanted = (-1,) * rank + ("auto",) * (terms.ndim - rank)
    terms = terms.rechunk(wanted) if terms.size else chunked(terms, tuple(zip(shape)))
    ids, features = chunked(ids, terms.chunks[:rank]), terms.chunks[rank:]
    check_size(size, max(1, configured_elements(8) // largest(features)), "segments or bins")
    how = {"q": options.q if row.takes_q else None, "skipna": options.skipna, "fill_value": fill}
    graph, first = Graph(row.name, terms, ids, size, how), (0,) * rank
    for lane in np.ndindex(terms.numblocks[rank:]):
        chunks = graph.chunk(terms, first + lane), graph.chunk(ids, first)
        found = graph.add(segment_reduce, *chunks, size, row.name, mode="drop", **how)
        graph.put((0,) * (len(leading) + 1) + lane, found)
    return graph.array((*zip(leading), (size,), *features), dtype)
