"""Small reads of a plain `ndarray`."""

from numpy import ndarray

from ..._arrays.buffer import IndexLike
from . import limits
from .index import BOOL, INTP, plain_index
from .limits import (
    BUDGET,
    BYTES_PER_NS,
    ENTRY,
    MAX_AXES,
    SHORT_MASK,
    SHORT_MASK_BYTES,
    SURELY_SMALL,
)


def read(x: ndarray, index: IndexLike, mode: str = "raise", wrap: bool = True) -> ndarray | None:
    """`x[index]`, or `None` if the call is large, unusual, drops an entry or is wrong.

    The general path then takes it from the start, and so raises every error that users see.
    """
    if not limits.enabled or x.dtype.hasobject or not (size := x.nbytes):
        return None
    try:
        kind = type(index) if mode == "raise" and wrap is True else None
        if kind is ndarray:
            # NumPy checks a lone array's entries as it reads them, so that needs no copy.
            if index.dtype is INTP and 0 < (rank := index.ndim) <= MAX_AXES - x.ndim:
                if index.size * (ENTRY + size // len(x) / BYTES_PER_NS) > BUDGET:
                    return None
                if rank == 1 == x.ndim:
                    return x[index]
                if (flags := x.flags).c_contiguous and flags.aligned:
                    return x.take(index, 0)
            # NumPy checks the shape of any mask but an empty one.
            elif index.dtype is BOOL and 0 < index.size <= SHORT_MASK and size <= SHORT_MASK_BYTES:
                if 0 < index.ndim == x.ndim:
                    return x[index.copy()]
                if index.shape == (len(x),) and (flags := x.flags).c_contiguous and flags.aligned:
                    return x.compress(index.copy(), 0)
        elif kind is tuple and len(index) == 2 == x.ndim:
            i, j = index
            points = type(i) is ndarray is type(j) and i.dtype is INTP is j.dtype
            if points and i.ndim == 1 == j.ndim and i.size + j.size <= SURELY_SMALL:
                return x[i.copy(), j.copy()]
        elif kind is slice:
            return x[index]
        if (plain := plain_index(x, index, mode, wrap, False)) is None:
            return None
        index, _, rank, along = plain
        if along >= 0 and x.ndim > 1 and (flags := x.flags).c_contiguous and flags.aligned:
            if type(index) is tuple:
                index = index[-1] if type(index[-1]) is ndarray else _only_array(index)
            return x.take(index, along)
        result = x[index]
        if type(result) is not ndarray:
            return x[(*index, ...)].copy()
        if not (rank or ndarray in map(type, index)):
            return result  # a view stays as it is
        # NumPy's copy may be a transposed view of another, which could not be resized.
        return result if result.base is None and result.flags.c_contiguous else result.copy()
    except limits.REFUSALS:
        return None


def _only_array(items: tuple[IndexLike, ...]) -> ndarray:
    return next(item for item in items if type(item) is ndarray)
