"""CSR's offsets as a lazy array of segment ids.

An edge before the first segment gets -1, and one after the last an id past the end.
"""

import itertools

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from .._arrays import numpy as host
from .._frontend.segments import INT64
from .._ops.segment.arguments import checked_offsets
from ._api import accumulate
from ._chunks import Sizes, starts_of
from ._graph import Graph
from ._operands import ON_HOST, Operand, chunked, known_shape_of


def ids_of_runs(offsets: Operand, sizes: Sizes) -> tuple[da.Array, np.ndarray | None]:
    """The ids, in chunks of these sizes; and the checked offsets, if they are in memory."""
    starts = starts_of(sizes)
    if isinstance(offsets, da.Array):
        # An edge's id is one less than the number of offsets up to its own number.
        zeros = da.zeros(starts[-1], dtype=INT64, chunks=(sizes,))
        marks = accumulate(zeros, _checked(offsets, starts[-1]), 1, mode="drop")
        return da.cumsum(marks, method="blelloch") - 1, None
    offsets = checked_offsets(host.describe(offsets), starts[-1], ON_HOST)
    graph = Graph("ids", offsets, sizes)
    for k, (start, stop) in enumerate(itertools.pairwise(starts)):
        first, last = np.searchsorted(offsets, [start, stop], "right")
        lengths = np.diff(offsets[first:last], prepend=start, append=stop)
        graph.put((k,), graph.add(_repeated, int(first) - 1, lengths))
    return graph.array((sizes,), INT64), offsets


def _repeated(first: int, lengths: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(first, first + len(lengths), dtype=INT64), lengths)


def _checked(offsets: da.Array, edges: int) -> da.Array:
    known_shape_of(offsets, "offsets")
    offsets = chunked(offsets, (tuple([n for n in offsets.chunks[0] if n]),))
    graph = Graph("offsets", offsets.name, edges)
    before: TaskRef | np.ndarray = np.empty(0, offsets.dtype)
    for k, start in enumerate(starts_of(offsets.chunks[0])[:-1]):
        chunk = graph.chunk(offsets, (k,))
        graph.put((k,), graph.add(_check, before, chunk, start, edges))
        before = graph.add(np.take, chunk, [-1])
    return graph.array(offsets.chunks, INT64)


def _check(before: np.ndarray, offsets: np.ndarray, start: int, edges: int) -> np.ndarray:
    both = np.concatenate([before, offsets])
    checked_offsets(host.describe(both), edges, ON_HOST, start - len(before))
    return offsets.astype(INT64)
