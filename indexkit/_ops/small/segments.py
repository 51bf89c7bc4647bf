"""Small walks, in NumPy: maps, quantiles, and folds that step each field by one ufunc."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from ..._arrays.buffer import Ints
from ..._lowering.ops import UPDATES
from ..._lowering.problem import Bounds, Folding, Picks, Selecting
from ..._numerics.folds import Fold
from ..._numerics.quantiles import is_nan, key_of, sorted_places
from ..._numerics.rules import State
from . import limits
from .index import INTP, in_range, positions
from .limits import BUDGET, PLAIN_LAUNCH, REFUSALS, SURELY_SMALL, UPDATE
from .memory import window_on
from .writes import quietly, way_of

OPS = {op.ufunc: op for op in UPDATES.values()}
# A term is gathered, converted and taken in, each in a pass of its own.
MOST_ELEMENTS = BUDGET // (2 * UPDATE)
_DOUBLE, _UINTP = np.dtype(np.float64), np.dtype(np.uintp)


def fits(elements: int, result: Ints) -> bool:
    """Whether to try `fold`, for so many terms and a result of this shape."""
    most = MOST_ELEMENTS if len(result) == 1 else SURELY_SMALL
    return limits.enabled and elements <= most and math.prod(result) <= PLAIN_LAUNCH


def serves(folding: Folding) -> bool:
    """NumPy would sum a map's columns in another order, and it has no bfloat16."""
    fold, arrays = folding.fold, folding.inputs + folding.extras + folding.results
    is_plain = bool(fold.operands) if fold.finish else not fold.adds
    return is_plain and all(array.dtype.kind != "V" for array in arrays)


def fold(folding: Folding) -> bool:
    """The engine's `fold`, if NumPy can do it to the same bits. It cannot with a bad index."""
    if not serves(folding):
        return False
    fold, edges, features, _, own, other, inputs, extras, results = folding
    arrays = list(map(window_on, inputs + extras + results))
    try:
        ends = rows_at(own, edges), other and rows_at(other, edges)
        quietly().run(evaluator(fold, features), *ends, arrays)
    except REFUSALS:
        return False
    return True


def evaluator(fold: Fold, features: Ints) -> Callable[[Any, Any, Sequence[ndarray]], None]:
    """It takes the ends, as from `rows_at`, and the inputs, the extras and the results.

    It raises if NumPy's bits would be others than the kernels'.
    """
    rank, width, columns = len(features), math.prod(features), np.arange(math.prod(features))
    places, first_result = list(enumerate(fold.inputs)), -len(fold.results)
    takers = [_taker(ufunc, fold.start[k]) for k, ufunc in enumerate(fold.ufuncs or ())]

    def evaluate(own_end: Any, other_end: Any, arrays: Sequence[ndarray]) -> None:
        (own, stays), (other, kept), numbers = own_end, other_end or (None, None), None
        if stays is not None or kept is not None:
            both = stays if kept is None else kept if stays is None else kept & stays
            numbers = np.flatnonzero(both)
            own, other = own[numbers], numbers if other is None else other[numbers]
        rows = own, other, numbers
        given: State = ()
        for k, end in places:
            array, row = arrays[k], rows[end]
            if row is not None:  # `take` would first copy all of a strided or unaligned array
                is_packed = (flags := array.flags).c_contiguous and flags.aligned
                array = array.take(row, 0) if is_packed else array[row]
            given += (_numbers(array, rank),)
        if not fold.finish:
            each = np.arange(len(own)) if numbers is None else numbers
            (found,) = fold.step((), given, each.reshape(-1, *[1] * rank))
            arrays[-1][... if numbers is None else numbers] = found
            return
        size = len(arrays[-1])
        state: State = ()
        extras: State = ()
        if takers and fold.operands:
            keys = (own[:, None] * width + columns).ravel() if rank else own
            for k, operand in enumerate(fold.operands(given)):
                if rank and operand.shape != (shape := (len(own), *features)):
                    operand = np.broadcast_to(operand, shape)
                field = takers[k](keys, operand.ravel() if rank else operand, size * width)
                state += (field.reshape(size, *features) if rank else field,)
        for extra in arrays[len(places) : first_result]:
            extras += (_numbers(extra, rank),)
        count = _numbers(np.bincount(own, None, size), rank) if fold.counts else None
        for k, found in enumerate(fold.finish(state, count, extras), first_result):
            arrays[k][...] = found

    return evaluate


