"""Check and copy an index once."""

import numpy as np

from .._arrays import numpy as host
from .._arrays.buffer import HOST, Buffer, Ints
from .._frontend.terms import Indices
from .._lowering.problem import Bounds
from .._lowering.values import expanded
from .index import Index, Selection
from .move import copy_of, fill
from .target import Target, locate, position_dtype

# A checked copy holds positions on the axis, so clipping changes nothing and needs no check pass.
_TRUSTED = Bounds("clip", False)
_DROP_MARKED = Bounds("drop", False)


def make_selection(shape: Ints, index: Index) -> Selection:
    on_device = [array for array in index.arrays if array.device != HOST]
    like = on_device[0] if on_device else host.describe(np.empty(0))
    target = Target(like.restride(shape, (0,) * len(shape), dtype=np.dtype("u1")), index)
    target.check()
    checked, region = target.index, target.region
    if region.masked:
        arrays = [copy_of(checked.arrays[0], like=like)]
    else:
        unused = 0 in region.resolved.broadcast_shape
        arrays = [
            _positions(array, axis.size, _DROP_MARKED if unused else index.bounds, like)
            for array, axis in zip(checked.arrays, region.axes, strict=True)
        ]
    bounds = _DROP_MARKED if index.bounds.mode == "drop" else _TRUSTED
    own = Index(checked.terms, checked.integers, arrays, bounds, memo={})
    return Selection(shape, like.device if index.arrays else None, own, index.bounds)


def _positions(array: Buffer, size: int, bounds: Bounds, like: Buffer) -> Buffer:
    """The array with the bounds applied, and -1 for what they drop."""
    compact = array.compact()
    positions = like.empty(compact.shape, position_dtype(size))
    if bounds.mode == "drop":
        fill(positions, -1)
    locate(Index((Indices(compact.shape),), [], [compact], bounds), (size,), (1,), like, positions)
    return expanded(positions, array.shape)
