"""The bounds arguments, and the error for an index that breaks them."""

from typing import Literal, get_args

import numpy as np

from .._arrays.buffer import Buffer
from .._frontend.resolve import out_of_bounds
from .problem import Bounds
from .region import Region

Mode = Literal["raise", "wrap", "clip", "drop"]
MODES = get_args(Mode)
_ALL = {(mode, wrap): Bounds(mode, wrap) for mode in MODES for wrap in (False, True)}
DEFAULT = _ALL["raise", True]
# For positions that have been checked. Clipping them changes nothing, and needs no check pass.
TRUSTED = _ALL["clip", False]
# Likewise, where -1 marks an entry that was dropped.
DROP_MARKED = _ALL["drop", False]

INDEX_CHANGED = "an index was out of bounds, and was changed while it was in use"
MASK_CHANGED = "the mask was changed while it was in use"


def as_bounds(mode: str, wrap_negative_indices: bool) -> Bounds:
    try:
        return _ALL[mode, bool(wrap_negative_indices)]
    except (KeyError, TypeError):
        raise ValueError(
            f"mode must be one of {', '.join(map(repr, MODES))}; got {mode!r}"
        ) from None


def bad_index(region: Region, arrays: list[Buffer], bounds: Bounds) -> IndexError:
    """Name the first bad index. Kernels only report that there is one."""
    for array, axis, number in zip(arrays, region.axes, region.axis_numbers, strict=True):
        if axis.size and bounds.mode != "raise":
            continue
        lowest = -axis.size if bounds.wrap_negative else 0
        values = array.library.download(array.compact())
        for chunk in np.nditer(values, ["external_loop", "buffered", "zerosize_ok"], order="C"):
            bad = (chunk < lowest) | (chunk >= axis.size)  # type: ignore[operator]
            if bad.any():
                return out_of_bounds(int(chunk[bad.argmax()]), number, axis.size)
    return IndexError(INDEX_CHANGED)
