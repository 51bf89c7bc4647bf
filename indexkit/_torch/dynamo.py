"""Keep the tracer of `torch.compile` out. Imported once that is loaded.

Kernels work on raw addresses, so a traced tensor or NumPy array would mean nothing to them.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._private import private_api

# Otherwise our entry points are compiled anew for each shape, until torch warns of it.
with private_api("torch", "keep torch.compile out of its code", optional=True):
    from torch._dynamo import trace_rules

    trace_rules.add(__name__.partition(".")[0])

# Turning the tracer off costs as much as a small call, so first ask whether it is on.
_tracer: Callable[[], object] = lambda: True  # noqa: E731
with private_api("torch", "tell whether torch.compile is tracing", optional=True):
    _tracer = torch._C._dynamo.eval_frame.get_eval_frame_callback


@torch.compiler.disable
def _call_disabled(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def call_outside_tracer(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return _call_disabled(function, args, kwargs) if _tracer() else function(*args, **kwargs)
