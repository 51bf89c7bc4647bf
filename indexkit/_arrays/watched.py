"""Tensors whose memory is not ours to touch, since torch must see what is done to them."""

from typing import Any

import numpy as np
import torch

from .._private import private_api

PLAIN = (torch.Tensor, torch.nn.Parameter)

with private_api("torch", "tell whether a tensor is being traced"):
    # True under a dispatch mode, and for meta, sparse, batched and wrapper tensors.
    is_special = torch._C._dispatch_isTensorSubclassLike
    is_jit_tracing = torch._C._is_tracing
    is_transforming = torch._C._are_functorch_transforms_active
    torch.autograd.forward_ad._current_level  # noqa: B018
    _is_included, _PRE_DISPATCH = (
        torch._C._dispatch_tls_is_dispatch_key_included,
        torch._C.DispatchKey.PreDispatch,
    )


def is_watched(tensor: torch.Tensor) -> bool:
    return type(tensor) not in PLAIN or is_intercepted(tensor)


def is_intercepted(tensor: torch.Tensor) -> bool:
    """Whether something inside the dispatcher watches it, and not just `__torch_function__`."""
    return (
        (is_special(tensor) and tensor.layout is torch.strided)
        or is_transforming()
        or _is_included(_PRE_DISPATCH)
    )


def is_eager() -> bool:
    """Whether nothing but a dispatch mode, or autograd going backwards, can be following a call."""
    return not (
        is_transforming()
        or _is_included(_PRE_DISPATCH)
        or is_jit_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


def is_in_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def unwrapped(item: Any) -> Any:
    """A wrapper's elements, if it lets an operator that it does not know give a plain tensor."""
    if type(item) is tuple:
        return tuple(map(unwrapped, item))
    return torch.alias_copy(item) if hasattr(item, "__tensor_flatten__") else item


def lasting(arrays: list[np.ndarray]) -> list[torch.Tensor] | None:
    """Tensors on the arrays' memory that belong to no mode or transform, if they can be had."""
    with torch.inference_mode(False):
        tensors = [torch.from_numpy(array) for array in arrays]
    return None if any(map(is_watched, tensors)) else tensors


def check_memory(tensor: torch.Tensor) -> None:
    """Refuse to run a kernel on a tensor that has no memory, or behind the back of a tracer."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    wraps = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_transforming() or get_proxy_mode() or tensor.is_meta or wraps:
        raise TypeError(
            "this call is not supported under torch's tracers and transforms, nor on meta or "
            "wrapper tensors: it has no operator, or its first array is not a tensor"
        )
