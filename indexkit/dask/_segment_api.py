"""`segment_reduce` and `bincount`: their arguments, as terms and ids."""

import operator
from typing import Any, SupportsIndex

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from .._api import segment as eager
from .._arrays import numpy as host
from .._arrays.buffer import ArrayLike, Buffer, IndexLike
from .._frontend.segments import (
    DOUBLE,
    INT64,
    Call,
    Options,
    Outline,
    check_call,
    one_for_each,
    parse_options,
)
from .._lowering.bounds import Mode, as_bounds
from .._lowering.problem import Bounds
from .._numerics.folds import rule_of
from .._numerics.reductions import SegmentName
from .._ops.segment.arguments import Arguments, index_array, largest, parse_rows, role_of
from .._ops.segment.calls import explain
from .._ops.segment.reduce import parse_fill, passes
from .._ops.target import position_dtype
from ._api import accumulate, getitem
from ._chunks import check_size, configured_elements
from ._graph import mapped
from ._grid import DROPPED, positions_in
from ._lengths import of_one_length
from ._offsets import ids_of_runs
from ._operands import (
    ON_HOST,
    Operand,
    aligned,
    as_lazy,
    as_operand,
    compact,
    converted,
    known_shape_of,
    lazy_or_none,
    on_host,
    refuse_lazy,
    shape_of,
)
from ._segments import Operands, ranked, reduced
from ._states import Job


def segment_reduce(
    values: ArrayLike,
    segment_ids: IndexLike = None,
    num_segments: SupportsIndex | None = None,
    op: SegmentName | tuple[SegmentName, ...] = "sum",
    *,
    offsets: IndexLike = None,
    axis: SupportsIndex = 0,
    gather: IndexLike = None,
    weights: ArrayLike = None,
    fill_value: ArrayLike = None,
    acc_dtype: DTypeLike | None = None,
    skipna: bool = False,
    ddof: float = 0,
    q: ArrayLike = None,
    deterministic: bool = True,
    mode: Mode = "raise",
    wrap_negative_indices: bool = False,
) -> Any:
    """Reduce ``weights[e] * values[gather[e]]`` into row ``segment_ids[e]``, lazily.

    Parameters
    ----------
    values, segment_ids, offsets, gather, weights : array_like
        As in `indexkit.segment_reduce`. Each may be lazy or in memory.
    num_segments : int, optional
        Lazy ids need it.
    op, axis, fill_value, acc_dtype, skipna, ddof, q, mode, wrap_negative_indices
        As in `indexkit.segment_reduce`.
    deterministic : bool
        It changes nothing: the chunks fix the order of a sum, on any scheduler.

    Returns
    -------
    dask.array.Array or tuple
        With the chunks of `values` off the axis, but a median or a quantile rechunks as Dask's own
        does. Compute those of a tuple together, by `dask.compute`, for one pass over the data.

    Examples
    --------
    >>> import dask.array as da
    >>> import indexkit.dask as dk
    >>> dk.segment_reduce(da.from_array([1.0, 5.0, 3.0], 2), [2, 0, 2], 3, "mean").compute()
    array([ 5., nan,  2.])
    """
    refuse_lazy(num_segments=num_segments, axis=axis, skipna=skipna, ddof=ddof)
    refuse_lazy(fill_value=fill_value, q=q)
    options = parse_options(op, acc_dtype, skipna, ddof, q=q)
    edges = segment_ids, num_segments, offsets, axis, gather, weights, mode, wrap_negative_indices
    call, operands = _parsed(options, Arguments(values, *edges))
    (source, uses, dtypes, defaults), (terms, _, factors, *_) = call.recipe, operands
    fills = zip(one_for_each(fill_value, options, "fill_value"), dtypes, defaults, strict=True)
    empties = [own if given is None else parse_fill(given, dtype) for given, dtype, own in fills]
    settings = options.acc, options.skipna, terms.dtype, None if factors is None else factors.dtype
    results: dict[int, da.Array] = {}
    for k, use in enumerate(uses):
        if use.row.between:
            results[k] = ranked(options, use.row, operands, empties[k], dtypes[k])
        elif not rule_of(source, use)[0].merge:
            raise NotImplementedError(f"Dask must merge states, but {use.row.name!r} has no merge")
    for members, fold, has_fills, _ in passes(source, uses, tuple([e.tobytes() for e in empties])):
        names, own = tuple([options.rows[k].name for k in members]), operands
        if not (fold.inputs or gather is not None or None in shape_of(terms)):
            own = own._replace(values=da.empty_like(terms))  # so that none is loaded
        extras = *options.parameters(fold), *[empties[k] for k in members if has_fills]
        results |= zip(members, reduced(Job(names, *settings, has_fills), own, extras), strict=True)
    firsts = [len(options.leading(row)) for row in options.rows]
    found = [da.moveaxis(results[k], first, first + call.axis) for k, first in enumerate(firsts)]
    return tuple(found) if options.several else found[0]


