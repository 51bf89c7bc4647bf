"""The CPU's `Engine`."""

from array import array
from itertools import accumulate

from .._lowering.problem import LOCATE, Operands, Problem, Tally
from .._settings import get_num_threads
from .group import group
from .program import FAILED
from .schedule import Schedule, schedule
from .segment import reduce
from .tables import run_on_table
from .threads import share

__all__ = ["count", "group", "reduce", "run"]


def run(problem: Problem, operands: Operands) -> bool:
    plan = schedule(problem, get_num_threads())
    indices = [index.address for index in operands.indices]
    for check, address in zip(plan.checks, indices, strict=False):
        if not _launch(check, array("q", (0, 0, 0, 0, 0, address)), operands):
            return False
    tally = operands.tally.starts.buffer_info()[0] if operands.tally else 0

    def launch(indexed: int, owner: object) -> bool:
        frame = array("q", (0, 0, indexed, operands.dense.address, tally, *indices))
        return _launch(plan, frame, (operands, owner))

    if plan.table:
        return run_on_table(problem, plan.table, plan.program.entry_parts, operands.address, launch)
    return launch(0 if problem.op == LOCATE else operands.address, None)


def count(problem: Problem, operands: Operands) -> Tally:
    plan = schedule(problem, get_num_threads())
    counts = array("q", (0,)) * (plan.program.entry_parts + 1)
    frame = array("q", (0, 0, 0, 0, counts.buffer_info()[0], operands.indices[0].address))
    _launch(plan, frame, (operands, counts))
    starts = array("q", accumulate(counts))
    return Tally(starts[-1], starts)


def _launch(plan: Schedule, frame: array, owners: object) -> bool:
    if plan.threads == 1:
        return not plan.walk(plan.address, frame.buffer_info()[0])
    share(plan.walk, (plan.address, frame.buffer_info()[0]), plan.threads, (plan, frame, owners))
    return not frame[FAILED]
