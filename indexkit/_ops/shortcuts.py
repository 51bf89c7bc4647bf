"""Replay small calls on plain NumPy arrays, whose time would otherwise all be Python's.

The general path serves a call first and records its launch here, under everything that the
lowering depended on. A later call with the same key needs only its addresses. Whatever is
unusual about a call, an error above all, sends it down the general path.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import may_share_memory, ndarray

from .._arrays.buffer import HOST, Buffer, IndexLike, Ints, c_strides
from .._arrays.numpy import address_of
from .._frontend.subscripts import Indices
from .._lowering.ops import Op
from .._lowering.region import CACHE_SIZE
from .._lowering.values import compute_dtype, value_strides
from .engines import engine_for
from .index import Index, Selection
from .target import Target


class Shortcut(NamedTuple):
    launch: Callable[[int, int, int, list[int]], bool]
    offset: int
    # Of the result, less its first axis if the length is free or a mask decides it.
    shape: Ints
    masked: bool


# Of an index: its key, its arrays, their addresses, and its free length. Equally long 1-d integer
# arrays at the front of an index share one launch for all lengths up to the next power of two, so
# that varying lengths still find it. Any other index has a free length of 0.
Signature = tuple[Any, Any, list[int], int]

# None marks a call that cannot be replayed.
known: dict[Any, Shortcut | None] = {}


def signature_of(index: IndexLike) -> Signature | None:
    """The index's `Signature`, or `None` unless it holds only arrays and whole axes."""
    kind = type(index)
    if kind is ndarray:
        shape: Ints = index.shape
        dtype = index.dtype
        length = shape[0] if len(shape) == 1 and shape[0] > 1 and dtype.kind != "b" else 0
        key: Any = dtype, index.strides, length.bit_length() or shape
        return key, (index,), [address_of(index)], length
    if kind is Selection:
        return index._signature
    if kind is not tuple or not index:
        return None
    first = index[0]
    shape = first.shape if type(first) is ndarray else ()
    length = len(first) if len(shape) == 1 and len(first) > 1 else 0
    parts: list[Any] = []
    arrays = []
    for item in index:
        if type(item) is ndarray:
            parts += item.dtype, item.strides
            arrays.append(item)
            if item.shape != shape or item.dtype.kind == "b":
                length = 0
        elif type(item) is slice and item.start is item.stop is item.step is None:
            parts += None, ...
        else:
            return None
    parts.append(length.bit_length() or tuple([array.shape for array in arrays]))
    return (kind, *parts), arrays, [address_of(array) for array in arrays], length


def read(x: ndarray, shortcut: Shortcut, signature: Signature) -> ndarray | None:
    launch, offset, shape, masked = shortcut
    _, arrays, addresses, length = signature
    if masked:
        length = int(np.count_nonzero(arrays[0]))
    result = np.empty((length, *shape) if length or masked else shape, x.dtype)
    return result if launch(address_of(x) + offset, address_of(result), length, addresses) else None


def write(x: ndarray, value: ndarray, shortcut: Shortcut, signature: Signature) -> bool:
    _, arrays, addresses, length = signature
    if not x.flags.writeable or may_share_memory(x, value):
        return False
    for array in arrays:
        if may_share_memory(x, array):
            return False
    launch, offset, _, _ = shortcut
    return launch(address_of(x) + offset, address_of(value), length, addresses)


def value_key(value: ndarray, length: int) -> Any:
    shape = value.shape
    follows = bool(length and shape and shape[0] == length)
    return follows, shape[follows:], value.strides, value.dtype


def record(key: Any, signature: Signature, target: Target, op: Op, value: Buffer | None) -> None:
    """Remember a call that has just succeeded."""
    if len(known) >= CACHE_SIZE:
        known.clear()
    known[key] = _shortcut(signature, target, op, value)


def _shortcut(
    signature: Signature, target: Target, op: Op, value: Buffer | None
) -> Shortcut | None:
    _, given, _, length = signature
    x, index, region = target.x, target.index, target.region
    masked = any(array.dtype == bool for array in given)
    if (
        not (_is_plain_mask(target, value) if masked else region.axes)
        or region.is_empty
        or (index.bounds.mode == "drop" and not op.writes_x)
        or not all(x.shape)
        or x.dtype.kind == "V"
        or not x.dtype.itemsize
    ):
        return None
    if value is not None and (value.dtype.hasobject if op.combine else value.dtype != x.dtype):
        return None  # the launch read a converted copy
    capacity = (1 << length.bit_length()) - 1
    if length:
        if not all(array.strides[0] for array in index.arrays):
            return None
        subscripts = [
            Indices((capacity,)) if isinstance(t, Indices) else t for t in index.subscripts
        ]
        arrays = [array.restride((capacity,), array.strides) for array in index.arrays]
        target = Target(x, Index(tuple(subscripts), [], arrays, index.bounds))
    shape, dense_dtype, compute = target.shape, x.dtype, None
    if value is None:
        strides = c_strides(shape, x.dtype.itemsize)
    else:
        own, dense_dtype = value.shape, value.dtype
        if len(own) > len(shape):
            return None
        if length and own[:1] == (length,):
            if len(own) != len(shape):
                return None  # the value is a row that happens to be as long as the index
            own = (capacity, *own[1:])
        strides = value_strides(own, value.strides, shape, "none")
        if op.combine:
            compute = compute_dtype(op, x.dtype, value.dtype)
            if compute.kind == "c" != x.dtype.kind:
                return None  # each call must warn
    problem = target.problem(op, dense_dtype, strides, compute)
    if length and [loop.extent for loop in problem.entries] != [capacity]:
        return None
    launch = engine_for(HOST).bind(problem)  # type: ignore[attr-defined]
    free = masked or length > 0
    return launch and Shortcut(launch, target.address - x.address, shape[free:], masked)


def _is_plain_mask(target: Target, value: Buffer | None) -> bool:
    """Whether the index is one mask, whose count changes nothing but a result's first extent."""
    region = target.region
    if not region.masked or region.resolved.fancy_position or region.repeats or region.interleaves:
        return False
    mask = target.index.arrays[0]
    same_for_all = value is None or len(value.shape) < len(region.shape)
    return same_for_all and bool(mask.shape) and all(mask.strides)
