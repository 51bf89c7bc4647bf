"""`segment_reduce` and `bincount`: their arguments, as terms and ids."""

import operator
from typing import Any, SupportsIndex

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from .._api import segment as eager
from .._api.indices import checked_axis
from .._arrays import numpy as host
from .._arrays.buffer import ArrayLike, IndexLike
from .._arrays.dtypes import as_dtype
from .._arrays.libraries import describe
from .._arrays.plain import as_array
from .._frontend.subscripts import Shape
from .._lowering.bounds import DROP_MARKED, Mode, as_bounds
from .._lowering.ops import SEGMENT_OPS, SegmentName, State, named, way_for
from .._lowering.problem import Bounds
from .._ops.segment.arguments import largest, parse_rows, rank_of, row_count
from .._ops.segment.terms import INT64
from ._calls import as_fill, converted, read
from ._graph import mapped
from ._grid import DROPPED, positions_in
from ._lengths import of_one_length
from ._offsets import ids_of_runs
from ._operands import (
    ON_HOST,
    Operand,
    as_lazy,
    as_operand,
    elementwise,
    known_shape_of,
    lazy_or_none,
    on_host,
    refuse_lazy,
    shape_of,
)
from ._segments import WAYS, Segments


def segment_reduce(
    values: ArrayLike,
    segment_ids: IndexLike = None,
    num_segments: SupportsIndex | None = None,
    op: SegmentName = "sum",
    *,
    offsets: IndexLike = None,
    axis: SupportsIndex = 0,
    gather: IndexLike = None,
    weights: ArrayLike = None,
    fill_value: ArrayLike = None,
    acc_dtype: DTypeLike | None = None,
    skipna: bool = False,
    ddof: float = 0,
    deterministic: bool = True,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> da.Array:
    """Reduce ``weights[e] * values[gather[e]]`` into row ``segment_ids[e]``, lazily.

    Parameters
    ----------
    values, segment_ids, offsets, gather, weights : array_like
        As in `indexkit.segment_reduce`. Each may be lazy or in memory.
    num_segments : int, optional
        Lazy ids need it.
    op, axis, fill_value, acc_dtype, skipna, ddof, mode, wrap_negative_indices
        As in `indexkit.segment_reduce`.
    deterministic : bool
        Whether floats must be summed in order. Otherwise they may be summed in a tree.

    Returns
    -------
    dask.array.Array
        With the chunks of `values` off the axis, and of Dask's configured size along it.

    Examples
    --------
    >>> import dask.array as da
    >>> import indexkit.dask as dk
    >>> dk.segment_reduce(da.from_array([1.0, 5.0, 3.0], 2), [2, 0, 2], 3, "mean").compute()
    array([5., 0., 2.])
    """
    refuse_lazy(num_segments=num_segments, axis=axis, skipna=skipna, ddof=ddof)
    row, terms = named(op, SEGMENT_OPS), as_lazy(as_operand(values, "values"))
    factors = None if weights is None else as_operand(weights, "weights")
    # A call on no edges checks the dtypes and the options, and shows what an empty segment gets.
    empty = eager.segment_reduce(
        np.empty(0, terms.dtype),
        np.empty(0, int),
        1,
        op,
        weights=None if factors is None else np.empty(0, factors.dtype),
        acc_dtype=acc_dtype,
        skipna=skipna,
        ddof=ddof,
    ).reshape(())
    empty = empty if fill_value is None else as_fill(fill_value, empty.dtype)
    if (segment_ids is None) == (offsets is None):
        raise TypeError("give either segment_ids or offsets")
    first = checked_axis(axis, terms.ndim)
    size = None if num_segments is None else row_count(num_segments, "num_segments")
    given, extents = as_bounds(mode, wrap_negative_indices), shape_of(terms)
    before, after, rank = extents[:first], extents[first + 1 :], 1
    sources = None
    if gather is not None:
        rows = known_shape_of(terms, "values")[first]
        sources, _, gathering = _ids(gather, "gather", rows, before, after, given)
        terms, rank = read(terms, (*[slice(None)] * first, sources), 0, *gathering), sources.ndim

    ids: Operand
    runs = None
    if offsets is None:
        if sources is None:
            after = extents[first + max(1, rank_of(segment_ids)) :]
        ids, size, bounds = _ids(segment_ids, "segment_ids", size, before, after, given)
        if not ids.ndim:
            raise ValueError("segment_ids must have at least one axis")
    else:
        if sources is not None and rank != 1:
            raise ValueError(f"with offsets, gather must have one axis; got shape {sources.shape}")
        known_shape_of(terms, "values" if sources is None else "gather")
        given_offsets, bounds = as_operand(offsets, "offsets", positions=True), DROP_MARKED
        ids, runs = ids_of_runs(given_offsets, terms.chunks[first], size)
        size = len(given_offsets) - 1
        # A graph that is planned by the runs skips the chunks outside them, and so their check.
        if runs is not None and isinstance(sources, da.Array) and np.ptp(runs) < len(ids):
            runs = None
    edges = shape_of(terms)[first : first + (ids.ndim if gather is None else rank)]
    if not _agree(edges, shape_of(ids)):
        raise ValueError(f"the edges have shape {edges}, but segment_ids has {shape_of(ids)}")
    if first:
        terms = da.moveaxis(terms, range(first, first + ids.ndim), range(ids.ndim))
    if factors is not None:
        factors = _against(factors, shape_of(terms), shape_of(ids))
    terms, ids, factors, sources = _matched(ids.ndim, terms, ids, factors, sources)
    # A count reads no terms, so there the ids carry the check of `gather`.
    if sources is not None and (gathering.mode == "drop" or row.state is State.TALLY):
        own = mapped(_positions, ids, INT64, size, bounds)
        found = mapped(_positions, sources, INT64, rows, gathering)
        if isinstance(own, np.ndarray) and isinstance(found, np.ndarray):
            ids = _both_kept(own, found)
        else:
            ids = elementwise(_both_kept, INT64, own, found)
        bounds = DROP_MARKED

    wide = None if acc_dtype is None else as_dtype(acc_dtype)
    compute = row.compute_dtype(terms.dtype, (terms if factors is None else factors).dtype, wide)
    terms = converted(terms, compute)
    if factors is not None:
        terms = elementwise(np.multiply, compute, converted(factors, compute), terms)
    skips = bool(skipna) and compute.kind not in "biu"
    segments = Segments(terms, ids, size, bounds, deterministic, skips, float(ddof), runs)
    result = converted(way_for(row, row.state, WAYS)(segments, row), empty.dtype)
    if row.state is not State.NONE or fill_value is not None or skipna or compute != empty.dtype:
        result = elementwise(np.where, empty.dtype, segments.counts, result, empty)
    return da.moveaxis(result, 0, first) if first else result


def _ids(
    index: IndexLike, role: str, size: int | None, before: Shape, after: Shape, bounds: Bounds
) -> tuple[Operand, int, Bounds]:
    """An integer array, how many rows it picks among, and the bounds to read it with."""
    if (array := lazy_or_none(index, role)) is None:
        if describe(index) is None:
            as_array(index, role)  # names a null
        around = [tuple(n or 0 for n in shape) for shape in (before, after)]
        rows = parse_rows(index, role, size, around[0], around[1], ON_HOST, *bounds)
        return on_host(rows.index.arrays[0], role), rows.size, rows.index.bounds
    if array.dtype.kind not in "iu":
        raise TypeError(f"{role} must be an array of integers, not of {array.dtype}")
    if size is None:
        raise TypeError("lazy segment_ids need num_segments")
    return array, size, bounds


def _matched(rank: int, *operands: Operand | None) -> list[Any]:
    """The operands, cut alike along any of their first axes whose length is unknown."""
    arrays = [array for array in operands if array is not None]
    for axis in range(rank):
        arrays = of_one_length(arrays, axis)
    return [None if array is None else arrays.pop(0) for array in operands]


def _positions(array: np.ndarray, size: int, bounds: Bounds) -> np.ndarray:
    return positions_in(array, 0, size, bounds).astype(INT64, copy=False)


def _both_kept(ids: np.ndarray, sources: np.ndarray) -> np.ndarray:
    return np.where(sources == DROPPED, DROPPED, ids)


def _agree(one: Shape, other: Shape) -> bool:
    pairs = zip(one, other, strict=False)
    return len(one) == len(other) and all(n == m or None in (n, m) for n, m in pairs)


def _against(weights: Operand, terms: Shape, ids: Shape) -> Operand:
    """With as many axes as the terms, whose first are those of the ids."""
    own, rank = shape_of(weights), len(ids)
    heads = all(n in (1, m) for n, m in zip(own[rank:], terms[rank:], strict=False))
    edges = tuple(m if n is None else n for n, m in zip(ids, terms, strict=False))
    if not (_agree(own[:rank], edges) and len(own) <= len(terms) and heads):
        raise ValueError(
            f"weights has shape {own}, but it needs the shape {edges} of the edges, and "
            f"after that only leading axes of a term, whose shape is {terms[rank:]}"
        )
    return weights[(..., *[None] * (len(terms) - len(own)))]


def bincount(x: ArrayLike, weights: ArrayLike = None, minlength: SupportsIndex = 0) -> da.Array:
    """``np.bincount``, lazily, with its dtypes and its bits.

    Parameters
    ----------
    x, weights : array_like
        Lazy or in memory.
    minlength : int
        A lazy `x` needs it, and the result then has just this length. A larger entry raises
        `IndexError` when it is computed.

    Returns
    -------
    dask.array.Array

    Examples
    --------
    >>> import dask.array as da
    >>> import indexkit.dask as dk
    >>> dk.bincount(da.from_array([2, 0, 2], 2), minlength=4).compute()
    array([1, 0, 2, 0])
    """
    refuse_lazy(minlength=minlength)
    ids = as_operand(x, "x", positions=True)
    terms = None if weights is None else as_operand(weights, "weights")
    if ids.shape == (0,) and (terms is None or terms.shape == (0,)):
        return as_lazy(eager.bincount(np.empty(0, int), None, minlength))
    size = operator.index(minlength)
    sample = None if terms is None else np.zeros((1,) * terms.ndim, terms.dtype)
    # This checks ranks, dtypes and the sign.
    eager.bincount(np.zeros((1,) * ids.ndim, ids.dtype), sample, min(size, 0))
    if isinstance(ids, np.ndarray):
        size = max(size, largest(host.describe(ids)) + 1)
    elif not size:
        raise TypeError("a lazy x needs minlength, as the length of the result")
    ids = mapped(_not_negative, ids, np.dtype(np.uint8) if ids.dtype == bool else ids.dtype)
    if terms is None:
        return Segments(as_lazy(ids), ids, size, as_bounds("raise", False)).counts
    return segment_reduce(converted(terms, np.dtype(np.float64)), ids, size)


def _not_negative(ids: np.ndarray) -> np.ndarray:
    if ids.dtype.kind == "i" and ids.min(initial=0) < 0:
        raise ValueError("x must have no negative elements")
    return ids.astype(np.uint8) if ids.dtype == bool else ids
