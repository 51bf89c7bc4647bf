"""What an engine is handed. Of the lowering, it sees only this module and the table of ops.

A problem is a loop nest over two arrays. The *indexed* array is `x`. The *dense* array has the
shape of the selection: it is the result of a read, or the value of a write. For each point of
the nest::

    indexed address = Operands.address + Σ position * Loop.indexed + Σ index * IndexAxis.stride
    dense address   = Operands.dense.address + Σ position * Loop.dense
    index k is read at Operands.indices[k].address + Σ position * Loop.index[k]

and the op is applied to that pair of elements. All strides are in bytes, of any sign.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._arrays.buffer import Buffer, Ints
from .._numerics.folds import At, Fold
from .._numerics.quantiles import Ranking
from .ops import Op

# Lowerings or plans kept by each cache. A program has few call sites, but their shapes may vary.
CACHE_SIZE = 1024


class Bounds(NamedTuple):
    """What becomes of an index outside its axis. With "drop", its entry is skipped."""

    mode: str
    wrap_negative: bool


class Loop(NamedTuple):
    extent: int
    indexed: int
    dense: int
    # One stride for each index array, or for the mask. Empty in a slice loop.
    index: tuple[int, ...] = ()  # type: ignore[assignment]


def merge(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """Drop loops of one step, and fuse neighbours whose strides all agree. Order is kept."""
    merged: list[Loop] = []
    for loop in loops:
        extent, indexed, dense, index = loop
        if extent == 1:
            continue
        if merged:
            outer = merged[-1]
            if outer[1:] == (indexed * extent, dense * extent, tuple([s * extent for s in index])):
                merged[-1] = Loop(outer.extent * extent, indexed, dense, index)
                continue
        merged.append(loop)
    return tuple(merged)


class IndexAxis(NamedTuple):
    """An index array's dtype (any integer type, either byte order) and the axis it indexes."""

    dtype: np.dtype
    size: int
    stride: int


@dataclass(eq=False, slots=True)
class Problem:
    """Everything about a launch but its addresses. Cached, and hashed by identity.

    No loop has extent 0 or 1, so either tuple of loops may be empty. No axis has size 0.
    """

    op: Op
    # Loops whose points never share an indexed element: any order is right. Widest stride first.
    slices: tuple[Loop, ...]
    # Loops whose points may collide. Writes to one element must apply in this C order.
    entries: tuple[Loop, ...]
    axes: tuple[IndexAxis, ...]
    bounds: Bounds
    indexed_dtype: np.dtype
    dense_dtype: np.dtype
    compute: np.dtype | None
    # The entries are the positions of a mask, and only those with a non-zero byte take part.
    # There are no axes, and the entries' dense strides are 0: instead the dense address moves
    # on by `selected_stride` after each entry that takes part.
    masked: bool
    selected_stride: int
    # Elements of x share memory, so entries with different indices or positions may collide.
    # Otherwise two entries collide only if they agree in every index, and in the position of
    # every loop with a non-zero indexed stride.
    aliased: bool
    # Writes may take any order.
    unordered: bool
    # One CHECK problem for each index array, which is the only one that it reads. If there are
    # any, a bad index must leave both arrays as they were.
    checks: tuple["Problem", ...]


class Tally(NamedTuple):
    """A counted mask. `starts` is the engine's own record of where each chunk's output begins."""

    selected: int
    starts: Any


class Operands(NamedTuple):
    # The array whose library, device and stream the launch uses.
    x: Buffer
    address: int
    # On x's device, unless it holds one element: that may be on the host.
    dense: Buffer
    indices: list[Buffer]
    # For a masked problem whose `selected_stride` is not 0.
    tally: Tally | None
    # For a prepared index: here an engine may keep what it learns about these indices.
    memo: dict[Any, Any] | None


class Groups(NamedTuple):
    """Entries in stable order of their keys. All four arrays share one integer dtype."""

    # The number of distinct keys. The arrays may be longer than their used parts.
    length: int
    # keys[g] is the g-th smallest; its entries are order[starts[g]:starts[g + 1]], ascending.
    keys: Buffer
    starts: Buffer
    order: Buffer
    # For each entry, its g, or -1 if it was left out. Only on request.
    ranks: Buffer | None


class Picks(NamedTuple):
    """Integers of any type along one axis, not yet checked, that each pick one of `size` rows."""

    array: Buffer
    bounds: Bounds
    size: int


# An array's dtype, its shape but for the rows, and its strides.
Layout = tuple[np.dtype, Ints, Ints]


class Axis(NamedTuple):
    """One of the features', with its stride in each array."""

    extent: int
    strides: Ints


