"""Choose what a stage does for each entry: the innermost part of the loop nest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._lowering.ops import LOCATE
from ..._lowering.problem import Loop, Problem
from ..._numerics.number import BYTE, Number
from ..emit.masks import GROUP
from ..emit.rows import Row
from ..emit.vectors import VECTOR_BYTES as LINE

# Shorter loops than these cost more to enter than to run: a stretch's loop, and a tile's entries.
_SHORTEST_STRETCH, _FEWEST_ENTRIES = 4, 16
# Several loops shorter than this are run as one, from a list of their offsets.
SHORT_LOOP = 32


class Stretch(NamedTuple):
    row: Row
    width: int
    # A loop over rows, if there is one.
    loop: Loop | None

    @property
    def row_bytes(self) -> int:
        return self.width * self.row.indexed.itemsize

    @property
    def rows(self) -> int:
        return self.loop.extent if self.loop else 1

    @property
    def steps(self) -> Loop:
        """The loop that tasks may split: over the rows, or else along the only one."""
        dense = 0 if self.row.splat else self.row.dense.itemsize
        return self.loop or Loop(self.width, self.row.indexed.itemsize, dense)

    def compiled_row(self, specialise: bool) -> Row:
        """The row, with its width compiled in for single elements, or if asked for narrow rows."""
        element = self.width == 1 or (self.row.indexed is BYTE and self.width in (2, 4, 8))
        fixed = element or (specialise and self.row_bytes <= LINE)
        return self.row._replace(width=self.width) if fixed else self.row


def choose_stretch(problem: Problem) -> tuple[Stretch, list[Loop]]:
    """The stretch, and the slice loops that are left to go outside the entries."""
    op, slices = problem.op, list(problem.slices)
    x_size, v_size = problem.indexed_dtype.itemsize, problem.dense_dtype.itemsize
    moves = op.moves
    width, splat = 1, False
    if slices and slices[-1].indexed == x_size and op is not LOCATE:
        dense = slices[-1].dense
        splat = not dense and (not moves or x_size in (1, 2, 4, 8))
        if splat or dense == v_size:
            width = slices.pop().extent
    if problem.compute is not None:
        kinds = problem.indexed_dtype, problem.dense_dtype, problem.compute
        x_type, v_type, compute = map(Number.of, kinds)
    elif not moves:
        x_type = v_type = compute = Number.of(problem.dense_dtype)
    elif splat:
        x_type = v_type = compute = Number(f"uint{8 * x_size}")
    else:
        x_type = v_type = compute = BYTE
        width *= x_size

    loop = None
    if slices and width * x_type.itemsize < LINE:
        # A narrow row shares its cache lines with its neighbours along some loop. Run that loop
        # innermost, unless the entries are nearer; and any long loop, if entries are few.
        nearest, longest, entries = min(slices, key=nearness), max(slices), size_of(problem.entries)
        shortest = SHORT_LOOP if can_spread(slices, problem) else 0
        if nearest.extent >= max(shortest, _SHORTEST_STRETCH) and _is_nearer(nearest, problem):
            loop = nearest
        elif entries < min(_FEWEST_ENTRIES, longest.extent) and not shortest:
            loop = longest
        if loop:
            slices.remove(loop)
    return Stretch(Row(op, x_type, v_type, compute, 0, splat), width, loop), slices


def can_spread(slices: list[Loop], problem: Problem) -> bool:
    """Whether entries are so few, and short slices so many, that a tile should hold both."""
    few = size_of(problem.entries) < GROUP and not problem.masked
    return few and sum([loop.extent < SHORT_LOOP for loop in slices]) > 2


def _is_nearer(loop: Loop, problem: Problem) -> bool:
    """Whether, in either array, a step of this loop is shorter than one between entries."""
    indexed = [axis.stride for axis in problem.axes] + [e.indexed for e in problem.entries]
    dense = [problem.selected_stride] + [e.dense for e in problem.entries]
    return any(
        0 < abs(step) < min(map(abs, filter(None, others)), default=math.inf)
        for step, others in ((loop.indexed, indexed), (loop.dense, dense))
    )


def nearness(loop: Loop) -> int:
    """The smaller of a loop's strides, a broadcast one aside."""
    return min(abs(loop.indexed) or abs(loop.dense), abs(loop.dense) or abs(loop.indexed))


def size_of(loops: Sequence[Loop]) -> int:
    return math.prod([loop.extent for loop in loops])
