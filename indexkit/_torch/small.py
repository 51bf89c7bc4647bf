"""Small calls on CPU tensors that no tracer watches. Each declines as its NumPy namesake does.

Torch's own operators serve those where they give our bits, since they bring their gradients along.
At these sizes they add in order, but check no index before they write.
A larger call of a spelling goes straight to its operator or its replay.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import FunctionCtx

from .._arrays.buffer import ArrayLike, IndexLike
from .._arrays.plain import as_plain
from .._arrays.torch import HUGE_PAGES_FROM
from .._arrays.watched import (
    PLAIN,
    is_eager,
    is_in_forward_mode,
    is_intercepted,
    is_jit_tracing,
    is_special,
)
from .._lowering.ops import ADD, SCATTER, Op
from .._ops.small import limits, writes
from .._ops.small.limits import PLAIN_LAUNCH, REFUSALS, SURELY_SMALL, TORCH_SERIAL
from .._ops.small.memory import words
from . import replay
from .keys import along
from .operators import has_tangent
from .private import bare_apply
from .reads import getitem
from .replay import INDICES, MOVED, SUMMED, address_of, is_apart, is_writable
from .tracking import needs_grad

_INT64, _INDEX_BYTES = torch.int64, 8
TORCH_REFUSALS = *REFUSALS, RuntimeError
# Every dtype of `SUMMED` holds the integers below this.
_EXACT = 2**24
# Torch takes some nanoseconds more than we do for each row, and some microseconds less to start.
_FEW_ROWS = 1 << 14
# The same for the gradient of its `embedding`, which is slower.
_FEW_IDS = 1 << 9
# Torch cuts a vast bound of a slice short, with a warning.
_LONG_SLICE = 2**60


def read(x: Tensor, index: IndexLike, mode: str = "raise", wrap: bool = True) -> Tensor | None:
    try:
        if not (mode == "raise" and wrap is True and _is_readable(x)):
            return None
        if type(index) is list or type(index) is ndarray:
            index = _as_tensor(index)
        if type(index) is tuple or type(index) is slice:
            return _read_several(x, index if type(index) is tuple else (index,))
        if not address_of(index) or not index.ndim:
            return None
        if index.dtype is torch.bool:
            fits = x.numel() <= TORCH_SERIAL >= index.numel()
            # Another thread may change the mask between torch's count and its use.
            return _finished(x[index.clone()]) if fits else None
        if not _is_short(index, x.numel() // x.shape[0]):
            if index.ndim == 1:
                return _selected(x, 0, index)
            return embedding(x, index, -1) if x.ndim == 2 else None
        if index.ndim > 1 and x.requires_grad:  # torch's gradient follows the order in memory
            return _finished(x[index.flatten()].unflatten(0, index.shape).clone())
        return _finished(x[index])
    except TORCH_REFUSALS:
        return None


def _read_several(x: Tensor, items: tuple[Any, ...]) -> Tensor | None:
    """Slices and 1-d integer arrays, or else slices and integers: torch places a mix elsewhere."""
    selected, entries = x.numel(), 0
    for item, size in zip(items, x.shape, strict=False):
        if type(item) is Tensor and address_of(item) and item.ndim == 1 and _is_short(item, 1):
            selected, entries = selected // size, max(entries, item.numel())
        elif type(item) is slice:
            if max(abs(part or 0) for part in (item.start, item.stop, item.step)) > _LONG_SLICE:
                return None
        elif type(item) is not int:
            return None
    kinds = set(map(type, items))
    if not entries:
        return x[items] if slice in kinds and len(items) <= x.ndim else None
    if int in kinds or len(items) > x.ndim or selected * entries > TORCH_SERIAL:
        return None
    result = x[items]
    return _finished(result) if result.numel() else None  # torch then checks no index


def copy(x: Tensor) -> Tensor | None:
    dense = x.layout is torch.strided and not x.is_nested
    fits = dense and is_plain(x) and x.dtype in MOVED and x.numel() <= PLAIN_LAUNCH
    return x.clone(memory_format=torch.contiguous_format) if fits else None


def take(
    x: Tensor, axis: Any, index: IndexLike, ranks: range, mode: str, wrap: bool
) -> Tensor | None:
    try:
        if mode != "raise" or not (_is_readable(x) and address_of(index) and index.ndim == 1):
            return None
        if axis is None:
            x, axis = x if x.ndim == 1 else x.view(-1), 0
        if type(axis) is not int:
            return None
        if (result := _selected(x, axis, index)) is not None:
            return result
    except TORCH_REFUSALS:
        return None
    if not needs_grad(x):
        return replay.take(x, axis % x.ndim, index, (mode, wrap))
    key = along(axis % x.ndim, index.detach(), mode, wrap)
    return getitem(x, None, *key) if index.dtype in INDICES else None


def _selected(x: Tensor, axis: int, index: Tensor) -> Tensor | None:
    """Torch itself refuses a negative entry, and an index of another dtype."""
    if not _suits_torch(x, axis, index, 0 if axis else _FEW_ROWS):
        return None
    result = x.index_select(axis, _steady(index, axis, x) if axis else index)
    return _finished(result) if result.requires_grad else result


def embedding(weight: Tensor, ids: Tensor, padding: int) -> Tensor | None:
    try:
        if not (_is_readable(weight) and address_of(ids)) or ids.is_nested:
            return None
        followed = weight.requires_grad and torch.is_grad_enabled()
        if _suits_torch(weight, 0, ids, _FEW_IDS if followed else _FEW_ROWS):
            result = torch.embedding(weight, ids, padding)
            return _finished(result) if result.requires_grad else result.contiguous()
    except TORCH_REFUSALS:
        pass
    return None


def _suits_torch(x: Tensor, axis: int, index: Tensor, most_entries: int) -> bool:
    """Whether its `index_select` is the quicker. A large result or gradient wants huge pages."""
    entries, length = index.numel(), x.nbytes
    selected = length // x.shape[axis] * entries
    if length > HUGE_PAGES_FROM and x.requires_grad and torch.is_grad_enabled():
        return False
    if entries <= most_entries and x.is_contiguous():
        return 0 < selected < HUGE_PAGES_FROM
    if axis % x.ndim == 1 and x.numel() > SURELY_SMALL and not x.is_contiguous():
        return False  # torch would first copy all of x
    return 0 < selected <= SURELY_SMALL * x.itemsize


def gather(x: Tensor, axis: Any, index: IndexLike, broadcasts: bool) -> Tensor | None:
    try:
        if not (_is_readable(x) and address_of(index) and _is_along(x, axis, index, broadcasts)):
            return None
        followed = x.requires_grad and torch.is_grad_enabled()
        most = PLAIN_LAUNCH if index.is_contiguous() and not followed else TORCH_SERIAL
        if index.numel() > most or (followed and x.numel() > PLAIN_LAUNCH):
            return None
        x = x.clone() if followed else x  # torch saves it, and would forbid a later change
        # With an expanded index, torch misreads int32 entries and misplaces a narrow gradient.
        return _finished(x.gather(axis, index.contiguous()))
    except TORCH_REFUSALS:
        return None


def put(x: Tensor, axis: Any, index: IndexLike, value: ArrayLike, op: Op) -> bool:
    if type(axis) is not int or type(index) is not Tensor or index.ndim != 1:
        return False
    if type(value) not in PLAIN or value.numel() <= SURELY_SMALL or index.numel() == 1:
        return _put_by_torch(x, axis, index, value, op)
    followed = (x.requires_grad or value.requires_grad) and torch.is_grad_enabled()
    if followed or is_special(x) or not (is_eager() and -x.ndim <= axis < x.ndim):
        return False
    return replay.put(x, axis % x.ndim, index, value, op, ("raise", False))


def _put_by_torch(x: Tensor, axis: int, index: IndexLike, value: ArrayLike, op: Op) -> bool:
    try:
        if not (_may_write(x, axis, index, value, op, True) and index.ndim == 1):
            return False
    except TORCH_REFUSALS:
        return False
    if type(value) not in PLAIN:
        return op is SCATTER and _apply(Tensor.index_fill_, x, axis, index, value)
    if value.requires_grad and torch.is_grad_enabled():
        # Torch saves the value, and would forbid a later change.
        index, value = _steady(index, axis, x), value.clone()
    if op is ADD:  # torch checks the rest of the value's shape
        return value.ndim == x.ndim and _apply(Tensor.index_add_, x, axis, index, value)
    # Torch would give a gradient to an entry that is overwritten.
    has_losers = value.requires_grad and len(set(index.tolist())) < len(index)
    if op is not SCATTER or value.ndim != x.ndim or has_losers:
        return False
    in_line = value.shape == index.shape  # then `scatter_` does the same, in half the time
    return _apply(Tensor.scatter_ if in_line else Tensor.index_copy_, x, axis, index, value)


def scatter(
    x: Tensor, axis: Any, index: IndexLike, value: ArrayLike, op: Op, broadcasts: bool
) -> bool:
    try:
        if not (
            _may_write(x, axis, index, value, op, False) and _is_along(x, axis, index, broadcasts)
        ):
            return False
    except TORCH_REFUSALS:
        return False
    is_array = type(value) in PLAIN
    if is_array and value.shape != index.shape:
        return False
    if op is ADD:
        return is_array and _apply(Tensor.scatter_add_, x, axis, index, value)
    has_losers = is_array and value.requires_grad
    return op is SCATTER and not has_losers and _apply(Tensor.scatter_, x, axis, index, value)


def _apply(write: Callable[..., Tensor], x: Tensor, axis: int, index: Tensor, value: Any) -> bool:
    try:
        write(x, axis, index, value)
    except TORCH_REFUSALS as error:
        # Torch's own errors have no frame. A signal handler's has, and comes after the write.
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        return False
    if x.requires_grad:
        _finished(x)
    return True


def assign(
    x: Tensor, index: IndexLike, value: ArrayLike, mode: str = "raise", wrap: bool = True
) -> bool:
    return update(x, index, value, SCATTER, mode, wrap)


def update(
    x: Tensor, index: IndexLike, value: ArrayLike, op: Op, mode: str = "raise", wrap: bool = True
) -> bool:
    if mode == "raise" and wrap is True and _put_by_torch(x, 0, index, value, op):
        return True
    # NumPy does the rest in the tensors' memory, where autograd cannot follow.
    try:
        if not is_plain(x) or x.is_inference() or needs_grad(x, value):
            return False
        table, value = _window(x), _window(value)
        index = tuple(map(_window, index)) if type(index) is tuple else _window(index)
    except TORCH_REFUSALS:
        return False
    if op.combine:
        written = writes.update(table, index, value, op, mode, wrap)
    else:
        written = writes.assign(table, index, value, mode, wrap)
    if written:
        torch.autograd.graph.increment_version(x)
    return written


def _steady(index: Tensor, axis: int, x: Tensor) -> Tensor:
    """An index for `index_select`, which also gives the gradient of a written value.

    On a later axis that checks all entries and then rereads them, so a change would crash it.
    """
    return index.clone() if axis % x.ndim else index


def _finished(result: Tensor) -> Tensor:
    """C-contiguous, and ready for a sparse gradient, which torch's own operators refuse."""
    result = result.contiguous()
    if result.requires_grad and torch.is_grad_enabled() and not has_tangent(result):
        return _with_dense_gradient(result)
    return result


