"""Check and copy an index once."""

import numpy as np

from .._arrays import numpy as host
from .._arrays.buffer import HOST, Buffer, Ints
from .._lowering.bounds import DROP_MARKED, TRUSTED
from .._lowering.problem import Bounds
from .._lowering.values import expanded
from .index import PREPARED, Index, Selection, index_of
from .move import copy_of, fill
from .target import Target, locate, position_dtype


def make_selection(shape: Ints, index: Index) -> Selection:
    on_device = [array for array in index.arrays if array.device != HOST]
    like = on_device[0] if on_device else host.describe(np.empty(0))
    target = Target(like.restride(shape, (0,) * len(shape), dtype=np.dtype("u1")), index)
    target.check()
    checked, region = target.index, target.region
    if region.masked:
        arrays = [copy_of(checked.arrays[0], like=like)]
    else:
        applied = DROP_MARKED if 0 in region.resolved.broadcast_shape else index.bounds
        arrays = [
            expanded(positions_of(array.compact(), axis.size, applied, like), array.shape)
            for array, axis in zip(checked.arrays, region.axes, strict=True)
        ]
    bounds = DROP_MARKED if index.bounds.mode == "drop" else TRUSTED
    own = Index(checked.subscripts, checked.integers, arrays, bounds, memo={})
    # Only a lone array can serve as the ids of a segment call, which has to know this.
    lone = len(arrays) == 1 and not region.masked
    wraps = lone and _wraps(checked.arrays[0].compact(), region.axes[0].size, index.bounds)
    selection = Selection(shape, like.device if index.arrays else None, own, index.bounds, wraps)
    if arrays:
        PREPARED[arrays[0].address] = selection
    return selection


def _wraps(array: Buffer, size: int, bounds: Bounds) -> bool:
    """Whether `wrap_negative_indices` mattered to any entry."""
    if not bounds.wrap_negative or bounds.mode == "wrap" or array.dtype.kind != "i":
        return False
    entries = array.library.download(array)
    return bool(entries.min(initial=0) < 0 and (entries[entries < 0] >= -size).any())


def positions_of(array: Buffer, size: int, bounds: Bounds, like: Buffer) -> Buffer:
    """A C-contiguous copy of the array with the bounds applied, and -1 for what they drop."""
    positions = like.empty(array.shape, position_dtype(size))
    if bounds.mode == "drop":
        fill(positions, -1)
    locate(index_of(array, bounds), (size,), (1,), like, positions)
    return positions