class Folding(NamedTuple):
    """One walk over the edges of a segment call, forwards or backwards, on arrays as they lie.

    An array's first axis is that of its rows. Its others are the first of the features, or have
    length one, and it is broadcast along the rest. None is empty. An edge's *place* is its number,
    unless there are groups.
    """

    fold: Fold
    edges: int
    features: Ints
    # A state takes each block of so many edges from its start, and those are merged in order.
    block: int
    # For each place, the row at each end. A `Buffer` is of contiguous int64 offsets: where each
    # row's places start, and the last one's end. Rows that no group owns are left as they are.
    # With no other end, that is the edge's number. A GPU is handed only groups and checked picks.
    own: Picks | Buffer | Groups
    other: Picks | Buffer | None
    inputs: tuple[Buffer, ...]
    extras: tuple[Buffer, ...]
    # They overlap no other array, unless `in_place`. A map passes over those of a dropped edge.
    results: tuple[Buffer, ...]

    @property
    def layouts(self) -> tuple[Layout, ...]:
        arrays = self.inputs + self.extras + self.results
        return tuple([(array.dtype, array.shape[1:], array.strides) for array in arrays])

    @property
    def places(self) -> tuple[At, ...]:
        """Which row is meant in each of the inputs, the extras and the results."""
        fold = self.fold
        inputs = [At.EDGE if at is At.OTHER and self.other is None else at for at in fold.inputs]
        return *inputs, *fold.extras, *[At.OWN if fold.finish else At.EDGE] * len(self.results)


def feature_axes(features: Ints, layouts: tuple[Layout, ...]) -> tuple[list[Axis], int]:
    """Merged, and fastest first in the first array that has them all; and which that is."""
    axes = [
        Axis(n, tuple([steps[1 + k] if own[k : k + 1] == (n,) else 0 for _, own, steps in layouts]))
        for k, n in enumerate(features)
        if n > 1
    ]
    spanning = [k for k in range(len(layouts)) if all(axis.strides[k] for axis in axes)]
    main = next((k for k in spanning if layouts[k][2]), -1)
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides[main])):
        if merged and axis.strides == tuple([merged[-1].extent * s for s in merged[-1].strides]):
            merged[-1] = merged[-1]._replace(extent=merged[-1].extent * axis.extent)
        else:
            merged.append(axis)
    return merged, main


class Selecting(NamedTuple):
    """Find the ends of each segment's quantiles. The edges are as in a `Folding`."""

    edges: int
    own: Picks | Buffer
    other: Picks | None
    # As signed integers.
    values: Buffer
    ranking: Ranking
    skipna: bool
    q: np.ndarray
    # Contiguous: the ends, of shape `(2, len(q), segments, *features)`, and each cell's count of
    # terms, which comes as 0. Without `skipna`, a NaN is the only term of its cell.
    ends: Buffer
    counts: Buffer


# Takes the addresses of x, the dense array and the index, then the number of entries and the size
# of their axis. False means a bad index.
Launch = Callable[[int, int, int, int, int], bool]


class Engine(Protocol):
    """A back end. Each is a module."""

    def run(self, problem: Problem, operands: Operands) -> bool:
        """Run a problem. False means that mode "raise" met a bad index, or the mask changed."""

    def bind(self, problem: Problem, x: Buffer, index: int) -> Launch | None:
        """A problem of one index array, planned for good; `None` if the plan depends on its values.

        It serves arrays as aligned as x and the index, on x's present stream, and a fully aligned
        dense array. The CPU's also serves fewer entries, and a shorter axis, with the same strides.
        """

    def count(self, problem: Problem, operands: Operands) -> Tally:
        """Count the mask of a masked problem. The tally serves any problem with that mask."""

    def group(self, keys: Buffer, size: int, ranks: bool = False) -> Groups:
        """Group contiguous int32 or int64 keys below `size`, leaving out the negative ones."""

    def fold(self, folding: Folding) -> bool:
        """False means that mode "raise" met a bad index."""


class HostEngine(Engine, Protocol):
    def select(self, selecting: Selecting) -> bool:
        """False means that mode "raise" met a bad index."""

    def bind_fold(self, folding: Folding) -> Callable[..., bool]:
        """`fold`, for any arrays of these layouts and ends of these kinds, which it does not hold.

        That takes the edges and the block; the address and size of each end; and the addresses.
        It serves any extents that make as many blocks, and is fastest near these.
        """

    def covers(self, offsets: int, runs: int, edges: int) -> bool:
        """Whether the int64 offsets at that address go from 0 to `edges`, and never decrease."""

    def sum_by_id(
        self, ids: int, count: int, offsets: int, terms: int, bags: int, width: int, size: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The distinct ids, ascending, and the sum in order of the terms of each one's bags.

        The arrays are addresses: int64 ids and starts of bags, and a row of float32 for each bag.
        With no starts, each id is a bag. `None` means many terms, or an id not below `size`.
        """

    def offsets_of_sorted(self, ids: Buffer, size: int) -> Buffer | None:
        """Where each id from 0 to `size` starts, as int64; or `None` if the ids ever decrease."""
