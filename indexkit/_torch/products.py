"""For each factor of a product, the product of the others, in steps that autograd follows."""

import torch

from .keys import Key, along
from .operators import Pair
from .reads import getitem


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
