"""The edges of a segment reduction: each joins a row of the values to a segment."""

import math
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import Buffer, Ints
from ..._arrays.driver import remembered
from ..._lowering.bounds import DROP_MARKED, TRUSTED
from ..._lowering.problem import Groups
from ..engines import engine_for
from ..index import Index, index_of
from ..move import fill, read
from ..prepare import positions_of
from ..target import EVERYTHING, Target, locate, position_dtype
from .views import merge_axes, part_of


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
        return array.reshaped((math.prod(array.shape),))


def flattened(rows: Rows, like: Buffer) -> Rows:
    """With one axis, in C order. Prepared rows stay so."""
    array, memo = rows.index.arrays[0], rows.index.memo
    if len(array.shape) == 1:
        return rows
    if memo is None:
        return Rows(index_of(merge_axes(array, 0, len(array.shape)), rows.index.bounds), rows.size)
    return remembered(
        memo, flattened, like, lambda: marked(rows.checked(like).positions, rows.size, rows.drops)
    )


def marked(positions: Buffer, size: int, drops: bool = True) -> Rows:
    """Checked rows, of contiguous positions that nothing else holds. -1 marks a dropped one."""
    return Rows(index_of(positions, DROP_MARKED if drops else TRUSTED, {}), size)


def numbers_to(count: int, like: Buffer) -> Buffer:
    """As `arange`."""
    return locate(EVERYTHING, (count,), (1,), like)


class Runs:
    """Segments of consecutive edges. They stand in for `Rows`, and build ids only if asked."""

    def __init__(self, offsets: np.ndarray, edges: int, like: Buffer) -> None:
        """`offsets` are checked, contiguous and int64."""
        self.offsets, self.size, self.shape = offsets, len(offsets) - 1, (edges,)
        self.drops = bool(offsets[0] > 0 or offsets[-1] < edges)
        self.buffer, self._like = host.describe(offsets), like

    def checked(self, like: Buffer) -> "Runs":
        """A copy that is valid even if another thread has changed the user's array."""
        return Runs(np.maximum.accumulate(self.offsets.clip(0, *self.shape)), self.shape[0], like)

    @cached_property
    def index(self) -> Index:
        segments = np.arange(-1, self.size + 1, dtype=position_dtype(self.size))
        segments[-1] = -1
        lengths = np.diff(self.offsets, prepend=0, append=self.shape[0])
        return marked(self._uploaded(segments.repeat(lengths)), self.size, self.drops).index

    @property
    def positions(self) -> Buffer:
        return self.index.arrays[0]

    def groups(self) -> Groups:
        offsets, dtype = self.offsets, position_dtype(max(self.size, *self.shape))
        keys = np.flatnonzero(np.diff(offsets))
        starts = np.append(offsets[keys], offsets[-1]) - offsets[0]
        order = self._like.empty(self.shape, dtype)
        locate(EVERYTHING, self.shape, (1,), self._like, order)
        order = part_of(order, int(offsets[0]), int(offsets[-1]))
        arrays = [self._uploaded(array.astype(dtype)) for array in (keys, starts)]
        return Groups(len(keys), arrays[0], arrays[1], order, None)

    def _uploaded(self, array: np.ndarray) -> Buffer:
        return self._like.library.upload(array, self._like)


Segments = Rows | Runs


class Edges(NamedTuple):
    """The two ends of each edge, as a fold sees them. With no other, that is the edge's number."""

    own: Segments
    other: Segments | None

    @property
    def drops(self) -> bool:
        return self.own.drops or (self.other is not None and self.other.drops)

    def checked(self, like: Buffer) -> "Edges":
        """A copy that is safe from later changes to the arrays, and keeps its groupings."""
        return Edges(self.own.checked(like), self.other and self.other.checked(like))

    def check(self, like: Buffer) -> None:
        """Raise if an index is out of bounds."""
        for rows in self:
            if isinstance(rows, Rows):
                Target(like.restride((rows.size,), (0,)), rows.index).check()

    def grouped(self, like: Buffer) -> tuple[Groups, Buffer]:
        """Checked edges by their own end; and their other ends, in the order of the groups."""
        own, other = self
        if other is None:
            groups = own.groups() if isinstance(own, Runs) else group_rows(own)
            return groups, groups.order
        if isinstance(own, Runs) and not other.drops:
            groups = own.groups()
            return groups, _in_order(other, groups)
        memo = own.index.memo
        assert memo is not None
        # What is kept for a partner goes with it, and no sooner: a graph or a stream may read it.
        pair = memo.setdefault(Edges, WeakKeyDictionary()).setdefault(other.index.arrays[0], {})
        if other.drops and Groups not in pair:
            keys = _kept(own, other, like)
            pair.setdefault(Groups, engine_for(like.device).group(keys, own.size))
        groups = pair[Groups] if other.drops else group_rows(own)
        return groups, remembered(pair, Buffer, like, lambda: _in_order(other, groups))


def distinct_keys(groups: Groups) -> Buffer:
    return groups.keys.restride((groups.length,), groups.keys.strides)


def group_rows(rows: Segments, ranks: bool = False) -> Groups:
    """Group checked rows. A Selection shares this with `update_wide`."""
    memo, keys = rows.index.memo, rows.positions
    assert memo is not None
    if (Groups, ranks) not in memo:
        memo.setdefault((Groups, ranks), engine_for(keys.device).group(keys, rows.size, ranks))
    return memo[Groups, ranks]


def _kept(one: Segments, other: Segments, like: Buffer) -> Buffer:
    """The positions at one end of the edges, with -1 wherever either end is dropped."""
    keys = fill(like.empty(one.shape, one.positions.dtype), -1)
    pair = Index(one.index.subscripts * 2, [], [one.positions, other.positions], DROP_MARKED)
    return locate(pair, (one.size, other.size), (1, 0), like, keys)


def _in_order(rows: Segments, groups: Groups) -> Buffer:
    # Dropped edges leave junk at the end of the order. Clipping makes that harmless.
    return read(Target(rows.positions, index_of(groups.order, TRUSTED)))