def _taker(ufunc: np.ufunc, start: Any) -> Callable[[ndarray, ndarray, int], ndarray]:
    """It takes operands by their keys into so many new cells of one field."""
    at, _, _, ties_differ = way_of(OPS[ufunc], start.dtype, start.dtype)
    is_bincount = ufunc is np.add and start.dtype == _DOUBLE and not start

    def take(keys: ndarray, operands: ndarray, cells: int) -> ndarray:
        if is_bincount and len(keys):
            return np.bincount(keys, operands, cells)
        if ties_differ and not operands.all():
            raise NotImplementedError
        (field := np.empty(cells, start.dtype)).fill(start)
        at(field, keys, operands)
        return field

    return take


def select(selecting: Selecting) -> None:
    """The engine's `select`, by a sort."""
    edges, own_end, other_end, values, ranking, skipna, q, ends, counts = selecting
    (own, stays), bits = rows_at(own_end, edges), window_on(values)
    other, kept = (slice(None), None) if other_end is None else rows_at(other_end, edges)
    bits = bits[other].reshape(edges, -1).astype(np.int64)
    count, width = window_on(counts).reshape(-1), bits.shape[1]
    cells = own[:, None] * width + np.arange(width)
    for mask in stays, kept:
        if mask is not None:
            cells[~mask] = len(count)
    piles = (2 * cells + is_nan(bits, ranking)).ravel()
    order = np.lexsort((key_of(bits, ranking).ravel(), piles))
    lengths = np.bincount(piles, None, 2 * len(count))[: 2 * len(count)]
    stops = lengths.cumsum()
    limits = stops[::2] - lengths[::2], stops[::2], stops[::2], stops[1::2]
    *places, count[:] = sorted_places(skipna).step((), (*limits, q[:, None]), None)
    window_on(ends)[...] = bits.take(order.take(places, mode="clip")).reshape(ends.shape)


def _numbers(array: ndarray, rank: int) -> ndarray:
    """As a fold holds them, with an axis for each of the features'."""
    if array.dtype.char == "e":
        array = array.astype(np.float32)
    missing = 1 + rank - array.ndim
    return array.reshape(*array.shape, *[1] * missing) if missing and array.ndim else array


def rows_at(end: Any, edges: int) -> tuple[ndarray, ndarray | None]:
    """The row of each edge; and which edges stay, if some are dropped."""
    if type(end) is Picks:
        return picked(window_on(end.array), end.bounds, end.size)
    return listed(window_on(end), edges)


def listed(offsets: ndarray, edges: int) -> tuple[ndarray, ndarray | None]:
    """The edges before the first offset and after the last belong to no segment."""
    ends, size = np.concatenate([(0,), offsets, (edges,)]), len(offsets) - 1
    if np.count_nonzero(ends[1:] < ends[:-1]):  # `repeat` trusts a total that has overflowed
        raise ValueError
    rows = np.arange(-1, size + 1).repeat(ends[1:] - ends[:-1])
    return rows, None if not ends[1] and ends[-2] == edges else (rows >= 0) & (rows < size)


def picked(array: ndarray, bounds: Bounds, size: int) -> tuple[ndarray, ndarray | None]:
    rows = array.astype(INTP)  # a copy, since `np.bincount` checks its range and then trusts it
    unsigned = rows.view(_UINTP)
    if unsigned.item(unsigned.argmax()) < size:
        return rows, None
    rows = positions(array, size, bounds)
    stays = in_range(rows, size)
    if bounds.mode == "raise" and not stays.all():
        raise IndexError
    return rows % size, stays
