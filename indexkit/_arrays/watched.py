"""Tensors whose memory is not ours to touch, since torch must see what is done to them."""

import torch

from .._private import private_api

_PLAIN = (torch.Tensor, torch.nn.Parameter)

with private_api("torch", "tell whether a tensor is being traced"):
    # True under a dispatch mode, and for meta, sparse, batched and wrapper tensors.
    _is_special = torch._C._dispatch_isTensorSubclassLike
    is_transforming = torch._C._are_functorch_transforms_active
    _is_included, _PRE_DISPATCH = (
        torch._C._dispatch_tls_is_dispatch_key_included,
        torch._C.DispatchKey.PreDispatch,
    )


def is_watched(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) not in _PLAIN
        or (_is_special(tensor) and tensor.layout is torch.strided)
        or is_transforming()
        or _is_included(_PRE_DISPATCH)
    )
