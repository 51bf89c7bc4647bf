"""The edges of a segment reduction: each joins a row of the values to a segment."""

import math
from typing import NamedTuple

import numpy as np

from ..._arrays.buffer import Buffer, IndexLike, Ints
from ..._frontend.subscripts import WHOLE_AXIS, Indices
from ..._lowering.bounds import DROP_MARKED, TRUSTED
from ..._lowering.problem import Groups
from ..engines import engine_for
from ..index import Index, Selection, as_index, index_of
from ..move import fill, read
from ..prepare import positions_of
from ..target import Target, locate, on_device_of


class Rows(NamedTuple):
    """One integer array that picks among `size` rows."""

    index: Index  # type: ignore[assignment]
    size: int

    @property
    def shape(self) -> Ints:
        return self.index.arrays[0].shape

    @property
    def drops(self) -> bool:
        return self.index.bounds.mode == "drop"

    def checked(self, like: Buffer) -> "Rows":
        """As a prepared index: a contiguous copy with the bounds applied, and -1 where dropped."""
        array, memo = self.index.arrays[0], self.index.memo
        if memo is not None and array.compact().shape == array.shape:
            return self
        positions = positions_of(array, self.size, self.index.bounds, like)
        bounds = DROP_MARKED if self.drops else TRUSTED
        return Rows(index_of(positions, bounds, {} if memo is None else memo), self.size)

    @property
    def positions(self) -> Buffer:
        """Of checked rows, in one dimension."""
        array = self.index.arrays[0]
        return array.restride((math.prod(array.shape),), (array.dtype.itemsize,))


def parse_rows(
    index: IndexLike, role: str, size: int, features: Ints, like: Buffer, mode: str, wrap: bool
) -> Rows:
    """Take an integer array, or a Selection of one for shape `(size,)` or `(size, *features)`."""
    shape: Ints = (size,)
    if isinstance(index, Selection):
        shape += features if len(index._shape) > 1 else ()
    else:
        index = (np.asarray(index) if isinstance(index, int | np.integer) else index,)
    parsed = as_index(index, shape, like.device, mode, wrap)
    first, *others = parsed.subscripts or (None,)
    whole_rows = all(other in (WHOLE_AXIS, ...) for other in others)
    if not (isinstance(first, Indices) and parsed.arrays and whole_rows):
        raise TypeError(
            f"{role} must be an array of integers, or a Selection of one along the first axis"
        )
    array = on_device_of(like, parsed.arrays[0], role)
    return Rows(index_of(array, parsed.bounds, parsed.memo), size)


class Grouped(NamedTuple):
    """Edges grouped by one end. `sources` holds their other ends, in the order of the groups."""

    groups: Groups
    sources: Buffer


class Edges(NamedTuple):
    """Without `gather`, each edge has the row of its own number."""

    segments: Rows
    gather: Rows | None

    @property
    def drops(self) -> bool:
        return self.segments.drops or (self.gather is not None and self.gather.drops)

    def checked(self, like: Buffer) -> "Edges":
        """A copy that is safe from later changes to the arrays, and keeps its groupings."""
        return Edges(self.segments.checked(like), self.gather and self.gather.checked(like))

    def by_segment(self, like: Buffer) -> Grouped:
        """These edges must have been checked, as must those of `by_row`."""
        if self.gather is not None:
            return _grouped(self.segments, self.gather, like)
        groups = group_rows(self.segments)
        return Grouped(groups, groups.order)

    def by_row(self, like: Buffer) -> Grouped:
        memo = self.segments.index.memo
        assert memo is not None
        if self.gather is None and Rows not in memo:
            count = self.segments.shape[0]
            numbers = locate(Index((...,), [], [], TRUSTED), (count,), (1,), like)
            memo[Rows] = Rows(index_of(numbers, TRUSTED, {}), count)
        return _grouped(self.gather or memo[Rows], self.segments, like)


def group_rows(rows: Rows, ranks: bool = False) -> Groups:
    """Group checked rows. A Selection shares this with `group_entries`."""
    memo, keys = rows.index.memo, rows.positions
    assert memo is not None
    if (Groups, ranks) not in memo:
        memo[Groups, ranks] = engine_for(keys.device).group(keys, rows.size, ranks)
    return memo[Groups, ranks]


def _grouped(by: Rows, other: Rows, like: Buffer) -> Grouped:
    memo = by.index.memo
    assert memo is not None
    # Only the latest partner is kept, so that a long-lived Selection does not grow.
    partner, grouped = memo.get(Grouped, (None, None))
    if partner is other.index.arrays[0]:
        return grouped
    if other.drops:
        both = [by.positions, other.positions]
        keys = fill(like.empty(by.shape, by.positions.dtype), -1)
        pair = Index(by.index.subscripts * 2, [], both, DROP_MARKED)
        locate(pair, (by.size, other.size), (1, 0), like, keys)
        groups = engine_for(like.device).group(keys, by.size)
    else:
        groups = group_rows(by)
    grouped = Grouped(groups, in_group_order(other.positions, groups))
    memo[Grouped] = other.index.arrays[0], grouped
    return grouped


def in_group_order(per_edge: Buffer, groups: Groups) -> Buffer:
    # Dropped edges leave junk at the end of the order. Clipping makes that harmless.
    return read(Target(per_edge, index_of(groups.order, TRUSTED)))
