"""Merge a thread's replica of x into x."""

from collections.abc import Callable

from ..._lowering.ops import Op
from ..._numerics.number import Number
from ..compiler import entry
from ..emit.intrinsics import pointer_to
from ..emit.rows import Row, applier


@entry
def merger(op: Op, number: Number) -> Callable[..., int]:
    apply_row = applier(Row(op, number, number, number, 1, False))
    itemsize = number.itemsize
    as_bits = pointer_to(f"int{8 * itemsize}")

    def merge(indexed: int, replica: int, count: int, untouched: int) -> int:
        """Elements that the index never named are left alone: another thread may be using them."""
        for k in range(count):
            if as_bits(replica)[k] != untouched:
                apply_row(indexed + k * itemsize, replica + k * itemsize, 0)
        return 0

    return merge
