"""One launch that does every point of a nest at once: copies, fills, gathers, atomics, checks."""

from collections.abc import Callable, Sequence
from typing import Any

from .._lowering.problem import Loop, Problem
from .address import Form, Nest, Packed, indexed_nest, locate
from .intrinsics import (
    BLOCK,
    advance,
    block_count,
    block_number,
    minimum,
    select,
    store_integer,
    thread_number,
)
from .jit import kernel
from .launch import MAX_BLOCKS, blocks_for
from .step import Place, Step, words_per_thread
from .tracing import Int, inline


@kernel
def _pointwise(step: Step, form: Form, serial: bool, marks_dropped: bool) -> Callable[..., None]:
    items = 1 if serial else words_per_thread(step)
    per_block = 1 if serial else items * BLOCK

    @inline
    def do_points(
        x: Int, dense: Packed, indices: Packed, flag: Int, table: Packed, first: Int, points: Int
    ) -> None:
        places, refused = [], 0
        for item in range(items):
            position = first + item * BLOCK
            # Past the end, the last point is read again. That keeps branches from the loads.
            indexed, offset, inside = locate(form, table, indices, minimum(position, points - 1))
            refused = refused | (inside ^ 1)
            if marks_dropped:
                mark = -1 if form.mode == "drop" else 0
                indexed, inside = select(inside, indexed, mark - x), 1
            places.append(Place(indexed, offset, inside & (position < points)))
        step.perform(x, dense, places)
        if form.mode == "raise":
            store_integer(flag, 0, 1, when=refused)

    def pointwise(
        x: int, dense: Packed, indices: Packed, flag: int, table: Packed, points: int
    ) -> None:
        first = block_number() * per_block + thread_number()
        while first < points:
            do_points(x, dense, indices, flag, table, first, points)
            first = advance(first, block_count() * per_block)

    return pointwise


class Direct:
    """With `serial`, one thread takes the points in order.

    With `marks_dropped`, LOCATE gives -1 for a dropped entry and 0 for a refused one.
    """

    __slots__ = ("blocks", "kernel", "nest", "threads")

    def __init__(
        self, step: Step, nest: Nest, serial: bool = False, marks_dropped: bool = False
    ) -> None:
        self.nest = nest
        self.kernel = _pointwise(step, nest.form, serial, marks_dropped)
        needed = blocks_for(nest.points, words_per_thread(step) * BLOCK)
        self.blocks, self.threads = (1, 1) if serial else (min(needed, MAX_BLOCKS), BLOCK)

    def launch(self, queue: Any, x: int, dense: Packed, indices: Packed, flag: int = 0) -> None:
        """In mode "raise", a bad index sets the int64 at `flag`."""
        _, table, points = self.nest
        queue.launch(
            self.kernel, self.blocks, x, dense, indices, flag, table, points, threads=self.threads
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
