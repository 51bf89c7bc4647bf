"""Check the arguments of the segment calls against one another."""

import math
import numbers
import operator
from typing import NamedTuple, SupportsIndex

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..._arrays.buffer import HOST, ArrayLike, Buffer, IndexLike, Ints
from ..._arrays.libraries import describe
from ..._frontend.subscripts import WHOLE_AXIS, Indices
from ..._lowering.bounds import TRUSTED, as_bounds
from ..._lowering.ops import MAX
from ..index import Selection, as_index, index_of
from ..move import fill
from ..target import Target, on_device_of
from ..update import update
from .edges import Edges, Rows, Runs, Segments, flattened
from .terms import INT64, Terms, as_numbers
from .views import axis_first, merge_axes, stretched

# Only broadcasting gives more edges than this, and a walk over them would never end.
_MOST_EDGES = 2**44


class Call(NamedTuple):
    """Checked arguments, with one axis of edges, which comes first."""

    terms: Terms
    edges: Edges
    # Where that axis was, and the shapes that the values and the weights were given in.
    axis: int
    values_shape: Ints
    weights_shape: Ints

    @property
    def result_shape(self) -> Ints:
        features = self.terms.features
        return (*features[: self.axis], self.edges.segments.size, *features[self.axis :])


def row_count(count: SupportsIndex, role: str) -> int:
    try:
        number = operator.index(count)
    except TypeError:
        raise TypeError(f"{role} must be an integer, got {count!r}") from None
    if not 0 <= number < 2**63:
        raise ValueError(f"{role} must be from 0 to 2**63 - 1, got {number}")
    return number


def parse_ddof(ddof: object) -> float:
    if not isinstance(ddof, int | numbers.Real):
        raise TypeError(f"ddof must be a real number, got {ddof!r}")
    return float(ddof)


def parse_axis(axis: SupportsIndex, values: Buffer) -> int:
    if not values.shape:
        raise ValueError("values must have at least one axis")
    return normalize_axis_index(operator.index(axis), len(values.shape))


def parse_call(
    values: ArrayLike,
    segment_ids: IndexLike,
    num_segments: SupportsIndex | None,
    offsets: IndexLike = None,
    axis: SupportsIndex = 0,
    gather: IndexLike = None,
    weights: ArrayLike = None,
    mode: str = "raise",
    wrap: bool = True,
) -> Call:
    """Check everything but the bounds of the ids and of `gather`."""
    given = as_numbers(values, "values")
    axis = parse_axis(axis, given)
    if (segment_ids is None) == (offsets is None):
        raise TypeError("give either segment_ids or offsets")
    size = None if num_segments is None else row_count(num_segments, "num_segments")
    before, after = given.shape[:axis], given.shape[axis + 1 :]
    sources = None
    if gather is not None:
        sources = parse_rows(gather, "gather", given.shape[axis], before, after, given, mode, wrap)

    segments: Segments
    if offsets is None:
        if sources is None:
            after = given.shape[axis + max(1, rank_of(segment_ids)) :]
        segments = parse_rows(segment_ids, "segment_ids", size, before, after, given, mode, wrap)
        shape, owner = segments.shape, "segment_ids"
        if not shape:
            raise ValueError("segment_ids must have at least one axis")
    else:
        as_bounds(mode, wrap)
        shape, owner = sources.shape if sources else given.shape[axis : axis + 1], "the edges"
        if len(shape) != 1:
            raise ValueError(f"with offsets, gather must have one axis; got shape {shape}")
        segments = Runs(checked_offsets(offsets, shape[0], size, given), shape[0], given)

    stop = axis + (1 if sources else len(shape))
    if sources and sources.shape != shape:
        raise ValueError(f"gather has shape {sources.shape}, but segment_ids has shape {shape}")
    if not sources and given.shape[axis:stop] != shape:
        raise ValueError(
            f"values has {' × '.join(map(str, given.shape[axis:stop]))} rows at axis {axis}, but "
            f"segment_ids has shape {shape}; without gather they must match"
        )
    features = before + given.shape[stop:]
    if segments.size * math.prod(features) >= 2**63:
        raise ValueError(f"the result is too large: {segments.size} segments of shape {features}")
    if math.prod(shape) > _MOST_EDGES:
        raise MemoryError(f"there are too many edges: shape {shape}")
    factors, weights_shape = None, tuple[int, ...]()
    if weights is not None:
        factors = on_device_of(given, as_numbers(weights, "weights"), "weights")
        weights_shape = factors.shape
        _check_weights(weights_shape, shape, features, owner)
        factors = merge_axes(factors, 0, len(shape))
        while len(factors.shape) > 1 and factors.shape[-1] == 1:
            factors = factors.restride(factors.shape[:-1], factors.strides[:-1])

    if isinstance(segments, Rows):
        segments = flattened(segments, given)
    terms = Terms(axis_first(merge_axes(given, axis, stop), axis), factors)
    edges = Edges(segments, sources and flattened(sources, given))
    return Call(terms, edges, axis, given.shape, weights_shape)


