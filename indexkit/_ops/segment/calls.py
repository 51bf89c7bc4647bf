"""The segment calls on users' own arrays: describe them, run the steps, hand back arrays."""

from typing import SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ..._arrays.buffer import AnyArray, ArrayLike, Buffer, IndexLike, Ints
from ..._arrays.dtypes import as_dtype, name_of
from ..._arrays.libraries import describe_array
from ..._lowering.ops import SegmentOp, State
from ..._lowering.values import assigned_value
from ..move import write
from ..target import Target
from .arguments import Call, parse_axis, parse_call, parse_ddof
from .edges import Rows, Runs
from .grad import segment_gradients
from .reduce import reduce_segments
from .softmax import softmax_dtype, write_softmax
from .terms import Recipe, as_numbers, new_like
from .views import axis_first, reshaped


def reduce(
    values: ArrayLike,
    segment_ids: IndexLike,
    num_segments: SupportsIndex | None,
    op: SegmentOp,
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
    mode: str = "raise",
    wrap: bool = True,
) -> AnyArray:
    call = parse_call(values, segment_ids, num_segments, offsets, axis, gather, weights, mode, wrap)
    terms, edges = call.terms, call.edges
    recipe = _recipe(call, op, acc_dtype, skipna, ddof, not deterministic)
    term_dtype = terms.dtype(op)
    dtype = op.result_dtype(term_dtype)
    result = destination = None if out is None else _destination(out, call, dtype)
    if result is None or not _is_private(result, call):
        result = new_like(terms.values, call.result_shape, dtype)
    default = op.empty(term_dtype, bool(skipna))
    empty = assigned_value(default if fill_value is None else fill_value, result.dtype)
    if empty.shape:
        raise ValueError(f"fill_value must be a scalar, got shape {empty.shape}")

    try:
        if result is destination:
            edges.check(terms.values)
        reduce_segments(terms, edges, recipe, axis_first(result, call.axis), empty)
    except IndexError as error:
        _explain(error, num_segments, offsets)
        raise
    if destination is None:
        return result.owner
    if destination is not result:
        write(Target(destination), result)
    destination.library.mark_written(out, destination)
    return out


def gradients(
    grad: ArrayLike,
    values: ArrayLike,
    segment_ids: IndexLike,
    op: SegmentOp,
    *,
    offsets: IndexLike = None,
    axis: SupportsIndex = 0,
    gather: IndexLike = None,
    weights: ArrayLike = None,
    skipna: bool = False,
    ddof: float = 0,
    mode: str = "raise",
    wrap: bool = True,
    for_values: bool = True,
    for_weights: bool = True,
) -> tuple[AnyArray | None, AnyArray | None]:
    """The gradients for the values and for the weights, each only if it is asked for."""
    incoming = as_numbers(grad, "grad")
    axis = parse_axis(axis, as_numbers(values, "values"))
    size = incoming.shape[axis] if axis < len(incoming.shape) and offsets is None else None
    call = parse_call(values, segment_ids, size, offsets, axis, gather, weights, mode, wrap)
    if incoming.shape != call.result_shape:
        raise ValueError(
            f"grad has shape {incoming.shape}, but the result has shape {call.result_shape}"
        )
    recipe = _recipe(call, op, None, skipna, ddof)
    of_values, of_weights = segment_gradients(
        axis_first(incoming, axis), call.terms, call.edges, recipe, for_values, for_weights
    )
    return (
        of_values and as_given(of_values, call.values_shape, axis),
        of_weights and as_given(of_weights, call.weights_shape, 0),
    )


def softmax(
    values: ArrayLike,
    segment_ids: IndexLike,
    num_segments: SupportsIndex | None,
    *,
    offsets: IndexLike = None,
    axis: SupportsIndex = 0,
    mode: str = "raise",
    wrap: bool = True,
) -> AnyArray:
    call = parse_call(values, segment_ids, num_segments, offsets, axis, mode=mode, wrap=wrap)
    given = call.terms.values
    result = new_like(given, call.values_shape, softmax_dtype(given.dtype))
    try:
        write_softmax(given, call.edges, _edges_first(result, given.shape, call.axis))
    except IndexError as error:
        _explain(error, num_segments, offsets)
        raise
    return result.owner


def _explain(error: IndexError, num_segments: SupportsIndex | None, offsets: IndexLike) -> None:
    """That -1 is out of bounds would otherwise look like a mistake."""
    if num_segments is offsets is None and str(error).startswith("index -"):
        error.add_note('Without num_segments a negative id never wraps; mode="drop" skips it.')


def _recipe(
    call: Call,
    op: SegmentOp,
    acc_dtype: DTypeLike | None,
    skipna: bool,
    ddof: float,
    unordered: bool = False,
) -> Recipe:
    if call.terms.weights and op.state is State.MOMENTS:
        raise ValueError(
            f"{op.name!r} takes no weights: they would scale the terms, not weigh them"
        )
    compute = call.terms.compute(op, None if acc_dtype is None else as_dtype(acc_dtype))
    may_be_nan = any(array.dtype.kind not in "biu" for array in call.terms if array)
    return Recipe(op, compute, bool(skipna) and may_be_nan, parse_ddof(ddof), unordered)


def as_given(array: Buffer, shape: Ints, axis: int) -> AnyArray:
    """A new array that has the edges' axis first, in the shape of the argument it belongs to."""
    if not axis and array.shape == shape:
        return array.owner
    result = array.empty(shape)
    write(Target(_edges_first(result, array.shape, axis)), array)
    return result.owner


def _edges_first(contiguous: Buffer, shape: Ints, axis: int) -> Buffer:
    """A view of this shape, whose first axis is the edges' axes from `axis` on."""
    return axis_first(
        reshaped(contiguous, (*shape[1 : axis + 1], shape[0], *shape[axis + 1 :])), axis
    )


def _destination(out: AnyArray, call: Call, dtype: np.dtype) -> Buffer:
    buffer, device = describe_array(out, "out"), call.terms.values.device
    buffer.library.check_writable(buffer.owner)
    if buffer.device != device:
        raise ValueError(f"the array is on {device}, but out is on {buffer.device}")
    if buffer.shape != call.result_shape:
        raise ValueError(
            f"out has shape {buffer.shape}, but the result has shape {call.result_shape}"
        )
    if name_of(buffer.dtype) != name_of(dtype):
        raise TypeError(
            f"out has dtype {name_of(buffer.dtype)}, but the result has {name_of(dtype)}"
        )
    return buffer


def _is_private(out: Buffer, call: Call) -> bool:
    """Whether kernels may write straight into it."""
    whole, (segments, gather) = Target(out), call.edges
    if whole.region.repeats or whole.region.interleaves or not out.dtype.isnative:
        return False
    arrays = [rows.index.arrays[0] for rows in (segments, gather) if isinstance(rows, Rows)]
    if isinstance(segments, Runs):
        arrays.append(segments.buffer)
    return not any(whole.touches(array) for array in (*arrays, *call.terms) if array)
