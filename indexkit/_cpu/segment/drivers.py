"""Hand the walks their tasks. These compile once, whatever the fold."""

from collections.abc import Callable
from typing import NamedTuple

from ..compiler import helper, stage
from ..emit.intrinsics import (
    WORD,
    below,
    call,
    fetch_add,
    reader,
    smaller,
    split,
    stack_words,
    words,
)
from ..threads import claim, halted
from .job import (
    ABREAST,
    FINISH,
    MERGE,
    OTHER_END,
    OWN_END,
    PAUSE,
    PLACES,
    RESET,
    End,
    Job,
    Place,
    read_end,
    read_job,
)

# What a driver keeps on its stack.
MOST_ARRAYS, MOST_ABREAST_BYTES = 64, 256
# Places whose picks are listed at once: they stay in the L1 cache.
_TILE = 1 << 10
_PLACE_WORDS = len(Place._fields)
_COLUMN, _END_COLUMN, _LAST = map(Job._fields.index, ("column", "end_column", "last"))
_ADDRESS = End._fields.index("address")


class Tasks(NamedTuple):
    """A task is some *units* for one part of the places. A unit is a strip of a batch's columns."""

    # Counts of the tables that threads have taken, and of the parts that are done.
    taken: int
    done: int
    first_unit: int
    end_unit: int
    units_per_task: int
    strips: int
    strip: int
    arrays: int
    # For each loop over batches: its extent, and each array's stride.
    loops: int
    rank: int
    parts: int
    # Where each part starts, and the last one's end: as runs if they are walked so, else as places.
    cuts: int
    # The stages, and the size of the keeper's records.
    walk: int
    keeper: int = 0
    record: int = 0
    # Tables of states. With several parts, the first gathers those from `first_table` on, one for
    # each part, and may hold the parts of earlier launches.
    tables: int = 0
    spacing: int = 0
    first_table: int = 0
    finishes: int = 1


