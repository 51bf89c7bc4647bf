"""Calls that take a shape instead of an array."""

import math
from typing import Any, cast

import numpy as np

from .._arrays.buffer import Buffer, IndexLike, Ints
from .._arrays.libraries import describe
from .._frontend.parse import parse
from .._frontend.plan import Plan, plan_of
from .._frontend.resolve import checked_integer, resolve
from .._frontend.subscripts import BoolArray, Indices, IntArray, Mask, Subscript, as_shape
from .._lowering.bounds import Mode
from .._ops.index import Selection, as_index
from .._ops.prepare import make_selection
from .._torch.tracking import untraced, unwrapped, with_tensors


def known_shape(shape: Any) -> Ints:
    """Check a shape that must have no unknown extent."""
    extents = as_shape(shape)
    if None in extents:
        raise TypeError(f"only `plan` takes unknown extents, got shape {extents}")
    if any(n >= 2**63 for n in cast(Ints, extents)):
        raise ValueError(f"shape {extents} is too large")
    return cast(Ints, extents)


def plan(shape: Any, index: IndexLike) -> Plan:
    """Work out the shapes that an index gives, with no array and no Numba.

    Parameters
    ----------
    shape : tuple of int or None
        The shape of the indexed array. `None` marks an unknown extent.
    index : index
        Any NumPy index. `IntArray` and `BoolArray` may stand in for arrays. A real mask is
        counted; the values of an integer array are not looked at.

    Returns
    -------
    Plan

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> i, j = ik.IntArray((7, 1)), ik.IntArray((6,))
    >>> p = ik.plan((2, 3, 4, 5), np.s_[:, i, j, 1:4])
    >>> p.broadcast_shape, p.fancy_position, p.final_shape
    ((7, 6), 1, (2, 7, 6, 3))
    """
    extents = as_shape(shape)
    if isinstance(index, Selection):
        own = as_index(index, cast(Ints, extents), None)
        subscripts, integers, arrays = own.subscripts, own.integers, own.arrays
    else:
        subscripts, integers, arrays = parse(index, describe)
    # The parser gives one subscript for each item, and no array for a stand-in.
    items = index if isinstance(index, tuple) else (index,) * len(subscripts)
    data = iter(arrays)
    counted: list[Subscript] = []
    for subscript, item in zip(subscripts, items, strict=True):
        if isinstance(subscript, Indices | Mask) and not isinstance(item, IntArray | BoolArray):
            array = next(data)
            if isinstance(subscript, Mask):
                subscript = Mask(subscript.shape, _selected(array))
        counted.append(subscript)
    resolved = resolve(extents, counted)
    for value, axis in zip(integers, resolved.integer_axes, strict=True):
        if (size := extents[axis]) is not None:
            checked_integer(value, axis, size)
    return plan_of(resolved)


def _selected(mask: Buffer) -> int:
    """Count a mask without Numba. A broadcast one may be vast, so each element is read once."""
    compact = mask.compact()
    stored = int(np.count_nonzero(mask.library.download(compact)))
    return stored and stored * (math.prod(mask.shape) // math.prod(compact.shape))


@untraced
def prepare(
    shape: Any, index: IndexLike, *, mode: Mode = "raise", wrap_negative_indices: bool = True
) -> Selection:
    """Check and copy an index once, to apply it many times.

    Parameters
    ----------
    shape : tuple of int
        The shape of the arrays that it will index.
    index : index
        Any NumPy index. Changing it afterwards has no effect. The selection lives on the device
        of its arrays.
    mode, wrap_negative_indices
        As in `getitem`. They are applied now.

    Returns
    -------
    Selection
        Pass it as `index` or `segment_ids`. Results are bit-equal to the unprepared call's.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> rows = ik.prepare((3,), [2, -1, 0], mode="drop", wrap_negative_indices=False)
    >>> ik.getitem(np.array([10, 20, 30]), rows)
    array([30,  0, 10])
    """
    extents = known_shape(shape)
    parsed = as_index(unwrapped(index), extents, None, mode, wrap_negative_indices)
    return index if isinstance(index, Selection) else with_tensors(make_selection(extents, parsed))
