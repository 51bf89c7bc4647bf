"""From the arguments of a segment call to buffers, and the checks that have to read them."""

from collections.abc import Callable
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import HOST, ArrayLike, Buffer, IndexLike, Ints
from ..._arrays.dtypes import widened
from ..._arrays.libraries import describe_operand
from ..._arrays.plain import SUMMED
from ..._frontend.segments import (
    INT64,
    SEVERAL_KEYS,
    Call,
    Options,
    check_call,
    check_size,
    row_count,
)
from ..._frontend.subscripts import WHOLE_AXIS, Indices
from ..._lowering.bounds import TRUSTED, as_bounds
from ..._lowering.ops import MAX, UPDATES, Op
from ..._lowering.problem import Bounds
from ..._lowering.values import expanded
from ..._numerics.reductions import SUM
from ..._numerics.rules import Weights
from ..index import Selection, index_of
from ..move import copy_of, fill
from ..small.memory import window_on
from ..target import Target, on_device_of
from ..update import update
from .edges import Edges, Rows, Runs, Segments, flattened
from .views import axis_first, merge_axes, stretched
from .walk import walk


class Parsed(NamedTuple):
    """Checked arguments. Each array has one axis of rows or edges, which comes first."""

    call: Call
    edges: Edges
    # The values, and any weights.
    factors: tuple[Buffer, ...]
    # The same two, as they were given.
    given: tuple[Buffer, ...]
    # A replay is recorded by putting another function here.
    walk: Callable[..., None] = walk

    @property
    def result_shape(self) -> Ints:
        return self.call.result_shape(self.edges.own.size)


class Arguments(NamedTuple):
    """Those of a segment call that say what its edges and its terms are, as they were given."""

    values: ArrayLike
    segment_ids: IndexLike
    num_segments: Any
    offsets: IndexLike
    axis: SupportsIndex
    gather: IndexLike
    weights: ArrayLike
    mode: str
    wrap: bool


def parse_call(options: Options, arguments: Arguments) -> Parsed:
    """Check everything but the bounds of the ids and of `gather`."""
    values, segment_ids, num_segments, offsets, axis, gather, weights, mode, wrap = arguments
    terms, bounds = describe_operand(values, role_of(values, options)), as_bounds(mode, wrap)
    ids = None if segment_ids is None else index_array(segment_ids, "segment_ids")
    sources = None if gather is None else index_array(gather, "gather")
    runs = None if offsets is None else describe_operand(offsets, "offsets")
    factors = None if weights is None else describe_operand(weights, "weights")
    if has_signed_sums(terms):
        options = options._replace(signed_sums=True)
    call = check_call(options, terms, ids, num_segments, runs, axis, sources, factors)

    before, after = terms.shape[: call.axis], terms.shape[call.stop :]
    rows = None
    if sources:
        size = terms.shape[call.axis]
        rows = flattened(parse_rows(gather, sources, size, before, after, terms, bounds), terms)
    segments: Segments
    if ids:
        segments = parse_rows(segment_ids, ids, call.size, before, after, terms, bounds)
        segments = flattened(segments, terms)
        if call.size is None:
            check_size(segments.size, call.features)
    else:
        assert runs
        segments = Runs(checked_offsets(runs, call.edges[0], terms), call.edges[0], terms)

    numbers = terms
    if call.recipe.source.dated:
        numbers = terms.view(INT64.newbyteorder(terms.dtype.byteorder))
    numbers = axis_first(merge_axes(numbers, call.axis, call.stop), call.axis)
    if not factors:
        return Parsed(call, Edges(segments, rows), (numbers,), (terms,))
    each = on_device_of(terms, factors, "weights")
    if any(row.weights is Weights.COUNT for row in options.rows):
        check_frequencies(each)
    rank = len(call.edges)
    each = merge_axes(expanded(each, call.edges + each.shape[rank:]), 0, rank)
    return Parsed(call, Edges(segments, rows), (numbers, each), (terms, factors))


def role_of(values: ArrayLike, options: Options) -> str:
    """A dataframe's column may have nulls, and then its sum must fit a float's digits too."""
    if SUM not in options.rows:
        return "values"
    is_column = hasattr(values, "to_numpy") or hasattr(values, "isna") or hasattr(values, "columns")
    return SUMMED if is_column else "values"


def has_signed_sums(values: Buffer) -> bool:
    """Whether they are unsigned, and their library's own `sum` gives int64 all the same."""
    return values.dtype.kind in "bu" and getattr(values.library, "SIGNED_SUMS", False)


