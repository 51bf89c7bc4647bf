"""Writes, as operators, and in place under eager autograd."""

from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from .._arrays import watched
from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._arrays.dtypes import as_dtype
from .._arrays.libraries import describe_array
from .._arrays.torch import numpy_dtype, torch_dtype
from .._lowering.ops import ADD, WRITES, Op
from .._lowering.values import compute_dtype
from .._ops import calls
from .._ops.index import selection_of
from .._ops.move import copy_of
from .._ops.target import Target
from . import private
from .keys import KEY_SCHEMA, Key, along, key_of, torch_values, value_tensor
from .operators import (
    BatchAxes,
    Operator,
    as_kind_of,
    batch_last,
    has_batch,
    has_tangent,
    run_backward,
    save,
)
from .reads import getitem
from .shapes import check_value
from .tracking import is_watched, needs_grad
from .write_gradients import check_tensor, needs_operands, spread, stand_in, write_grad

_SCHEMA = f"Tensor value, str op, ScalarType? acc_dtype, bool ordered, {KEY_SCHEMA}"


def put(
    x: AnyArray,
    index: IndexLike,
    value: ArrayLike,
    op: Op,
    ordered: bool,
    acc_dtype: Any,
    mode: str,
    wrap: bool,
) -> torch.Tensor:
    check_tensor(x, "x")
    key = key_of(index, x.shape, mode, wrap)
    wide = None if acc_dtype is None else torch_dtype(as_dtype(acc_dtype))
    value = value_tensor(value, wide or x.dtype, assigned=op.moves)
    # The gradient of an assignment goes to the last duplicate, so that one must win.
    options = op.name, wide, bool(ordered or op.moves), *key
    if not is_watched(x, value, *key.arrays) and not has_tangent(x, value):
        return _put_eagerly(x, value, options)
    if _may_skip_the_copy(x, value, key):
        write_(x, value, *options)
        return x
    return _through_copy(x, value, *options)


def copy_for(x: torch.Tensor, operands: Any) -> torch.Tensor:
    """A contiguous copy. It takes the operands' subclass and batch axes, so it can be written."""
    tensors = torch_values((x, operands), torch.Tensor)
    if not watched.is_transforming() and all(type(t) in (type(x), *watched.PLAIN) for t in tensors):
        return x.clone(memory_format=torch.contiguous_format)
    zeros = [t.new_zeros((), device=x.device, dtype=torch.bool) for t in tensors]
    return torch.stack(zeros).new_empty(x.shape, dtype=x.dtype).copy_(x)


def scattered(x: torch.Tensor, index: IndexLike, source: ArrayLike) -> torch.Tensor:
    """`masked_scatter` with no shape that depends on the mask, so any tracer can follow it."""
    mask = key_of(index, x.shape).arrays[0].to(x.device)
    flat = value_tensor(source, x.dtype, assigned=True).flatten().to(x.device, x.dtype)
    # Each true element has its number, from 1. The others read a zero in front, and do not use it.
    numbers = mask.flatten().cumsum(0).view(mask.shape) * mask
    return getitem(torch.cat([flat.new_zeros(1), flat]), None, *along(0, numbers)).where(mask, x)


def _may_skip_the_copy(x: torch.Tensor, value: torch.Tensor, key: Key) -> bool:
    """Whether all who watch can follow a write in place, which costs the entries and not all x.

    No graph may hold one. Inductor would run it in an input's memory even where it was meant for
    a copy, and miss the later reads and writes of that memory, which no call can foresee.
    """
    if any(map(watched.is_intercepted, (x, value, *key.arrays))):
        return False
    return not (hasattr(x, "__tensor_flatten__") or needs_grad(x, value))


def _put_eagerly(x: torch.Tensor, value: torch.Tensor, options: Any) -> torch.Tensor:
    if not write.is_followed(x):  # like torch's cast to an integer
        write_.kernel(x, value, *options)
        return x
    _check_in_place(x)
    before = x
    if needs_operands(WRITES[options[0]]):
        before = x.clone()
        if value.untyped_storage().data_ptr() == x.untyped_storage().data_ptr():
            value = value.clone()  # autograd could not save it, and would say so after the write
    return _WriteInPlace.apply(x, value, [before], *options)


def _check_in_place(x: torch.Tensor) -> None:
    """Torch's rules for writing in place. It applies them to a `Function` only after the write."""
    base, may_change = private.view_origin(x)
    if base is not None:
        if not may_change:
            raise RuntimeError(
                "this view cannot be modified in-place while autograd records: it was made in "
                "no_grad or inference mode, by a custom Function, or as one of several views; "
                "clone it first"
            )
        if x.requires_grad and base.is_leaf:
            raise RuntimeError(
                "a view of a leaf Variable that requires grad is being used in an in-place "
                "operation; clone it first, or use torch.no_grad()"
            )
    if x.requires_grad and x.is_leaf:
        raise RuntimeError(
            "a leaf Variable that requires grad is being used in an in-place operation; "
            "clone it first, or use torch.no_grad()"
        )
    whole = Target(describe_array(x, "x")).region
    if whole.aliased and not whole.is_empty:
        raise RuntimeError(
            "more than one element of x refers to a single memory location, so an in-place "
            "operation has no gradient; clone it first"
        )


