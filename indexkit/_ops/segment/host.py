"""Segment reductions on the CPU: by runs where edges are in order, else by a table or by groups."""

import math
from typing import cast

from ..._arrays.buffer import HOST, Buffer
from ..._lowering.bounds import TRUSTED
from ..._lowering.problem import Folding, Groups, HostEngine, Picks
from ..engines import engine_for
from ..move import write
from ..small import segments as small
from ..target import Target
from .direct import WIDE_ROW_BYTES, can_scatter, fill_ungrouped, is_start, scatter
from .edges import Edges, Rows, Runs
from .terms import Recipe, Terms
from .views import stretched

# With more segments than this for each edge, a state or an offset for each costs more than a sort.
_MOST_SEGMENTS_PER_EDGE, _FREE_SEGMENTS = 4, 1 << 12
# Fewer narrow terms than this are through a table before their ids could be found to be sorted.
_FEWEST_SCANNED = 1 << 14


def reduce_on_host(terms: Terms, edges: Edges, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    """As `reduce_directly`, for any recipe."""
    values, (ids, gather) = terms.values, edges
    sources = gather and _picks(gather)
    if small.fits(recipe.op, ids.shape[0], out.shape):
        given = ids.buffer if isinstance(ids, Runs) else _picks(ids)
        if fold(terms, sources, given, recipe, out, empty, by_numpy=True):
            return
    segments: Picks | Buffer | Groups | None
    segments = ids.buffer if isinstance(ids, Runs) else _without_sort(terms, ids)
    if segments is None and can_scatter(terms, edges, recipe, out):
        scatter(values, ids.index, recipe, out, empty)
        return
    if segments is None:
        grouped = edges.checked(values).by_segment(values)
        segments, sources = grouped.groups, Picks(grouped.sources, TRUSTED)
        fill_ungrouped(out, segments, empty)
        if not segments.length:
            return
    elif gather and ids.drops:
        Edges(gather, None).check(values)  # the walk passes over some of it
    if not fold(terms, sources, segments, recipe, out, empty):
        edges.check(values)
        raise IndexError("an index was out of bounds, and was changed while it was in use")


def fold(
    terms: Terms,
    sources: Picks | None,
    segments: Picks | Buffer | Groups,
    recipe: Recipe,
    out: Buffer,
    empty: Buffer,
    by_numpy: bool = False,
) -> bool:
    values, weights = terms
    if empty.dtype != out.dtype or empty.device != HOST:
        empty, given = out.empty(()), empty
        write(Target(empty), given)
    folding = Folding(
        *recipe[:4],
        values,
        weights and stretched(weights, (weights.shape[0], *terms.features)),
        sources,
        segments,
        out,
        empty,
        fills=not is_start(empty, recipe.op),
    )
    return small.fold(folding) if by_numpy else _engine().fold(folding)


def _without_sort(terms: Terms, ids: Rows) -> Picks | Buffer | None:
    values, (count,) = terms.values, ids.shape
    if ids.size > _MOST_SEGMENTS_PER_EDGE * count + _FREE_SEGMENTS:
        return None
    # The bytes of a term that lie nearer to each other than to the next term.
    pairs = zip(terms.features, values.strides[1:], strict=True)
    near = math.prod(extent for extent, step in pairs if abs(step) <= abs(values.strides[0]))
    narrow = near * values.dtype.itemsize < WIDE_ROW_BYTES
    if not narrow or count * math.prod(terms.features) >= _FEWEST_SCANNED:
        memo = {} if ids.index.memo is None else ids.index.memo
        if Runs not in memo:
            memo[Runs] = _offsets(ids)
        if memo[Runs]:
            return memo[Runs]
    return _picks(ids) if narrow else None


def _offsets(ids: Rows) -> Buffer | None:
    """If the ids are sorted, and any that are out of range are dropped."""
    (array,), bounds = ids.index.arrays, ids.index.bounds
    offsets = _engine().offsets_of_sorted(array, ids.size)
    if offsets is None:
        return None
    first, last = offsets.owner[[0, ids.size]]
    if ids.drops:
        return None if first and bounds.wrap_negative else offsets
    return None if first or last < array.shape[0] else offsets


def _picks(rows: Rows) -> Picks:
    return Picks(rows.index.arrays[0], rows.index.bounds)


def _engine() -> HostEngine:
    return cast(HostEngine, engine_for(HOST))
