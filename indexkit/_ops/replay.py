"""One integer array along one axis: plan the launch once for each signature, and replay it.

A call of middling size would otherwise spend most of its time in Python. Batches vary in size, so
on the first axis the numbers of rows and of entries are data, and only their powers of two count.
Each function declines as those of `small` do, so every error comes from the general path.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy import may_share_memory, ndarray

from .._arrays import numpy as host
from .._arrays.buffer import HOST, ArrayLike, Buffer, IndexLike, Ints, c_strides
from .._frontend.subscripts import WHOLE_AXIS, Indices
from .._lowering.bounds import as_bounds
from .._lowering.ops import GATHER, Op
from .._lowering.problem import CACHE_SIZE, Launch
from .._lowering.values import compute_dtype
from .._settings import get_num_threads
from .engines import engine_for
from .index import Index
from .small import limits
from .target import Target

# Beyond this, the general path's time no longer shows, and its plan for the exact size is better.
_MOST_BYTES = 16 << 20
_MODES = "raise", "clip", "wrap"


class Place(NamedTuple):
    """Where a launch runs. A card's also depends on its stream, and on how aligned arrays are."""

    library: Any
    device: str = HOST
    stream: int = 0
    x_bits: int = 0
    index_bits: int = 0


_NUMPY = Place(host)


def launch_for(
    op: Op,
    dtype: np.dtype,
    shape: Ints,
    strides: Ints | None,
    axis: int,
    index_dtype: np.dtype,
    entries: int,
    bounds: tuple[str, bool],
    place: Place,
) -> Launch | None:
    """For a contiguous index and dense array. `strides` are x's, unless it is C-contiguous too."""
    size, on_host = shape[axis], place.device == HOST
    row = math.prod(shape) // size
    fewest = limits.SURELY_SMALL if on_host and limits.enabled else 0
    if not fewest < row * entries <= _MOST_BYTES // dtype.itemsize:
        return None
    if type(bounds[0]) is not str or type(bounds[1]) is not bool or bounds[0] not in _MODES:
        return None
    if on_host and not (axis or strides):
        shape, entries = (1 << size.bit_length(), row), 1 << entries.bit_length()
    threads = get_num_threads()
    return _planned(op, dtype, shape, strides, axis, index_dtype, entries, bounds, place, threads)


@lru_cache(maxsize=CACHE_SIZE)
def _planned(
    op: Op,
    dtype: np.dtype,
    shape: Ints,
    strides: Ints | None,
    axis: int,
    index_dtype: np.dtype,
    entries: int,
    bounds: tuple[str, bool],
    place: Place,
    threads: int,
) -> Launch | None:
    strides = strides or c_strides(shape, dtype.itemsize)
    x = Buffer(place.x_bits, tuple(shape), strides, dtype, place.device, None, place.library)
    array = x.restride((entries,), (index_dtype.itemsize,), dtype=index_dtype)
    index = Index((WHOLE_AXIS,) * axis + (Indices((entries,)),), [], [array], as_bounds(*bounds))
    target, compute = Target(x, index), compute_dtype(op, dtype, dtype) if op.combine else None
    problem = target.problem(op, dtype, c_strides(target.shape, dtype.itemsize), compute)
    return engine_for(x.device).bind(problem, x, place.index_bits)


def one_array(index: IndexLike) -> tuple[int, IndexLike]:
    """The axis and the item of `x[:, ..., :, item]`. Any other tuple is its own item."""
    if type(index) is not tuple or not index:
        return 0, index
    for item in index[:-1]:
        if type(item) is not slice or not (item.start is item.stop is item.step is None):
            return 0, index
    return len(index) - 1, index[-1]


def take(x: ndarray, axis: int, index: IndexLike, bounds: tuple[str, bool]) -> ndarray | None:
    if not (launch := _launch_on(x, axis, index, GATHER, bounds)):
        return None
    shape = x.shape
    result = np.empty(shape[:axis] + index.shape + shape[axis + 1 :], x.dtype)
    source, dense, entries = map(host.address_of, (x, result, index))
    return result if launch(source, dense, entries, index.size, shape[axis]) else None


def put(
    x: ndarray, axis: int, index: IndexLike, value: ArrayLike, op: Op, bounds: tuple[str, bool]
) -> bool:
    """For a value of the selection's own shape and dtype."""
    shape, flags = x.shape, x.flags
    if not (
        type(value) is type(index) is ndarray
        and value.dtype is x.dtype
        and value.shape == shape[:axis] + index.shape + shape[axis + 1 :]
        and value.flags.c_contiguous
        and flags.writeable
        and flags.forc
        and not (may_share_memory(x, value) or may_share_memory(x, index))
        and (launch := _launch_on(x, axis, index, op, bounds))
    ):
        return False
    start, dense, entries = map(host.address_of, (x, value, index))
    return launch(start, dense, entries, index.size, shape[axis])


def _launch_on(
    x: ndarray, axis: int, index: IndexLike, op: Op, bounds: tuple[str, bool]
) -> Launch | None:
    if not (
        type(index) is ndarray
        and index.dtype.kind in "iu"
        and index.flags.c_contiguous
        and 0 < index.ndim <= limits.MAX_AXES - x.ndim
        and axis < x.ndim
        and x.size
        and x.dtype.kind in (op.kinds or "biufc")
        and x.dtype.isnative
    ):
        return None
    strides = None if x.flags.c_contiguous else x.strides
    return launch_for(op, x.dtype, x.shape, strides, axis, index.dtype, index.size, bounds, _NUMPY)
