"""The small forms of the spellings, for a plain `ndarray`. Each declines as `read` does."""

import numpy as np
from numpy import ndarray

from ..._arrays.buffer import ArrayLike, IndexLike, Ints
from ..._lowering.ops import Op
from .. import replay
from . import limits
from .limits import PLAIN_LAUNCH, SURELY_SMALL
from .reads import read
from .writes import assign, update

_WHOLE = (slice(None),)


def copy(x: ndarray) -> ndarray | None:
    small = limits.enabled and x.size <= PLAIN_LAUNCH and x.dtype.kind not in "OTV"
    return x.copy() if small else None


def take(
    x: ndarray, axis: object, index: IndexLike, ranks: range, mode: str, wrap: bool
) -> ndarray | None:
    """`x[:, ..., :, index]`, for integers of one of these ranks. No axis means all of x."""
    if type(index) is ndarray:
        if index.dtype.kind not in "iu" or index.ndim not in ranks:
            return None
    elif not (type(index) is list and index and type(index[0]) is int):
        return None
    if axis is None and (x.ndim == 1 or x.flags.c_contiguous):
        x, axis = x.ravel() if x.ndim != 1 else x, 0
    if type(axis) is not int or not -x.ndim <= axis < x.ndim:
        return None
    axis %= x.ndim
    result = read(x, _WHOLE * axis + (index,) if axis else index, mode, wrap)
    return replay.take(x, axis, index, (mode, wrap)) if result is None else result


def put(x: ndarray, axis: object, index: IndexLike, value: ArrayLike, op: Op) -> bool:
    """Torch's write to `x[:, ..., :, index]`: a 1-d index, and a number or an array that fits."""
    if (axis := _axis_for(x, axis, index, 1)) < 0:
        return False
    shape = x.shape[:axis] + index.shape + x.shape[axis + 1 :]
    return _fits(x, value, shape, op) and (
        _write(x, _WHOLE * axis + (index,) if axis else index, value, op, wrap=False)
        or replay.put(x, axis, index, value, op, ("raise", False))
    )


def gather(x: ndarray, axis: object, index: IndexLike, broadcasts: bool) -> ndarray | None:
    """`take_along_axis` if the index `broadcasts` against x, else torch's `gather`.

    Only the first counts a negative entry from the end.
    """
    lines = _along(x, axis, index, broadcasts)
    return None if lines is None else read(x, lines, "raise", wrap=broadcasts)


def scatter(
    x: ndarray, axis: object, index: IndexLike, value: ArrayLike, op: Op, broadcasts: bool
) -> bool:
    """The write that answers `gather`."""
    lines = _along(x, axis, index, broadcasts)
    if lines is None or not (broadcasts or _fits(x, value, index.shape, op)):
        return False
    return _write(x, lines, value, op, wrap=broadcasts)


def _write(x: ndarray, index: IndexLike, value: ArrayLike, op: Op, wrap: bool) -> bool:
    if op.combine:
        return update(x, index, value, op, "raise", wrap)
    return assign(x, index, value, "raise", wrap)


def _axis_for(x: ndarray, axis: object, index: IndexLike, rank: int) -> int:
    """Counted from the start; or -1 if it is bad, or the index is not integers of this rank."""
    is_fit = type(index) is ndarray and index.dtype.kind in "iu" and index.ndim == rank
    return axis % x.ndim if is_fit and type(axis) is int and -x.ndim <= axis < x.ndim else -1


def _fits(x: ndarray, value: ArrayLike, shape: Ints, op: Op) -> bool:
    """Whether `aten` has nothing to do first: no value to trim or cast, and no halves to widen."""
    if type(value) is not ndarray:
        return not op.combine and type(value) in (int, float)
    return value.shape == shape and value.dtype is x.dtype and x.dtype.char != "e"


def _along(x: ndarray, axis: object, index: IndexLike, broadcasts: bool) -> IndexLike:
    """The index on its axis, and a count on every other."""
    if (axis := _axis_for(x, axis, index, rank := x.ndim)) < 0:
        return None
    if rank == 1:
        return index
    extents = x.shape if broadcasts else index.shape
    if not index.size or max(extents) > SURELY_SMALL:
        return None
    lines = [index] * rank
    for k in range(rank):
        if k != axis:
            lines[k] = np.arange(extents[k])[(None,) * k + _WHOLE + (None,) * (rank - 1 - k)]
    return tuple(lines)
