"""The core calls as torch autograd records them. Imported when a tensor first needs grad."""

from typing import Any

import torch

from .._arrays.buffer import Buffer, Ints
from .._arrays.dtypes import promote
from .._arrays.libraries import describe_array
from .._lowering.values import assigned_value, compute_dtype, operand_value
from .._ops import calls, gradients
from .._ops.index import Index, as_index
from .._ops.move import copy_of, read, view
from .._ops.target import Target
from .copies import copied
from .core import getitem, setitem
from .grad import accumulate_grad, getitem_grad, setitem_grad
from .indices import selection_of
from .saving import lasting, restore, save
from .tracking import needs_grad, untraced


def get(x: Any, index: Any, out: Any, fill_value: Any, mode: str, wrap: bool) -> torch.Tensor:
    if out is not None:
        raise RuntimeError(
            "out= does not support automatic differentiation, but an argument requires grad"
        )
    if needs_grad(fill_value):
        raise RuntimeError("fill_value gets no gradient, but it requires grad; detach it")
    source = describe_array(x, "x")
    target = Target(source, as_index(index, source.shape, source.device, mode, wrap))
    if target.region.resolved.is_view and (shared := view(target, x)) is not None:
        return shared
    return _Get.apply(x, lasting(target), fill_value)


def get_grad(grad: torch.Tensor, index: Index, shape: Ints, ordered: bool) -> torch.Tensor:
    stand_in = describe_array(grad, "grad").restride(shape, (0,) * len(shape))
    return _GetGrad.apply(grad, lasting(Target(stand_in, index)), shape, ordered)


def put(
    x: Any, index: Any, value: Any, op: str, ordered: bool, acc_dtype: Any, mode: str, wrap: bool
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
        value = (assigned_value if op == "set" else operand_value)(value, destination.dtype).owner
    if op not in ("set", "add"):
        before, value = copied(x), as_tensor(value, destination, op)
        if value.is_inference() or torch._C._is_alias_of(value, x):
            value = value.clone()  # autograd could not save it, and would say so after the write
    # The gradient of an assignment goes to the last duplicate, so that one must win.
    return _Put.apply(x, value, before, kept, op, ordered or op == "set", acc_dtype)


def check_tensor(array: Any, role: str) -> None:
    if not isinstance(array, torch.Tensor):
        raise TypeError(
            f"an argument requires grad, but {role} is not a torch tensor, so the gradient would "
            f"be lost; make {role} a tensor, or detach that argument"
        )


def as_tensor(value: Any, x: Buffer, op: str) -> torch.Tensor:
    """The value of an update of the tensor `x`, in the dtype that `accumulate` gives it."""
    if isinstance(value, torch.Tensor):
        return value
    operand = operand_value(value, x.dtype)
    compute_dtype(op, x.dtype, operand.dtype)  # refuses what is not a number
    return copy_of(operand, promote(operand.dtype, operand.dtype), like=x).owner


def _check_in_place(x: torch.Tensor, buffer: Buffer) -> None:
    """Torch's rules for writing in place. It applies them to a `Function` only after the write."""
    if x._base is not None:
        origin = torch._C._autograd._get_creation_meta(x)
        if origin != torch._C._autograd.CreationMeta.DEFAULT:
            raise RuntimeError(
                "this view cannot be modified in-place while autograd records: it was made in "
                "no_grad or inference mode, by a custom Function, or as one of several views; "
                "clone it first"
            )
        if x.requires_grad and x._base.is_leaf:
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


class _Get(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, index: Index, fill_value: Any) -> torch.Tensor:
        source = describe_array(x, "x")
        save(ctx, index, source.shape)
        return read(Target(source, index), fill_value).owner

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        selection, _ = restore(ctx)
        return getitem_grad(grad.to_dense(), selection, ctx.shape), None, None


class _GetGrad(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, grad: torch.Tensor, index: Index, shape: Ints, ordered: bool
    ) -> torch.Tensor:
        save(ctx, index, shape)
        return getitem_grad(grad, selection_of(shape, index), shape, deterministic=ordered)

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        selection, _ = restore(ctx)
        return getitem(grad.to_dense(), selection), None, None, None


class _Put(torch.autograd.Function):
    """`before` is a copy of x for the ops whose gradient needs it. Second derivatives use it."""

    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        value: Any,
        before: torch.Tensor | None,
        index: Index,
        op: str,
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
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        selection, saved = restore(ctx)
        grad, op = grad.to_dense(), ctx.op
        unused = (None,) * 5
        if not ctx.needs_input_grad[1]:
            if op == "set":
                grad = setitem(copied(grad), selection, 0)
            elif op != "add":
                grad, _ = accumulate_grad(grad, saved[0], selection, saved[1], op)
            return grad, None, *unused

        shape, dtype, device = ctx.value
        # A wider value gets its gradient summed, and kept, in its own precision.
        wide = grad.to(torch.promote_types(grad.dtype, dtype.to_real()))
        if op == "set":
            grad_x, grad_value = setitem_grad(wide, selection, shape)
        elif op == "add":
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
    def forward(ctx: Any, entries: torch.Tensor, shape: Ints) -> torch.Tensor:
        source = describe_array(entries, "grad")
        ctx.shape = source.shape
        return gradients.summed_to(source, shape, source.dtype).owner

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        # An advanced assignment takes the most value shapes; True makes this one advanced.
        return setitem(grad.new_empty(ctx.shape), True, grad.to_dense()), None