class _WriteInPlace(torch.autograd.Function):
    """`before` holds x as it was, for the ops whose gradient needs it."""

    @staticmethod
    def forward(
        ctx: FunctionCtx, x: torch.Tensor, value: torch.Tensor, before: Any, *options: Any
    ) -> torch.Tensor:
        write_.kernel(x, value, *options)
        ctx.mark_dirty(x)
        save(ctx, write.keep(x, before[0], value, *options))
        return x

    @staticmethod
    def backward(ctx: FunctionCtx, grad: torch.Tensor) -> Any:
        return run_backward(write, ctx, [grad])


class _WriteInto(Operator):
    """Whatever differentiates, transforms or traces a write goes through a copy instead."""

    schema = f"write_(Tensor(a!) x, {_SCHEMA}) -> ()"
    followed = 2

    @staticmethod
    def kernel(
        x: torch.Tensor, value: torch.Tensor, op: str, acc_dtype: Any, ordered: bool, *key: Any
    ) -> None:
        selection = selection_of(shape := tuple(x.shape), Key(*key).parsed(shape))
        calls.put(x, selection, value, WRITES[op], ordered, acc_dtype, "raise", True)

    @staticmethod
    def fake(
        x: torch.Tensor, value: torch.Tensor, op: str, acc_dtype: Any, ordered: bool, *key: Any
    ) -> None:
        row = WRITES[op]
        if row.combine:
            compute_dtype(row, numpy_dtype(x.dtype), numpy_dtype(value.dtype))
        check_value(x.shape, Key(*key).items(), value.shape)

    def differentiated(self, *args: Any) -> None:
        _through_copy(*args)


def _through_copy(x: torch.Tensor, value: torch.Tensor, op: str, *options: Any) -> torch.Tensor:
    # What the backward pass keeps must outlast the write.
    operands = (x.clone(), value.clone()) if needs_operands(WRITES[op]) else (x, value)
    return x.copy_(write(*operands, op, *options))


class _Write(Operator):
    """A copy of x after the write. `op` is "set", or an op of `accumulate`."""

    schema = f"write(Tensor x, {_SCHEMA}) -> Tensor"
    followed = 2

    @staticmethod
    def kernel(x: torch.Tensor, *others: Any) -> torch.Tensor:
        result = copy_of(describe_array(x, "x")).owner
        write_.kernel(result, *others)
        return result

    @staticmethod
    def fake(x: torch.Tensor, *others: Any) -> torch.Tensor:
        write_.fake(x, *others)
        return x.new_empty(x.shape)

    def is_followed(self, *args: Any) -> bool:
        return args[0].is_floating_point() or args[0].is_complex()

    @staticmethod
    def keep(
        result: torch.Tensor, x: torch.Tensor, value: torch.Tensor, op: str, *rest: Any
    ) -> Any:
        operands = [x, value] if needs_operands(WRITES[op]) else []
        # A wider value gets its gradient summed, and kept, in its own precision.
        wide = torch.promote_types(x.dtype, value.dtype.to_real())
        like = list(value.shape), value.dtype, value.device, wide
        return operands, *like, op, *Key(*rest[2:]).trusted()

    @staticmethod
    def backward(
        grad: torch.Tensor,
        wanted: Any,
        operands: list[torch.Tensor],
        shape: list[int],
        dtype: torch.dtype,
        device: torch.device,
        precision: torch.dtype,
        op: str,
        *key: Any,
    ) -> Any:
        row = WRITES[op]
        if not wanted[1] and not operands:
            zero = stand_in(grad, ())
            return write(grad, zero, op, None, True, *key) if row.moves else grad, None
        wide = grad.to(precision) if wanted[1] else grad
        grad_x, grad_value = grad, None
        if row is ADD and all(array.dtype != torch.bool for array in key[1]):
            grad_value = getitem(wide, None, *key)
        if grad_value is None or list(grad_value.shape) != shape:
            operands = operands or [stand_in(wide, wide.shape), stand_in(wide, shape)]
            grad_x, grad_value = write_grad(wide, *operands, op, *key)
        return grad_x, as_kind_of(grad_value, dtype).to(device, dtype) if wanted[1] else None

    @staticmethod
    def tangent(
        result: torch.Tensor, tangents: Any, x: torch.Tensor, value: torch.Tensor, *options: Any
    ) -> torch.Tensor:
        op, acc_dtype, _, *key = options
        of_x = torch.zeros_like(x) if tangents[0] is None else tangents[0]
        of_value = stand_in(x, ()) if tangents[1] is None else as_kind_of(tangents[1], x.dtype)
        if not needs_operands(WRITES[op]):
            return write(of_x, of_value, *options)
        shape = getitem(x.detach(), None, *key).shape
        own, shares = write_grad(torch.ones_like(x), x, spread(value, shape), op, *key)
        entries = of_value.to(x.device) * shares.conj()
        return write(of_x * own.conj(), entries, ADD.name, acc_dtype, True, *key)

    def batched(self, size: int, axes: BatchAxes, *args: Any) -> Any:
        x, value, op, acc_dtype, ordered, *key = args
        if has_batch(*axes[2:]):
            return None
        x, value = batch_last(x, axes[0], size), batch_last(value, axes[1], size)
        whole = Key(*key).with_last_axis_whole(x.ndim - 1)
        return self(x, value, op, acc_dtype, ordered, *whole), x.ndim - 1


write_ = _WriteInto()
write = _Write()
