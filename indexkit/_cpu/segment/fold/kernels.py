"""A fold's stages, compiled for each variant, and the drivers that hand them their tasks."""

from collections.abc import Callable
from typing import NamedTuple

from ...compiler import helper, stage
from ...emit.intrinsics import (
    WORD,
    below,
    call,
    fetch_add,
    on_stack,
    reader,
    smaller,
    split,
    stack_words,
    words,
)
from ...emit.scalars import Word, emits_words
from ...threads import claim, halted
from .emit.block import Block
from .emit.walks import Absorb, act, by_ids, in_step, walk_runs
from .job import ABREAST, ABSORB, ABSORB_AGAIN, FINISH, RESET, STEP, TURN, Frame, Job, Variant

# Of one column's state: a variance's is the largest.
_MOST_STATE_WORDS = 4
_SIZE, _PLACES, _WIDTH, _STARTS = map(Job._fields.index, ("size", "places", "width", "starts"))


class Tasks(NamedTuple):
    """A task is some *units* for one part of the places. A unit is a strip of a batch's columns."""

    # Counts of the tables that threads have taken, and of the parts that are done.
    taken: int
    done: int
    units: int
    units_per_task: int
    parts: int
    strips: int
    strip: int
    # The first batch's addresses. For each loop over batches: its extent and those three strides.
    values: int
    weights: int
    out: int
    loops: int
    rank: int
    # The stage that walks runs, and the one that keeps states in memory, in records of this size.
    runs: int
    keeper: int
    record: int
    # For runs: the group where each part starts, and the last one's end.
    cuts: int = 0
    # For ids: the tables of states.
    tables: int = 0
    spacing: int = 0


_read_tasks = reader(Tasks)


@stage
def run_stage(variant: Variant) -> Callable[..., int]:
    @emits_words
    def emit(job_at: Word, frame_at: Word, first: Word, end: Word) -> None:
        walk_runs(Block(variant, job_at, frame_at), first, end)

    return lambda job_at, frame_at, first, end: emit(job_at, frame_at, first, end)


@stage
def table_stage(variant: Variant, prefetches: bool) -> Callable[..., int]:
    return _keeper(variant, by_ids(prefetches))


@stage
def abreast_stage(variant: Variant) -> Callable[..., int]:
    return _keeper(variant, in_step)


def _keeper(variant: Variant, absorb: Absorb) -> Callable[..., int]:
    @emits_words
    def emit(job_at: Word, frame_at: Word, *request: Word) -> Word:
        return act(Block(variant, job_at, frame_at), absorb, *request)

    return lambda job_at, frame_at, action, table, a, b: emit(job_at, frame_at, action, table, a, b)


@helper
def _frame(seat: int, tasks_at: int, job_at: int, unit: int) -> Frame:
    tasks = _read_tasks(tasks_at)
    batch, strip = split(unit, tasks.strips)
    values, weights, out = tasks.values, tasks.weights, tasks.out
    for axis in range(tasks.rank):
        loop = words(tasks.loops + axis * 4 * WORD)
        batch, position = split(batch, loop[0])
        values += position * loop[1]
        weights += position * loop[2]
        out += position * loop[3]
    column = strip * tasks.strip
    end = smaller(column + tasks.strip, words(job_at)[_WIDTH])
    return Frame(values, weights, out, column, end, tasks.parts, tasks.spacing, seat)


@stage
def run_driver(abreast: bool) -> Callable[..., int]:
    def drive(seat: int, tasks_at: int, job_at: int) -> int:
        tasks = _read_tasks(tasks_at)
        while True:
            bundle, part = split(claim(seat, 1), tasks.parts)
            if bundle >= tasks.units or halted(seat, STEP):
                return 0
            start = bundle * tasks.units_per_task
            if start >= tasks.units:
                return 0
            first, end = words(tasks.cuts)[part], words(tasks.cuts)[part + 1]
            for unit in range(start, smaller(start + tasks.units_per_task, tasks.units)):
                frame = on_stack(_frame(seat, tasks_at, job_at, unit))
                if abreast:
                    _walk_abreast(seat, tasks_at, job_at, frame, first, end)
                else:
                    call(tasks.runs, job_at, frame, first, end)

    return drive


