"""Keep an index from autograd's forward pass to its backward pass."""

import torch
from torch.autograd.function import FunctionCtx

from .._arrays.buffer import Ints
from .._arrays.torch import convert, describe
from .._lowering.values import expanded
from .._ops.gradients import trusted
from .._ops.index import Index, Selection, as_index, selection_of
from .._ops.prepare import make_selection
from .._ops.target import Target


def lasting(target: Target) -> Index:
    """The index in a form that cannot change unnoticed before the backward pass.

    Tensors are borrowed, as their version counters tell of a change. Other arrays are copied.
    """
    index, shape = target.index, target.x.shape
    owners = [array.owner for array in index.arrays]
    if index.memo is not None or all(
        isinstance(owner, torch.Tensor) and not owner.is_inference() for owner in owners
    ):
        return index
    return as_index(make_selection(shape, index), shape, None)


def save(ctx: FunctionCtx, index: Index, shape: Ints, *tensors: torch.Tensor) -> None:
    """Keep a lasting index that the forward pass has checked, and any tensors."""
    # No borrowed address is kept: torch may move the memory, or hand back a copy through a hook.
    borrowed, own = (index.arrays, []) if index.memo is None else ([], index.arrays)
    ctx.shape = shape
    ctx.index = Index(index.subscripts, index.integers, own, trusted(index.bounds), index.memo)
    ctx.borrowed_shapes = [array.shape for array in borrowed]
    views = [convert(array.compact(), array.dtype).owner for array in borrowed]
    ctx.save_for_backward(*tensors, *views)


def restore(ctx: FunctionCtx) -> tuple[Selection, tuple[torch.Tensor, ...]]:
    """Raises if a saved tensor, or a borrowed index, has changed."""
    saved, index = ctx.saved_tensors, ctx.index
    first = len(saved) - len(ctx.borrowed_shapes)
    arrays = index.arrays + [
        expanded(describe(view), shape)
        for view, shape in zip(saved[first:], ctx.borrowed_shapes, strict=True)
    ]
    whole = Index(index.subscripts, index.integers, arrays, index.bounds, index.memo)
    return selection_of(ctx.shape, whole), saved[:first]
