"""A problem's loops in the order that the CPU will run them."""

import math
from typing import NamedTuple

from ..._lowering.problem import Loop, Problem
from ..emit.vectors import VECTOR_BYTES as LINE
from ..kernels.program import LISTED_TILE
from .stretch import SHORT_LOOP, Stretch, can_spread, choose_stretch, nearness, size_of

# Wider rows than this repay a call each.
_WIDEST_SPREAD_BYTES = 256
# So many loops, of two steps or more, cover a cache line of float64.
_LINE_LOOPS = 3


class Nest(NamedTuple):
    """Outer loops, around entries, around a stretch."""

    problem: Problem
    outer: list[Loop]
    # Whether the entry loops start with short slice loops, which fill a tile.
    spread: bool
    entries: list[Loop]
    stretch: Stretch
    # The points of the outer loops, and of the entry loops.
    points: int
    length: int
    # The bytes of x that the entries of one outer point range over.
    reach: int
    # The outer loops with a longer stride than that: each of their points has its own slab of x.
    slab_loops: list[Loop]
    # Whether neighbouring entries were seen to land near each other, as sorted ones do.
    clustered: bool = False

    @property
    def rows(self) -> int:
        return self.points * self.length * self.stretch.rows

    @property
    def is_narrow(self) -> bool:
        """Whether finding an entry's place takes about as long as applying it there."""
        return self.rows * self.stretch.row_bytes < self.length * LINE // 2

    @property
    def index_bytes(self) -> int:
        return sum(
            axis.dtype.itemsize * math.prod([loop.extent for loop in self.entries if loop.index[k]])
            for k, axis in enumerate(self.problem.axes)
        )


def arrange(problem: Problem) -> Nest:
    stretch, outer = choose_stretch(problem)
    entries = list(problem.entries)
    spread = _spread(outer, problem) if stretch.row_bytes <= _WIDEST_SPREAD_BYTES else []
    for loop in spread:
        outer.remove(loop)
    if not (problem.axes or problem.masked or entries or spread):
        # A plain copy. Its loops cost less as entries, the one nearest in memory innermost.
        entries, outer = sorted(outer, key=nearness, reverse=True), []
    reach = max(
        [abs(axis.stride) * axis.size for axis in problem.axes]
        + [abs(loop.indexed) * loop.extent for loop in entries],
        default=0,
    )
    slab_loops = [loop for loop in outer if abs(loop.indexed) >= reach]
    entries[:0] = [loop._replace(index=(0,) * len(problem.axes)) for loop in spread]
    points, length = size_of(outer), size_of(entries)
    return Nest(problem, outer, bool(spread), entries, stretch, points, length, reach, slab_loops)


def _spread(slices: list[Loop], problem: Problem) -> list[Loop]:
    """The short loops nearest in each array, so that a tile uses whole cache lines of both."""
    if not can_spread(slices, problem):
        return []
    entries = size_of(problem.entries)
    left = [loop for loop in slices if loop.extent < SHORT_LOOP]
    by_dense: list[Loop] = []
    by_indexed: list[Loop] = []
    while left:
        if size_of(by_dense) <= size_of(by_indexed):
            side, loop = by_dense, min(left, key=lambda loop: abs(loop.dense) or abs(loop.indexed))
        else:
            side, loop = by_indexed, min(left, key=lambda loop: abs(loop.indexed))
        left.remove(loop)
        if entries * size_of(by_dense + by_indexed) * loop.extent <= LISTED_TILE:
            side.insert(0, loop)
    # Innermost, a line's worth of each: strides that are powers of two put many lines in one set.
    return by_dense[:-_LINE_LOOPS] + by_indexed + by_dense[-_LINE_LOOPS:]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
