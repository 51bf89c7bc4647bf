"""Large slice assignments on the host that need no copy of the value, though a kernel would."""

import ctypes
import math
import warnings

import numpy as np

from .._arrays.buffer import HOST, Buffer
from .._arrays.dtypes import same_bytes
from .._arrays.numpy import look_at
from .._lowering.ops import SCATTER
from .._lowering.values import value_strides
from .target import Target

# A smaller value is copied in less time than it takes to rule the copy out.
WORTH_NOT_COPYING = 1 << 14


def is_large(value: Buffer) -> bool:
    return math.prod(value.compact().shape) >= WORTH_NOT_COPYING


def assign_in_place(target: Target, value: Buffer) -> bool:
    """Do a shift or a cast in one pass, if this is one and that is safe."""
    x, region = target.x, target.region
    plain = region.resolved.is_basic and not region.aliased
    if not plain or region.is_empty or not x.device == value.device == HOST:
        return False
    same, overlaps = same_bytes(value.dtype, x.dtype), target.touches(value)
    numbers = x.dtype.kind in "biufc" and value.dtype.kind in "biufc"
    if same != overlaps or not (numbers and is_large(value)):
        return False
    strides = value_strides(value.shape, value.strides, region.shape, "ones")
    shape, steps = region.shape, tuple([step for _, step in region.kept])
    if overlaps:
        # NumPy finds the safe direction only for one axis, and is wrong if its strides differ.
        loops, size = target.problem(SCATTER, x.dtype, strides).slices, x.dtype.itemsize
        if len(loops) != 1 or loops[0].indexed != loops[0].dense:
            return False
        if loops[0].indexed == size:
            ctypes.memmove(target.address, value.address, loops[0].extent * size)
            return True
        if (target.address - value.address) % size or loops[0].indexed % size:
            return False
        shape, steps, strides = (loops[0].extent,), (loops[0].indexed,), (loops[0].dense,)
    elif _a_cast_may_raise():
        return False
    destination = look_at(x.restride(shape, steps, target.address - x.address), writable=True)
    np.copyto(destination, look_at(value.restride(shape, strides)), "unsafe")
    return True


def _a_cast_may_raise() -> bool:
    """NumPy reports an overflow after it has written, and an error must leave x as it was."""
    return not {"ignore", "warn"}.issuperset(np.geterr().values()) or any(
        action == "error" and issubclass(RuntimeWarning, category)
        for action, _, category, _, _ in warnings.filters
    )
