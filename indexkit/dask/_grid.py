"""The chunks of x, as an index sees them.

A *cell* is a choice of one chunk along each axis that an array indexes, and a *lane* one along each
other axis. Together they name a chunk. An entry's *address* holds its cell and its place in that.
"""

import itertools
import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from .._api.core import getitem
from .._arrays import numpy as host
from .._arrays.buffer import Ints, c_strides
from .._frontend.resolve import Kept, Resolved
from .._frontend.subscripts import INTEGER, Indices
from .._lowering.problem import Bounds
from .._ops.index import Index
from .._ops.target import locate, position_dtype
from ._chunks import Chunks, Sizes, largest, starts_of

DROPPED = -1  # as a position, and as an address


def positions_in(array: np.ndarray, axis: int, size: int, bounds: Bounds) -> np.ndarray:
    """A copy of an index array with the bounds applied."""
    source = host.describe(np.asarray(array))
    positions = np.empty(source.shape, position_dtype(size))
    if bounds.mode == "drop":
        positions.fill(DROPPED)
    # The axes before it are there so that an error names the right one.
    index = Index((INTEGER,) * axis + (Indices(source.shape),), [0] * axis, [source], bounds)
    locate(index, (1,) * axis + (size,), (0,) * axis + (1,), source, host.describe(positions))
    return positions


class Packing(NamedTuple):
    """An address is the cell's number, followed by so many bits for the place along each axis."""

    cells: int
    widths: Ints

    @property
    def bits(self) -> int:
        return sum(self.widths)

    def places(self, addresses: np.ndarray) -> tuple[np.ndarray, ...]:
        if self.cells == 1 and len(self.widths) <= 1:
            return (addresses,)
        shifts = [sum(self.widths[k + 1 :]) for k in range(len(self.widths))]
        return tuple(
            (addresses >> shift if shift else addresses) & ((1 << width) - 1)
            for shift, width in zip(shifts, self.widths, strict=True)
        )


