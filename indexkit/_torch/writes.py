"""Writes and their gradients, as autograd records them. Each is made of the other."""

from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from .._arrays.buffer import AnyArray, ArrayLike, Buffer, IndexLike, Ints
from .._arrays.dtypes import promote
from .._arrays.libraries import describe_array
from .._lowering.ops import MUL, SCATTER, Gradient, Op
from .._lowering.values import assigned_value, compute_dtype, operand_value
from .._ops import calls, gradients
from .._ops.index import Index, Selection, as_index, selection_of
from .._ops.move import copy_of
from .._ops.target import Target
from . import private
from .products import other_factors
from .reads import getitem
from .saving import lasting, restore, save
from .tracking import needs_grad, untraced

Pair = tuple[torch.Tensor, torch.Tensor]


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
    destination = describe_array(x, "x")
    check_tensor(x, "x")
    if not (x.is_floating_point() or x.is_complex()):  # like torch's cast to an integer
        return calls.put(x, index, value, op, ordered, acc_dtype, mode, wrap)
    _check_in_place(x, destination)
    target = Target(destination, as_index(index, destination.shape, destination.device, mode, wrap))
    kept = lasting(target)
    before = None
    if isinstance(value, list | tuple):
        # Here torch refuses a list of tensors that require grad. Inside a Function it would not.
        value = (assigned_value if op.moves else operand_value)(value, destination.dtype).owner
    if op.combine and op.gradient is not Gradient.SUM:
        before, value = _copied(x), as_tensor(value, destination, op)
        if value.is_inference() or private.is_alias(value, x):
            value = value.clone()  # autograd could not save it, and would say so after the write
    # The gradient of an assignment goes to the last duplicate, so that one must win.
    return _Put.apply(x, value, before, kept, op, ordered or op.moves, acc_dtype)


def check_tensor(array: AnyArray, role: str) -> None:
    if not isinstance(array, torch.Tensor):
        raise TypeError(
            f"an argument requires grad, but {role} is not a torch tensor, so the gradient would "
            f"be lost; make {role} a tensor, or detach that argument"
        )


def as_tensor(value: ArrayLike, x: Buffer, op: Op) -> torch.Tensor:
    """The value of an update of the tensor `x`, in the dtype that `accumulate` gives it."""
    if isinstance(value, torch.Tensor):
        return value
    operand = operand_value(value, x.dtype)
    compute_dtype(op, x.dtype, operand.dtype)  # refuses what is not a number
    return copy_of(operand, promote(operand.dtype, operand.dtype), like=x).owner


def _check_in_place(x: torch.Tensor, buffer: Buffer) -> None:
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
    whole = Target(buffer).region
    if (whole.repeats or whole.interleaves) and not whole.is_empty:
        raise RuntimeError(
            "more than one element of x refers to a single memory location, so an in-place "
            "operation has no gradient; clone it first"
        )


class _Put(torch.autograd.Function):
    """`before` is a copy of x for the ops whose gradient needs it. Second derivatives use it."""

    @staticmethod
    def forward(
        ctx: FunctionCtx,
        x: torch.Tensor,
        value: ArrayLike,
        before: torch.Tensor | None,
        index: Index,
        op: Op,
        ordered: bool,
        acc_dtype: Any,
    ) -> torch.Tensor:
        shape = tuple(x.shape)
        calls.put(x, selection_of(shape, index), value, op, ordered, acc_dtype, "raise", True)
        ctx.mark_dirty(x)
        save(ctx, index, shape, *([] if before is None else [before, value]))
        ctx.op = op
        if ctx.needs_input_grad[1]:
            ctx.value = tuple(value.shape), value.dtype, value.device
        return x

    @staticmethod
    @untraced
    def backward(ctx: FunctionCtx, grad: torch.Tensor) -> tuple[Any, ...]:
        selection, saved = restore(ctx)
        grad, op = grad.to_dense(), ctx.op
        unused = (None,) * 5
        if not ctx.needs_input_grad[1]:
            if op.moves:
                grad = _write(_copied(grad), selection, 0)
            elif op.gradient is not Gradient.SUM:
                grad, _ = accumulate_grad(grad, saved[0], selection, saved[1], op)
            return grad, None, *unused

        shape, dtype, device = ctx.value
        # A wider value gets its gradient summed, and kept, in its own precision.
        wide = grad.to(torch.promote_types(grad.dtype, dtype.to_real()))
        if op.moves:
            grad_x, grad_value = _setitem_grad(wide, selection, shape)
        elif op.gradient is Gradient.SUM:
            grad_x, grad_value = grad, summed_to(getitem(wide, selection), shape)
        else:
            grad_x, grad_value = accumulate_grad(wide, saved[0], selection, saved[1], op)
        grad_value = grad_value if dtype.is_complex else grad_value.real
        return grad_x, grad_value.to(device, dtype), *unused