_reserve_lanes = stack_words(ABREAST * (3 + _MOST_STATE_WORDS))
_TABLES = Frame._fields.index("tables")


@helper
def _walk_abreast(seat: int, tasks_at: int, job_at: int, frame: int, group: int, end: int) -> None:
    """A lane takes the next run when its own ends. With none left, it follows another in vain."""
    tasks, job, memory = _read_tasks(tasks_at), words(job_at), _reserve_lanes()
    places, left, own = (
        words(memory),
        words(memory + ABREAST * WORD),
        words(memory + 2 * ABREAST * WORD),
    )
    states, starts = memory + 3 * ABREAST * WORD, words(job[_STARTS])
    words(frame)[_TABLES] = 1
    for lane in range(ABREAST):
        left[lane], own[lane] = 0, -1
    while True:
        steps, busy = STEP, -1
        for lane in range(ABREAST):
            while not left[lane] and (own[lane] >= 0 or group < end):
                key = own[lane]
                table = states + (lane - key) * tasks.record
                if key >= 0 and call(tasks.keeper, job_at, frame, FINISH, table, key, key + 1):
                    call(tasks.runs, job_at, frame, key, key + 1)
                own[lane] = -1
                if group < end:
                    call(tasks.keeper, job_at, frame, RESET, states, lane, lane + 1)
                    start, stop = starts[group], starts[group + 1]
                    if below(start, stop) and below(stop - 1, job[_PLACES]):
                        places[lane], left[lane] = start, stop - start
                    own[lane] = group
                    group += 1
            if left[lane]:
                steps, busy = smaller(steps, left[lane]), lane
        if busy < 0 or halted(seat, steps):
            return
        for lane in range(ABREAST):
            if not left[lane]:
                places[lane] = places[busy]
        call(tasks.keeper, job_at, frame, ABSORB, states, memory, steps)
        for lane in range(ABREAST):
            if left[lane]:
                places[lane] += steps
                left[lane] -= steps


@stage
def table_driver() -> Callable[..., int]:
    def drive(seat: int, tasks_at: int, job_at: int) -> int:
        """With several parts there is one unit, and whoever ends last merges their tables."""
        tasks, job = _read_tasks(tasks_at), words(job_at)
        size, places = job[_SIZE], job[_PLACES]
        share, own = places // tasks.parts + 1, fetch_add(tasks_at, 1)
        while True:
            bundle, part = split(claim(seat, 1), tasks.parts)
            start = smaller(bundle, tasks.units) * tasks.units_per_task
            if start >= tasks.units:
                return 0
            table = tasks.tables + (part if tasks.parts > 1 else own) * tasks.spacing
            first, end = part * share, smaller((part + 1) * share, places)
            for unit in range(start, smaller(start + tasks.units_per_task, tasks.units)):
                common = seat, tasks.keeper, job_at, on_stack(_frame(seat, tasks_at, job_at, unit))
                _in_steps(common, RESET, table, 0, size)
                _in_steps(common, ABSORB, table, first, end)
                if tasks.parts > 1:
                    if fetch_add(tasks_at + WORD, 1) + 1 < tasks.parts:
                        break
                    table = tasks.tables
                if _in_steps(common, FINISH, table, 0, size):
                    _in_steps(common, TURN, table, 0, size)
                    _in_steps(common, ABSORB_AGAIN, table, first, end)
                    _in_steps(common, FINISH, table, 0, size)

    return drive


@helper
def _in_steps(common: tuple[int, ...], action: int, table: int, first: int, end: int) -> int:
    """Once the crew is halted, this does nothing more."""
    seat, keeper, job_at, frame = common
    found = 0
    while first < end:
        stop = smaller(first + STEP, end)
        if halted(seat, stop - first):
            return 0
        found |= call(keeper, job_at, frame, action, table, first, stop)
        first = stop
    return found
