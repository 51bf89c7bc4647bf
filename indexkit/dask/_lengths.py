"""Lazy masks as coordinates, and operands whose lengths are not known until they are computed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import List, TaskRef

from .._frontend.broadcast import broadcast_shapes
from .._frontend.segments import INT64
from .._frontend.subscripts import Extent
from ._chunks import cut, in_c_order, starts_of, unknown
from ._graph import Graph
from ._indexing import Column, Indexing, is_lazy_mask
from ._operands import Operand, chunked, shape_of
from ._reads import read_entries

# No chunk is this long, so one of unknown length may pass for it as long as only its start is read.
PRETENDED_LENGTH = 1 << 40

# An array, and an axis of unknown length, which is counted from the end.
Line = tuple[da.Array, int]
# From the lengths that some lines turn out to have, to the one that they should have; or an error.
Rule = Callable[..., int]


def match_lengths(indexing: Indexing, value: Any = None) -> Any:
    """Turn each lazy mask into columns of integers, and give the value to match.

    Along any axis, the chunk sizes of all these are then known, or unknown and alike.
    """
    has_mask, operands = any(map(is_lazy_mask, indexing.columns)), []
    # A 0-d mask indexes no axis. Its column only has a length, and comes last.
    for column in sorted(indexing.columns, key=lambda own: is_lazy_mask(own) and not own.ndim):
        operands += _coordinates(column) if is_lazy_mask(column) else [column]
    shape, columns = list(indexing.shape), len(operands)
    after = len(indexing.kept_chunks) - indexing.resolved.fancy_position
    for axis in range(-len(shape), 0):
        wanted = _extent(value, axis - after)
        rule = partial(_broadcast_extent, shape[axis], wanted)
        if shape[axis] is None and wanted != 1:
            shape[axis] = wanted
        axes = [axis] * columns + [axis - after]
        *operands, value = _cut_alike([*operands, value], axes, shape[axis], rule, has_mask)
    indexing.columns, indexing.shape = operands, tuple(shape)
    return value


def of_one_length(arrays: list[Operand | None], axis: int) -> list[Any]:
    """Arrays that must be as long as each other along an axis, and are never broadcast.

    Their chunk sizes there are then all known, or unknown and alike. To compute the first of them
    checks their lengths.
    """
    extents = [shape_of(array)[axis] for array in arrays if array is not None]
    known = [n for n in extents if n is not None]
    axes = [-1 if array is None else axis - array.ndim for array in arrays]
    return _cut_alike(arrays, axes, max(known, default=None), partial(_same_extent, *known), False)


def _cut_alike(
    arrays: list[Any], axes: list[int], extent: Extent, rule: Rule, differ: bool
) -> list[Any]:
    """Like Dask, we take as many chunks of unknown size to be alike, unless told they `differ`."""
    lines = {
        k: line for k, line in enumerate(zip(arrays, axes, strict=True)) if _extent(*line) is None
    }
    counts, loose = {array.numblocks[axis] for array, axis in lines.values()}, [*lines.values()]
    changed = {}
    if extent is not None or len(counts) > 1 or differ:
        changed = {k: _recut(loose, n, rule, extent, max(counts)) for n, k in enumerate(lines)}
    elif len(lines) > 1:
        changed = {min(lines): _checked(*loose)}
    return [changed.get(k, array) for k, array in enumerate(arrays)]


def _extent(array: Column | None, axis: int) -> Extent:
    return 1 if array is None or len(array.shape) < -axis else shape_of(array)[axis]


def _checked(line: Line, *others: Line) -> da.Array:
    """The line's array, each of whose chunks must be as long as those of the others."""
    graph, (array, axis) = Graph("checked", line, others), line
    lengths = [_lengths(graph, *other) for other in others]
    for block in np.ndindex(array.numblocks):
        wanted = [own[block[axis]] for own in lengths]
        graph.put(block, graph.add(_if_as_long, graph.chunk(array, block), axis, *wanted))
    return graph.array(array.chunks, array.dtype)


