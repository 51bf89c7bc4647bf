"""Build the indices that the familiar spellings hand to the core."""

import operator
from itertools import zip_longest
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from .._arrays.buffer import Buffer, IndexLike, Ints
from .._arrays.libraries import describe, describe_array
from .._arrays.plain import only_numbers
from .._frontend.parse import parse
from .._frontend.resolve import resolve
from .._frontend.subscripts import WHOLE_AXIS, Along, Indices, Mask, Subscript
from .._lowering.bounds import DEFAULT
from .._lowering.problem import Bounds
from .._lowering.values import expanded
from .._ops.index import Index, Selection, as_index, selection_of
from .._torch.extents import are_equal, holds, is_met
from .._torch.tracking import is_watched


def checked_axis(axis: Any, rank: int) -> int:
    if isinstance(axis, tuple | list):
        raise TypeError(
            f"this call works along one axis, so it takes an integer and not {axis!r}. For several "
            "axes, give `getitem`, `setitem` or `accumulate` one index array for each, or reshape "
            "the array so that they become one"
        )
    try:
        axis = operator.index(axis)
    except TypeError:
        raise TypeError(f"an axis must be an integer, got {axis!r}") from None
    return normalize_axis_index(axis, rank)


def index_array(index: IndexLike) -> Buffer:
    """An index that stands for one array, even if it is a tuple or a number."""
    array = index if isinstance(index, Buffer) else describe(only_numbers(index, "index"))
    if array is not None:
        return array
    if index is None or index is ... or isinstance(index, slice):
        raise IndexError(f"the index must be an array, got {index!r}")
    _, _, (array,) = parse([index], describe)
    return array.restride(array.shape[1:], array.strides[1:])


def integer_array(index: IndexLike) -> Buffer:
    array = index_array(index)
    if array.dtype.kind not in "iu":
        raise IndexError(f"the index must be an array of integers, not of {array.dtype}")
    return array


class AxisIndex:
    """One integer array for one axis of `x`. A `Selection` of just that may stand for it."""

    __slots__ = ("array", "axis", "bounds", "prepared", "shape")

    def __init__(self, x: Buffer, axis: Any, index: IndexLike, bounds: Bounds = DEFAULT) -> None:
        self.shape = x.shape
        self.axis = checked_axis(axis, len(x.shape))
        self.prepared = index if type(index) is Selection else None
        if self.prepared is None:
            self.array, self.bounds = integer_array(index), bounds
            return
        own = as_index(index, x.shape, x.device, *bounds)
        if len(own.arrays) == 1:
            self.array, self.bounds = own.arrays[0], own.bounds
            if resolve(x.shape, own.subscripts) == resolve(x.shape, self._subscripts()):
                return
        raise ValueError(f"this Selection is not one integer array on axis {self.axis}")

    def check_at_most_1d(self) -> None:
        if len(self.array.shape) > 1:
            raise ValueError(f"the index must be 0-d or 1-d, got shape {self.array.shape}")

    def ensure_1d(self) -> None:
        """Read a 0-d index as one of length one, as torch does."""
        if not self.array.shape:
            self.array, self.prepared = _broadcast(self.array, (1,)), None

    def slices(self) -> Selection:
        """``x[:, ..., :, index]``."""
        return self.prepared or self._selection(self._subscripts())

    def elements(self, extents: Ints) -> Selection:
        """The index on its axis, and a count up to each of `extents` on every other."""
        rank = len(self.shape)
        if len(self.array.shape) != rank:
            raise ValueError(
                "the index and the array must have the same number of dimensions, "
                f"got shapes {self.array.shape} and {self.shape}"
            )
        subscripts: list[Subscript] = [Along(n, rank - 1 - axis) for axis, n in enumerate(extents)]
        subscripts[self.axis] = Indices(self.array.shape)
        return self._selection(tuple(subscripts))

    def _subscripts(self) -> tuple[Subscript, ...]:
        return (WHOLE_AXIS,) * self.axis + (Indices(self.array.shape),)

    def _selection(self, subscripts: tuple[Subscript, ...]) -> Selection:
        return selection_of(self.shape, Index(subscripts, [], [self.array], self.bounds))


def coordinates(shape: Ints, indices: Buffer) -> Selection:
    """One index array for each place along the last axis of `indices`."""
    *points, depth = indices.shape
    if is_watched(indices.owner):
        columns = [describe_array(column, "indices") for column in indices.owner.unbind(-1)]
    else:
        columns = [
            indices.restride(tuple(points), indices.strides[:-1], k * indices.strides[-1])
            for k in range(depth)
        ]
    return selection_of(
        shape, Index((Indices(tuple(points)),) * len(columns), [], columns, DEFAULT)
    )


def masked(x: Buffer, mask: IndexLike) -> tuple[Ints, IndexLike]:
    """The shape that `x` and a mask broadcast to, and the mask as an index for that shape.

    A `Selection` of one mask of `x`'s shape may stand for it.
    """
    if type(mask) is Selection:
        if as_index(mask, x.shape, x.device).subscripts != (Mask(x.shape, None),):
            raise ValueError(f"this Selection is not one mask of shape {x.shape}")
        return x.shape, mask
    array, shape = index_array(mask), x.shape
    if array.dtype != bool:
        raise TypeError(f"the mask must be boolean, not {array.dtype}")
    if not are_equal(array.shape, shape):
        shape = _common_shape(shape, array.shape)
        array = _broadcast(array, shape)
    elif array.owner is mask:  # as the small route likes it
        return shape, mask
    return shape, selection_of(shape, Index((Mask(shape, None),), [], [array], DEFAULT))


def _common_shape(a: Ints, b: Ints) -> Ints:
    """What two shapes broadcast to. NumPy's function would make a symbolic extent a constant."""
    pairs = list(zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]
    if not all(holds(n == 1) or holds(m == 1) or is_met(n == m) for n, m in pairs):
        raise ValueError(f"shapes {a} and {b} cannot be broadcast together")
    return tuple([m if holds(n == 1) else n for n, m in pairs])


def _broadcast(array: Buffer, shape: Ints) -> Buffer:
    if is_watched(array.owner):
        return describe_array(array.owner.expand(shape), "the index")
    return expanded(array, shape)
