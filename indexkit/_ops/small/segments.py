"""Small segment reductions of a plain `ndarray` or a list, along the first axis."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from ..._arrays.buffer import ArrayLike, IndexLike
from ..._lowering.bounds import as_bounds
from ..._lowering.ops import SEGMENT_OPS, SegmentOp, State
from ..index import Selection
from . import limits
from .index import positions, unprepared
from .limits import BUDGET, GENERAL_UPDATE, PLAIN_LAUNCH, REFUSALS, UPDATE
from .writes import quietly, update

# Those that are one `ufunc.at`, and for a mean a division.
_OPS = frozenset(SEGMENT_OPS[name] for name in ("sum", "prod", "mean", "min", "max"))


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
    width = math.prod(features)
    most = BUDGET // (GENERAL_UPDATE * width if features else UPDATE)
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
    if len(ids) != edges or not 0 < size * width <= PLAIN_LAUNCH:
        return None
    if gather is not None and kept is None:  # first, since even an unused entry is checked
        values, gather = values[gather], None
    if stays is not None or kept is not None:
        kept = stays if kept is None else kept if stays is None else kept & stays
        ids, gather = ids[kept], kept if gather is None else gather[kept]
        weights = None if weights is None else weights[kept]

    terms = (values if gather is None else values[gather]).astype(compute, copy=False)
    if weights is not None:
        terms = terms * weights.astype(compute).reshape(-1, *[1] * len(features))
    shape = size, *features
    result = np.full(shape, start, compute) if start else np.zeros(shape, compute)
    if not update(result, ids, terms, op.step):
        return None
    if op.state is State.COUNT:
        counts = np.bincount(ids % size, minlength=size)
        result /= np.maximum(counts, 1).reshape(-1, *[1] * len(features))
    return result.astype(dtype, copy=False)


def bincount(x: ArrayLike, weights: ArrayLike, minlength: Any) -> ndarray | None:
    if not (limits.enabled and type(x) is ndarray and type(minlength) is int):
        return None
    if x.dtype.kind != "i" or not 0 < x.size * UPDATE <= BUDGET:
        return None
    try:
        # NumPy finds the range of x first, and then trusts it.
        return np.bincount(x.copy(), None if weights is None else _array(weights), minlength)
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
