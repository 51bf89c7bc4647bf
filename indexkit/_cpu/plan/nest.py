"""A problem's loops in the order that the CPU will run them."""

from typing import NamedTuple

from ..._lowering.problem import Loop, Problem
from .stretch import Stretch, choose_stretch, nearness, size_of


class Nest(NamedTuple):
    """Outer loops, around entries, around a stretch."""

    problem: Problem
    outer: list[Loop]
    entries: list[Loop]
    stretch: Stretch
    # The points of the outer loops, and of the entry loops.
    points: int
    length: int
    # The bytes of x that the entries of one outer point range over.
    reach: int
    # The outer loops with a longer stride than that: each of their points has its own slab of x.
    slab_loops: list[Loop]

    @property
    def rows(self) -> int:
        return self.points * self.length * self.stretch.rows


def arrange(problem: Problem) -> Nest:
    stretch, outer = choose_stretch(problem)
    entries = list(problem.entries)
    if not problem.axes and not problem.masked and not entries:
        # A plain copy. Its loops cost less as entries, the one nearest in memory innermost.
        entries, outer = sorted(outer, key=nearness, reverse=True), []
    reach = max(
        [abs(axis.stride) * axis.size for axis in problem.axes]
        + [abs(loop.indexed) * loop.extent for loop in entries],
        default=0,
    )
    slab_loops = [loop for loop in outer if abs(loop.indexed) >= reach]
    return Nest(
        problem, outer, entries, stretch, size_of(outer), size_of(entries), reach, slab_loops
    )


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
