"""What an engine is handed. Of the lowering, it sees only this module and the table of ops.

A problem is a loop nest over two arrays. The *indexed* array is `x`. The *dense* array has the
shape of the selection: it is the result of a read, or the value of a write. For each point of
the nest::

    indexed address = Operands.address + Σ position * Loop.indexed + Σ index * IndexAxis.stride
    dense address   = Operands.dense.address + Σ position * Loop.dense
    index k is read at Operands.indices[k].address + Σ position * Loop.index[k]

and the op is applied to that pair of elements. All strides are in bytes, of any sign.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._arrays.buffer import Buffer
from .ops import Op, SegmentOp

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


# Steps of a `Reduction`. An edge's *term* is its weight times a row of `values`. In these two a
# group is a segment, and an edge's source is its row of `values`:
REDUCE = "reduce"  # out[own] = the op over the terms
SCALE = "scale"  # out[own] = the scale, and pivots[own] = the pivot, from grad[own]
# In these two a group is a row of `values`, and an edge's source is its segment:
VALUES_GRAD = "values_grad"  # out[own] = Σ over edges of conj(weight) * slope
WEIGHTS_GRAD = "weights_grad"  # out[edge] += Σ over columns of conj(values[own]) * slope
# The *slope* is the gradient for one term. There `grad` holds the scales, and by op:
#   sum        slope = scale = grad
#   mean       scale = grad / edges; then as sum
#   min, max   pivot = the result; share = 1 if the term equals it or is NaN, else 0
#   logsumexp  pivot = the largest term; share = 1 if the term equals it, else exp(term - pivot)
#              In these three, scale = grad / Σ shares, and slope = scale * share.
#   prod       pivot = the number of zero terms; scale = grad * conj(Π other terms);
#              slope = 0 if another term is zero, else scale / conj(term, or 1 if that is zero)
# A term without a share adds nothing to the weight's gradient, even if it is infinite.


class Reduction(NamedTuple):
    """A walk over grouped edges, in their order. No multiply is fused with an add.

    A group's *own* row is its key if `keyed`, else its number. Rows that no group owns are left
    as they are. There is at least one group, and at least one column.
    """

    step: str
    op: SegmentOp
    # Never a half type. Values are converted to it, and results from it.
    compute: np.dtype
    groups: Groups
    keyed: bool
    # One for each place in `groups.order`: contiguous int32 or int64, already checked.
    sources: Buffer
    # Rows and columns, of any number type. Columns are adjacent, unless `columns` says where each
    # one is: as an int64, in steps of the second stride.
    values: Buffer
    columns: Buffer | None
    # The remaining arrays are C-contiguous, aligned and native, and all but `out` are of the
    # `compute` dtype. There is one weight for each edge, and the others have the values' columns.
    weights: Buffer | None
    out: Buffer
    grad: Buffer | None = None
    pivots: Buffer | None = None


class Picks(NamedTuple):
    """Integers of any type along one axis, not yet checked, that each pick a row."""

    array: Buffer
    bounds: Bounds


class Folding(NamedTuple):
    """A whole segment reduction on the CPU, which reads each array as the user holds it.

    Arrays have any strides and number type, and their first axis is that of the rows, the edges
    or the segments. None is empty. An edge's *place* is its number, unless there are groups.
    """

    op: SegmentOp
    compute: np.dtype
    skipna: bool
    ddof: float
    values: Buffer
    # Broadcast to the features.
    weights: Buffer | None
    # The row for each place, if that is not the place itself.
    sources: Picks | None
    # The segment for each place; or as contiguous int64, where each segment's places start and
    # the last one's end; or groups, and then rows that no group owns are left as they are.
    segments: Picks | Buffer | Groups
    out: Buffer
    # The result for a segment with no terms, in out's dtype, and whether it is not `op.start`.
    empty: Buffer
    fills: bool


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

    def reduce(self, reduction: Reduction) -> None:
        """Run one step of a segment reduction or of its gradient."""


class HostEngine(Engine, Protocol):
    """The CPU's. It takes `fold` in place of the step `REDUCE`, and other steps are `keyed`."""

    def fold(self, folding: Folding) -> bool:
        """False means that mode "raise" met a bad index."""

    def offsets_of_sorted(self, ids: Buffer, size: int) -> Buffer | None:
        """Where each id from 0 to `size` starts, as int64; or `None` if the ids ever decrease."""
