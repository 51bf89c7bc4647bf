"""`masked_scatter` with no shape that depends on the mask, so that any tracer can follow it."""

import torch

from .._arrays.buffer import ArrayLike, IndexLike
from .keys import along, key_of, value_tensor
from .reads import getitem


def scattered(x: torch.Tensor, index: IndexLike, source: ArrayLike) -> torch.Tensor:
    mask = key_of(index, x.shape).arrays[0].to(x.device)
    flat = value_tensor(source, x.dtype, assigned=True).flatten().to(x.device, x.dtype)
    # Each true element has its number, from 1. The others read a zero in front, and do not use it.
    numbers = mask.flatten().cumsum(0).view(mask.shape) * mask
    return getitem(torch.cat([flat.new_zeros(1), flat]), None, *along(0, numbers)).where(mask, x)
