"""What autograd knows and has no public name for."""

import torch

from .._private import private_api


def is_alias(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def view_origin(x: torch.Tensor) -> tuple[torch.Tensor | None, bool]:
    """The tensor that `x` is a view of, and whether autograd lets that view be written."""
    with private_api("torch", "check a write in place"):
        base, autograd = x._base, torch._C._autograd
        return base, base is None or autograd._get_creation_meta(x) == autograd.CreationMeta.DEFAULT
