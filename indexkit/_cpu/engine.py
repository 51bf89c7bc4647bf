"""The CPU's `Engine`."""

from array import array
from itertools import accumulate

from .._lowering.ops import LOCATE
from .._lowering.problem import Operands, Problem, Tally
from .._settings import get_num_threads
from .plan.group import group
from .plan.replicas import run_on_replicas
from .plan.schedule import Schedule, schedule
from .segment.plan import reduce
from .threads import share

__all__ = ["count", "group", "reduce", "run"]


def run(problem: Problem, operands: Operands) -> bool:
    plan = schedule(problem, get_num_threads())
    indices = [index.address for index in operands.indices]
    for check, address in zip(plan.checks, indices, strict=False):
        if not _launch(check, 0, 0, 0, address):
            return False
    tally = operands.tally.starts.buffer_info()[0] if operands.tally else 0

    def launch(indexed: int) -> bool:
        return _launch(plan, indexed, operands.dense.address, tally, *indices)

    if plan.replica:
        return run_on_replicas(
            problem, plan.replica, plan.program.entry_parts, operands.address, launch
        )
    return launch(0 if problem.op is LOCATE else operands.address)


def count(problem: Problem, operands: Operands) -> Tally:
    plan = schedule(problem, get_num_threads())
    counts = array("q", (0,)) * (plan.program.entry_parts + 1)
    _launch(plan, 0, 0, counts.buffer_info()[0], operands.indices[0].address)
    starts = array("q", accumulate(counts))
    return Tally(starts[-1], starts)


def _launch(plan: Schedule, *words: int) -> bool:
    frame = array("q", words)
    return not share(plan.walk, plan.address, frame.buffer_info()[0], plan.threads)