def _check_weights(weights: Ints, edges: Ints, features: Ints, owner: str) -> None:
    heads = weights[len(edges) :]
    fits = all(n in (1, m) for n, m in zip(heads, features, strict=False))
    if weights[: len(edges)] != edges or len(heads) > len(features) or not fits:
        raise ValueError(
            f"weights has shape {weights}, but it needs the shape {edges} of {owner}, and after "
            f"that only leading axes of a term, whose shape is {features}"
        )


def rank_of(index: IndexLike) -> int:
    """Only a Selection's matters: it decides which shape that may have been prepared for."""
    arrays = index._index.arrays if isinstance(index, Selection) else []
    return len(arrays[0].shape) if arrays else 0


def parse_rows(
    index: IndexLike,
    role: str,
    size: int | None,
    before: Ints,
    after: Ints,
    like: Buffer,
    mode: str,
    wrap: bool,
) -> Rows:
    """Take an integer array, or a Selection of one for `(size,)` or `(*before, size, *after)`."""
    given = index
    if not isinstance(index, Selection):
        index = (np.asarray(index) if isinstance(index, int | np.integer) else index,)
        before = after = ()
    elif len(index._shape) <= 1:
        before = after = ()
    axis = len(before)
    if size is None and isinstance(index, Selection):
        size = sum(index._shape[axis : axis + 1])
    try:
        parsed = as_index(index, (*before, size or 0, *after), like.device, mode, wrap)
    except IndexError as error:
        if "out of bounds" in str(error):  # an integer beyond 64 bits
            raise
        dtype = (given if hasattr(given, "dtype") else np.asarray(given)).dtype
        advice = "; `pandas.factorize` numbers other keys" if role == "segment_ids" else ""
        raise IndexError(f"{role} must hold integers, got dtype {dtype}{advice}") from None
    subscripts = list(parsed.subscripts)
    if subscripts[:1] == [...] and len(subscripts) == len(after) + 2:
        subscripts[:1] = [WHOLE_AXIS] * axis
    own = subscripts.pop(axis) if axis < len(subscripts) else None
    whole = subscripts[:axis] == [WHOLE_AXIS] * axis
    whole &= all(other in (WHOLE_AXIS, ...) for other in subscripts[axis:])
    if not (isinstance(own, Indices) and parsed.arrays and whole):
        along = f"axis {axis}" if axis else "the first axis"
        raise TypeError(f"{role} must be an array of integers, or a Selection of one along {along}")
    array, bounds = parsed.arrays[0], parsed.bounds
    if size is None:
        size = row_count(largest(array) + 1, "the largest id + 1")
        bounds = as_bounds("drop" if mode == "drop" else "raise", False)
    return Rows(index_of(on_device_of(like, array, role), bounds, parsed.memo), size)


def largest(ids: Buffer) -> int:
    """Or -1, if that is larger."""
    ids = ids.compact()
    if 0 in ids.shape:
        return -1
    if ids.device != HOST:
        unsigned = ids.dtype.kind == "u"
        cell = fill(ids.empty((1,), np.dtype(np.uint64) if unsigned else INT64), unsigned - 1)
        zeros = stretched(fill(ids.empty((), INT64), 0), ids.shape)
        update(Target(cell, index_of(zeros, TRUSTED)), ids, MAX, unordered=True)
        ids = cell
    return max(-1, int(ids.library.download(ids).max()))


def checked_offsets(offsets: IndexLike, edges: int, size: int | None, like: Buffer) -> np.ndarray:
    buffer = None if type(offsets) is np.ndarray else describe(offsets)
    if buffer and buffer.device not in (HOST, like.device):
        raise ValueError(f"the array is on {like.device}, but offsets is on {buffer.device}")
    array = buffer.library.download(buffer) if buffer else np.asarray(offsets)
    if array.ndim != 1 or not array.size:
        raise ValueError(f"offsets must have one axis and at least one entry, got {array.shape}")
    if array.dtype.kind not in "iu":
        raise TypeError(f"offsets must be integers, got dtype {array.dtype}")
    if size not in (None, len(array) - 1):
        raise ValueError(
            f"offsets has {len(array)} entries, so it describes {len(array) - 1} segments, "
            f"not {size}"
        )
    if np.count_nonzero(falls := array[1:] < array[:-1]):
        k = int(falls.argmax())
        raise ValueError(
            f"offsets must not decrease, but offsets[{k}] is {array[k]} and the next {array[k + 1]}"
        )
    if int(array[0]) < 0 or int(array[-1]) > edges:
        raise ValueError(
            f"offsets run from {array[0]} to {array[-1]}, but must lie within the {edges} edges"
        )
    return np.require(array, np.int64, ["C", "A"])


def parse_sparse(
    index: IndexLike, values: ArrayLike, size: SupportsIndex, mode: str, wrap: bool
) -> tuple[Rows, Buffer]:
    """The arguments of `coalesce`."""
    entries = as_numbers(values, "values")
    features = entries.shape[rank_of(index) :]
    rows = parse_rows(index, "index", row_count(size, "size"), (), features, entries, mode, wrap)
    if entries.shape[: len(rows.shape)] != rows.shape:
        raise ValueError(
            f"values has shape {entries.shape}, which does not start with the index's {rows.shape}"
        )
    return rows, entries
