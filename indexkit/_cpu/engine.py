"""The CPU's `Engine`."""

from array import array
from itertools import accumulate

from .._arrays.buffer import Buffer
from .._lowering.ops import LOCATE
from .._lowering.problem import Launch, Operands, Problem, Tally
from .._settings import get_num_threads
from .kernels.program import Axis, Program
from .plan.clusters import is_clustered
from .plan.group import group
from .plan.replicas import run_on_replicas
from .plan.schedule import Walk, schedule
from .plan.stretch import size_of
from .segment.bags import sum_by_id
from .segment.launch import bind_fold, fold
from .segment.quantiles import select
from .segment.sorted_ids import covers, offsets_of_sorted
from .threads import share, thread_worth

__all__ = ["bind_fold", "covers", "fold", "group", "offsets_of_sorted", "select", "sum_by_id"]

# The words of a program, and of its first axis, that a bound launch sets.
_ENTRIES, _CHUNK = map(Program._fields.index, ["entries", "entry_chunk"])
_SIZE, _WRAP = [len(Program._fields) + Axis._fields.index(name) for name in ("size", "wrap")]


def run(problem: Problem, operands: Operands) -> bool:
    threads = _threads()
    plan = schedule(problem, *threads)
    if plan.assumes_scattered and is_clustered(problem, operands.indices):
        plan = schedule(problem, *threads, True)
    arrays = operands.indices
    for check, index in zip(plan.checks, arrays, strict=False):
        if not _launch(check, 0, 0, 0, index.address):
            return False
    indices = [index.address for index in arrays]
    tally = operands.tally.starts.buffer_info()[0] if operands.tally else 0

    def launch(indexed: int) -> bool:
        return _launch(plan.walk, indexed, operands.dense.address, tally, *indices)

    if plan.replica:
        return run_on_replicas(
            problem, plan.replica, plan.walk.program.entry_parts, operands.address, launch
        )
    return launch(0 if problem.op is LOCATE else operands.address)


def bind(problem: Problem, x: Buffer, index: int) -> Launch | None:
    walk, checks, replica, assumes_scattered = schedule(problem, *_threads())
    # A launch sets the number of entries, so no slices may run among them.
    if assumes_scattered or walk.program.entries != size_of(problem.entries):
        return None

    def launch(x: int, dense: int, index: int, entries: int, size: int) -> bool:
        if checks and not _launch_resized(checks[0], entries, size, 0, 0, 0, index):
            return False
        if not replica:
            return _launch_resized(walk, entries, size, x, dense, 0, index)
        return run_on_replicas(
            problem,
            replica._replace(size=replica.size // problem.axes[0].size * size),
            walk.program.entry_parts,
            x,
            lambda copy: _launch_resized(walk, entries, size, copy, dense, 0, index),
        )

    return launch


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


def _launch_resized(walk: Walk, entries: int, size: int, *frame: int) -> bool:
    """A copy of the program, since other threads may be running it with their own extents."""
    words = walk.words + array("q", frame)
    words[_CHUNK] = -(-words[_CHUNK] * entries // words[_ENTRIES])
    words[_ENTRIES], words[_SIZE], words[_WRAP] = entries, size, words[_WRAP] and size
    at, length = words.buffer_info()
    return not share(walk.kernel, at, at + (length - len(frame)) * words.itemsize, walk.threads)