class _DenseGradient(torch.autograd.Function):
    """A hook would be quicker, but may not change a gradient's layout."""

    @staticmethod
    def forward(ctx: FunctionCtx, result: Tensor) -> Tensor:
        ctx.mark_dirty(result)  # or it would come back as a view that may not be written
        return result

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> Tensor:
        return grad if grad.layout == torch.strided else grad.to_dense()


_with_dense_gradient = bare_apply(_DenseGradient)


def is_plain(x: Tensor) -> bool:
    """Raises for a tensor that is not dense."""
    is_unwatched = type(x) in PLAIN and not (is_intercepted(x) or is_jit_tracing())
    return limits.enabled and is_unwatched and address_of(x) != 0


def _is_readable(x: Tensor) -> bool:
    """Not in forward mode, where a tangent may require grad though x does not."""
    is_exact = is_plain(x) and x.dtype in (SUMMED if x.requires_grad else MOVED)
    return is_exact and not is_in_forward_mode()


def _is_short(index: Tensor, row: int) -> bool:
    return index.dtype in INDICES and 0 < index.numel() * row <= TORCH_SERIAL


def _is_along(x: Tensor, axis: Any, index: Tensor, broadcasts: bool) -> bool:
    if type(axis) is not int or not (0 < index.ndim == x.ndim and index.dtype in INDICES):
        return False
    if not broadcasts or x.ndim == 1:
        return True
    shape = list(x.shape)
    shape[axis] = index.shape[axis]
    return shape == list(index.shape)