class Grid:
    """The cells, numbered in C order."""

    def __init__(self, axes: Ints, chunks: Chunks) -> None:
        self.axes, self.chunks = axes, chunks
        self.sizes = [sum(sizes) for sizes in chunks]
        self.counts = tuple(map(len, chunks))
        self.strides = c_strides(self.counts, 1)
        self.capacity = largest(chunks)
        self.starts = [np.array(starts_of(sizes)[:-1]) for sizes in chunks]
        # Where chunks are even, a division finds the one for a position.
        self.steps = [s[0] if all(n == s[0] >= s[-1] for n in s[:-1]) else 0 for s in chunks]
        widths = tuple((max(1, *sizes) - 1).bit_length() for sizes in chunks)
        self.packing = Packing(math.prod(self.counts), widths)
        span = self.packing.cells << self.packing.bits
        if span >= 2**63:
            raise ValueError("x has too many chunks, or too uneven ones, to address in 63 bits")
        self.dtype = position_dtype(span)

    def chunk_numbers(self, k: int, positions: np.ndarray) -> np.ndarray:
        """Along the k-th indexed axis. A dropped position gives -1."""
        if self.steps[k]:
            return np.asarray(positions // self.steps[k])
        return np.asarray(np.searchsorted(self.starts[k], positions, "right") - 1)

    def addresses(self, shape: Ints, each: Sequence[Bounds], *columns: np.ndarray) -> np.ndarray:
        """One for each entry of the columns, broadcast with this shape. `each` has their bounds."""
        shape = np.broadcast_shapes(shape, *map(np.shape, columns))
        parts, dropped = [], []
        for k, (axis, array, bounds) in enumerate(zip(self.axes, columns, each, strict=False)):
            if 0 in shape and array.shape:  # NumPy leaves an unused index unchecked
                continue
            positions = positions_in(array, axis, self.sizes[k], bounds)
            if bounds.mode == "drop" and positions.min() < 0:
                dropped.append(positions < 0)
            shift = sum(self.packing.widths[k + 1 :])
            part = positions.astype(self.dtype, copy=False)
            part = part << shift if shift else part
            if self.counts[k] > 1:
                cells = np.arange(self.counts[k]) * self.strides[k]
                moves = (cells << self.packing.bits) - (self.starts[k] << shift)
                part += getitem(moves.astype(self.dtype), self.chunk_numbers(k, positions))
            parts.append(part)
        total = sum(parts[1:], parts[0]) if parts else np.zeros((), self.dtype)
        for outside in dropped:
            total = np.where(outside, DROPPED, total)
        return np.broadcast_to(total, shape)

    def block_of(self, cell: int) -> Ints:
        return tuple(cell // step % n for step, n in zip(self.strides, self.counts, strict=True))


class Lane(NamedTuple):
    # Its chunk's number along each axis of x, but for those that arrays index.
    source: tuple[int | None, ...]
    # Its chunk's number, and its extent, along each kept axis of the result.
    target: Ints
    extents: Ints
    # The three steps of `view`.
    basic: tuple[int | slice | EllipsisType, ...]
    order: Ints
    new_axes: Ints
    # How many kept axes come before the entries.
    position: int

    def view(self, chunk: np.ndarray) -> np.ndarray:
        """The lane's part of a chunk, with the indexed axes where the result has its entries.

        If arrays index no axis, a new one stands there.
        """
        return np.expand_dims(np.asarray(chunk)[self.basic].transpose(self.order), self.new_axes)

    def at(self, *index: object) -> tuple[Any, ...]:
        """An index for that view, or for rows: an array with one axis of entries in that place."""
        return (slice(None),) * self.position + index

    def shape(self, entries: Ints) -> Ints:
        return self.extents[: self.position] + entries + self.extents[self.position :]

    def source_block(self, cell: Ints) -> Ints:
        numbers = iter(cell)
        return tuple(next(numbers) if k is None else k for k in self.source)

    def target_block(self, batch: Ints) -> Ints:
        return self.target[: self.position] + batch + self.target[self.position :]


class _Part(NamedTuple):
    """What a slice takes of one chunk."""

    chunk: int
    own: slice
    extent: int


def lanes_of(
    chunks: Chunks, resolved: Resolved, integers: dict[int, int], axes: Ints
) -> tuple[list[Lane], Chunks]:
    """The lanes that an index reaches, and the chunks of the result along its kept axes."""
    kept, position = resolved.kept, resolved.fancy_position
    source: list[int | None] = [None] * len(chunks)
    basic: list[int | slice] = [slice(None)] * len(chunks)
    for axis, value in integers.items():
        starts = starts_of(chunks[axis])
        source[axis] = number = int(np.searchsorted(starts, value, "right")) - 1
        basic[axis] = value - starts[number]
    wanted = [k.axis for k in kept[:position]] + [*(axes or [None])]
    wanted += [k.axis for k in kept[position:]]
    left = [axis for axis in range(len(chunks)) if axis not in integers]
    order = tuple(left.index(axis) for axis in wanted if axis is not None)
    new_axes = tuple(place for place, axis in enumerate(wanted) if axis is None)

    parts = [_parts(k, (1,) if k.axis is None else chunks[k.axis]) for k in kept]
    lanes = []
    for target in itertools.product(*[range(len(along)) for along in parts]):
        chosen = [along[number] for along, number in zip(parts, target, strict=True)]
        for k, part in zip(kept, chosen, strict=True):
            if k.axis is not None:
                source[k.axis], basic[k.axis] = part.chunk, part.own
        extents = tuple(part.extent for part in chosen)
        lanes.append(Lane(tuple(source), target, extents, (*basic, ...), order, new_axes, position))
    return lanes, tuple(tuple(part.extent for part in along) for along in parts)


def _parts(kept: Kept, sizes: Sizes) -> list[_Part]:
    _, start, step, extent = kept
    assert extent is not None
    parts = []
    for chunk, (low, high) in enumerate(itertools.pairwise(starts_of(sizes))):
        edges = (low, high) if step > 0 else (high - 1, low - 1)
        first, stop = [min(max(-((start - edge) // step), 0), extent) for edge in edges]
        if first < stop:
            end = start + stop * step - low
            own = slice(start + first * step - low, None if end < 0 else end, step)
            parts.append(_Part(chunk, own, stop - first))
    return parts[:: 1 if step > 0 else -1] or [_Part(0, slice(0), 0)]
