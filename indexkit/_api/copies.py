"""Copies and flat views of any library's arrays, which autograd can follow."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from .._arrays import borrowed
from .._arrays.buffer import AnyArray, ArrayLike, Buffer, IndexLike, Ints, Library
from .._arrays.libraries import describe_array
from .._arrays.numpy import look_at
from .._ops.hooks import has_hook
from .._torch.tracking import is_watched, meets_subclass, traceable
from .core import getitem, setitem
from .small import routes
from .torch_layer import torch_layer
from .typing import Array


def filled(like: Buffer, shape: Ints, value: ArrayLike, dtype: np.dtype | None = None) -> Any:
    """A new array of `like`'s kind, and by default its dtype, that holds the value."""
    return setitem(like.empty(shape, dtype).owner, ..., value)


@traceable
def copied(x: Array, *operands: Any) -> Array:
    """A C-contiguous copy, fit for a write with these operands: an index and a value."""
    takes_subclass = meets_subclass(x, operands)
    if not takes_subclass and (result := routes[type(x)].copy(x)) is not None:
        return result
    if takes_subclass or is_watched(x):
        return torch_layer().writes.copy_for(x, operands)
    source = describe_array(x, "x")
    return filled(source, source.shape, x)


def working_copy(x: AnyArray, *operands: Any) -> Any:
    """As `copied`, but it keeps a subclass's hook, so a write means what it would to `x`."""
    return x.copy("C") if has_hook(x) else copied(x, *operands)


def write_back(x: AnyArray, copy: AnyArray) -> None:
    """Give `x` the elements of a working copy. They are in its unit, as `setitem` cannot know."""
    if has_hook(x):
        x[...] = copy
    else:
        setitem(x, ..., copy)


def written_through(x: Array) -> Array:
    """`x`, which is to be written through a view. A read-only device array's would be a copy."""
    if describe_array(x, "x").library is cast(Library, borrowed):
        borrowed.check_writable(x)
    return x


def part_of(x: AnyArray, index: IndexLike) -> Any:
    """As `getitem` with a basic index, but it keeps a subclass's hook, and so its units."""
    return x[(*np.index_exp[index], ...)] if has_hook(x) else getitem(x, index)


def contiguous(x: Array) -> Array:
    """`x` itself if it is C-contiguous, else a copy that is.

    A subclass with a hook is always copied, since it would miss a write to a view.
    """
    if has_hook(x):
        return working_copy(x)
    if hasattr(x, "is_contiguous"):  # the buffer of a lazily conjugated tensor is not its own
        return x if x.is_contiguous() else copied(x)
    # NumPy judges the layout of any device's array, and touches no element.
    return x if look_at(describe_array(x, "x")).flags.c_contiguous else copied(x)


def flattened(x: AnyArray) -> AnyArray:
    """The elements in C order: a view if `x` is 1-d or C-contiguous."""
    shape = describe_array(x, "x").shape
    if len(shape) == 1:
        return x
    if is_watched(x):
        return x.flatten()
    if has_hook(x):
        return x.reshape(-1)
    # A view has `ravel` whichever library lent us `x`. Numba's balks at axes of length one.
    squeeze = [0 if n == 1 else slice(None) for n in shape]
    if all(n == 1 for n in shape):
        return getitem(x, (*squeeze, None))
    return getitem(contiguous(x), tuple(squeeze)).ravel()


@contextmanager
def writing_flat(x: AnyArray) -> Iterator[AnyArray]:
    """As `flattened`, for a write. If that went to a copy, `x` gets it when the block has ended."""
    packed = x if len(describe_array(x, "x").shape) == 1 else contiguous(written_through(x))
    yield flattened(packed)
    if packed is not x:
        write_back(x, packed)
