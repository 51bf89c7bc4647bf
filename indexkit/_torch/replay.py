"""The replayed calls of `_ops/replay.py`, on tensors that torch neither watches nor follows."""

import math
from typing import Any

import torch
from torch import Tensor

from .._arrays import torch as tensors
from .._arrays.buffer import ArrayLike, IndexLike
from .._arrays.torch import numpy_dtype
from .._arrays.watched import PLAIN
from .._lowering.ops import ADD, GATHER, Op
from .._ops.replay import Place, launch_for

# Torch sums the gradients of the other numbers in their own precision, and we do not.
SUMMED = frozenset([torch.float32, torch.float64, torch.int32, torch.int64])
MOVED = SUMMED | {torch.bool, torch.int8, torch.uint8, torch.int16, torch.half, torch.bfloat16}
INDICES = torch.int64, torch.int32
WIDEST_ITEM = 16
# Of an address, those that decide how wide a card's accesses are.
_LOW_BITS = 15
_HOST = Place(tensors)
# What torch raises for a sparse or nested tensor, or for want of memory.
_NOT_PLAIN = RuntimeError


def take(x: Tensor, axis: int, index: IndexLike, bounds: tuple[str, bool]) -> Tensor | None:
    """On a card too, which would wait idle through the general path."""
    try:
        shape, dtype, source, entries = x.shape, x.dtype, address(x), address(index)
        if not (source and entries and dtype in MOVED and _is_index(index) and axis < len(shape)):
            return None
        if x.is_cuda:
            card = x.get_device()
            stream, bits = tensors.stream_finder()(card), (source & _LOW_BITS, entries & _LOW_BITS)
            place = Place(tensors, f"cuda:{card}", stream, *bits)
        else:
            place = _HOST
        if index.device != x.device or not (x.is_cpu or x.is_cuda):
            return None
        own, count = numpy_dtype(dtype), index.numel()
        strides = None if x.is_contiguous() else tuple([n * own.itemsize for n in x.stride()])
        kind = numpy_dtype(index.dtype)
        if not (
            launch := launch_for(GATHER, own, shape, strides, axis, kind, count, bounds, place)
        ):
            return None
        extents = list(shape)
        extents[axis : axis + 1] = index.shape
        result = x.new_empty(extents)
    except _NOT_PLAIN:
        return None
    dense = result.data_ptr()
    if place is _HOST:
        tensors.ask_for_huge_pages(dense, result.nbytes)
    elif dense & _LOW_BITS:
        return None
    return result if launch(source, dense, entries, count, shape[axis]) else None


def put(
    x: Tensor, axis: int, index: IndexLike, value: ArrayLike, op: Op, bounds: tuple[str, bool]
) -> bool:
    """For a value of the selection's own shape and dtype."""
    try:
        start, source, entries = address(x), address(value), address(index)
        if not (start and source and entries and x.is_cpu and value.is_cpu and index.is_cpu):
            return False
        shape, dtype, end = x.shape, x.dtype, start + x.nbytes
        extents = list(shape)
        extents[axis : axis + 1] = index.shape
        if not (
            dtype is value.dtype
            and (dtype in MOVED if op.moves else dtype in SUMMED and "f" in op.kinds)
            and _is_index(index)
            and axis < len(shape)
            and extents == list(value.shape)
            and x.is_contiguous()
            and value.is_contiguous()
            and not (x.is_inference() and not torch.is_inference_mode_enabled())
            and not (start - value.nbytes < source < end or start - index.nbytes < entries < end)
        ):
            return False
    except _NOT_PLAIN:
        return False
    own, kind, count = numpy_dtype(dtype), numpy_dtype(index.dtype), index.numel()
    launch = launch_for(op, own, shape, None, axis, kind, count, bounds, _HOST)
    if not (launch and launch(start, source, entries, count, shape[axis])):
        return False
    torch.autograd.graph.increment_version(x)
    return True


def take_grad(
    grad: Tensor, shape: list[int], axis: int, index: Tensor, bounds: tuple[str, bool]
) -> Tensor | None:
    """The gradient of `take`. The general path fills a large one with zeros faster."""
    if not grad.is_cpu or math.prod(shape) * grad.itemsize >= tensors.HUGE_PAGES_FROM:
        return None
    sums = grad.new_zeros(shape)
    return sums if put(sums, axis, index, grad, ADD, bounds) else None


def address(tensor: Any) -> int:
    """0 unless this is a plain tensor whose memory holds its values. A sparse one raises.

    A tensor with no storage still has an address: its offset.
    """
    if type(tensor) not in PLAIN or tensor.is_neg() or not tensor.numel():
        return 0
    start = tensor.data_ptr()
    return start if start > tensor.storage_offset() * WIDEST_ITEM else 0


def _is_index(index: Tensor) -> bool:
    return index.dtype in INDICES and index.ndim > 0 and index.is_contiguous()
