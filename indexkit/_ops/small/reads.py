"""Small reads of a plain `ndarray`."""

from numpy import ndarray

from ..._arrays.buffer import IndexLike
from ..._lowering.bounds import DEFAULT, as_bounds
from ..index import Selection
from . import limits
from .index import INTP, mask_cost, plain_index, positions, unprepared
from .limits import BUDGET, BYTES_PER_NS, ENTRY, GENERAL_ENTRY, MAX_AXES


def read(x: ndarray, index: IndexLike, mode: str = "raise", wrap: bool = True) -> ndarray | None:
    """`x[index]`, or `None` if the call is large, unusual, drops an entry or is wrong.

    The general path then takes it from the start, and so raises every error that users see.
    """
    if not limits.enabled or x.dtype.hasobject or not (size := x.nbytes):
        return None
    try:
        bounds = DEFAULT if mode == "raise" and wrap is True else as_bounds(mode, wrap)
        kind = type(index)
        if kind is Selection:
            index, bounds = unprepared(index, x.shape, mode, wrap)
            kind = type(index)
        if kind is ndarray and 0 < index.ndim <= MAX_AXES - x.ndim:
            if index.dtype.kind != "b":
                # `take` checks each entry as it reads it, so the index needs no copy.
                if index.size * (ENTRY + size // len(x) // BYTES_PER_NS) > BUDGET:
                    return None
                if index.dtype is not INTP or bounds is not DEFAULT:
                    index = positions(index, len(x), bounds)
                if (flags := x.flags).c_contiguous and flags.aligned:
                    return x.take(index, 0)
                if x.ndim == 1:
                    return x[index.copy()]
                bounds = DEFAULT
            elif index.shape == x.shape:
                return x[index.copy()] if mask_cost(index, size) <= BUDGET else None
        elif kind is slice:
            return x[index]
        if (plain := plain_index(index, x.shape, bounds)) is None:
            return None
        items, selected, run, rank, along, budget = plain
        if not run:
            result = x[items]
            return result if type(result) is ndarray else x[(*items, ...)].copy()
        budget -= selected * x.itemsize // BYTES_PER_NS
        if along >= 0 and rank and (flags := x.flags).c_contiguous and flags.aligned:
            if selected // run * ENTRY > budget:
                return None
            return x.take(next(item for item in items if type(item) is ndarray), along)
        if selected // run * GENERAL_ENTRY > budget:
            return None
        result = x[items]
        if type(result) is not ndarray:
            return x[(*items, ...)]
        return result if result.flags.c_contiguous else result.copy()
    except Exception:
        return None
