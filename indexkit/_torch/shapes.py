"""The shape that an index selects, where extents may be symbolic and no array has values."""

from collections.abc import Sequence
from typing import Any

import torch

from .._frontend.resolve import Resolved, out_of_bounds, resolve
from .._frontend.subscripts import INTEGER, WHOLE_AXIS, Along, Indices, Mask, Subscript


def structure(rank: int, items: Sequence[Any]) -> Resolved:
    """Match an index to axes. The front end sees no extent, since it would make each a constant."""
    return resolve((None,) * rank, [_subscript(item) for item in items])


def _subscript(item: Any) -> Subscript:
    if isinstance(item, slice):
        return WHOLE_AXIS
    if isinstance(item, Along):
        return Indices((None,) * (1 + item.trailing))
    if not isinstance(item, torch.Tensor):
        return item if item is None or item is ... or isinstance(item, bool) else INTEGER
    if item.is_floating_point() or item.is_complex():
        raise IndexError(
            f"arrays used as indices must be of integer (or boolean) type, not {item.dtype}"
        )
    unknown = (None,) * item.ndim
    return Mask(unknown, None) if item.dtype == torch.bool else Indices(unknown)


def selected_shape(shape: Sequence[int], items: Sequence[Any]) -> list[int]:
    resolved = structure(len(shape), items)
    integers = [item for item in items if _subscript(item) is INTEGER]
    for value, axis in zip(integers, resolved.integer_axes, strict=True):
        if _is_certain((value < -shape[axis]) | (value >= shape[axis])):
            raise out_of_bounds(value, axis, shape[axis])

    slices = [item for item in items if isinstance(item, slice)]
    spare = sum(kept.axis is not None for kept in resolved.kept) - len(slices)
    gap = next((k for k, item in enumerate(items) if item is ...), len(items))
    before = sum(isinstance(item, slice) for item in items[:gap])
    slices[before:before] = [slice(None)] * spare
    extents = [
        1 if kept.axis is None else _sliced(shape[kept.axis], slices.pop(0))
        for kept in resolved.kept
    ]
    position = resolved.fancy_position
    return [*extents[:position], *_block(shape, items, resolved), *extents[position:]]


def check_value(shape: Sequence[int], items: Sequence[Any], value: Sequence[int]) -> None:
    """Refuse a write that shapes show to be wrong. Only a kernel can count a mask."""
    # A slice's length might be a new symbol, which a tracer would look for in the result.
    bounds = [n for item in items if isinstance(item, slice) for n in (item.start, item.stop)]
    sized = [*bounds, *shape] if any(n is not None for n in bounds) else []
    has_mask = any(isinstance(_subscript(item), Mask) for item in items)
    if has_mask or any(isinstance(n, torch.SymInt) for n in sized):
        structure(len(shape), items)
        return
    selected = selected_shape(shape, items)
    for own, extent in zip(value[::-1], selected[::-1], strict=False):
        if _is_certain((own != 1) & (own != extent)):
            raise ValueError(
                f"shape mismatch: value array of shape {tuple(value)} could not be broadcast to "
                f"indexing result of shape {tuple(selected)}"
            )


def _sliced(size: int, part: slice) -> int:
    start, stop, step = part.start, part.stop, part.step
    if step is not None and step < 0:  # the same count, from the other end
        start, stop = [None if n is None else -1 - n for n in (start, stop)]
        step = -step
    return torch.empty(size, device="meta")[start:stop:step].shape[0]


def _block(shape: Sequence[int], items: Sequence[Any], resolved: Resolved) -> Sequence[int]:
    """The shape that the advanced subscripts broadcast to."""
    shapes: list[Any] = [(int(item),) for item in items if isinstance(item, bool)]
    arrays = [item for item in items if isinstance(item, torch.Tensor | Along)]
    masks = []
    for array, (subscript, axis) in zip(arrays, resolved.advanced, strict=True):
        if isinstance(subscript, Mask):
            if tuple(array.shape) != tuple(shape[axis : axis + len(array.shape)]):
                raise IndexError(
                    f"a boolean index of shape {tuple(array.shape)} does not match an array of "
                    f"shape {tuple(shape)} from axis {axis} on"
                )
            masks.append(array)
        else:
            shapes.append(array.shape)
    try:
        block = list(torch.broadcast_shapes(*shapes))
    except (RuntimeError, ValueError) as error:
        raise IndexError(f"indexing arrays could not be broadcast together: {shapes}") from error
    # A mask fits the last axis of the block, so it sets that only if nothing else does.
    if masks and (not block or block[-1] == 1):
        block[-1:] = [unknown_extent("how many elements a mask selects")]
    return block


def _is_certain(condition: bool | torch.SymBool) -> bool:
    """A symbolic condition is left for the kernel to check, so that it constrains no shape."""
    return condition is True


def unknown_extent(what: str) -> int:
    """A new symbol, for an extent that depends on values."""
    try:
        context = torch.library.get_ctx()
    except RuntimeError:
        raise NotImplementedError(f"meta tensors have no values to tell {what}") from None
    return context.new_dynamic_size()
