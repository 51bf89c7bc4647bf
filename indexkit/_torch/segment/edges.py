"""The edges of a segment call, in the terms of an operator's schema."""

from typing import Any, NamedTuple

import torch

from ..._arrays.buffer import ArrayLike, IndexLike, Ints
from ..._arrays.libraries import describe_array, describe_operand
from ..._arrays.torch import numpy_dtype
from ..._frontend.resolve import resolve
from ..._frontend.segments import Call, Options, Outline, check_call
from ..._lowering.bounds import as_bounds
from ..._lowering.problem import Bounds
from ..._ops.index import Selection, index_of
from ..._ops.segment.arguments import Arguments, index_array, inferring, selection_size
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

    def arguments(self, values: torch.Tensor, weights: MaybeTensor, size: int | None) -> Arguments:
        """As the segment calls take them."""
        ids, gather = self._rows(self.ids, size, self.mode, self.wrap), self.gather
        if gather is not None:
            gather = self._rows(gather, values.shape[self.axis], self.gather_mode, self.gather_wrap)
        bounds = self.mode, self.wrap
        return Arguments(values, ids, size, self.offsets, self.axis, gather, weights, *bounds)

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


def parse_edges(options: Options, arguments: Arguments) -> tuple[Call, int | None, Edges]:
    """The checked call; the number of segments, if it is known without the ids; and the edges."""
    values, ids, size, offsets, axis, gather, weights, mode, wrap = arguments
    if not isinstance(values, torch.Tensor):
        raise TypeError(
            "another argument requires grad, so values must be a torch tensor, "
            f"not {type(values).__name__}"
        )
    bounds, is_symbolic = as_bounds(mode, wrap), isinstance(size, torch.SymInt)
    call = check_call(
        options._replace(signed_sums=True),
        outline(values, "values"),
        outline(ids, "segment_ids"),
        None if is_symbolic else size,
        outline(offsets, "offsets"),
        axis,
        outline(gather, "gather"),
        outline(weights, "weights"),
    )
    size = size if is_symbolic or size is None else call.size
    around = tuple(values.shape[: call.axis]), tuple(values.shape[call.stop :])
    sources: tuple[Any, ...] = ()
    if gather is not None:
        sources = _parse(gather, values.shape[call.axis], *around, bounds)[1:]
    if offsets is not None:
        return call, size, Edges(call.axis, None, _copy(offsets), *bounds, *sources)
    size, tensor, *own = _parse(ids, size, *around, bounds)
    own_bounds = inferring(bounds) if size is None else own
    return call, size, Edges(call.axis, tensor, None, *own_bounds, *sources)


def outline(given: ArrayLike, role: str) -> Any:
    """As the checker sees an argument, if there is one."""
    if given is None:
        return None
    if isinstance(given, torch.Tensor):
        shape, dtype = given.shape, numpy_dtype(given.dtype)
    else:
        array = (index_array if role in ("segment_ids", "gather") else describe_operand)(
            given, role
        )
        shape, dtype = array.shape, array.dtype
    return Outline(tuple([n if type(n) is int else None for n in shape]), dtype)


def _parse(
    index: IndexLike, size: int | None, before: Ints, after: Ints, bounds: Bounds
) -> tuple[int | None, torch.Tensor, str, bool]:
    if not isinstance(index, Selection):
        return size, _copy(index), *bounds
    size, own = selection_size(index, size, before, after, bounds), index._index
    return size, tensor_of(own.arrays[0], share=True), *own.bounds


def _copy(index: IndexLike) -> torch.Tensor:
    """The backward pass must not see later changes to the caller's array. In a graph none come."""
    if isinstance(index, torch.Tensor):
        tensor = index if is_watched(index) else index.clone()
    else:
        tensor = key_of((index,), ()).arrays[0]
    return tensor.to(torch.uint8) if tensor.dtype == torch.bool else tensor
