"""Each segment op, out of lazy accumulations and reads, with the arithmetic of the kernels."""

import math
from collections.abc import Callable
from functools import cached_property, reduce
from typing import cast

import dask.array as da
import numpy as np

from .._arrays import numpy as host
from .._arrays.buffer import Ints, c_strides
from .._frontend.subscripts import Along
from .._lowering.bounds import DROP_MARKED
from .._lowering.ops import ADD, MIN, MOST_CANCELLATION, PLUS_LOG, SHARE, Op, SegmentOp, State
from .._lowering.problem import Bounds
from .._ops.segment.elementwise import BOOL
from .._ops.segment.terms import INT64
from .._ops.target import Target
from .._ops.update import update
from ._calls import converted, read, unravelled, written
from ._chunks import check_size, configured_elements, cut, is_unknown, largest, starts_of
from ._graph import Graph
from ._indexing import Indexing
from ._lengths import columns_of, pretended, pretended_places, true_places
from ._operands import Operand, elementwise, known_shape_of, shape_of
from ._reads import read_entries


class Segments:
    """Terms whose leading axes are those of the ids, and the segment that each belongs to."""

    def __init__(
        self,
        terms: da.Array,
        ids: Operand,
        size: int,
        bounds: Bounds,
        ordered: bool = True,
        skipna: bool = False,
        ddof: float = 0,
        offsets: np.ndarray | None = None,
    ) -> None:
        self.terms, self.ddof = terms, ddof
        self._ids, self._bounds, self._ordered = ids, bounds, ordered
        self._offsets = offsets
        self._features = terms.chunks[ids.ndim :]
        if any(map(is_unknown, self._features)):
            known_shape_of(terms, "values")
        # The ids, if they are a vector whose chunk sizes are unknown.
        is_loose = isinstance(ids, da.Array) and shape_of(ids) == (None,)
        self._loose = cast(da.Array, ids) if is_loose else None
        step = max(1, configured_elements(8) // largest(self._features))
        check_size(size, step, "segments or bins")
        self._rows = cut(size, step)
        self._skipped = elementwise(np.isnan, BOOL, terms) if skipna else None

    def reduced(self, values: Operand, op: Op, start: complex | None = None) -> da.Array:
        """Apply an op to one value for each term that is not skipped."""
        neutral = _identity(op, values.dtype)
        if self._skipped is not None:
            values = elementwise(np.where, values.dtype, self._skipped, neutral, values)
        # Where the values are the same for a whole row, so is the result.
        extents = values.shape[self._ids.ndim :]
        features = [(1,) if n == 1 else own for n, own in zip(extents, self._features, strict=True)]
        chunks = self._rows, *features
        table = _full(chunks, neutral if start is None else np.array(start, values.dtype))
        return written(self._indexing(table), values, op, self._ordered)

    def at_edges(self, table: da.Array) -> da.Array:
        indexing = self._indexing(table)
        return read_entries(indexing, columns_of(indexing)[0])

    def _indexing(self, table: da.Array) -> Indexing:
        indexing = Indexing(table, self._ids, *self._bounds)
        indexing.offsets = self._offsets
        return indexing

    @cached_property
    def counts(self) -> da.Array:
        return self.reduced(np.ones((1,) * self.terms.ndim, INT64), ADD)

    @cached_property
    def numbers(self) -> da.Array:
        """Of the edges, in C order. There are gaps where chunk sizes are unknown."""
        if self._loose is not None:
            return pretended_places(self._loose)[(..., *[None] * len(self._features))]
        rank, shape = self._ids.ndim, known_shape_of(self.terms, "values")
        chunks = self.terms.chunks[:rank] + ((1,),) * len(self._features)
        strides = c_strides(shape[:rank], 1) + (0,) * len(self._features)
        graph, starts = Graph("numbers", chunks, rank), [starts_of(sizes) for sizes in chunks]
        for block in np.ndindex(*map(len, chunks)):
            spans = [range(*own[k : k + 2]) for own, k in zip(starts, block, strict=True)]
            graph.put(block, graph.add(_numbers, spans, strides))
        return graph.array(chunks, INT64)

    def without_gaps(self, numbers: da.Array) -> da.Array:
        return numbers if self._loose is None else true_places(numbers, self._loose)

    def picked(self, step: Op) -> da.Array:
        """The term of the edge with the least or the greatest number."""
        rank, numbers = self._ids.ndim, self.reduced(self.numbers, step)
        terms = self.terms if self._loose is None else pretended(self.terms, 0)
        shape = known_shape_of(terms, "values")
        rest = [Along(n, len(shape) - 1 - k) for k, n in enumerate(shape) if k >= rank]
        if self._skipped is None:  # then it is the same edge for a whole row
            numbers, rest = numbers[(slice(None), *[0] * len(rest))], []
        index = *unravelled(numbers, shape[:rank], DROP_MARKED), *rest
        return read(terms, index, 0, *DROP_MARKED)

    @property
    def zeros(self) -> da.Array:
        return _full((self._rows, *self._features), np.zeros((), INT64))


def _full(chunks: tuple[Ints, ...], value: np.ndarray) -> da.Array:
    return da.full(tuple(map(sum, chunks)), value[()], dtype=value.dtype, chunks=chunks)


def _identity(op: Op, dtype: np.dtype) -> np.ndarray:
    assert op.identity
    value = op.identity(dtype)
    return np.array(complex(value, -0.0) if dtype.kind == "c" else value, dtype)


def _numbers(spans: list[range], strides: Ints) -> np.ndarray:
    pairs = zip(spans, strides, strict=True)
    parts = [np.arange(span.start, span.stop, dtype=INT64) * stride for span, stride in pairs]
    return reduce(np.add.outer, parts)


def _plain(segments: Segments, op: SegmentOp) -> da.Array:
    return segments.reduced(segments.terms, op.step, op.start(segments.terms.dtype))


def _mean(segments: Segments, op: SegmentOp) -> da.Array:
    return elementwise(_divide, segments.terms.dtype, _plain(segments, op), segments.counts)


def _divide(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    result = np.empty_like(sums)
    result.real = sums.real / counts
    if sums.dtype.kind == "c":
        result.imag = sums.imag / counts
    return result


def _tally(segments: Segments, op: SegmentOp) -> da.Array:
    return elementwise(np.add, INT64, segments.zeros, segments.counts)


def _truth(segments: Segments, op: SegmentOp) -> da.Array:
    return segments.reduced(converted(segments.terms, BOOL), op.step)


def _edge(segments: Segments, op: SegmentOp) -> da.Array:
    extremes = segments.at_edges(_plain(segments, op))
    hits = elementwise(_number_if_extreme, INT64, segments.terms, extremes, segments.numbers)
    return segments.without_gaps(segments.reduced(hits, MIN))


def _number_if_extreme(terms: np.ndarray, extremes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.where((terms == extremes) | np.isnan(terms), numbers, _identity(MIN, INT64))


def _term(segments: Segments, op: SegmentOp) -> da.Array:
    return segments.picked(op.step)


def _log_of_sum(segments: Segments, op: SegmentOp) -> da.Array:
    dtype, pivots = segments.terms.dtype, _plain(segments, op)
    shares = elementwise(_share, dtype, segments.terms, segments.at_edges(pivots))
    return elementwise(_plus_log, dtype, pivots, segments.reduced(shares, ADD, 0))


def _share(terms: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    return _combined(terms, SHARE, pivots)


def _plus_log(pivots: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return _combined(pivots, PLUS_LOG, shares)


def _combined(x: np.ndarray, op: Op, y: np.ndarray) -> np.ndarray:
    result = np.array(x)
    update(Target(host.describe(result)), host.describe(y), op)
    return result


def _spread(segments: Segments, op: SegmentOp) -> da.Array:
    terms, counts, dtype = segments.terms, segments.counts, segments.terms.dtype

    def moments(centres: da.Array) -> tuple[da.Array, da.Array]:
        distances = elementwise(np.subtract, dtype, terms, segments.at_edges(centres))
        squares = elementwise(np.square, dtype, distances)
        return segments.reduced(distances, ADD, 0), segments.reduced(squares, ADD, 0)

    firsts = segments.picked(MIN)
    centres = elementwise(_better_centre, dtype, firsts, *moments(firsts), counts)
    variance = elementwise(_variance, dtype, *moments(centres), counts, np.array(segments.ddof))
    return elementwise(np.sqrt, dtype, variance) if op.root else variance


def _better_centre(
    centres: np.ndarray, sums: np.ndarray, squares: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    shift = sums / counts
    unsettled = (squares - sums * shift) * MOST_CANCELLATION < squares
    return np.where(unsettled, centres + shift, centres)


def _variance(
    sums: np.ndarray, squares: np.ndarray, counts: np.ndarray, ddof: np.ndarray
) -> np.ndarray:
    excess = squares - sums * (sums / counts)
    return np.where(counts > ddof, np.where(excess < 0, 0, excess) / (counts - ddof), math.nan)


# Each gives the result of every segment that has a term, before it is rounded.
WAYS: dict[State, Callable[[Segments, SegmentOp], da.Array]] = {
    State.NONE: _plain,
    State.COUNT: _mean,
    State.TALLY: _tally,
    State.TRUTH: _truth,
    State.EDGE: _edge,
    State.TERM: _term,
    State.SHARES: _log_of_sum,
    State.MOMENTS: _spread,
}
