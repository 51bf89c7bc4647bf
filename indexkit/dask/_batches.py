"""Cut the entries of an index into *batches*, and plan their way to the cells."""

import math
from functools import cache

import dask.array as da
import numpy as np

from .._arrays.buffer import Ints
from .._frontend.subscripts import Along
from .._lowering.bounds import DROP_MARKED
from ._chunks import (
    Chunks,
    common,
    configured_elements,
    in_c_order,
    is_unknown,
    largest,
    starts_of,
    stretches,
)
from ._graph import Graph
from ._grid import Grid
from ._indexing import Column, Indexing
from ._operands import Operand, aligned
from ._routes import Load, Routes

# A batch of an index in memory selects about as much as a chunk of x holds. Chunks may be tiny
# beside the selection, so it is also at least this share of that, and at least so many elements.
_MOST_BATCHES, _FEWEST_ELEMENTS = 64, 1024
# Taken for the length of a chunk where that is unknown. Only the shape of the graph depends on it.
_UNKNOWN_LENGTH = 1 << 20
# One empty parcel, which keeps a batch in the graph.
_NO_LOAD = Load(np.zeros(1, int), np.zeros(1), None)


class Batches:
    """Chunks of the broadcast index. They follow those of the lazy columns and value."""

    def __init__(
        self,
        indexing: Indexing,
        value: Operand | None = None,
        ordered: bool = False,
        offsets: np.ndarray | None = None,
        visits_all: bool = False,
    ) -> None:
        """If the index is a lazy vector made from CSR's `offsets`, they show where it goes.

        With `visits_all`, even a batch that reaches no cell has a dealer.
        """
        self._indexing, self._offsets = indexing, offsets
        chunks = _entry_chunks(indexing, value)
        self.chunks = in_c_order(chunks) if ordered else chunks
        self.blocks: list[Ints] = list(np.ndindex(*map(len, self.chunks)))
        self._starts = [starts_of(sizes) for sizes in self.chunks]
        self.columns = [aligned(self._array(column), self.chunks) for column in indexing.columns]
        self.identity = indexing.identity, self.chunks, self.columns

        grid = indexing.grid
        self._even_load = cache(self._counted_load)
        loads = [self._load(block) for block in self.blocks]
        loads = [_NO_LOAD if visits_all and not len(load.cells) else load for load in loads]
        # The entries that count as one chunk's worth. A vast cell says nothing of what fits.
        self.limit = max(min(grid.capacity, _UNKNOWN_LENGTH), *[int(load.most) for load in loads])
        self.routes = Routes(loads, grid.packing.cells, self.limit)

    def addresses(self) -> da.Array:
        """Of the entries. Calls with the same index into the same grid share them."""
        grid, unchecked = self._indexing.grid, self._indexing.bounds
        bounds = [
            unchecked if isinstance(c, da.Array) else DROP_MARKED for c in self._indexing.columns
        ]
        graph = Graph("address", grid.axes, grid.chunks, self.chunks, repr(bounds), self.columns)
        for block in self.blocks:
            parts = [graph.chunk(column, block) for column in self.columns]
            graph.put(block, graph.add(Grid.addresses, grid, self._shape(block, 1), bounds, *parts))
        return graph.array(self.chunks, grid.dtype)

    def _array(self, array: Column) -> Operand:
        if not isinstance(array, Along):
            return array
        sizes = self.chunks[-1 - array.trailing]
        counting = np.arange(1) if array.extent == 1 else da.arange(array.extent, chunks=(sizes,))
        return counting[(..., *[None] * array.trailing)]

    def _shape(self, block: Ints, if_unknown: int) -> Ints:
        lengths = [sizes[k] for sizes, k in zip(self.chunks, block, strict=True)]
        return tuple(if_unknown if math.isnan(n) else n for n in lengths)

    def _load(self, block: Ints) -> Load:
        entries = math.prod(self._shape(block, _UNKNOWN_LENGTH))
        if not entries:
            return _NO_LOAD  # a 0-d index must still be checked
        if self._offsets is not None:
            grid, (k,) = self._indexing.grid, block
            ends = self._offsets[np.append(grid.starts[0], grid.sizes[0])]
            counts = np.diff(ends.clip(self._starts[0][k], self._starts[0][k + 1]))
            return Load(np.flatnonzero(counts), counts[counts > 0], None)
        if all(isinstance(column, da.Array) for column in self._indexing.columns):
            return self._even_load(entries, ())
        return self._counted_load(entries, block)

    def _counted_load(self, entries: int, block: Ints) -> Load:
        """Count what is in memory, and spread the entries evenly along the other axes."""
        grid = self._indexing.grid
        spreads: list[tuple[np.ndarray, np.ndarray]] = []
        # Columns that vary along different axes, as in `np.ix_`, are counted apart.
        groups: list[tuple[set[int], np.ndarray]] = []
        for k, array in enumerate(self._indexing.columns[: len(grid.axes)]):
            if isinstance(array, da.Array):
                count = grid.counts[k]
                spreads.append((np.arange(count) * grid.strides[k], np.full(count, 1 / count)))
                continue
            numbers = grid.chunk_numbers(k, self._part(array, block)).astype(np.int64)
            cells = np.where(numbers < 0, -grid.packing.cells, numbers * grid.strides[k])
            varying = {axis for axis, n in enumerate(cells.shape, -cells.ndim) if n != 1}
            related = [group for group in groups if group[0] & varying]
            groups = [group for group in groups if not group[0] & varying]
            for axes, other in related:
                varying, cells = varying | axes, cells + other
            groups.append((varying, cells))
        bound = float(entries) if spreads else None
        for _, cells in groups:
            counts = np.bincount(np.maximum(cells.ravel(), -1) + 1)[1:]  # without the dropped
            spreads.append((np.flatnonzero(counts), counts[counts > 0] / cells.size))
        cells, counts = np.zeros(1, int), np.full(1, float(entries))
        for reached, shares in spreads:
            cells, counts = np.add.outer(cells, reached).ravel(), np.outer(counts, shares).ravel()
        return Load(cells, counts, bound)

    def _part(self, array: np.ndarray | Along, block: Ints) -> np.ndarray:
        """A batch's part of a column that is in memory."""
        region = [
            slice(0, 1) if n == 1 else slice(*self._starts[axis][block[axis] : block[axis] + 2])
            for axis, n in enumerate(array.shape, -len(array.shape))
        ]
        if isinstance(array, Along):
            return np.arange(region[0].start, region[0].stop).reshape(-1, *array.shape[1:])
        return array[(*region, ...)]


