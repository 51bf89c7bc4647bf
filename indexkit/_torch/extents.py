"""Compare extents that may be symbols. Nothing here imports torch before the user has."""

from collections.abc import Callable
from sys import modules
from typing import Any

from .._arrays.buffer import Ints


def holds(condition: Any) -> bool:
    """A comparison of extents. It counts as false if they depend on values, as after a mask."""
    if type(condition) is bool:
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def is_met(condition: Any) -> bool:
    """A requirement on extents. If they depend on values, the graph checks it when it runs."""
    if type(condition) is bool:
        return condition
    torch = modules["torch"]
    if holds(torch.sym_not(condition)):
        return False
    torch._check(condition)
    return True


def are_equal(a: Ints, b: Ints, test: Callable[[Any], bool] = holds) -> bool:
    """`test` decides for extents that depend on values."""
    return len(a) == len(b) and all(test(n == m) for n, m in zip(a, b, strict=True))
