"""The CPU's `Engine`."""

from array import array
from itertools import accumulate

from .._lowering.ops import LOCATE
from .._lowering.problem import Operands, Problem, Tally
from .._settings import get_num_threads
from .plan.clusters import is_clustered
from .plan.group import group
from .plan.replicas import run_on_replicas
from .plan.schedule import Walk, schedule
from .plan.snapshot import snapshot
from .segment.launch import Launcher, fold
from .segment.quantiles import select
from .segment.sorted_ids import offsets_of_sorted
from .threads import share, thread_worth

__all__ = ["bind_fold", "count", "fold", "group", "offsets_of_sorted", "run", "select"]

bind_fold = Launcher


def run(problem: Problem, operands: Operands) -> bool:
    threads = _threads()
    plan = schedule(problem, *threads)
    if plan.assumes_scattered and is_clustered(problem, operands.indices):
        plan = schedule(problem, *threads, True)
    arrays = operands.indices
    for check, index in zip(plan.checks, arrays, strict=False):
        if not _launch(check, 0, 0, 0, index.address):
            return False
    if plan.walk.program.shards > 1 and not problem.op.writes_x:
        problem, arrays = snapshot(problem, arrays)
        plan = schedule(problem, *threads)
    indices = [index.address for index in arrays]
    tally = operands.tally.starts.buffer_info()[0] if operands.tally else 0

    def launch(indexed: int) -> bool:
        return _launch(plan.walk, indexed, operands.dense.address, tally, *indices)

    if plan.replica:
        return run_on_replicas(
            problem, plan.replica, plan.walk.program.entry_parts, operands.address, launch
        )
    return launch(0 if problem.op is LOCATE else operands.address)


def count(problem: Problem, operands: Operands) -> Tally:
    walk = schedule(problem, *_threads()).walk
    counts = array("q", (0,)) * (walk.program.entry_parts + 1)
    _launch(walk, 0, 0, counts.buffer_info()[0], operands.indices[0].address)
    starts = array("q", accumulate(counts))
    return Tally(starts[-1], starts)


def _threads() -> tuple[int, int]:
    allowed = get_num_threads()
    return allowed, thread_worth(allowed)


def _launch(walk: Walk, *words: int) -> bool:
    frame = array("q", words)
    return not share(walk.kernel, walk.words.buffer_info()[0], frame.buffer_info()[0], walk.threads)