def _entry_chunks(indexing: Indexing, value: Operand | None) -> Chunks:
    shape, after = indexing.shape, len(indexing.kept_chunks) - indexing.resolved.fancy_position
    lazy = [column.chunks for column in indexing.columns if isinstance(column, da.Array)]
    if isinstance(value, da.Array):
        lazy.append(value.chunks[: max(0, value.ndim - after)])
    chosen = {}
    for axis in range(-len(shape), 0):
        choices = [own[axis] for own in lazy if len(own) >= -axis and sum(own[axis]) != 1]
        if choices:
            chosen[axis] = common(choices)
    free = {axis: n for axis, n in enumerate(shape, -len(shape)) if axis not in chosen}
    row = largest(indexing.kept_chunks)
    selected = row * math.prod([1 if n is None else n for n in shape])
    roomy = configured_elements(indexing.x.dtype.itemsize)
    share = min(selected // _MOST_BATCHES, roomy)
    elements = max(min(largest(indexing.x.chunks), roomy), share, _FEWEST_ELEMENTS)
    entries = elements // row // largest(list(chosen.values()))
    if any(map(is_unknown, chosen.values())):
        entries = elements // row
    chosen |= zip(free, stretches([n or 0 for n in free.values()], entries), strict=True)
    return tuple(chosen[axis] for axis in range(-len(shape), 0))