def _parsed(options: Options, arguments: Arguments) -> tuple[Call, Operands]:
    values, segment_ids, num_segments, offsets, axis, gather, weights, mode, wrap = arguments
    given, bounds = as_operand(values, role_of(values, options)), as_bounds(mode, wrap)
    keys, picks = _index(segment_ids, "segment_ids"), _index(gather, "gather")
    runs = None if offsets is None else as_operand(offsets, "offsets")
    factors = None if weights is None else as_operand(weights, "weights")
    arrays = given, keys, runs, picks, factors
    seen: list[Any] = [None if a is None else Outline(shape_of(a), a.dtype) for a in arrays]
    call = check_call(options, seen[0], seen[1], num_segments, seen[2], axis, seen[3], seen[4])
    terms, first, rank, size = as_lazy(given), call.axis, len(call.edges), call.size
    # Tasks explain a bad id by these, which hold no array.
    outline = Arguments(seen[0], seen[1], num_segments, seen[2], axis, seen[3], seen[4], *bounds)
    if picks is not None or None in call.features:
        known_shape_of(terms, "values")
    sources = None
    if picks is not None:
        sources, _, own = _rows(gather, picks, terms.shape[first], call, outline)
        index, zero = (*[slice(None)] * first, sources), np.zeros((), terms.dtype)
        terms = getitem(terms, index, fill_value=zero, mode="drop", wrap_negative_indices=False)
        sources = sources if own.mode == "drop" else None
    if runs is not None:
        known_shape_of(terms, "values" if gather is None else "gather")
        keys, runs = ids_of_runs(runs, terms.chunks[first])
        outline = outline._replace(mode="drop", wrap=False)
    assert keys is not None
    ids, size, _ = _rows(segment_ids, keys, size, call, outline)

    terms = da.moveaxis(terms, range(first, first + rank), range(rank))
    if factors is not None:
        factors = compact(factors)[(..., *[None] * (terms.ndim - factors.ndim))]
    for k in range(rank):
        whole = None if factors is None or factors.shape[k] == 1 else factors
        ids, terms, sources, whole = of_one_length([ids, terms, sources, whole], k)
        factors = factors if whole is None else whole
    if sources is not None:
        # Dask's `where` makes a broken graph of an axis with one element and several chunks.
        ids, sources = [aligned(a, a.chunks) if type(a) is da.Array else a for a in (ids, sources)]
        ids = np.where(sources == DROPPED, DROPPED, ids)
    return call, Operands(terms, ids, factors, size, runs, picks is not None or factors is not None)


def _index(index: IndexLike, role: str) -> da.Array | Buffer | None:
    lazy = lazy_or_none(index, role)
    return lazy if lazy is not None or index is None else index_array(index, role)


def _rows(
    index: IndexLike, array: da.Array | Buffer, size: int | None, call: Call, outline: Arguments
) -> tuple[Operand, int, Bounds]:
    """Checked positions, how many rows they pick among, and the bounds that were applied."""
    bounds = as_bounds(outline.mode, outline.wrap)
    if isinstance(array, da.Array):
        if size is None:
            raise TypeError("lazy segment_ids need num_segments")
        return mapped(_positions, array, position_dtype(size), size, bounds, outline), size, bounds
    on_host(array, "an index")
    around: Any = call.features[: call.axis], call.features[call.axis :]
    own, size = parse_rows(index, array, size, around[0], around[1], ON_HOST, bounds)
    positions = _positions(compact(on_host(own.arrays[0], "an index")), size, own.bounds, outline)
    return np.broadcast_to(positions, array.shape), size, own.bounds


def _positions(array: np.ndarray, size: int, bounds: Bounds, outline: Arguments) -> np.ndarray:
    try:
        return positions_in(array.astype("u1") if array.dtype == bool else array, 0, size, bounds)
    except IndexError as error:
        explain(error, outline)
        raise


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
    check_size(size, step := configured_elements(8), "segments or bins")
    zeros = da.zeros(size, dtype=INT64 if terms is None else DOUBLE, chunks=step)
    ids = mapped(_bins, ids, position_dtype(size), size)
    if terms is None:
        return accumulate(zeros, ids, 1)
    if None not in (lengths := shape_of(ids) + shape_of(terms)) and len(set(lengths)) > 1:
        raise ValueError(f"weights has shape {terms.shape}, but x has shape {ids.shape}")
    ids, terms = of_one_length([ids, converted(terms, DOUBLE)], 0)
    return accumulate(zeros, ids, terms)


def _bins(ids: np.ndarray, size: int) -> np.ndarray:
    if ids.min(initial=0) < 0:
        raise ValueError("x must have no negative elements")
    if ids.size and (most := int(ids.max())) >= size:
        raise IndexError(f"index {most} is out of bounds: minlength, {size}, bounds a lazy x")
    return ids.astype(position_dtype(size), copy=False)
