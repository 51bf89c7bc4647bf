"""For each factor of a product, the product of the others, in steps that autograd follows."""

import torch

from .._arrays.buffer import Ints
from .._arrays.libraries import describe_array
from .._lowering.ops import SWAP
from .._ops import gradients
from .._ops.index import Selection, as_index
from .._ops.target import Target
from .reads import getitem


def other_factors(x: torch.Tensor, selection: Selection, factors: torch.Tensor) -> torch.Tensor:
    before, after = [_links(x, selection, factors.shape, way) for way in (False, True)]
    return _chain_products(factors, before) * _chain_products(factors, after)


def _links(x: torch.Tensor, selection: Selection, shape: Ints, backwards: bool) -> torch.Tensor:
    """For each entry, the number (from 1) of the one before it with its destination, else 0."""
    numbers = torch.arange(1, torch.Size(shape).numel() + 1, device=x.device)
    links = numbers.clone()
    latest = describe_array(torch.zeros(x.shape, dtype=links.dtype, device=x.device), "x")
    target = Target(latest, as_index(selection, latest.shape, None))
    gradients.exchange(target, SWAP, describe_array(links.view(shape), "links"), backwards)
    return links.where(links != numbers, 0)  # a dropped entry still holds its own number


def _chain_products(factors: torch.Tensor, links: torch.Tensor) -> torch.Tensor:
    """The product of all the factors that each entry's links lead to, doubling the reach."""
    links = torch.cat([links.new_zeros(1), links])
    products = getitem(torch.cat([factors.new_ones(1), factors.reshape(-1)]), links)
    while links.any():
        products, links = products * getitem(products, links), getitem(links, links)
    return products[1:].view(factors.shape)
