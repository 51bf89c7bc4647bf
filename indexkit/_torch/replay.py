"""The replayed calls of `_ops`, on tensors that torch neither watches nor follows."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import torch as tensors
from .._arrays.buffer import ArrayLike, IndexLike, Ints
from .._arrays.torch import numpy_dtype
from .._arrays.watched import PLAIN, is_special
from .._lowering.ops import ADD, GATHER, Op
from .._ops.replay import Place, launch_for
from .._ops.segment.replay import NUMPY, Glance, Kind
from .._ops.small.memory import window

# Torch sums the gradients of the other numbers in their own precision, and we do not.
SUMMED = frozenset([torch.float32, torch.float64, torch.int32, torch.int64])
MOVED = SUMMED | {torch.bool, torch.int8, torch.uint8, torch.int16, torch.half, torch.bfloat16}
INDICES = torch.int64, torch.int32
_WIDEST_ITEM = 16
# Of an address, those that decide how wide a card's accesses are.
_LOW_BITS = 15
_HOST = Place(tensors)
# What torch raises for a sparse or nested tensor, or for want of memory.
_NOT_PLAIN = RuntimeError


def take(x: Tensor, axis: int, index: IndexLike, bounds: tuple[str, bool]) -> Tensor | None:
    """On a card too, which would wait idle through the general path."""
    try:
        shape, dtype = x.shape, x.dtype
        source, entries = address_of(x, on_host=False), address_of(index, on_host=False)
        if not (source and entries and dtype in MOVED and axis < len(shape) and index.ndim):
            return None
        if index.dtype not in INDICES or not index.is_contiguous() or index.device != x.device:
            return None
        place = _HOST
        if x.is_cuda:
            card = x.get_device()
            stream, bits = tensors.stream_finder()(card), (source & _LOW_BITS, entries & _LOW_BITS)
            place = Place(tensors, f"cuda:{card}", stream, *bits)
        elif not x.is_cpu:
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
        shape, dtype, start = x.shape, x.dtype, address_of(x)
        if not (start and is_apart(index, start, x.nbytes) and is_apart(value, start, x.nbytes)):
            return False
        extents = list(shape)
        extents[axis : axis + 1] = index.shape
        if not (
            is_writable(x)
            and dtype is value.dtype
            and (dtype in MOVED if op.moves else dtype in SUMMED and "f" in op.kinds)
            and index.dtype in INDICES
            and index.ndim
            and axis < len(shape)
            and extents == list(value.shape)
        ):
            return False
    except _NOT_PLAIN:
        return False
    own, kind, count = numpy_dtype(dtype), numpy_dtype(index.dtype), index.numel()
    launch = launch_for(op, own, shape, None, axis, kind, count, bounds, _HOST)
    if not (launch and launch(start, value.data_ptr(), index.data_ptr(), count, shape[axis])):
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


def _glance(given: Any) -> Glance:
    if type(given) not in PLAIN:
        return NUMPY.glance(given)
    dtype, start, (length, *rest) = given.dtype, address_of(given), given.shape
    if not start or dtype not in MOVED or is_special(given):
        raise TypeError(type(given))
    return (dtype, given.stride(), *rest), length, start


def _empty(values: Tensor, shape: Ints, dtype: np.dtype) -> tuple[Tensor, int]:
    result = values.new_empty(*shape, dtype=tensors.torch_dtype(dtype))
    tensors.ask_for_huge_pages(start := result.data_ptr(), result.nbytes)
    return result, start


def window_of(tensor: Tensor) -> np.ndarray:
    """NumPy's look at a tensor's memory. Unlike `Tensor.numpy`, it leaves that resizable."""
    dtype = numpy_dtype(tensor.dtype)
    steps = None if tensor.is_contiguous() else tuple([n * dtype.itemsize for n in tensor.stride()])
    return window(tensor.data_ptr(), tensor.shape, steps, dtype)


TENSORS = Kind(_glance, _empty, lambda a: window_of(a) if type(a) in PLAIN else NUMPY.view(a))


def is_writable(x: Tensor) -> bool:
    may_change = not x.is_inference() or torch.is_inference_mode_enabled()
    return may_change and x.is_contiguous()


def is_apart(operand: Any, start: int, length: int) -> bool:
    """Whether it is a plain, contiguous CPU tensor, with memory outside these bytes."""
    if not ((own := address_of(operand)) and operand.is_contiguous()):
        return False
    return not start - operand.nbytes < own < start + length


def address_of(tensor: Any, on_host: bool = True) -> int:
    """0 unless this is a plain tensor whose memory holds its values. A sparse one raises."""
    if type(tensor) not in PLAIN or tensor.is_neg() or (on_host and not tensor.is_cpu):
        return 0
    # An empty tensor is at 0, and one with no storage is at its offset.
    start = tensor.data_ptr()
    return start if start > tensor.storage_offset() * _WIDEST_ITEM else 0
