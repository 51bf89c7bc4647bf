"""The gradients of writes, in steps that autograd can differentiate again, to any order."""

from typing import Any

import torch

from .._arrays.buffer import Ints
from .._arrays.libraries import describe_array
from .._ops import gradients
from .._ops.index import Index, Selection, as_index
from .._ops.target import Target
from .autograd import as_tensor, check_tensor, summed_to
from .copies import copied
from .core import accumulate, getitem, setitem
from .grad import accumulate_grad, setitem_grad
from .indices import selection_of


def write_grad(
    grad: torch.Tensor, index: Index, value_shape: Ints
) -> tuple[torch.Tensor, torch.Tensor]:
    gradients.checked(describe_array(grad, "grad"), index, value_shape, "set")
    selection = selection_of(tuple(grad.shape), index)
    entries = getitem(grad, selection)
    _, wins = setitem_grad(torch.ones_like(grad), selection, entries.shape)
    return setitem(copied(grad), selection, 0), summed_to(entries.where(wins != 0, 0), value_shape)


def update_grad(
    grad: Any, x: Any, index: Index, value: Any, op: str
) -> tuple[torch.Tensor, torch.Tensor]:
    check_tensor(grad, "grad")
    source = describe_array(grad, "grad")
    x = as_tensor(x, source, op)
    table = describe_array(x, "x")
    value = as_tensor(value, table, op)
    gradients.check_update(source, table, describe_array(value, "the value"), op)
    shape = gradients.checked(source, index, tuple(value.shape), op).shape
    selection = selection_of(source.shape, index)
    operands = (value if x.is_complex() else value.real).to(x.device).expand(shape)
    if op == "add":
        grad_x, entries = copied(grad), copied(getitem(grad, selection))
    elif op == "mul":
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
) -> tuple[torch.Tensor, torch.Tensor]:
    dtype = torch.promote_types(grad.dtype, torch.promote_types(x.dtype, factors.dtype))
    result_dtype = grad.dtype if torch.can_cast(dtype, grad.dtype) else dtype
    if dtype in (torch.float16, torch.bfloat16):
        dtype = torch.float32
    grad, x, factors = grad.to(dtype), x.to(dtype).conj(), factors.to(dtype).conj()
    others = getitem(grad * x, selection)
    for backwards in (False, True):
        others = others * _chain_products(factors, _links(x, selection, factors.shape, backwards))
    grad_x = accumulate(copied(grad), selection, factors, "mul")
    return grad_x.to(result_dtype), others.to(result_dtype)


def _links(x: torch.Tensor, selection: Selection, shape: Ints, backwards: bool) -> torch.Tensor:
    """For each entry, the number (from 1) of the one before it with its destination, else 0."""
    numbers = torch.arange(1, torch.Size(shape).numel() + 1, device=x.device)
    links = numbers.clone()
    latest = describe_array(torch.zeros(x.shape, dtype=links.dtype, device=x.device), "x")
    target = Target(latest, as_index(selection, latest.shape, None))
    gradients.exchange(target, "swap", describe_array(links.view(shape), "links"), backwards)
    return links.where(links != numbers, 0)  # a dropped entry still holds its own number


def _chain_products(factors: torch.Tensor, links: torch.Tensor) -> torch.Tensor:
    """The product of all the factors that each entry's links lead to, doubling the reach."""
    links = torch.cat([links.new_zeros(1), links])
    products = getitem(torch.cat([factors.new_ones(1), factors.reshape(-1)]), links)
    while links.any():
        products, links = products * getitem(products, links), getitem(links, links)
    return products[1:].view(factors.shape)
