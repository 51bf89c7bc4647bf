"""The modules that register operators with torch, imported when a call first needs one."""

from functools import cache
from typing import Any

from .._loading import importing


@cache
def torch_layer() -> Any:
    """Torch refuses a second registration, so an interrupt must not break off the first."""
    with importing():
        from .. import _torch
        from .._torch import reads, write_gradients, writes  # noqa: F401
        from .._torch.segment import reduce, softmax  # noqa: F401
    return _torch
