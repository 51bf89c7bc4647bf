"""`segment_reduce`, its gradient, and its relatives."""

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, cast

from numpy.typing import DTypeLike

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._arrays.libraries import warn_if_dask
from .._lowering.bounds import Mode
from .._lowering.ops import SEGMENT_OPS, SegmentName, differentiable, named
from .._ops.segment import calls
from .._ops.segment.arguments import parse_sparse
from .._ops.segment.bincount import count_bins
from .._ops.segment.coalesce import sum_duplicates
from .._ops.small import segments as small
from .._torch.tracking import goes_to_torch, is_watched, needs_grad, traceable, untraced, unwrapped
from .small import DEFAULT_ZERO
from .typing import Array, takes_lists

_DIFFERENTIABLE = differentiable(SEGMENT_OPS)


@takes_lists
@traceable
def segment_reduce(
    values: Array | Sequence[Any],
    segment_ids: IndexLike = None,
    num_segments: SupportsIndex | None = None,
    op: SegmentName = "sum",
    *,
    offsets: IndexLike = None,
    axis: SupportsIndex = 0,
    gather: IndexLike = None,
    weights: ArrayLike = None,
    fill_value: ArrayLike = None,
    out: AnyArray = None,
    acc_dtype: DTypeLike | None = None,
    skipna: bool = False,
    ddof: float = 0,
    deterministic: bool = True,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> Array:
    """Reduce ``weights[e] * values[gather[e]]`` into row ``segment_ids[e]``, for each edge ``e``.

    That product is the edge's *term*. Each segment takes its terms in order, so a sum has the
    bits of ``np.add.at`` at any thread count and on any device. Half types are computed in
    float32, and means in float64; both are rounded once. Autograd follows `values` and `weights`.

    Parameters
    ----------
    values : array_like
        Numbers, of shape ``(rows, *features)`` if `axis` is 0.
    segment_ids : array_like or Selection, optional
        One integer for each edge, in any order. With several axes (a label image), they match
        those of `values` from `axis` on, and edges are numbered in C order. A Selection is
        prepared for ``(num_segments,)`` or for the result's shape.
    num_segments : int, optional
        By default a Selection's size, ``len(offsets) - 1``, or the largest id + 1. In that last
        case a negative id never wraps: it raises, or with ``mode="drop"`` is dropped.
    op : str or ufunc
        "sum" (or "add"), "prod" (or "mul"), "mean", "var", "std", "min", "max", "argmin",
        "argmax", "first", "last", "count", "any", "all" or "logsumexp". NaN propagates. The arg
        forms give the first edge that holds the extreme, or a NaN.
    offsets : array_like, optional
        In place of ids, as CSR's ``indptr``: segment ``s`` has the edges
        ``offsets[s]:offsets[s + 1]``. They must not decrease, nor reach beyond the edges.
    axis : int
        The axis of `values` that is gathered and reduced.
    gather : array_like or Selection, optional
        The row of `values` for each edge. By default edge ``e`` has row ``e``. A Selection is
        prepared for ``(rows,)`` or for the shape of `values`.
    weights : array_like, optional
        One number for each edge. Further axes match the first of the features, as ``(E, H)``
        does ``(E, H, F)``. Weights scale the terms, so a mean is not ``np.average``, and a
        variance refuses them.
    fill_value : scalar, optional
        The result for an empty segment. By default the op's identity; 0 for a mean, "first" and
        "last"; NaN for a variance; and -1 for the arg forms.
    out : array, optional
        Where to put the result. It must have the result's shape and dtype.
    acc_dtype : dtype, optional
        A wider dtype to compute in. The result is rounded back once.
    skipna : bool
        Leave NaN terms out. A segment with no other term is empty, and the default `fill_value`
        is then NaN for each op with a float result but a sum or a product.
    ddof : float
        A variance is divided by the number of terms less this, and is NaN if none are left.
    deterministic : bool
        Whether edges must be taken in order. Otherwise any order may be taken where it is faster.
    mode, wrap_negative_indices
        As in `getitem`, for both `segment_ids` and `gather`. An edge is skipped if either of its
        indices is dropped.

    Returns
    -------
    array
        Of `values`' kind and shape, but with `num_segments` entries along `axis`. Its dtype is
        that of ``weights * values``; but int64 for a count and the arg forms, bool for "any" and
        "all", and float64 for a mean, variance or logsumexp of integers.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.segment_reduce(np.array([1.0, 5.0, 3.0]), [2, 0, 2], op="mean")
    array([5., 0., 2.])
    >>> ik.segment_reduce([[1.0, np.nan, 3.0]], offsets=[0, 2, 3], op="max", axis=1, skipna=True)
    array([[1., 3.]])
    >>> features = np.array([[1.0, 10.0], [2.0, 20.0]])
    >>> ik.segment_reduce(features, [0, 0, 1], 2, gather=[0, 1, 0], weights=[1.0, 0.5, 3.0])
    array([[ 2., 20.],
           [ 3., 30.]])
    """
    row, wrap = named(op, SEGMENT_OPS), wrap_negative_indices
    if axis is ddof is DEFAULT_ZERO and fill_value is out is acc_dtype is None and skipna is False:
        edges = segment_ids, num_segments, row, offsets, gather, weights, mode, wrap
        if (result := small.reduce(values, *edges)) is not None:
            return cast(Array, result)
    warn_if_dask("segment_reduce", values, segment_ids, offsets, gather, weights, stacklevel=4)
    run: Callable[..., Any] = calls.reduce
    arrays = values, weights, fill_value, segment_ids, offsets, gather, out
    if goes_to_torch(*arrays) and (row.gradient or is_watched(*arrays)):
        from .._torch.segment.reduce import tracked_reduce

        run = tracked_reduce
    return run(
        values,
        segment_ids,
        num_segments,
        row,
        offsets=offsets,
        axis=axis,
        gather=gather,
        weights=weights,
        fill_value=fill_value,
        out=out,
        acc_dtype=acc_dtype,
        skipna=skipna,
        ddof=ddof,
        deterministic=deterministic,
        mode=mode,
        wrap=wrap,
    )


@traceable
def segment_reduce_grad(
    grad: AnyArray,
    values: ArrayLike,
    segment_ids: IndexLike = None,
    op: SegmentName = "sum",
    *,
    offsets: IndexLike = None,
    axis: SupportsIndex = 0,
    gather: IndexLike = None,
    weights: ArrayLike = None,
    skipna: bool = False,
    ddof: float = 0,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> tuple[Any, Any]:
    """The gradients of `segment_reduce` for its values and its weights.

    Ties in min and max share equally, a product is right at zeros, and a dropped edge or a
    skipped NaN gets zero.

    Parameters
    ----------
    grad : array_like
        The gradient for the result, of its shape. That gives the number of segments.
    values, segment_ids, op, offsets, axis, gather, weights, skipna, ddof
        As they were given to `segment_reduce`. The op must have a float result.
    mode, wrap_negative_indices
        Likewise. If `num_segments` was inferred and negative ids were dropped, pass
        ``wrap_negative_indices=False``.

    Returns
    -------
    grad_values : array
        Of `values`' shape and kind, and of its dtype unless that holds integers.
    grad_weights : array or None
        Likewise for `weights`, if there are any.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.segment_reduce_grad([1.0], np.array([7.0, 2.0, 7.0]), [0, 0, 0], "max")
    (array([0.5, 0. , 0.5]), None)
    >>> ik.segment_reduce_grad([1.0], np.array([3.0]), [0, 0], gather=[0, 0], weights=[2.0, 4.0])
    (array([6.]), array([3., 3.]))
    """
    row, wrap = named(op, _DIFFERENTIABLE), wrap_negative_indices
    run: Callable[..., Any] = calls.gradients
    if goes_to_torch(values, grad, weights, segment_ids, offsets, gather):
        from .._torch.segment.reduce import tracked_gradients

        run = tracked_gradients
    return run(
        grad,
        values,
        segment_ids,
        row,
        offsets=offsets,
        axis=axis,
        gather=gather,
        weights=weights,
        skipna=skipna,
        ddof=ddof,
        mode=mode,
        wrap=wrap,
    )


@takes_lists
@traceable
def segment_softmax(
    values: Array | Sequence[Any],
    segment_ids: IndexLike = None,
    num_segments: SupportsIndex | None = None,
    *,
    offsets: IndexLike = None,
    axis: SupportsIndex = 0,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> Array:
    """The softmax of each segment's values, in their own places. It never overflows.

    A dropped edge gets 0, and so does a segment of only ``-inf``. Autograd follows `values`.

    Parameters
    ----------
    values : array_like
        Real numbers, with one row for each edge.
    segment_ids, num_segments, offsets, axis, mode, wrap_negative_indices
        As in `segment_reduce`.

    Returns
    -------
    array
        Of `values`' shape, kind and dtype, but float64 for integers.

    Examples
    --------
    >>> import indexkit as ik
    >>> ik.segment_softmax([1000.0, 3.0, 1000.0], [0, 1, 0])
    array([0.5, 1. , 0.5])
    """
    warn_if_dask("segment_softmax", values, segment_ids, offsets, stacklevel=4)
    run: Callable[..., Any] = calls.softmax
    if goes_to_torch(values, segment_ids, offsets):
        from .._torch.segment.softmax import tracked_softmax

        run = tracked_softmax
    wrap = wrap_negative_indices
    return run(values, segment_ids, num_segments, offsets=offsets, axis=axis, mode=mode, wrap=wrap)


@takes_lists
@traceable
def bincount(
    x: Array | Sequence[Any], weights: ArrayLike = None, minlength: SupportsIndex = 0
) -> Array:
    """``np.bincount``, with its dtypes, its bits and its errors. Autograd follows `weights`.

    Parameters
    ----------
    x : array_like
        Integers along one axis. A negative one raises `ValueError`.
    weights : array_like, optional
        A real number for each, to be summed in place of a count.
    minlength : int
        The least length of the result.

    Returns
    -------
    array
        Of `x`'s kind: int64 counts, or float64 sums, for each integer up to the largest.

    Examples
    --------
    >>> import indexkit as ik
    >>> ik.bincount([2, 0, 2], minlength=4)
    array([1, 0, 2, 0])
    """
    warn_if_dask("bincount", x, weights, stacklevel=4)
    if goes_to_torch(x, weights):
        from .._torch.segment.bincount import tracked_bincount

        return tracked_bincount(x, weights, minlength)
    return count_bins(x, weights, minlength)


@untraced
def coalesce(
    index: IndexLike,
    values: ArrayLike,
    size: int,
    *,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> tuple[Any, Any]:
    """Sum the values that share a row: the gradient of ``table[index]``, in sparse form.

    Time and memory follow the number of entries, not `size`. Each sum is taken in the C order of
    the index, and half types are summed in float32.

    Parameters
    ----------
    index : array_like or Selection
        Integers, of any shape. A Selection is prepared for ``(size,)`` or for the table's shape.
    values : array_like
        Numbers, of shape ``(*index.shape, *features)``.
    size : int
        The number of rows in the table.
    mode, wrap_negative_indices
        As in `getitem`. A dropped entry is skipped.

    Returns
    -------
    rows : array
        The distinct rows, ascending, as int64.
    sums : array
        Of shape ``(len(rows), *features)``. Both are of `values`' kind.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.coalesce([10**12, 4, 10**12], np.array([1.0, 2.0, 4.0]), 2**40)
    (array([            4, 1000000000000]), array([2., 5.]))
    """
    rows, entries = parse_sparse(unwrapped(index), values, size, mode, wrap_negative_indices)
    if needs_grad(values):
        from .._torch.segment.coalesce import Coalesce

        return Coalesce.apply(values, rows)
    distinct, sums, _ = sum_duplicates(rows, entries)
    return distinct.owner, sums.owner
