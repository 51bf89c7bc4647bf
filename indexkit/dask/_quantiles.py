"""A quantile needs all of a segment's terms, so it takes chunks that are whole along the edges."""

from typing import Any

import dask.array as da
import numpy as np

from .._api.segment import segment_reduce
from .._frontend.segments import Options
from .._numerics.rules import Reduction
from ._chunks import check_size, configured_elements, largest
from ._graph import Graph
from ._operands import chunked, known_shape_of
from ._segments import Operands


def ranked(
    options: Options, row: Reduction, operands: Operands, fill: np.ndarray, dtype: np.dtype
) -> da.Array:
    """With any axis for `q` first, and then the segments."""
    terms, ids, _, size, *_ = operands
    shape, rank, leading = known_shape_of(terms, "values"), ids.ndim, options.leading(row)
    wanted = (-1,) * rank + ("auto",) * (terms.ndim - rank)
    terms = terms.rechunk(wanted) if terms.size else chunked(terms, tuple(zip(shape)))
    ids, features = chunked(ids, terms.chunks[:rank]), terms.chunks[rank:]
    check_size(size, max(1, configured_elements(8) // largest(features)), "segments or bins")
    how = size, row.name, options.q if row.takes_q else None, options.skipna, fill
    graph, first = Graph(row.name, terms.name, ids.name, how), (0,) * rank
    for lane in np.ndindex(terms.numblocks[rank:]):
        chunks = graph.chunk(terms, first + lane), graph.chunk(ids, first)
        graph.put((0,) * (len(leading) + 1) + lane, graph.add(_select, *chunks, *how))
    return graph.array((*zip(leading), (size,), *features), dtype)


def _select(terms: np.ndarray, ids: np.ndarray, size: int, *how: Any) -> np.ndarray:
    op, q, skipna, fill = how
    return segment_reduce(terms, ids, size, op, q=q, skipna=skipna, fill_value=fill, mode="drop")
