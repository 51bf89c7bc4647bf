"""Lazy masks as coordinates, and operands whose lengths are not known until they are computed."""

from collections.abc import Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np

from .._arrays.buffer import Ints
from .._frontend.broadcast import broadcast_shapes
from .._frontend.subscripts import Extent
from ._batches import Column
from ._chunks import Sizes, cut, in_c_order, is_unknown, starts_of, unknown
from ._graph import Graph
from ._indexing import Indexing
from ._operands import Operand, chunked, shape_of
from ._reads import read_entries

# No chunk is this long, so one of unknown length may pass for it as long as only its start is read.
_PRETENDED_LENGTH = 1 << 40
_INT64 = np.dtype(np.int64)


def columns_of(
    indexing: Indexing, value: Operand | None = None
) -> tuple[list[Column], tuple[Extent, ...], Operand | None]:
    """An integer array for each indexed axis, their broadcast shape, and the value to match.

    Along any axis, the chunk sizes of all these are then known, or unknown and alike.
    """
    columns, origins = [], []
    for number, item in enumerate(indexing.items):
        if isinstance(item.array, da.Array) and item.is_mask:
            own = _coordinates(item.array, item.axis)
        else:
            own = [Column(*item)]
        columns += own
        origins += [number if item.is_mask else None] * len(own)
    shape = list(indexing.resolved.broadcast_shape)
    after = len(indexing.kept_chunks) - indexing.resolved.fancy_position
    for axis in range(-len(shape), 0):
        lazy = {k: array for k, (array, _) in enumerate(columns) if isinstance(array, da.Array)}
        loose = {k: array for k, array in lazy.items() if _extent(array, axis) is None}
        wanted = _extent(value, axis - after)
        operands = [(array, axis) for array in loose.values()]
        if isinstance(value, da.Array) and wanted is None:
            operands.append((value, axis - after))
        if not operands:
            continue
        extent = shape[axis] if shape[axis] is not None or wanted == 1 else wanted
        counts = {array.numblocks[own] for array, own in operands}
        sources = {origins[k] for k in loose} | ({None} if wanted is None else set())
        if extent is None and len(counts) == len(sources) == 1:
            continue
        sizes = unknown(max(counts)) if extent is None else cut(extent, extent // max(counts) + 1)
        extents = _Extents(shape[axis], wanted, len(loose))
        realigned = _realigned(operands, extents, sizes)
        for k in loose:
            columns[k] = Column(realigned.pop(0), columns[k].axis)
        value, shape[axis] = realigned[0] if realigned else value, extent
    return columns, tuple(shape), value


def _extent(array: Operand | None, axis: int) -> Extent:
    return 1 if array is None or array.ndim < -axis else shape_of(array)[axis]


def _coordinates(mask: da.Array, first_axis: int) -> list[Column]:
    rank = mask.ndim
    mask = chunked(mask, in_c_order(mask.chunks)) if rank else mask[None]
    columns = []
    for axis, sizes in enumerate(mask.chunks):
        graph, starts = Graph("coordinates", mask.name, axis), starts_of(sizes)
        for number, block in enumerate(np.ndindex(mask.numblocks)):
            chunk = graph.chunk(mask, block)
            graph.put((number,), graph.add(_nonzero, chunk, axis, starts[block[axis]]))
        array = graph.array((unknown(mask.npartitions),), _INT64)
        columns.append(Column(array, first_axis + axis if rank else None))
    return columns


def _nonzero(mask: np.ndarray, axis: int, start: int) -> np.ndarray:
    return np.nonzero(mask)[axis] + start


class _Extents(NamedTuple):
    """What is known of one axis of the entries."""

    selected: Extent
    value: Extent
    # How many operands belong to the index. The value, if it is among them, comes last.
    columns: int


def _realigned(
    operands: Sequence[tuple[da.Array, int]], extents: _Extents, sizes: Sizes
) -> list[da.Array]:
    """Each operand, broadcast along its axis and cut into these chunks: or evenly, if unknown."""
    results = []
    for number, (array, axis) in enumerate(operands):
        graph = Graph("places", [(a.name, own) for a, own in operands], extents, sizes, number)
        lengths = [
            graph.add(_starts, *[graph.add(_length, graph.chunk(a, b), own) for b in _line(a, own)])
            for a, own in operands
        ]
        extent = graph.add(_broadcast_extent, extents, *lengths)
        bounds = None if is_unknown(sizes) else starts_of(sizes)
        for k in range(len(sizes)):
            own_bounds = bounds and bounds[k : k + 2]
            places = graph.add(_places, lengths[number], extent, own_bounds, k, len(sizes))
            graph.put((k,), places)
        pretended = list(array.chunks)
        pretended[axis] = (_PRETENDED_LENGTH,) * array.numblocks[axis]
        table = array.map_blocks(np.asarray, chunks=tuple(pretended), dtype=array.dtype)
        index = (..., graph.array((sizes,), _INT64), *[slice(None)] * (-1 - axis))
        indexing = Indexing(table, index, "raise", True)
        results.append(read_entries(indexing, [Column(*indexing.items[0])]))
    return results


def _line(array: da.Array, axis: int) -> list[Ints]:
    """One block for each chunk along an axis."""
    counts = [n if own == axis else 1 for own, n in enumerate(array.numblocks, -array.ndim)]
    return list(np.ndindex(*counts))


def _length(chunk: np.ndarray, axis: int) -> int:
    return chunk.shape[axis]


def _starts(*lengths: int) -> np.ndarray:
    return np.array(starts_of(lengths))


def _broadcast_extent(extents: _Extents, *starts: np.ndarray) -> int:
    totals = [int(own[-1]) for own in starts]
    known = 1 if extents.selected is None else extents.selected
    (extent,) = broadcast_shapes([(n,) for n in [known, *totals[: extents.columns]]])
    values = totals[-1] if extents.value is None else extents.value
    if values not in (1, extent):
        raise ValueError(f"shape mismatch: cannot assign {values} values to {extent} entries")
    assert extent is not None
    return extent


def _places(
    starts: np.ndarray, extent: int, bounds: list[int] | None, k: int, count: int
) -> np.ndarray:
    """Where the entries of the k-th new chunk are, if each old one had the pretended length."""
    start, stop = bounds or (extent * k // count, extent * (k + 1) // count)
    entries = np.arange(start, stop) % max(1, starts[-1])  # a lone entry is broadcast
    chunks = np.searchsorted(starts, entries, "right") - 1
    return chunks * _PRETENDED_LENGTH + entries - starts[chunks]
