"""The edges of a segment call, in the terms of an operator's schema."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._arrays.buffer import IndexLike, Ints
from ..._arrays.libraries import describe_array
from ..._frontend.resolve import resolve
from ..._lowering.bounds import as_bounds
from ..._ops.index import Selection, index_of
from ..._ops.segment.arguments import parse_axis, parse_rows, row_count
from ..keys import identity, key_of, prepared_index, tensor_of
from ..operators import MaybeTensor, Pair
from ..shapes import unknown_extent
from ..tracking import is_watched

SEGMENTS_SCHEMA = "int axis, Tensor? segment_ids, Tensor? offsets, str bounds, bool wrap"
EDGES_SCHEMA = f"{SEGMENTS_SCHEMA}, Tensor? gather, str gather_bounds, bool gather_wrap"


class Edges(NamedTuple):
    """Either ids or offsets. Each index has its own bounds, as a Selection keeps its own."""

    axis: int
    ids: MaybeTensor
    offsets: MaybeTensor
    mode: str
    wrap: bool
    gather: MaybeTensor = None
    gather_mode: str = "raise"
    gather_wrap: bool = True

    def stop(self) -> int:
        """The axis of the values after the last that is reduced."""
        return self.axis + (1 if self.ids is None or self.gather is not None else self.ids.ndim)

    def result_shape(self, values: torch.Tensor, size: int | None) -> list[int]:
        if self.offsets is not None:
            size = self.offsets.shape[0] - 1
        elif size is None:
            size = unknown_extent("the number of segments; give num_segments")
        return [*values.shape[: self.axis], size, *values.shape[self.stop() :]]

    def keywords(self, values: torch.Tensor, size: int | None) -> dict[str, Any]:
        """As the segment calls take them."""
        found = {"segment_ids": self._rows(self.ids, size, self.mode, self.wrap)}
        if self.gather is not None:
            rows = values.shape[self.axis]
            found["gather"] = self._rows(self.gather, rows, self.gather_mode, self.gather_wrap)
        bounds = {"mode": self.mode, "wrap": self.wrap}
        return {"axis": self.axis, "offsets": self.offsets, **found, **bounds}

    def _rows(self, tensor: MaybeTensor, size: int | None, mode: str, wrap: bool) -> IndexLike:
        if tensor is None or size is None:
            return tensor
        known, shared = prepared_index(tensor), as_bounds(self.mode, self.wrap)
        if not known and as_bounds(mode, wrap) is shared:
            return tensor
        index = index_of(describe_array(tensor, "an index"), as_bounds(mode, wrap))
        if known and identity(known._index) == identity(index):
            # The axis that it indexes is the first that it does not take whole.
            resolved = resolve(known._shape, known._index.subscripts)
            if known._shape[resolved.advanced[0][1]] == size:
                index = index_of(known._index.arrays[0], index.bounds, known._index.memo)
        return Selection((size,), None, index, shared)


def renumbered(ids: torch.Tensor) -> Pair:
    """The ids sorted, and for each the first place that it has there; -1 for a negative one.

    Unlike `unique`, this has no shape that depends on values, which a backward graph may not hold.
    """
    ids = ids.long().contiguous()
    ordered = ids.flatten().sort().values
    return ordered, torch.searchsorted(ordered, ids).where(ids >= 0, -1)


def parse_edges(
    values: torch.Tensor,
    segment_ids: IndexLike,
    num_segments: Any,
    offsets: IndexLike,
    axis: Any,
    gather: IndexLike,
    mode: str,
    wrap: bool,
) -> tuple[int | None, Edges]:
    """The number of segments, if it is known without their ids' values, and the edges."""
    if (segment_ids is None) == (offsets is None):
        raise TypeError("give either segment_ids or offsets")
    axis, size = parse_axis(axis, describe_array(values, "values")), num_segments
    if size is not None and not isinstance(size, torch.SymInt):
        size = row_count(size, "num_segments")
    mode, wrap = as_bounds(mode, wrap)
    before, after = tuple(values.shape[:axis]), tuple(values.shape[axis + 1 :])
    sources: Sequence[Any] = ()
    if gather is not None:
        sources = _parse(gather, "gather", values.shape[axis], before, after, mode, wrap)[1:]
    if offsets is not None:
        return size, Edges(axis, None, _copy(offsets, "offsets"), mode, wrap, *sources)
    if gather is None and isinstance(segment_ids, Selection) and segment_ids._index.arrays:
        after = after[max(0, len(segment_ids._index.arrays[0].shape) - 1) :]
    size, ids, mode, wrap = _parse(segment_ids, "segment_ids", size, before, after, mode, wrap)
    if size is None:
        mode, wrap = "drop" if mode == "drop" else "raise", False
    return size, Edges(axis, ids, None, mode, wrap, *sources)


def _parse(
    index: IndexLike, role: str, size: int | None, before: Ints, after: Ints, mode: str, wrap: bool
) -> tuple[int | None, torch.Tensor, str, bool]:
    if not isinstance(index, Selection) or not index._index.arrays:
        return size, _copy(index, role), mode, wrap
    rows = parse_rows(index, role, size, before, after, index._index.arrays[0], mode, wrap)
    return rows.size, tensor_of(rows.index.arrays[0], share=True), *rows.index.bounds


def _copy(index: IndexLike, role: str) -> torch.Tensor:
    """The backward pass must not see later changes to the caller's array. In a graph none come."""
    if isinstance(index, torch.Tensor):
        tensor = index if is_watched(index) else index.clone()
    else:
        arrays = key_of((np.asarray(index) if isinstance(index, int) else index,), ()).arrays
        tensor = arrays[0] if arrays else None
    if tensor is None or tensor.is_floating_point() or tensor.dtype == torch.bool:
        raise TypeError(f"{role} must be an array of integers")
    return tensor
