"""Small segment reductions: at once for plain arrays and lists, else from the general path."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from ..._arrays.buffer import ArrayLike, IndexLike, Ints
from ..._lowering.bounds import as_bounds
from ..._lowering.ops import ADD, COUNT, SEGMENT_OPS, SegmentOp, State
from ..._lowering.problem import Folding, Groups, Picks
from ..index import Selection
from . import limits
from .index import positions, unprepared
from .limits import BUDGET, GENERAL_UPDATE, PLAIN_LAUNCH, REFUSALS, UPDATE
from .memory import window_on
from .writes import quietly, update

# Those that are one `ufunc.at`, and for a mean a division.
_OPS = frozenset(SEGMENT_OPS[name] for name in ("sum", "prod", "mean", "min", "max"))
# `np.bincount` overflows as it adds one to this, and then writes outside its result.
FATAL_BIN = 2**63 - 1


def reduce(
    values: ArrayLike,
    ids: IndexLike,
    size: Any,
    op: SegmentOp,
    offsets: IndexLike,
    gather: IndexLike,
    weights: ArrayLike,
    mode: str,
    wrap: bool,
) -> ndarray | None:
    """`None` if the call is large, unusual or wrong."""
    if not limits.enabled or op not in _OPS or (ids is None) == (offsets is None):
        return None
    try:
        return quietly().run(
            _reduce, _array(values), ids, size, op, offsets, gather, weights, mode, wrap
        )
    except REFUSALS:
        return None


def _reduce(
    values: ndarray,
    ids: IndexLike,
    size: Any,
    op: SegmentOp,
    offsets: IndexLike,
    gather: IndexLike,
    weights: ArrayLike,
    mode: str,
    wrap: bool,
) -> ndarray | None:
    features = values.shape[1:]
    most = _most_edges(features)
    if weights is not None:
        weights = _array(weights)
    compute, dtype, start = _dtypes(
        op, values.dtype, values.dtype if weights is None else weights.dtype
    )
    edges, kept = len(values), None
    if gather is not None:
        gather, _, kept = _rows(gather, len(values), most, mode, wrap)
        edges = len(gather)
    if not 0 < edges <= most or (
        weights is not None and (weights.shape != (edges,) or compute.kind == "c")
    ):
        return None
    if offsets is not None:
        as_bounds(mode, wrap)
        ids, size, stays = _runs(_array(offsets), size, edges)
    else:
        ids, size, stays = _rows(ids, size, most, mode, wrap)
    if len(ids) != edges or not 0 < size * math.prod(features) <= PLAIN_LAUNCH:
        return None
    if weights is not None and features:
        weights = weights.reshape(-1, *[1] * len(features))
    ids, terms = _terms(values, weights, compute, ids, stays, gather, kept)
    shape = size, *features
    result = np.full(shape, start, compute) if start else np.zeros(shape, compute)
    if not update(result, ids, terms, op.step):
        return None
    if op.state is State.COUNT:
        counts = np.bincount(ids % size, minlength=size)
        result /= np.maximum(counts, 1).reshape(-1, *[1] * len(features))
    return result.astype(dtype, copy=False)


def fits(op: SegmentOp, edges: int, shape: Ints) -> bool:
    """Whether to try `fold`, for a result of this shape."""
    is_served = limits.enabled and (op in _OPS or op is COUNT)
    return is_served and edges <= _most_edges(shape[1:]) and math.prod(shape) <= PLAIN_LAUNCH


def fold(folding: Folding) -> bool:
    """The engine's `fold`, if NumPy can do it. If not, as with a bad index, nothing is written."""
    try:
        return quietly().run(_fold, folding)
    except REFUSALS:
        return False


def _fold(folding: Folding) -> bool:
    op, compute, skipna, _, values, weights, sources, segments, out, empty, fills = folding
    assert not isinstance(segments, Groups)
    _dtypes(op, values.dtype, (weights or values).dtype)
    if (weights and compute.kind == "c") or (op is not COUNT and compute.kind != out.dtype.kind):
        return False
    edges, size, gather, kept = values.shape[0], out.shape[0], None, None
    if sources:
        gather, _, kept = _rows(window_on(sources.array), edges, BUDGET, *sources.bounds)
        edges = len(gather)
    if isinstance(segments, Picks):
        ids, _, stays = _rows(window_on(segments.array), size, BUDGET, *segments.bounds)
    else:
        ids, _, stays = _runs(window_on(segments), size, edges)
    factors = window_on(weights) if weights else None
    ids, terms = _terms(window_on(values), factors, compute, ids, stays, gather, kept)

    start, counted = op.start(compute), np.array(True)
    if skipna:
        counted = ~np.isnan(terms)
        terms = np.where(counted, terms, compute.type(start))
    counts = np.zeros(out.shape, np.int64)
    result: ndarray = counts
    if (fills or op.state is not State.NONE) and not update(counts, ids, counted, ADD):
        return False
    if op is not COUNT:
        result = np.full(out.shape, start, compute)
        if not update(result, ids, terms, op.step):
            return False
    if op.state is State.COUNT:
        result /= np.maximum(counts, 1)
    destination = window_on(out)
    destination[...] = result
    if fills:
        destination[counts == 0] = window_on(empty)
    return True