_read_tasks = reader(Tasks)
_reserve_job = stack_words(PLACES // WORD + MOST_ARRAYS * _PLACE_WORDS)
_reserve_tile = stack_words(_TILE)
_reserve_lanes = stack_words(ABREAST * (4 + 2 * MOST_ABREAST_BYTES // WORD))


@stage
def driver(way: str) -> Callable[..., int]:
    perform = _WAYS[way]

    def drive(seat: int, tasks_at: int, shared_at: int) -> int:
        tasks, job_at, thread = _read_tasks(tasks_at), _reserve_job(), fetch_add(tasks_at, 1)
        for k in range(PLACES // WORD + tasks.arrays * _PLACE_WORDS):
            words(job_at)[k] = words(shared_at)[k]
        while True:
            bundle, part = split(claim(seat, 1), tasks.parts)
            first = tasks.first_unit + smaller(bundle, tasks.end_unit) * tasks.units_per_task
            if first >= tasks.end_unit:
                return 0
            for unit in range(first, smaller(first + tasks.units_per_task, tasks.end_unit)):
                _move_to(unit, tasks, shared_at, job_at)
                if halted(seat, PAUSE):
                    return 0
                if perform(seat, tasks_at, job_at, part, thread):
                    return 1

    return drive


@helper
def _move_to(unit: int, tasks: Tasks, shared_at: int, job_at: int) -> None:
    batch, strip = split(unit, tasks.strips)
    job, places = words(job_at), words(job_at + PLACES)
    job[_COLUMN] = strip * tasks.strip
    job[_END_COLUMN] = smaller(job[_COLUMN] + tasks.strip, read_job(job_at).width)
    for k in range(tasks.arrays):
        places[k * _PLACE_WORDS] = words(shared_at + PLACES)[k * _PLACE_WORDS]
    for axis in range(tasks.rank):
        loop = words(tasks.loops + axis * (1 + tasks.arrays) * WORD)
        batch, position = split(batch, loop[0])
        for k in range(tasks.arrays):
            places[k * _PLACE_WORDS] += position * loop[1 + k]


@helper
def _by_runs(seat: int, tasks_at: int, job_at: int, part: int, thread: int) -> int:
    tasks = _read_tasks(tasks_at)
    return call(tasks.walk, seat, job_at, words(tasks.cuts)[part], words(tasks.cuts)[part + 1])


@helper
def _abreast(seat: int, tasks_at: int, job_at: int, part: int, thread: int) -> int:
    """A lane takes the next run when its own ends. With none left, it follows another in vain."""
    tasks, job, memory = _read_tasks(tasks_at), read_job(job_at), _reserve_lanes()
    run, end, starts = (
        words(tasks.cuts)[part],
        words(tasks.cuts)[part + 1],
        words(read_end(job_at + OWN_END).offsets),
    )
    # For each lane: its place; where its block, and its run, end; and which run that is.
    places, pauses = words(memory), words(memory + ABREAST * WORD)
    stops, owns = words(memory + 2 * ABREAST * WORD), words(memory + 3 * ABREAST * WORD)
    states = memory + 4 * ABREAST * WORD
    totals = states + ABREAST * tasks.record
    for lane in range(ABREAST):
        places[lane], pauses[lane], stops[lane], owns[lane] = 0, 0, 0, -1
    while True:
        steps, busy = PAUSE, -1
        for lane in range(ABREAST):
            while places[lane] == pauses[lane] and (owns[lane] >= 0 or run < end):
                own = owns[lane]
                if own >= 0:
                    call(tasks.keeper, job_at, MERGE, totals, states, lane, lane + 1)
                if places[lane] == stops[lane]:
                    if own >= 0:
                        table = totals + (lane - own) * tasks.record
                        call(tasks.keeper, job_at, FINISH, table, 0, own, own + 1)
                    owns[lane] = -1
                    if run < end:
                        begin, stop = starts[run], starts[run + 1]
                        if below(begin, stop) and stop <= job.edges and stop > 0:
                            places[lane], stops[lane] = begin, stop
                        call(tasks.keeper, job_at, RESET, totals, 0, lane, lane + 1)
                        owns[lane] = run
                        run += 1
                call(tasks.keeper, job_at, RESET, states, 0, lane, lane + 1)
                to_block = job.block - split(places[lane], job.block)[1]
                pauses[lane] = smaller(stops[lane], places[lane] + to_block)
            if owns[lane] >= 0:
                steps, busy = smaller(steps, pauses[lane] - places[lane]), lane
        if busy < 0 or halted(seat, steps):
            return 0
        for lane in range(ABREAST):
            if owns[lane] < 0:
                places[lane] = places[busy]
        call(tasks.walk, job_at, states, memory, steps)
        for lane in range(ABREAST):
            places[lane] = places[lane] + steps if owns[lane] >= 0 else pauses[lane]


@helper
def _by_table(seat: int, tasks_at: int, job_at: int, part: int, thread: int) -> int:
    """With several tables there is one unit, and whoever ends last merges them."""
    tasks = _read_tasks(tasks_at)
    end_table = tasks.first_table + tasks.parts
    table = tasks.tables + (tasks.first_table + part if end_table > 1 else thread) * tasks.spacing
    _keep(seat, tasks.keeper, job_at, RESET, table, 0)
    if _sweep(seat, tasks_at, job_at, part, table):
        return 1
    if end_table > 1:
        if fetch_add(tasks_at + WORD, 1) + 1 < tasks.parts:
            return 0
        table = tasks.tables
        for later in range(1, end_table):
            _keep(seat, tasks.keeper, job_at, MERGE, table, table + later * tasks.spacing)
    if tasks.finishes:
        _keep(seat, tasks.keeper, job_at, FINISH, table, 0)
    return 0


@helper
def _keep(seat: int, keeper: int, job_at: int, action: int, table: int, later: int) -> None:
    """Once the crew is halted, this does nothing more."""
    first, size = 0, read_end(job_at + OWN_END).size
    while first < size and not halted(seat, PAUSE):
        call(keeper, job_at, action, table, later, first, smaller(first + PAUSE, size))
        first += PAUSE


@helper
def _sweep(seat: int, tasks_at: int, job_at: int, part: int, table: int) -> int:
    """Walk a part's places in order. An end that has offsets gets its picks a tile at a time."""
    tasks, tile = _read_tasks(tasks_at), _reserve_tile()
    first, end = words(tasks.cuts)[part], words(tasks.cuts)[part + 1]
    listed_at = job_at + (OWN_END if read_end(job_at + OWN_END).offsets else OTHER_END)
    listed = read_end(listed_at)
    while first < end and not halted(seat, PAUSE):
        stop = smaller(first + (_TILE if listed.offsets else PAUSE), end)
        if listed.offsets:
            _list_picks(listed, tile, first, stop)
            words(listed_at)[_ADDRESS], words(job_at)[_LAST] = tile - first * WORD, stop - 1
        if call(tasks.walk, job_at, table, first, stop):
            return 1
        first = stop
    return 0


@helper
def _list_picks(listed: End, tile_at: int, first: int, end: int) -> None:
    """A place before the first run, or after the last, gets a pick that is out of range."""
    offsets, tile = words(listed.offsets), words(tile_at - first * WORD)
    passed, high = 0, listed.size + 1
    while passed < high:
        middle = (passed + high) >> 1
        passed, high = (middle + 1, high) if offsets[middle] <= first else (passed, middle)
    place = first
    while place < end:
        stop = smaller(offsets[passed], end) if passed <= listed.size else end
        while place < stop:
            tile[place] = passed - 1
            place += 1
        passed += 1


_WAYS = {"runs": _by_runs, "abreast": _abreast, "table": _by_table, "map": _sweep}
