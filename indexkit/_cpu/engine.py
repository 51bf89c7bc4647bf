"""The CPU's `Engine`."""

from array import array
from collections.abc import Callable
from itertools import accumulate

from .._lowering.ops import LOCATE
from .._lowering.problem import Operands, Problem, Tally
from .._settings import get_num_threads
from .kernels.program import FAILED
from .plan.group import group
from .plan.nest import arrange, ceil_div
from .plan.replicas import replica_for, run_on_replicas
from .plan.schedule import Schedule, schedule
from .plan.tasks import useful_threads
from .segment.plan import reduce
from .threads import share

__all__ = ["bind", "count", "group", "reduce", "run"]


def run(problem: Problem, operands: Operands) -> bool:
    plan = schedule(problem, get_num_threads())
    indices = [index.address for index in operands.indices]
    for check, address in zip(plan.checks, indices, strict=False):
        if not _launch(check, array("q", (0, 0, 0, 0, 0, 0, address)), operands):
            return False
    tally = operands.tally.starts.buffer_info()[0] if operands.tally else 0

    def launch(indexed: int, keep: object) -> bool:
        frame = array("q", (0, 0, indexed, operands.dense.address, tally, 0, *indices))
        return _launch(plan, frame, (operands, keep))

    if plan.replica:
        return run_on_replicas(
            problem, plan.replica, plan.program.entry_parts, operands.address, launch
        )
    return launch(0 if problem.op is LOCATE else operands.address, None)


def bind(problem: Problem) -> Callable[[int, int, int, list[int]], bool] | None:
    """`run` with the least Python, for a problem too small for threads; else `None`.

    It takes the indexed address, the dense address, a length, and the index addresses. The length
    is the frame's, or the count of a mask that is read.
    """
    nest = arrange(problem)
    if useful_threads(nest, 2) > 1 or replica_for(nest, 1):
        return None
    plan = schedule(problem, 1)

    def launch(indexed: int, dense: int, length: int, indices: list[int]) -> bool:
        if plan.checks:
            for check, address in zip(plan.checks, indices, strict=True):
                if not _launch(check, array("q", (0, 0, 0, 0, 0, length, address)), None):
                    return False
        frame = array("q", (0, 0, indexed, dense, 0, length, *indices))
        return not plan.walk(plan.address, frame.buffer_info()[0])

    def read_masked(indexed: int, dense: int, selected: int, masks: list[int]) -> bool:
        # One task takes every chunk, so it reads only the two ends of the tally.
        tally = no_counts + array("q", (selected,))
        frame = array("q", (0, 0, indexed, dense, tally.buffer_info()[0], 0, *masks))
        return not plan.walk(plan.address, frame.buffer_info()[0])

    if not problem.selected_stride:
        return launch
    no_counts = array("q", (0,)) * ceil_div(nest.length, plan.program.tally_chunk)
    return read_masked


def count(problem: Problem, operands: Operands) -> Tally:
    plan = schedule(problem, get_num_threads())
    counts = array("q", (0,)) * (plan.program.entry_parts + 1)
    frame = array("q", (0, 0, 0, 0, counts.buffer_info()[0], 0, operands.indices[0].address))
    _launch(plan, frame, (operands, counts))
    starts = array("q", accumulate(counts))
    return Tally(starts[-1], starts)


def _launch(plan: Schedule, frame: array, keep: object) -> bool:
    if plan.threads == 1:
        return not plan.walk(plan.address, frame.buffer_info()[0])
    share(plan.walk, (plan.address, frame.buffer_info()[0]), plan.threads, (plan, frame, keep))
    return not frame[FAILED]