def index_array(index: IndexLike, role: str) -> Buffer:
    """The array of some ids or of a `gather`, or that of their Selection."""
    if type(index) is np.ndarray:
        return host.describe(index)
    if type(index) is Selection:
        subscripts = [s for s in index._index.subscripts if s is not ... and s != WHOLE_AXIS]
        if len(subscripts) != 1 or type(subscripts[0]) is not Indices or not index._index.arrays:
            raise TypeError(f"{role} must be an array of integers, or a Selection of one")
        return index._index.arrays[0]
    first = index[0] if type(index) is tuple and index and role != "index" else None
    if type(first) is list or getattr(first, "shape", ()) != ():
        raise ValueError(f"{role} is a tuple of {len(index)} keys. {SEVERAL_KEYS}")
    array = describe_operand(index, role)
    if hasattr(index, "dtype") or array.dtype.kind in "iu":
        return array
    if 0 in array.shape:  # NumPy takes an empty list for floats
        return host.describe(np.empty(array.shape, INT64))
    if array.dtype.kind in "Of":
        entries = np.array(index, object).ravel()
        if all(type(entry) is int for entry in entries):
            raise IndexError(f"index {max(entries, key=abs)} is out of bounds for any axis")
    return array


def parse_rows(
    index: IndexLike,
    array: Buffer,
    size: int | None,
    before: Ints,
    after: Ints,
    like: Buffer,
    bounds: Bounds,
) -> Rows:
    """`array` is the index's own. A Selection is for `(size,)`, or `(*before, size, *after)`."""
    if type(index) is Selection:
        if index._device not in (None, like.device):
            raise ValueError(
                f"this Selection is on {index._device}, but the array is on {like.device}"
            )
        size, own = selection_size(index, size, before, after, bounds), index._index
        return Rows(index_of(on_device_of(like, array, "an index"), own.bounds, own.memo), size)
    if array.dtype.kind == "b":
        array = copy_of(array, np.dtype(np.uint8))
    if size is None:
        size = row_count(largest(array) + 1, "the largest id + 1")
        bounds = inferring(bounds)
    return Rows(index_of(on_device_of(like, array, "an index"), bounds), size)


def inferring(bounds: Bounds) -> Bounds:
    """Where the largest id gives the number of segments, a negative one has no end to wrap to."""
    return as_bounds("drop" if bounds.mode == "drop" else "raise", False)


def selection_size(
    selection: Selection, size: int | None, before: Ints, after: Ints, bounds: Bounds
) -> int:
    """The rows that a Selection picks among, once it is known to fit the call."""
    shape, subscripts = selection._shape, selection._index.subscripts
    if len(shape) <= 1:
        before = after = ()
    axis = len(before)
    size = sum(shape[axis : axis + 1]) if size is None else size
    if shape != (*before, size, *after):
        raise ValueError(
            f"this Selection was prepared for shape {shape}, not {(*before, size, *after)}"
        )
    place = [type(subscript) for subscript in subscripts].index(Indices)
    if (len(shape) - len(subscripts) + place if ... in subscripts[:place] else place) != axis:
        along = f"axis {axis}" if axis else "the first axis"
        raise TypeError(
            f"a Selection for a segment call must be of one integer array along {along}"
        )
    mode, wraps = selection._bounds
    if bounds.mode != "raise" and (bounds.mode != mode or bounds.wrap_negative > wraps):
        raise ValueError("a Selection keeps its own bounds arguments; give them to `prepare`")
    if selection._wraps and not bounds.wrap_negative:
        raise IndexError(
            "a negative entry of this Selection counts from the end. To skip such edges, prepare "
            'it with mode="drop", wrap_negative_indices=False; to keep that, give this call '
            "wrap_negative_indices=True"
        )
    return size


def largest(ids: Buffer) -> int:
    """Or -1, if that is larger."""
    return (
        max(-1, int(_extreme(ids, MAX, ids.dtype.newbyteorder("=")))) if 0 not in ids.shape else -1
    )


def check_frequencies(weights: Buffer) -> None:
    if 0 not in weights.shape and weights.dtype.kind not in "bu":
        least = _extreme(weights, UPDATES["fmin"], widened(weights.dtype))
        if least < 0:
            raise ValueError(f"the weights of a variance are frequencies, but one is {least}")


def _extreme(array: Buffer, op: Op, dtype: np.dtype) -> Any:
    array = array.compact()
    assert op.ufunc and op.identity
    if array.device == HOST and array.dtype.kind != "V":
        return op.ufunc.reduce(window_on(array), None)
    cell = fill(array.empty((1,), dtype), op.identity(dtype))
    zeros = stretched(fill(array.empty((), INT64), 0), array.shape)
    update(Target(cell, index_of(zeros, TRUSTED)), array, op, unordered=True)
    return cell.library.download(cell)[0]


def checked_offsets(offsets: Buffer, edges: int, like: Buffer, first: int = 0) -> np.ndarray:
    """Of integers along one axis. They may be a part of the offsets, from the place `first` on."""
    if offsets.device not in (HOST, like.device):
        raise ValueError(f"the array is on {like.device}, but offsets is on {offsets.device}")
    array = offsets.owner if offsets.library is host else offsets.library.download(offsets)
    if np.count_nonzero(falls := array[1:] < array[:-1]):
        k = int(falls.argmax())
        raise ValueError(
            f"offsets must not decrease, but offsets[{first + k}] is {array[k]} and the next "
            f"{array[k + 1]}"
        )
    if int(array[0]) < 0 or int(array[-1]) > edges:
        raise ValueError(
            f"offsets run from {array[0]} to {array[-1]}, but must lie within the {edges} edges"
        )
    return np.require(array, np.int64, ["C", "A"])