def _most_edges(features: Ints) -> int:
    return BUDGET // (GENERAL_UPDATE * math.prod(features) if features else UPDATE)


def _terms(
    values: ndarray,
    weights: ndarray | None,
    compute: np.dtype,
    ids: ndarray,
    stays: ndarray | None,
    gather: ndarray | None,
    kept: ndarray | None,
) -> tuple[ndarray, ndarray]:
    """The segment and the term of each edge that neither `stays` nor `kept` drops."""
    if gather is not None and kept is None:  # first, since even an unused entry is checked
        values, gather = values[gather], None
    if stays is not None or kept is not None:
        kept = stays if kept is None else kept if stays is None else kept & stays
        ids, gather = ids[kept], kept if gather is None else gather[kept]
        weights = None if weights is None else weights[kept]

    terms = (values if gather is None else values[gather]).astype(compute, copy=False)
    return ids, terms if weights is None else terms * weights.astype(compute)


def bincount(x: ArrayLike, weights: ArrayLike, minlength: Any) -> ndarray | None:
    if not (limits.enabled and type(x) is ndarray and type(minlength) is int):
        return None
    if x.dtype.kind != "i" or not 0 < x.size * UPDATE <= BUDGET:
        return None
    try:
        # NumPy finds the range of x first, and then trusts it.
        x = x.copy()
        if x.item(x.argmax()) == FATAL_BIN:
            return None
        return np.bincount(x, None if weights is None else _array(weights), minlength)
    except REFUSALS:
        return None


def _array(given: ArrayLike) -> ndarray:
    if type(given) is ndarray:
        return given
    if type(given) is not list or len(given) > BUDGET // GENERAL_UPDATE:
        raise NotImplementedError
    return np.array(given)


@lru_cache
def _dtypes(op: SegmentOp, values: np.dtype, weights: np.dtype) -> tuple[np.dtype, np.dtype, float]:
    """Of the running result, and of the final one; and where the first starts."""
    is_plain = all(dtype.kind in "biufc" and dtype.char not in "gG" for dtype in (values, weights))
    if not is_plain or (op.state is State.COUNT and "c" in (values.kind, weights.kind)):
        raise NotImplementedError  # NumPy divides a complex number by a complex one
    compute = op.compute_dtype(values, weights)
    return compute, op.result_dtype(op.term_dtype(values, weights)), op.start(compute)


def _rows(
    index: IndexLike, size: Any, most: int, mode: str, wrap: bool
) -> tuple[ndarray, int, ndarray | None]:
    """The row of each edge; the number of rows; and which edges stay, if some may be dropped."""
    bounds = as_bounds(mode, wrap)
    if type(index) is Selection:
        size = index._shape[0] if size is None else size
        index, bounds = unprepared(index, (size,), mode, wrap)
    index = _array(index)
    if index.ndim != 1 or index.size > most:
        raise NotImplementedError
    if size is None:
        size, bounds = int(index.max()) + 1, as_bounds("drop" if mode == "drop" else "raise", False)
    if not isinstance(size, int | np.integer) or size <= 0:
        raise NotImplementedError
    size = int(size)
    rows = positions(index, size, bounds)
    return rows, size, (rows >= -size) & (rows < size) if bounds.mode == "drop" else None


def _runs(offsets: ndarray, size: Any, edges: int) -> tuple[ndarray, int, ndarray | None]:
    """As `_rows`. The edges before the first offset and after the last belong to no segment."""
    segments = len(offsets) - 1
    fits = size is None or (type(size) is int and size == segments)
    if not fits or offsets.ndim != 1 or offsets.dtype.kind != "i" or segments > PLAIN_LAUNCH:
        raise NotImplementedError
    ends = np.concatenate([(0,), offsets, (edges,)])
    if (ends[1:] < ends[:-1]).any():
        raise ValueError
    rows = np.arange(-1, segments + 1).repeat(ends[1:] - ends[:-1])
    covered = not ends[1] and ends[-2] == edges
    return rows, segments, None if covered else (rows >= 0) & (rows < segments)
