"""Small walks, in NumPy: maps, quantiles, and folds that step each field by one ufunc."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from ..._arrays.buffer import Buffer, Ints
from ..._lowering.ops import UPDATES
from ..._lowering.problem import Folding, Picks, Selecting
from ..._numerics.quantiles import is_nan, key_of, sorted_places
from . import limits
from .index import positions
from .limits import BUDGET, PLAIN_LAUNCH, REFUSALS, UPDATE
from .memory import window_on
from .writes import quietly, update

OPS = {op.ufunc: op for op in UPDATES.values()}
# A term is gathered, converted and taken in, each in a pass of its own.
MOST_ELEMENTS = BUDGET // (2 * UPDATE)
_DOUBLE, _INTP, _UINTP = map(np.dtype, (np.float64, np.intp, np.uintp))


def fits(elements: int, result: Ints) -> bool:
    """Whether to try `fold`, for so many terms and a result of this shape."""
    return limits.enabled and elements <= MOST_ELEMENTS and math.prod(result) <= PLAIN_LAUNCH


def fold(folding: Folding) -> bool:
    """The engine's `fold`, if NumPy can do it to the same bits. It cannot with a bad index."""
    if folding.fold.adds or (folding.fold.finish and not folding.fold.operands):
        return False
    try:
        return quietly().run(_fold, folding)
    except REFUSALS:
        return False


def _fold(folding: Folding) -> bool:
    fold, edges, features, _, own_end, other_end, inputs, extras, results = folding
    own, stays = rows_at(own_end, edges)
    other, kept = (None, None) if other_end is None else rows_at(other_end, edges)
    numbers = None
    if stays is not None or kept is not None:
        numbers = np.flatnonzero(stays if kept is None else kept if stays is None else kept & stays)
        own, other = own[numbers], numbers if other is None else other[numbers]
    rows, rank, given = (own, other, numbers), len(features), []
    for buffer, at in zip(inputs, fold.inputs, strict=True):
        array = _numbers(buffer, rank)
        given.append(array if rows[at] is None else array.take(rows[at], 0))

    if not fold.finish:
        each = np.arange(edges) if numbers is None else numbers
        found = fold.step((), tuple(given), each.reshape(-1, *[1] * rank))
    else:
        assert fold.ufuncs is not None and fold.operands
        size, width, state = results[0].shape[0], math.prod(features), []
        keys = own if width == 1 else (own[:, None] * width + np.arange(width)).ravel()
        for ufunc, start, operand in zip(
            fold.ufuncs, fold.start, fold.operands(tuple(given)), strict=True
        ):
            if rank:
                operand = np.broadcast_to(operand, (len(own), *features)).ravel()
            if ufunc is np.add and operand.dtype == _DOUBLE and not start:
                field = np.bincount(keys, operand, size * width).astype(_DOUBLE, copy=False)
            elif not update(field := np.full(size * width, start), keys, operand, OPS[ufunc]):
                return False
            state.append(field.reshape(size, *features) if rank else field)
        count = np.bincount(own, None, size).reshape(-1, *[1] * rank) if fold.counts else None
        found = fold.finish(tuple(state), count, tuple([_numbers(extra, rank) for extra in extras]))
    for buffer, result in zip(results, found, strict=True):
        if buffer.dtype.kind == "V":
            raise NotImplementedError
        window_on(buffer)[... if fold.finish or numbers is None else numbers] = result
    return True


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
    window_on(ends).flat[:] = bits.take(order.take(places, mode="clip"))


def _numbers(buffer: Buffer, rank: int) -> ndarray:
    """As a fold holds them, with an axis for each of the features'."""
    array = window_on(buffer)
    if array.dtype.char in "eV":
        if array.dtype.char == "V":
            raise NotImplementedError
        array = array.astype(np.float32)
    missing = 1 + rank - array.ndim
    return array.reshape(*array.shape, *[1] * missing) if missing and array.ndim else array


def rows_at(end: Any, edges: int) -> tuple[ndarray, ndarray | None]:
    """The row of each edge; and which edges stay, if some are dropped."""
    if type(end) is not Picks:
        # The edges before the first offset and after the last belong to no segment.
        ends, size = np.concatenate([(0,), window_on(end), (edges,)]), end.shape[0] - 1
        rows = np.arange(-1, size + 1).repeat(ends[1:] - ends[:-1])
        return rows, None if not ends[1] and ends[-2] == edges else (rows >= 0) & (rows < size)
    array, size = window_on(end.array), end.size
    rows = array.astype(_INTP)  # a copy, since `np.bincount` checks its range and then trusts it
    unsigned = rows.view(_UINTP)
    if unsigned.item(unsigned.argmax()) < size:
        return rows, None
    rows = positions(array, size, end.bounds)
    stays = (rows >= -size) & (rows < size)
    if end.bounds.mode == "raise" and not stays.all():
        raise IndexError
    return rows % size, stays
