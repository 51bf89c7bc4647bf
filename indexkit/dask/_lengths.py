"""Lazy masks as coordinates, and operands whose lengths are not known until they are computed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from .._frontend.broadcast import broadcast_shapes
from .._frontend.segments import INT64
from .._frontend.subscripts import Extent
from ._batches import Column, check_lengths
from ._chunks import Sizes, cut, in_c_order, is_unknown, starts_of, unknown
from ._graph import Graph
from ._indexing import Indexing
from ._operands import Operand, chunked, shape_of
from ._reads import read_entries

# No chunk is this long, so one of unknown length may pass for it as long as only its start is read.
PRETENDED_LENGTH = 1 << 40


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
        sizes = _sizes(extent, max(counts))
        extents = _Extents(shape[axis], wanted, len(loose))
        realigned = _realigned(operands, sizes, _broadcast_extent, extents)
        for k in loose:
            columns[k] = Column(realigned.pop(0), columns[k].axis)
        value, shape[axis] = realigned[0] if realigned else value, extent
    return columns, tuple(shape), value


def of_one_length(arrays: list[Operand | None], axis: int) -> list[Any]:
    """Arrays that must be as long as each other along an axis, and are never broadcast.

    Their chunk sizes there are then all known, or unknown and alike. Tasks check the lengths.
    """
    extents = [None if array is None else shape_of(array)[axis] for array in arrays]
    loose = {
        k: (array, axis - array.ndim)
        for k, array in enumerate(arrays)
        if isinstance(array, da.Array) and extents[k] is None
    }
    if not loose:
        return arrays
    lazy, extent = list(loose.values()), next((n for n in extents if n is not None), None)
    counts = {array.numblocks[axis] for array, _ in lazy}
    if extent is None and len(counts) == 1:
        realigned = [_checked(array, own, lazy) for array, own in lazy]
    else:
        realigned = _realigned(lazy, _sizes(extent, max(counts)), _same_extent, extent)
    return [realigned.pop(0) if k in loose else array for k, array in enumerate(arrays)]


def _checked(array: da.Array, axis: int, operands: Sequence[tuple[da.Array, int]]) -> da.Array:
    """The array, each of whose chunks must be as long as those of the operands."""
    graph = Graph("checked", array.name, axis, [(a.name, own) for a, own in operands])
    lengths = [_lengths(graph, other, own) for other, own in operands if other is not array]
    for block in np.ndindex(array.numblocks):
        wanted = [line[block[axis]] for line in lengths]
        graph.put(block, graph.add(_if_as_long, graph.chunk(array, block), axis, *wanted))
    return graph.array(array.chunks, array.dtype)


def _if_as_long(chunk: np.ndarray, axis: int, *lengths: int) -> np.ndarray:
    for length in lengths:
        check_lengths((None,), (chunk.shape[axis],), (length,))
    return chunk


def pretended(array: da.Array, axis: int) -> da.Array:
    """With a known length, far too great, for each chunk along an axis."""
    chunks = list(array.chunks)
    chunks[axis] = (PRETENDED_LENGTH,) * array.numblocks[axis]
    return array.map_blocks(np.asarray, chunks=tuple(chunks), dtype=array.dtype)


def chunk_starts(graph: Graph, array: da.Array, axis: int) -> TaskRef:
    """As `starts_of`, once the lengths are known. The axis is counted from the end."""
    return graph.add(_starts, *_lengths(graph, array, axis))


def _sizes(extent: Extent, count: int) -> Sizes:
    return unknown(count) if extent is None else cut(extent, extent // count + 1)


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
        array = graph.array((unknown(mask.npartitions),), INT64)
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
    operands: Sequence[tuple[da.Array, int]], sizes: Sizes, rule: Callable[..., int], known: object
) -> list[da.Array]:
    """Each operand, broadcast along its axis and cut into these chunks: or evenly, if unknown.

    `rule(known, *starts)` gives the extent, from where each operand's chunks turn out to start.
    """
    results, names = [], [(array.name, axis) for array, axis in operands]
    for number, (array, axis) in enumerate(operands):
        graph = Graph("places", names, rule, known, sizes, number)
        lengths = [chunk_starts(graph, *operand) for operand in operands]
        extent = graph.add(rule, known, *lengths)
        bounds = None if is_unknown(sizes) else starts_of(sizes)
        for k in range(len(sizes)):
            own_bounds = bounds and bounds[k : k + 2]
            places = graph.add(_places, lengths[number], extent, own_bounds, k, len(sizes))
            graph.put((k,), places)
        index = (..., graph.array((sizes,), INT64), *[slice(None)] * (-1 - axis))
        indexing = Indexing(pretended(array, axis), index, "raise", True)
        results.append(read_entries(indexing, [Column(*indexing.items[0])]))
    return results


def _lengths(graph: Graph, array: da.Array, axis: int) -> list[TaskRef]:
    """Of each chunk along an axis, which is counted from the end."""
    counts = [n if own == axis else 1 for own, n in enumerate(array.numblocks, -array.ndim)]
    return [graph.add(_length, graph.chunk(array, block), axis) for block in np.ndindex(*counts)]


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


def _same_extent(known: Extent, *starts: np.ndarray) -> int:
    totals = {int(own[-1]) for own in starts} | ({known} if known is not None else set())
    if len(totals) > 1:
        raise ValueError(f"operands of unknown length turned out to differ: {sorted(totals)}")
    return totals.pop()


def _places(
    starts: np.ndarray, extent: int, bounds: list[int] | None, k: int, count: int
) -> np.ndarray:
    """Where the entries of the k-th new chunk are, if each old one had the pretended length."""
    start, stop = bounds or (extent * k // count, extent * (k + 1) // count)
    entries = np.arange(start, stop) % max(1, starts[-1])  # a lone entry is broadcast
    chunks = np.searchsorted(starts, entries, "right") - 1
    return chunks * PRETENDED_LENGTH + entries - starts[chunks]
