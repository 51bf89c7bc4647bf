"""Small walks, in NumPy: maps, quantiles, and folds that step each field by one ufunc."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from ..._arrays.buffer import Ints
from ..._lowering.ops import UPDATES
from ..._lowering.problem import Bounds, Folding, Picks, Selecting
from ..._numerics.folds import Fold
from ..._numerics.quantiles import is_nan, key_of, sorted_places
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
    fold, edges, features, _, own, other, *groups = folding
    arrays: Any = [list(map(window_on, group)) for group in groups]
    try:
        ends = rows_at(own, edges), (None, None) if other is None else rows_at(other, edges)
        quietly().run(evaluate, fold, edges, features, *ends, *arrays)
    except REFUSALS:
        return False
    return True


def evaluate(
    fold: Fold,
    edges: int,
    features: Ints,
    own_end: Any,
    other_end: Any,
    inputs: list[ndarray],
    extras: list[ndarray],
    results: list[ndarray],
) -> None:
    """The ends are as from `rows_at`. This raises if NumPy's bits would be others."""
    (own, stays), (other, kept), numbers = own_end, other_end, None
    if stays is not None or kept is not None:
        numbers = np.flatnonzero(stays if kept is None else kept if stays is None else kept & stays)
        own, other = own[numbers], numbers if other is None else other[numbers]
    rows, rank, given = (own, other, numbers), len(features), []
    for array, end in zip(inputs, fold.inputs, strict=True):
        given.append(_numbers(array if (row := rows[end]) is None else array.take(row, 0), rank))
    if not fold.finish:
        each = np.arange(edges) if numbers is None else numbers
        (found,) = fold.step((), tuple(given), each.reshape(-1, *[1] * rank))
        results[0][... if numbers is None else numbers] = found
        return

    assert fold.ufuncs is not None and fold.operands
    size, state, keys, cells = len(results[0]), [], own, results[0].size
    if rank and fold.start:
        keys = (own[:, None] * (cells // size) + np.arange(cells // size)).ravel()
    for ufunc, start, operand in zip(
        fold.ufuncs, fold.start, fold.operands(tuple(given)), strict=True
    ):
        if rank:
            shape = len(own), *features
            operand = (
                operand if operand.shape == shape else np.broadcast_to(operand, shape)
            ).ravel()
        if ufunc is np.add and operand.dtype == _DOUBLE and not start and len(keys):
            field = np.bincount(keys, operand, cells)
        else:
            (field := np.empty(cells, start.dtype)).fill(start)
            at, _, _, ties_differ = way_of(OPS[ufunc], field.dtype, field.dtype)
            if ties_differ and not operand.all():
                raise NotImplementedError
            at(field, keys, operand)
        state.append(field.reshape(size, *features) if rank else field)
    count = _numbers(np.bincount(own, None, size), rank) if fold.counts else None
    each_found = fold.finish(
        tuple(state), count, tuple([_numbers(extra, rank) for extra in extras])
    )
    for result, found in zip(results, each_found, strict=True):
        result[...] = found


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
