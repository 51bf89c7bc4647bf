"""An index applied to a Dask array: all that shapes can show, before any task is made."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from .._arrays.buffer import IndexLike
from .._arrays.libraries import describe, describe_array
from .._frontend.parse import parse
from .._frontend.resolve import checked_integer, resolve
from .._frontend.subscripts import Along, Indices, Mask, Subscript
from .._lowering.bounds import as_bounds
from .._ops.index import Selection, as_index
from ._chunks import Chunks
from ._grid import Grid, lanes_of, positions_in
from ._operands import (
    Operand,
    compact,
    known_shape_of,
    lazy_or_none,
    on_host,
    refuse_lazy,
    shape_of,
)


@dataclass
class _Described:
    shape: Any  # with `None` for an unknown extent
    dtype: np.dtype
    array: Operand


def _describe(item: object) -> _Described | None:
    array: Operand | None = lazy_or_none(item, "an index")
    if array is None and (buffer := describe(item)) is not None:
        array = on_host(buffer, "an index")
    return None if array is None else _Described(shape_of(array), array.dtype, array)


class Item(NamedTuple):
    """An array of the index. One in memory holds checked positions, and is never a mask."""

    array: Operand | Along
    axis: int

    @property
    def is_mask(self) -> bool:
        return isinstance(self.array, da.Array) and self.array.dtype == bool


class Indexing:
    def __init__(self, x: da.Array, index: IndexLike, mode: str, wrap: bool) -> None:
        shape = known_shape_of(x, "x")
        describe_array(np.empty(0, x.dtype), "x")  # refuses objects
        self.x, self.bounds = x, as_bounds(mode, wrap)
        if type(index) is Selection:
            own = as_index(index, shape, None, mode, wrap)
            subscripts, integers, self.bounds = own.subscripts, own.integers, own.bounds
            arrays: list[Operand] = [on_host(array, "the Selection") for array in own.arrays]
        else:
            for item in index if isinstance(index, tuple) else (index,):
                if isinstance(item, slice):
                    refuse_lazy(start=item.start, stop=item.stop, step=item.step)
            subscripts, integers, described = parse(index, _describe)
            arrays = [item.array for item in described]
        if len(arrays) != sum(isinstance(s, Indices | Mask) for s in subscripts):
            raise TypeError("IntArray and BoolArray hold no data; only `plan` takes them")
        self.resolved = resolved = resolve(shape, _counted(subscripts, arrays))
        places = {
            axis: checked_integer(value, axis, shape[axis])
            for axis, value in zip(resolved.integer_axes, integers, strict=True)
        }
        self.items: list[Item] = []
        axes: list[int] = []
        for subscript, axis in resolved.advanced:
            array = subscript if isinstance(subscript, Along) else arrays.pop(0)
            axes += range(axis, axis + (len(array.shape) if isinstance(subscript, Mask) else 1))
            self.items += self._checked(Item(array, axis))
        self.grid = Grid(tuple(axes), tuple(x.chunks[axis] for axis in axes))
        self.lanes, self.kept_chunks = lanes_of(x.chunks, resolved, places, tuple(axes))
        self._description = repr((resolved, places, self.bounds))

    @property
    def identity(self) -> object:
        """With the index arrays, this is all that tasks depend on."""
        return self.x.name, self.x.chunks, self._description

    def of(self, x: da.Array) -> "Indexing":
        """The same index, for another array with the same chunks."""
        other = copy.copy(self)
        other.x = x
        return other

    def _checked(self, item: Item) -> list[Item]:
        array, axis = item
        if isinstance(array, Along):
            return [item]
        if array.dtype == bool and isinstance(array, np.ndarray):
            columns = np.nonzero(array) if array.ndim else ()
            return [Item(column, axis + k) for k, column in enumerate(columns)]
        if item.is_mask:
            known_shape_of(array, "a mask")
            return [item]
        size, block = self.x.shape[axis], self.resolved.broadcast_shape
        if 0 in block and array.ndim:  # NumPy leaves an unused index unchecked
            return [item if isinstance(array, da.Array) else Item(np.zeros((), int), axis)]
        if isinstance(array, np.ndarray):
            return [Item(positions_in(compact(array), axis, size, self.bounds), axis)]
        if not size and None not in block and self.bounds.mode != "drop":
            raise IndexError(f"any index is out of bounds for axis {axis} with size 0")
        return [item]

    @property
    def lone_mask(self) -> da.Array | None:
        """A lazy mask with no other array beside it. Each chunk of x then needs only its own."""
        if len(self.items) != 1 or self.resolved.broadcast_shape != (None,):
            return None
        mask = self.items[0].array
        alone = isinstance(mask, da.Array) and self.items[0].is_mask and mask.ndim
        return mask if alone else None  # type: ignore[return-value]

    def chunks(self, entries: Chunks) -> Chunks:
        """Of the selection, given those of the entries."""
        position = self.resolved.fancy_position
        return self.kept_chunks[:position] + entries + self.kept_chunks[position:]


def _counted(subscripts: tuple[Subscript, ...], arrays: list[Operand]) -> list[Subscript]:
    """The subscripts with each mask in memory counted."""
    masks = [array for array in arrays if array.dtype == bool]
    counts = [None if isinstance(m, da.Array) else int(np.count_nonzero(m)) for m in masks]
    return [Mask(s.shape, counts.pop(0)) if isinstance(s, Mask) else s for s in subscripts]
