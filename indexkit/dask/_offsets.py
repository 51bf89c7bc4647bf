"""CSR's offsets as a lazy array of segment ids.

An edge before the first segment gets -1, and one after the last an id past the end.
"""

import itertools

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import TaskRef

from .._arrays import numpy as host
from .._frontend.segments import INT64
from .._lowering.bounds import DROP_MARKED
from .._lowering.ops import ADD
from .._ops.segment.arguments import checked_offsets
from ._calls import written
from ._chunks import Sizes, starts_of
from ._graph import Graph
from ._indexing import Indexing
from ._operands import ON_HOST, Operand, known_shape_of


def ids_of_runs(offsets: Operand, sizes: Sizes) -> tuple[da.Array, np.ndarray | None]:
    """The ids, in chunks of these sizes; and the checked offsets, if they are in memory."""
    starts = starts_of(sizes)
    if isinstance(offsets, da.Array):
        return _counted(_checked(offsets, starts[-1]), sizes), None
    offsets = checked_offsets(host.describe(offsets), starts[-1], ON_HOST)
    graph = Graph("ids", tokenize(offsets), sizes)
    for k, (start, stop) in enumerate(itertools.pairwise(starts)):
        first, last = np.searchsorted(offsets, [start, stop], "right")
        lengths = np.diff(offsets[first:last], prepend=start, append=stop)
        graph.put((k,), graph.add(_repeated, int(first) - 1, lengths))
    return graph.array((sizes,), INT64), offsets


def _repeated(first: int, lengths: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(first, first + len(lengths), dtype=INT64), lengths)


def _checked(offsets: da.Array, edges: int) -> da.Array:
    known_shape_of(offsets, "offsets")
    graph = Graph("offsets", offsets.name, edges)
    filled = [k for k, n in enumerate(offsets.chunks[0]) if n]
    before: TaskRef | int = 0
    for number, k in enumerate(filled):
        chunk = graph.chunk(offsets, (k,))
        graph.put((number,), graph.add(_check, chunk, before, edges))
        before = graph.add(_last, chunk)
    return graph.array((tuple(offsets.chunks[0][k] for k in filled),), INT64)


def _last(offsets: np.ndarray) -> int:
    return int(offsets[-1])


def _check(offsets: np.ndarray, before: int, edges: int) -> np.ndarray:
    low, high = int(offsets.min()), int(offsets.max())
    if low < 0 or high > edges:
        raise ValueError(f"offsets hold {low if low < 0 else high}, outside the {edges} edges")
    offsets = offsets.astype(INT64)
    if (falls := np.diff(offsets, prepend=before) < 0).any():
        raise ValueError(f"offsets must not decrease, but fall to {offsets[falls.argmax()]}")
    return offsets


def _counted(offsets: da.Array, sizes: Sizes) -> da.Array:
    """An edge's id is one less than the number of offsets up to its own number."""
    zeros = da.zeros(sum(sizes), dtype=INT64, chunks=(sizes,))
    marks = written(Indexing(zeros, offsets, *DROP_MARKED), 1, ADD)
    graph = Graph("ids", marks.name)
    before: TaskRef | int = -1
    for k in range(len(sizes)):
        chunk = graph.chunk(marks, (k,))
        graph.put((k,), graph.add(_running_total, chunk, before))
        before = graph.add(_total, chunk, before)
    return graph.array((sizes,), INT64)


def _running_total(marks: np.ndarray, before: int) -> np.ndarray:
    return np.cumsum(marks) + before


def _total(marks: np.ndarray, before: int) -> int:
    return int(marks.sum()) + before
