"""The gradients of a write, as an operator."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import torch

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._arrays.dtypes import promote, widened
from .._arrays.libraries import describe_array
from .._arrays.torch import numpy_dtype, torch_dtype
from .._lowering.ops import WRITES, Gradient, Op
from .._ops import gradients
from .keys import KEY_SCHEMA, Key, along, key_of, value_tensor
from .operators import Operator, Pair, as_kind_of, scaled
from .reads import getitem


def needs_operands(op: Op) -> bool:
    """Whether the gradients depend on the values of x and of the value, beyond their shapes."""
    return op.gradient in (Gradient.PRODUCT, Gradient.EXTREME)


def stand_in(like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A tensor that has a shape, and takes no memory."""
    return torch.zeros((), dtype=like.dtype, device=like.device).expand(shape)


@lru_cache(maxsize=256)
def host_stand_in(dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    """`stand_in`, for an eager call that autograd follows. Making one would show beside it."""
    return torch.zeros((), dtype=dtype, device="cpu").expand(shape)


def put_grad(
    grad: AnyArray, x: AnyArray, index: IndexLike, value: ArrayLike, op: Op, mode: str, wrap: bool
) -> Pair:
    check_tensor(grad, "grad")
    x = value_tensor(x, grad.dtype, assigned=False)
    value = value_tensor(value, x.dtype, assigned=False)
    return write_grad(grad, x.to(grad.device), value, op.name, *key_of(index, x.shape, mode, wrap))


def check_tensor(array: AnyArray, role: str) -> None:
    if not isinstance(array, torch.Tensor):
        raise TypeError(
            f"an argument requires grad, but {role} is not a torch tensor, so the gradient would "
            f"be lost; make {role} a tensor, or detach that argument"
        )


def spread(value: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Broadcast a value to the selection. An assigned one may have more axes, of length one."""
    return value.reshape(value.shape[max(0, value.ndim - len(shape)) :]).expand(shape)


def _summed_to(entries: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Undo `spread`. One sum may take in more terms than single precision can."""
    if entries.shape == shape:
        return entries
    wide = entries.to(torch.promote_types(entries.dtype, torch.float64))
    own = shape[max(0, len(shape) - entries.ndim) :]
    return wide.sum_to_size(own).reshape(shape).to(entries.dtype)


def _result_dtype(grad: torch.Tensor, x: torch.Tensor, value: torch.Tensor, op: Op) -> torch.dtype:
    """That of `grad`, unless it cannot hold a fraction or an imaginary part that the op gives."""
    if op.gradient is Gradient.PRODUCT:
        factor = value.dtype if x.is_complex() else value.dtype.to_real()
        dtypes = [numpy_dtype(dtype) for dtype in (grad.dtype, x.dtype, factor)]
        needed = torch_dtype(widened(reduce(promote, dtypes)))
    else:
        needed = torch.float64 if op.gradient is Gradient.EXTREME else grad.dtype
    return grad.dtype if torch.can_cast(needed, grad.dtype) else needed


class _WriteGrad(Operator):
    """`x` is as it was before the write. Ops that do not need it, or `value`, take only a shape."""

    schema = (
        f"write_grad(Tensor grad, Tensor x, Tensor value, str op, {KEY_SCHEMA}) -> (Tensor, Tensor)"
    )
    followed = 3

    @staticmethod
    def kernel(grad: torch.Tensor, x: torch.Tensor, value: torch.Tensor, op: str, *key: Any) -> Any:
        source, row = describe_array(grad, "grad"), WRITES[op]
        index = Key(*key).parsed(tuple(x.shape))
        if row.moves:
            found = gradients.write_grad(source, index, tuple(value.shape))
        else:
            before, operand = describe_array(x, "x"), describe_array(value, "the value")
            found = gradients.update_grad(source, before, index, operand, row)
        return found[0].owner, found[1].owner

    @staticmethod
    def fake(grad: torch.Tensor, x: torch.Tensor, value: torch.Tensor, op: str, *key: Any) -> Pair:
        dtype = _result_dtype(grad, x, value, WRITES[op])
        return grad.new_empty(grad.shape, dtype=dtype), grad.new_empty(value.shape, dtype=dtype)

    def differentiated(self, *args: Any) -> Pair:
        grad, x, value, op, *key = args
        row = WRITES[op]
        # This checks the arguments too.
        constants = x.detach(), value.detach()
        dtype = self(grad.detach(), *constants, op, *key)[0].dtype
        arriving = getitem(grad, None, *key)
        operands = spread(as_kind_of(value, x.dtype).to(x.device), arriving.shape)
        if row.gradient is Gradient.PRODUCT:
            grad_x, entries = _product_grad(grad, x, Key(*key), operands)
        else:
            # The slopes are constant wherever they have a derivative.
            own, shares = self(torch.ones_like(grad), constants[0], operands.detach(), op, *key)
            grad_x, entries = scaled(grad, own), scaled(arriving, shares)
        return grad_x.to(dtype), _summed_to(entries, value.shape).to(dtype)


def _product_grad(grad: torch.Tensor, x: torch.Tensor, key: Key, factors: torch.Tensor) -> Pair:
    dtype = torch.promote_types(grad.dtype, torch.promote_types(x.dtype, factors.dtype))
    dtype = torch.promote_types(dtype, torch.float32)
    grad, x, factors = grad.to(dtype), x.to(dtype).conj(), factors.to(dtype).conj()
    others, totals = products_of(x, key, factors)
    return grad * totals, getitem(grad * x, None, *key) * others


def products_of(x: torch.Tensor, key: Key, factors: torch.Tensor) -> Pair:
    """For each factor, the product of the others with its destination; and for x, all of them."""
    places = torch.arange(x.numel(), device=x.device).view(x.shape)
    destinations, order = getitem(places, places.new_full((), -1), *key).flatten().sort(stable=True)
    grouped = getitem(factors.flatten(), None, *along(0, order))
    before = _earlier(grouped, destinations)
    after = _earlier(grouped.flip(0), destinations.flip(0)).flip(0)
    others = getitem(before * after, None, *along(0, order.argsort()))
    # The first factor of a run, times those after it, is the whole product.
    first, end = [torch.searchsorted(destinations, places, right=right) for right in (False, True)]
    runs = along(0, first.where(first != end, -1), "drop", False)
    return others.view(factors.shape), getitem(grouped * after, torch.ones((), device="cpu"), *runs)


def _earlier(factors: torch.Tensor, destinations: torch.Tensor) -> torch.Tensor:
    """The product of the factors before each in its run, doubling the reach at each step."""
    count = len(factors)
    numbers = torch.arange(count, device=factors.device)

    def from_back(products: torch.Tensor, reach: int) -> torch.Tensor:
        linked = (numbers >= reach) & (destinations.roll(reach) == destinations)
        return products.roll(reach).where(linked, 1)

    products, reach = from_back(factors, 1), 1
    while reach < count:
        products, reach = products * from_back(products, reach), 2 * reach
    return products


write_grad = _WriteGrad()
