"""`segment_reduce`, its gradient, and its relatives."""

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from numpy.typing import DTypeLike

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._arrays.libraries import warn_if_dask
from .._frontend.segments import check_differentiable, parse_options
from .._lowering.bounds import Mode
from .._numerics.reductions import SegmentName
from .._ops.segment import calls
from .._ops.segment.bincount import count_bins
from .._ops.segment.coalesce import parse_sparse, sum_duplicates
from .._torch.tracking import goes_to_torch, is_watched, needs_grad, traceable, untraced, unwrapped
from .small import routes
from .typing import Array, takes_lists


@takes_lists
@traceable
def segment_reduce(
    values: Array | Sequence[Any],
    segment_ids: IndexLike = None,
    num_segments: SupportsIndex | None = None,
    op: SegmentName | tuple[SegmentName, ...] = "sum",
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
    q: ArrayLike = None,
    deterministic: bool = True,
    mode: Mode = "raise",
    wrap_negative_indices: bool = False,
) -> Array:
    """Reduce each group of values, as ``np.sum`` or ``np.mean`` would: a group-by.

    Each position of `segment_ids` is an *edge*, whose *term* goes to the *segment* that its id
    names. Floats are summed in double precision, and rounded once. The bits are the same at any
    thread count and on any device. Autograd follows `values` and `weights`.

    Parameters
    ----------
    values : array_like
        Numbers, dates or durations, of shape ``(rows, *features)`` if `axis` is 0.
    segment_ids : array_like or Selection, optional
        One integer or bool for each edge, in any order. With several axes (a label image), they
        match those of `values` from `axis` on, and edges are numbered in C order. A Selection is
        prepared for ``(num_segments,)`` or for the result's shape.
    num_segments : int, optional
        By default a Selection's size, ``len(offsets) - 1``, or the largest id + 1. In that last
        case a negative id never wraps: it raises, or with ``mode="drop"`` is dropped.
    op : str, ufunc or tuple of them
        "sum" (or "add"), "prod" (or "mul"), "mean", "average", "scaled_mean", "var", "std", "min",
        "max", "argmin", "argmax", "first", "last", "count", "any", "all", "logsumexp", "median" or
        "quantile". NaN propagates. The arg forms give the first edge that holds the extreme, or a
        NaN. A tuple gives a tuple of results, from one pass.
    offsets : array_like, optional
        In place of ids, as CSR's ``indptr``: segment ``s`` has the edges
        ``offsets[s]:offsets[s + 1]``. They must not decrease, nor reach beyond the edges.
    axis : int
        The axis of `values` that is gathered and reduced.
    gather : array_like or Selection, optional
        The row of `values` for each edge. By default edge ``e`` has row ``e``. A Selection is
        prepared for ``(rows,)`` or for the shape of `values`.
    weights : array_like, optional
        One number for each edge; an axis of length 1 is broadcast. Further axes match the first of
        the features, as ``(E, H)`` does ``(E, H, F)``. "average" weighs by them as ``np.average``
        does, "var" and "std" take them as frequencies, and "mean" and the quantiles refuse them. In
        any other op they scale the terms.
    fill_value : scalar or tuple, optional
        The result for an empty segment. By default the op's identity; -1 for the arg forms; and
        NaN for a mean, a variance, and "first" or "last" of floats. The result must hold it.
    out : array or tuple, optional
        Where to put the result. It must have the result's shape and dtype.
    acc_dtype : dtype, optional
        The dtype to compute in, which must hold the terms. Only a float sum or product can be
        given less than its default, which is double precision.
    skipna : bool
        Leave NaN and NaT out. A segment with no other term is empty, and the default `fill_value`
        is then NaN for each op with a float result but a sum or a product.
    ddof : float
        A variance is divided by the number of terms less this, and is NaN if none are left.
    q : float or sequence of floats
        For "quantile", from 0 to 1, as in ``np.quantile``. A sequence adds a first axis.
    deterministic : bool
        Whether the order of a sum is fixed. Otherwise any may be taken where it is faster.
    mode : {"raise", "wrap", "clip", "drop"}
        What becomes of an id or a `gather` entry that is out of range, as a negative one is.
        "drop" skips its edge, which suits -1 for a missing key.
    wrap_negative_indices : bool
        Whether a negative one counts from the end instead.

    Returns
    -------
    array or tuple
        Of `values`' kind and shape, but with `num_segments` entries along `axis`. Its dtype is
        that of ``weights * values``; but 64 bits for a sum or product of bools or integers, int64
        for a count and the arg forms, bool for "any" and "all", and float64 for a mean, variance,
        quantile or logsumexp of integers.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.segment_reduce(np.array([1.0, 5.0, 3.0]), [2, 0, 2], op="mean")
    array([ 5., nan,  2.])
    >>> ik.segment_reduce([4.0, 9.0, 7.0, 99.0], [0, 1, 0, -1], op=("max", "argmax"), mode="drop")
    (array([7., 9.]), array([2, 1]))
    >>> features = np.array([[1.0, 10.0], [2.0, 20.0]])
    >>> ik.segment_reduce(features, [0, 0, 1], 2, gather=[0, 1, 0], weights=[1.0, 0.5, 3.0])
    array([[ 2., 20.],
           [ 3., 30.]])
    """
    how, wrap = (op, acc_dtype, skipna, ddof, deterministic, q), wrap_negative_indices
    given = values, segment_ids, num_segments, offsets, axis, gather, weights, mode, wrap
    replay = routes[type(values)].segments
    if out is None and (found := replay.reduce(how, given, fill_value)) is not None:
        return found
    options, arguments = parse_options(*how), calls.Arguments(*given)
    warn_if_dask("segment_reduce", values, segment_ids, offsets, gather, weights)
    run: Callable[..., Any] = calls.reduce
    arrays: tuple[Any, ...] = values, weights, fill_value, segment_ids, offsets, gather, out
    if options.several:
        tuples = [some for some in (fill_value, out) if isinstance(some, (tuple, list))]
        arrays += tuple([a for some in tuples for a in some])
    if goes_to_torch(*arrays) and (any(row.slope for row in options.rows) or is_watched(*arrays)):
        from .._torch.segment.reduce import tracked_reduce

        run = tracked_reduce
    return run(options, arguments, fill_value, out)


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
    q: ArrayLike = None,
    mode: Mode = "raise",
    wrap_negative_indices: bool = False,
) -> tuple[Any, Any]:
    """The gradients of `segment_reduce` for its values and its weights.

    Ties in min, max and quantiles share equally, a product is right at zeros, and a dropped edge or
    a skipped NaN gets zero.

    Parameters
    ----------
    grad : array_like
        The gradient for the result, of its shape. That gives the number of segments.
    values, segment_ids, op, offsets, axis, gather, weights, skipna, ddof, q
        As they were given to `segment_reduce`. The op must be one that has a gradient.
    mode, wrap_negative_indices
        Likewise.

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
    options = parse_options(op, None, skipna, ddof, q=q)
    check_differentiable(options)
    edges = segment_ids, None, offsets, axis, gather, weights, mode, wrap_negative_indices
    arguments, replay = calls.Arguments(values, *edges), routes[type(values)].segments
    if found := replay.gradients(options, arguments, grad, (True, True)):
        return found
    run: Callable[..., Any] = calls.gradients
    if goes_to_torch(values, grad, weights, segment_ids, offsets, gather):
        from .._torch.segment.reduce import tracked_gradients

        run = tracked_gradients
    return run(options, arguments, grad)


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
    wrap_negative_indices: bool = False,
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
    edges = segment_ids, num_segments, offsets, axis, None, None, mode, wrap_negative_indices
    arguments = calls.Arguments(values, *edges)
    if (found := routes[type(values)].segments.softmax(arguments)) is not None:
        return found
    warn_if_dask("segment_softmax", values, segment_ids, offsets)
    run: Callable[..., Any] = calls.softmax
    if goes_to_torch(values, segment_ids, offsets):
        from .._torch.segment.softmax import tracked_softmax

        run = tracked_softmax
    return run(arguments)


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
    warn_if_dask("bincount", x, weights)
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
    the index. Half types are summed in float32, and bools and integers in 64 bits.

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
