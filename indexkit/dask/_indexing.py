"""An index applied to a Dask array: all that shapes can show, before any task is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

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


# Along one axis of x. One in memory holds checked positions. A lazy one is not checked yet.
Column = Operand | Along


def is_lazy_mask(column: Column) -> TypeGuard[da.Array]:
    return isinstance(column, da.Array) and column.dtype == bool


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
        # Those of the entries. `match_lengths` replaces each lazy mask, and may find more extents.
        self.columns: list[Column] = []
        self.shape = resolved.broadcast_shape
        axes: list[int] = []
        for subscript, axis in resolved.advanced:
            array = subscript if isinstance(subscript, Along) else arrays.pop(0)
            axes += range(axis, axis + (len(array.shape) if isinstance(subscript, Mask) else 1))
            self.columns += self._columns_for(array, axis)
        self.grid = Grid(tuple(axes), tuple(x.chunks[axis] for axis in axes))
        self.lanes, self.kept_chunks = lanes_of(x.chunks, resolved, places, tuple(axes))
        # With the columns, this is all that tasks depend on.
        self.identity = x, x.chunks, repr((resolved, places, self.bounds))

    def _columns_for(self, array: Column, axis: int) -> Sequence[Column]:
        if isinstance(array, Along):
            return [array]
        if array.dtype == bool:
            known_shape_of(array, "a mask")
            return [array] if isinstance(array, da.Array) else array.nonzero() if array.ndim else []
        size = self.x.shape[axis]
        if 0 in self.shape and array.ndim:  # NumPy leaves an unused index unchecked
            return [array if isinstance(array, da.Array) else np.zeros((), int)]
        if isinstance(array, np.ndarray):
            return [positions_in(compact(array), axis, size, self.bounds)]
        if not size and None not in self.shape and self.bounds.mode != "drop":
            raise IndexError(f"any index is out of bounds for axis {axis} with size 0")
        return [array]

    @property
    def lone_mask(self) -> da.Array | None:
        """A lazy mask with no other array beside it. Each chunk of x then needs only its own."""
        if len(self.columns) != 1 or self.shape != (None,):
            return None
        return mask if is_lazy_mask(mask := self.columns[0]) and mask.ndim else None

    def chunks(self, entries: Chunks) -> Chunks:
        """Of the selection, given those of the entries."""
        position = self.resolved.fancy_position
        return self.kept_chunks[:position] + entries + self.kept_chunks[position:]


def _counted(subscripts: tuple[Subscript, ...], arrays: list[Operand]) -> list[Subscript]:
    """The subscripts with each mask in memory counted."""
    masks = [array for array in arrays if array.dtype == bool]
    counts = [None if isinstance(m, da.Array) else int(np.count_nonzero(m)) for m in masks]
    return [Mask(s.shape, counts.pop(0)) if isinstance(s, Mask) else s for s in subscripts]
