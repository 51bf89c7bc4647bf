"""`segment_reduce`, its gradient, and `coalesce`."""

from typing import Any

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._lowering.bounds import Mode
from .._lowering.ops import SEGMENT_OPS, SegmentName, differentiable, named
from .._ops.segment.arguments import parse_edges, parse_sparse, parse_terms, row_count
from .._ops.segment.coalesce import sum_duplicates
from .._ops.segment.grad import segment_gradients
from .._ops.segment.reduce import reduce_segments
from .._ops.segment.terms import as_numbers
from .._torch.tracking import needs_grad, untraced
from .typing import takes_lists

_DIFFERENTIABLE = differentiable(SEGMENT_OPS)


@takes_lists
@untraced
def segment_reduce(
    values: ArrayLike,
    segment_ids: IndexLike,
    num_segments: int,
    op: SegmentName = "sum",
    *,
    gather: IndexLike = None,
    weights: ArrayLike = None,
    fill_value: ArrayLike = None,
    deterministic: bool = True,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> AnyArray:
    """Reduce ``weights[e] * values[gather[e]]`` into row ``segment_ids[e]``, for each edge ``e``.

    No edges × features array is made. Each segment takes its edges in order, so a sum has the
    bits of ``np.add.at`` at any thread count and on any device. Half types are computed in
    float32 and rounded once. Autograd follows `values` and `weights`.

    Parameters
    ----------
    values : array_like
        Numbers, of shape ``(rows, *features)``.
    segment_ids : array_like or Selection
        One integer for each edge, in any order. A Selection is prepared for ``(num_segments,)``
        or for the result's shape.
    num_segments : int
    op : {"sum", "prod", "mean", "min", "max", "argmin", "argmax", "logsumexp"}
        NaN propagates. The arg forms give the first edge that holds the extreme, or a NaN.
    gather : array_like or Selection, optional
        The row of `values` for each edge. By default edge ``e`` has row ``e``. A Selection is
        prepared for ``(rows,)`` or for the shape of `values`.
    weights : array_like, optional
        One number for each edge.
    fill_value : scalar, optional
        The result for an empty segment. By default the op's identity: 0 for a mean, and -1 for
        the arg forms.
    deterministic : bool
        Whether edges must be taken in order. Otherwise any order may be taken where it is faster.
    mode, wrap_negative_indices
        As in `getitem`, for both `segment_ids` and `gather`. An edge is skipped if either of its
        indices is dropped.

    Returns
    -------
    array
        Of shape ``(num_segments, *features)`` and of `values`' kind. Its dtype is that of
        ``weights * values``; but int64 for the arg forms, and float64 for a mean or logsumexp of
        integers.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.segment_reduce(np.array([1.0, 5.0, 3.0]), [2, 0, 2], 3, "mean")
    array([5., 0., 2.])
    >>> features = np.array([[1.0, 10.0], [2.0, 20.0]])
    >>> ik.segment_reduce(features, [0, 0, 1], 2, gather=[0, 1, 0], weights=[1.0, 0.5, 3.0])
    array([[ 2., 20.],
           [ 3., 30.]])
    """
    row = named(op, SEGMENT_OPS)
    terms = parse_terms(values, weights)
    size = row_count(num_segments, "num_segments")
    edges = parse_edges(terms, segment_ids, size, gather, mode, wrap_negative_indices)
    if row.gradient and needs_grad(values, weights, fill_value):
        from .._torch.segment.autograd import tracked_reduce

        return tracked_reduce(values, weights, edges, row, fill_value, not deterministic)
    return reduce_segments(terms, edges, row, fill_value, not deterministic).owner


@untraced
def segment_reduce_grad(
    grad: AnyArray,
    values: ArrayLike,
    segment_ids: IndexLike,
    op: SegmentName = "sum",
    *,
    gather: IndexLike = None,
    weights: ArrayLike = None,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> tuple[Any, Any]:
    """The gradients of `segment_reduce` for its values and its weights.

    Ties in min and max share equally, a product is right at zeros, and a dropped edge gets zero.
    No edges × features temporary is made.

    Parameters
    ----------
    grad : array_like
        The gradient for the result, of shape ``(num_segments, *features)``.
    values, segment_ids, op, gather, weights, mode, wrap_negative_indices
        As they were given to `segment_reduce`. The arg forms have no gradient.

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
    row = named(op, _DIFFERENTIABLE)
    terms = parse_terms(values, weights)
    incoming = as_numbers(grad, "grad")
    if not incoming.shape or incoming.shape[1:] != terms.features:
        raise ValueError(
            f"grad has shape {incoming.shape}, but it needs one row of shape {terms.features} "
            "for each segment"
        )
    size = incoming.shape[0]
    edges = parse_edges(terms, segment_ids, size, gather, mode, wrap_negative_indices)
    if needs_grad(grad, values, weights):
        from .._torch.segment.autograd import tracked_gradients

        return tracked_gradients(grad, values, weights, edges, row)
    grad_values, grad_weights = segment_gradients(incoming, terms, edges, row)
    return grad_values and grad_values.owner, grad_weights and grad_weights.owner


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
    rows, entries = parse_sparse(index, values, size, mode, wrap_negative_indices)
    if needs_grad(values):
        from .._torch.segment.autograd import Coalesce

        return Coalesce.apply(values, rows)
    distinct, sums, _ = sum_duplicates(rows, entries)
    return distinct.owner, sums.owner