def _may_write(
    x: Tensor, axis: Any, index: IndexLike, value: ArrayLike, op: Op, whole: bool
) -> bool:
    """Whether the index is in range and not negative, and nothing overlaps x or needs a cast.

    With `whole`, an entry stands for a whole slice of x.
    """
    if (
        type(index) is not Tensor
        or index.dtype is not _INT64
        or type(axis) is not int
        or not is_plain(x)
    ):
        return False
    dtype, start, size = x.dtype, x.data_ptr(), x.shape[axis]
    length, address, entries = x.nbytes, index.data_ptr(), index.numel()
    selected = entries * length // (size * dtype.itemsize) if whole else entries
    only_moves = whole and op is SCATTER and type(value) in PLAIN and not needs_grad(x, value)
    # Torch adds slices in order at any size, and one slice can collide with no other.
    most = PLAIN_LAUNCH if only_moves and entries == 1 else TORCH_SERIAL
    if not (
        0 < selected <= (SURELY_SMALL if whole and op is ADD else most)
        and dtype in (MOVED if only_moves else SUMMED)
        and is_writable(x)
        and is_apart(index, start, length)
        and not address % _INDEX_BYTES
    ):
        return False
    if type(value) in PLAIN:
        fits = value.dtype is dtype and is_apart(value, start, length)
    else:
        is_number = type(value) is int or (type(value) is float and dtype.is_floating_point)
        fits = is_number and not abs(value) > _EXACT
    places = words(address, entries)
    return fits and places.item(places.argmax()) < size


def _as_tensor(index: Any) -> Tensor | None:
    if (len(index) if type(index) is list else index.size) > TORCH_SERIAL:
        return None
    array = np.array(as_plain(index, "index") if type(index) is list else index, order="C")
    return torch.from_numpy(array) if array.dtype.kind in "bi" else None


def _window(item: Any) -> Any:
    if not isinstance(item, Tensor):
        return item
    if not address_of(item) or item.is_conj():
        raise TypeError(type(item))
    return replay.window_of(item)
