"""Small reads of a plain `ndarray`."""

from numpy import empty, ndarray

from ..._arrays.buffer import IndexLike
from . import limits
from .index import BOOL, INTP, mask_cost, plain_index
from .limits import (
    BUDGET,
    BYTES_PER_NS,
    ENTRY,
    FEW_COLUMNS,
    MAX_AXES,
    MAX_ENTRIES,
    SHORT_MASK,
    SHORT_MASK_BYTES,
    SURELY_SMALL,
    TALL,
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
            elif index.dtype is BOOL and (entries := index.size):
                long = entries > SHORT_MASK or size > SHORT_MASK_BYTES
                if long and mask_cost(x, index) > BUDGET:
                    return None
                if 0 < index.ndim == x.ndim:
                    return x[index.copy()]
                if index.shape == (len(x),) and (flags := x.flags).c_contiguous and flags.aligned:
                    return x.compress(index.copy(), 0)
        elif kind is tuple and len(index) == 2 == x.ndim:
            i, j = index
            if type(i) is ndarray is type(j) and i.dtype is INTP is j.dtype:
                if (rank := i.ndim) == 1 == j.ndim and i.size <= SURELY_SMALL >= j.size:
                    return x[i.copy(), j.copy()]
                if rank == 2 == j.ndim and 0 < i.size * j.size <= MAX_ENTRIES:
                    return x[i.copy(), j.copy()]
        elif kind is slice:
            return x[index]
        if (plain := plain_index(x, index, mode, wrap, False)) is None:
            return None
        index, _, rank, along = plain
        if along >= 0 and x.ndim > 1:
            entries = index[-1] if type(index) is tuple else index
            if type(entries) is not ndarray:
                entries = next(item for item in index if type(item) is ndarray)
            are_columns = along == rank == 1 and x.ndim == 2
            # Not for records, which are assigned by fields.
            if are_columns and len(x) >= TALL and len(entries) <= FEW_COLUMNS and not x.dtype.names:
                return _columns(x, entries)
            if (flags := x.flags).c_contiguous and flags.aligned:
                return x.take(entries, along)
            if are_columns and flags.f_contiguous and flags.aligned:
                return x.T.take(entries, 0).T.copy()
        result = x[index]
        if type(result) is not ndarray:
            return x[(*index, ...)].copy()
        if not (rank or ndarray in map(type, index)):
            return result  # a view stays as it is
        # NumPy's copy may be a transposed view of another, which could not be resized.
        return result if result.base is None and result.flags.c_contiguous else result.copy()
    except limits.REFUSALS:
        return None


def _columns(x: ndarray, columns: ndarray) -> ndarray:
    result = empty((len(x), len(columns)), x.dtype)
    for place, column in enumerate(columns.tolist()):
        result[:, place] = x[:, column]
    return result