def _if_as_long(chunk: np.ndarray, axis: int, *lengths: int) -> np.ndarray:
    _same_extent(chunk.shape[axis], *lengths)
    return chunk


def _recut(lines: Sequence[Line], number: int, rule: Rule, extent: Extent, count: int) -> da.Array:
    """One of the lines, broadcast to the extent that the rule finds, in about so many chunks."""
    graph, (array, axis) = Graph("places", lines, number, rule, extent, count), lines[number]
    sizes = unknown(count) if extent is None else cut(extent, extent // count + 1)
    starts = [chunk_starts(graph, *line) for line in lines]
    for k in range(len(sizes)):
        graph.put((k,), graph.add(_places, k, count, rule, number, *starts))
    chunks = list(array.chunks)
    chunks[axis] = (PRETENDED_LENGTH,) * array.numblocks[axis]
    pretended = array.map_blocks(np.asarray, chunks=tuple(chunks), dtype=array.dtype)
    index = (..., graph.array((sizes,), INT64), *[slice(None)] * (-1 - axis))
    return read_entries(Indexing(pretended, index, "raise", True))


def _places(k: int, count: int, rule: Rule, number: int, *all_starts: list[int]) -> np.ndarray:
    """Where the entries of the k-th new chunk are, if each old one had the pretended length."""
    extent, starts = rule(*[own[-1] for own in all_starts]), np.array(all_starts[number])
    step = extent // count + 1
    # A lone entry is broadcast.
    entries = np.arange(k * step, min((k + 1) * step, extent)) % max(1, starts[-1])
    chunks = np.searchsorted(starts, entries, "right") - 1
    return chunks * PRETENDED_LENGTH + entries - starts[chunks]


def _broadcast_extent(selected: Extent, values: Extent, *lengths: int) -> int:
    """The lengths are of columns, and then that of the value if it was unknown."""
    if values is None:
        lengths, values = lengths[:-1], lengths[-1]
    (extent,) = broadcast_shapes([(n,) for n in (selected, *lengths) if n is not None])
    if values not in (1, extent):
        raise ValueError(f"shape mismatch: cannot assign {values} values to {extent} entries")
    assert extent is not None
    return extent


def _same_extent(*lengths: int) -> int:
    if len(set(lengths)) > 1:
        raise ValueError(
            f"operands or chunks of unknown length turned out to differ: {sorted(set(lengths))}; "
            "if only their chunks do, call `compute_chunk_sizes()` on them first"
        )
    return lengths[0]


def chunk_starts(graph: Graph, array: da.Array, axis: int) -> TaskRef:
    """As `starts_of`, once the lengths are known. The axis is counted from the end."""
    return graph.add(starts_of, List(*_lengths(graph, array, axis)))


def _lengths(graph: Graph, array: da.Array, axis: int) -> list[TaskRef]:
    """Of each chunk along an axis, which is counted from the end."""
    blocks = [(k,) + (0,) * (-1 - axis) for k in range(array.numblocks[axis])]
    return [graph.add(np.size, graph.chunk(array, block), axis) for block in blocks]


def _coordinates(mask: da.Array) -> list[Column]:
    mask = chunked(mask, in_c_order(mask.chunks)) if mask.ndim else mask[None]
    columns: list[Column] = []
    for axis, sizes in enumerate(mask.chunks):
        graph, starts = Graph("coordinates", mask, axis), starts_of(sizes)
        for number, block in enumerate(np.ndindex(mask.numblocks)):
            chunk = graph.chunk(mask, block)
            graph.put((number,), graph.add(_nonzero, chunk, axis, starts[block[axis]]))
        columns.append(graph.array((unknown(mask.npartitions),), INT64))
    return columns


def _nonzero(mask: np.ndarray, axis: int, start: int) -> np.ndarray:
    return np.nonzero(mask)[axis] + start
