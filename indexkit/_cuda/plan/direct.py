"""One launch that does every point of a nest at once: copies, fills, gathers, atomics, checks."""

from collections.abc import Callable, Sequence

from ..._lowering.problem import Loop, Operands, Problem
from ..jit import BLOCK
from ..kernels.address import Packed
from ..kernels.pointwise import point_doer
from ..kernels.step import Step
from ..launch import Queue, blocks_for
from .nest import Nest, indexed_nest, mask_nest
from .words import CHECKING

# (queue, address of x, dense side, addresses of the indices, operands) -> no index was refused
Launcher = Callable[[Queue, int, Packed, Packed, Operands], bool]


def pointwise(
    step: Step, nest: Nest, serial: bool = False, marks_dropped: bool = False
) -> Callable[..., None]:
    """With `serial`, one thread takes the points in order.

    With `marks_dropped`, LOCATE gives -1 for a dropped entry and 0 for a refused one.
    """
    form, table, points = nest
    kernel = point_doer(step, form, serial, marks_dropped)
    blocks, threads = (1, 1) if serial else (blocks_for(points, step.items * BLOCK), BLOCK)

    def launch(queue: Queue, x: int, dense: Packed, indices: Packed, flag: int = 0) -> None:
        """In mode "raise", a bad index sets the int64 at `flag`."""
        queue.launch(kernel, blocks, x, *dense, *indices, flag, *table, points, threads=threads)

    return launch


def in_memory_order(problem: Problem, loops: Sequence[Loop]) -> list[Loop]:
    """Order loops so that neighbouring threads touch neighbouring bytes, the written ones first."""
    if not problem.entries and problem.op.writes_x:
        return list(loops)
    nearest_axis = min([abs(axis.stride) for axis in problem.axes], default=0)
    return sorted(loops, key=lambda loop: -abs(loop.dense or loop.indexed or nearest_axis))


def direct(
    problem: Problem, step: Step, slices: Sequence[Loop], index_align: int, serial: bool = False
) -> Launcher:
    """A problem's checks come first. With none, it checks as it goes."""
    loops = [*problem.entries, *slices]
    loops = loops if serial else in_memory_order(problem, loops)
    mode, wraps = problem.bounds
    if problem.checks or not problem.axes:
        mode = "drop"
    if problem.masked:
        main = pointwise(step, mask_nest(loops))
    else:
        main = pointwise(step, indexed_nest(loops, problem.axes, mode, wraps, index_align), serial)
    checks = [
        pointwise(CHECKING, indexed_nest(check.entries, check.axes, *check.bounds, index_align))
        for check in problem.checks
    ]

    def launch(queue: Queue, x: int, dense: Packed, indices: Packed, _: Operands) -> bool:
        def check_all(flag: int) -> None:
            for check, index in zip(checks, indices, strict=True):
                check(queue, 0, (0,), (index,), flag)

        if mode == "raise":
            return not queue.ask(lambda flag: main(queue, x, dense, indices, flag))
        # The one wait is for the checks alone. The write runs on after the call has returned.
        if checks and queue.ask(check_all):
            return False
        main(queue, x, dense, indices)
        return True

    return launch
