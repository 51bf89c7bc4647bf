"""One launch that does every point of a nest at once: copies, fills, gathers, atomics, checks."""

from collections.abc import Sequence

from ..._lowering.problem import Loop, Problem
from ..jit import BLOCK
from ..kernels.address import Packed
from ..kernels.pointwise import point_doer
from ..kernels.step import Step
from ..launch import Queue, blocks_for
from .nest import Nest, indexed_nest


class Direct:
    """With `serial`, one thread takes the points in order.

    With `marks_dropped`, LOCATE gives -1 for a dropped entry and 0 for a refused one.
    """

    __slots__ = ("blocks", "kernel", "nest", "threads")

    def __init__(
        self, step: Step, nest: Nest, serial: bool = False, marks_dropped: bool = False
    ) -> None:
        self.nest = nest
        self.kernel = point_doer(step, nest.form, serial, marks_dropped)
        needed = blocks_for(nest.points, step.items * BLOCK)
        self.blocks, self.threads = (1, 1) if serial else (needed, BLOCK)

    def launch(self, queue: Queue, x: int, dense: Packed, indices: Packed, flag: int = 0) -> None:
        """In mode "raise", a bad index sets the int64 at `flag`."""
        _, table, points = self.nest
        queue.launch(
            self.kernel,
            self.blocks,
            x,
            *dense,
            *indices,
            flag,
            *table,
            points,
            threads=self.threads,
        )


def in_memory_order(problem: Problem, loops: Sequence[Loop]) -> list[Loop]:
    """Order loops so that neighbouring threads touch neighbouring bytes, the written ones first."""
    if not problem.entries and problem.op.writes_x:
        return list(loops)
    nearest_axis = min([abs(axis.stride) for axis in problem.axes], default=0)
    return sorted(loops, key=lambda loop: -abs(loop.dense or loop.indexed or nearest_axis))


def nest_of(problem: Problem, loops: Sequence[Loop], index_bits: int, checked: bool) -> Nest:
    """`checked` says that other kernels look for bad indices."""
    mode, wraps = problem.bounds
    if not problem.axes or (checked and mode == "raise"):
        mode = "drop"
    return indexed_nest(loops, problem.axes, mode, wraps, index_bits)