def summed_to(entries: torch.Tensor, shape: Ints) -> torch.Tensor:
    """Undo the broadcasting of a value of this shape."""
    return entries if entries.shape == shape else _SumTo.apply(entries, shape)


class _SumTo(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, entries: torch.Tensor, shape: Ints) -> torch.Tensor:
        source = describe_array(entries, "grad")
        ctx.shape = source.shape
        return gradients.summed_to(source, shape, source.dtype).owner

    @staticmethod
    @untraced
    def backward(ctx: FunctionCtx, grad: torch.Tensor) -> tuple[Any, ...]:
        # An advanced assignment takes the most value shapes; True makes this one advanced.
        return _write(grad.new_empty(ctx.shape), True, grad.to_dense()), None


def _write(x: torch.Tensor, index: IndexLike, value: ArrayLike, op: Op = SCATTER) -> torch.Tensor:
    write = put if needs_grad(x, value) else calls.put
    return write(x, index, value, op, True, None, "raise", True)


def _copied(x: torch.Tensor) -> torch.Tensor:
    return _write(x.new_empty(x.shape), ..., x)


def _setitem_grad(grad: torch.Tensor, selection: Selection, value_shape: Ints) -> Pair:
    source = describe_array(grad, "grad")
    index = as_index(selection, source.shape, source.device)
    if needs_grad(grad):
        return write_grad(grad, index, value_shape)
    grad_x, grad_value = gradients.write_grad(source, index, tuple(value_shape))
    return grad_x.owner, grad_value.owner


def accumulate_grad(
    grad: torch.Tensor, x: AnyArray, index: IndexLike, value: ArrayLike, op: Op
) -> Pair:
    source, before = describe_array(grad, "grad"), describe_array(x, "x")
    parsed = as_index(index, before.shape, source.device)
    if needs_grad(grad, x, value):
        return update_grad(grad, x, parsed, value, op)
    operand = describe_array(value, "the value")
    grad_x, grad_value = gradients.update_grad(source, before, parsed, operand, op)
    return grad_x.owner, grad_value.owner


def write_grad(grad: torch.Tensor, index: Index, value_shape: Ints) -> Pair:
    gradients.checked(describe_array(grad, "grad"), index, value_shape, SCATTER)
    selection = selection_of(tuple(grad.shape), index)
    entries = getitem(grad, selection)
    _, wins = _setitem_grad(torch.ones_like(grad), selection, entries.shape)
    return _write(_copied(grad), selection, 0), summed_to(entries.where(wins != 0, 0), value_shape)


def update_grad(grad: torch.Tensor, x: AnyArray, index: Index, value: ArrayLike, op: Op) -> Pair:
    check_tensor(grad, "grad")
    source = describe_array(grad, "grad")
    x = as_tensor(x, source, op)
    table = describe_array(x, "x")
    value = as_tensor(value, table, op)
    gradients.check_update(source, table, describe_array(value, "the value"), op)
    shape = gradients.checked(source, index, tuple(value.shape), op).shape
    selection = selection_of(source.shape, index)
    operands = (value if x.is_complex() else value.real).to(x.device).expand(shape)
    if op.gradient is Gradient.SUM:
        grad_x, entries = _copied(grad), _copied(getitem(grad, selection))
    elif op.gradient is Gradient.PRODUCT:
        grad_x, entries = _product_grad(grad, x, selection, operands)
    else:
        # The shares are constant wherever they have a derivative.
        with torch.no_grad():
            ones = torch.ones_like(grad)
            own, shares = accumulate_grad(ones, x, selection, operands, op)
        grad_x = grad.where(own != 0, 0) * own
        entries = getitem(grad, selection).where(shares != 0, 0) * shares
    return grad_x, summed_to(entries, tuple(value.shape))


def _product_grad(
    grad: torch.Tensor, x: torch.Tensor, selection: Selection, factors: torch.Tensor
) -> Pair:
    dtype = torch.promote_types(grad.dtype, torch.promote_types(x.dtype, factors.dtype))
    result_dtype = grad.dtype if torch.can_cast(dtype, grad.dtype) else dtype
    if dtype in (torch.float16, torch.bfloat16):
        dtype = torch.float32
    grad, x, factors = grad.to(dtype), x.to(dtype).conj(), factors.to(dtype).conj()
    others = getitem(grad * x, selection) * other_factors(x, selection, factors)
    grad_x = _write(_copied(grad), selection, factors, MUL)
    return grad_x.to(result_dtype), others.to(result_dtype)
