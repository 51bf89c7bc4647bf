"""Hand the walks their tasks. These compile once, whatever the fold."""

from collections.abc import Callable
from typing import NamedTuple

from ..compiler import helper, stage
from ..emit.intrinsics import (
    WORD,
    below,
    call,
    fetch_add,
    pointer_to,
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
_COLUMN, _END_COLUMN = map(Job._fields.index, ("column", "end_column"))
_LAST, _EDGES, _BLOCK = map(Job._fields.index, ("last", "edges", "block"))
_ADDRESS, _SIZE, _OFFSETS = map(End._fields.index, ("address", "size", "offsets"))
# Each table starts a page, so that no thread's prefetcher takes lines of another's.
PAGE = 4096


class Frame(NamedTuple):
    """What differs from one launch of a job to the next. The arrays' addresses follow."""

    # Counts of the threads that have come, and of the parts that are done.
    come: int
    done: int
    # For the tables of states.
    room: int
    edges: int
    # For a job that has none of its own.
    block: int
    # Each end's picks or offsets, and its size.
    own: int
    size: int
    other: int
    rows: int


class Tasks(NamedTuple):
    """A task is some *units* for one part of the places. A unit is a strip of a batch's columns.

    The job follows.
    """

    first_unit: int
    end_unit: int
    units_per_task: int
    strips: int
    strip: int
    arrays: int
    # The number of loops over batches.
    rank: int
    parts: int
    # The stages, and the size of the keeper's records.
    walk: int
    keeper: int = 0
    record: int = 0
    # The parts are equal shares of the places; or else whole blocks, from this one on.
    first_block: int = -1
    # The number of tables of states. With none, they lie in the result. With several parts, the
    # first gathers the others, and with a `first_block` above 0 it is for earlier launches alone.
    tables: int = 0


_read_tasks, _read_frame, _halves = reader(Tasks), reader(Frame), pointer_to("int32")
_JOB, _ADDRESSES = len(Tasks._fields) * WORD, len(Frame._fields) * WORD
_reserve_job = stack_words(PLACES // WORD + MOST_ARRAYS * _PLACE_WORDS)
_reserve_tile = stack_words(_TILE)
_reserve_lanes = stack_words(ABREAST * (4 + 2 * MOST_ABREAST_BYTES // WORD))


@stage
def driver(way: str) -> Callable[..., int]:
    perform = _WAYS[way]

    def drive(seat: int, tasks_at: int, frame_at: int) -> int:
        tasks, frame, job_at = _read_tasks(tasks_at), _read_frame(frame_at), _reserve_job()
        job, thread = words(job_at), fetch_add(frame_at, 1)
        for k in range(PLACES // WORD + tasks.arrays * _PLACE_WORDS):
            job[k] = words(tasks_at + _JOB)[k]
        job[_LAST], job[_EDGES] = frame.edges - 1, frame.edges
        job[_BLOCK] = job[_BLOCK] or frame.block
        _place_end(job_at + OWN_END, frame.own, frame.size)
        _place_end(job_at + OTHER_END, frame.other, frame.rows)
        while True:
            bundle, part = split(claim(seat, 1), tasks.parts)
            first = tasks.first_unit + smaller(bundle, tasks.end_unit) * tasks.units_per_task
            if first >= tasks.end_unit:
                return 0
            for unit in range(first, smaller(first + tasks.units_per_task, tasks.end_unit)):
                _move_to(unit, tasks_at, frame_at, job_at)
                if halted(seat, PAUSE):
                    return 0
                if perform(seat, tasks_at, job_at, part, frame_at, thread):
                    return 1

    return drive


@helper
def _place_end(end_at: int, address: int, size: int) -> None:
    end = words(end_at)
    end[_OFFSETS if end[_OFFSETS] else _ADDRESS], end[_SIZE] = address, size


@helper
def _move_to(unit: int, tasks_at: int, frame_at: int, job_at: int) -> None:
    tasks, job, places = _read_tasks(tasks_at), words(job_at), words(job_at + PLACES)
    batch, strip = split(unit, tasks.strips)
    job[_COLUMN] = strip * tasks.strip
    job[_END_COLUMN] = smaller(job[_COLUMN] + tasks.strip, read_job(job_at).width)
    for k in range(tasks.arrays):
        places[k * _PLACE_WORDS] = words(frame_at + _ADDRESSES)[k]
    loops = tasks_at + _JOB + PLACES + tasks.arrays * _PLACE_WORDS * WORD
    for axis in range(tasks.rank):
        loop = words(loops + axis * (1 + tasks.arrays) * WORD)
        batch, position = split(batch, loop[0])
        for k in range(tasks.arrays):
            places[k * _PLACE_WORDS] += position * loop[1 + k]


@helper
def _by_runs(seat: int, tasks_at: int, job_at: int, part: int, frame_at: int, thread: int) -> int:
    tasks = _read_tasks(tasks_at)
    first, end = _runs_of(read_end(job_at + OWN_END), part, tasks.parts)
    return call(tasks.walk, seat, job_at, first, end)


@helper
def _abreast(seat: int, tasks_at: int, job_at: int, part: int, frame_at: int, thread: int) -> int:
    """A lane takes the next run when its own ends. With none left, it follows another in vain."""
    tasks, job, memory = _read_tasks(tasks_at), read_job(job_at), _reserve_lanes()
    runs = read_end(job_at + OWN_END)
    (run, end), starts = _runs_of(runs, part, tasks.parts), words(runs.offsets)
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
def _by_table(seat: int, tasks_at: int, job_at: int, part: int, frame_at: int, thread: int) -> int:
    """With several tables there is one unit, and whoever ends last merges them."""
    tasks, job = _read_tasks(tasks_at), read_job(job_at)
    first_table = 1 if tasks.first_block > 0 else 0
    end_table = first_table + tasks.parts
    frame, tables = _read_frame(frame_at), words(frame_at + _ADDRESSES)[tasks.arrays - 1]
    if tasks.tables:
        tables = (frame.room + PAGE - 1) & -PAGE
    spacing = (frame.size * tasks.record + PAGE - 1) & -PAGE
    table = tables + (first_table + part if end_table > 1 else thread) * spacing
    _keep(seat, tasks.keeper, job_at, RESET, table, 0)
    if _sweep(seat, tasks_at, job_at, part, table):
        return 1
    if end_table > 1:
        if fetch_add(frame_at + WORD, 1) + 1 < tasks.parts:
            return 0
        table = tables
        for later in range(1, end_table):
            _keep(seat, tasks.keeper, job_at, MERGE, table, table + later * spacing)
    if tasks.first_block < 0 or (tasks.first_block + tasks.parts) * job.block >= job.edges:
        _keep(seat, tasks.keeper, job_at, FINISH, table, 0)
    return 0


@helper
def _by_map(seat: int, tasks_at: int, job_at: int, part: int, frame_at: int, thread: int) -> int:
    return _sweep(seat, tasks_at, job_at, part, 0)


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
    tasks, job, tile = _read_tasks(tasks_at), read_job(job_at), _reserve_tile()
    first, length = (tasks.first_block + part) * job.block, job.block
    if tasks.first_block < 0:
        length = split(job.edges, tasks.parts)[0] + 1
        first = part * length
    end = smaller(first + length, job.edges)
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
    passed, place = _offsets_up_to(listed, first), first
    while place < end:
        stop = smaller(offsets[passed], end) if passed <= listed.size else end
        while place < stop:
            tile[place] = passed - 1
            place += 1
        passed += 1


@helper
def _runs_of(runs: End, part: int, parts: int) -> tuple[int, int]:
    """The first of a part and its end. Parts have about as many places."""
    first = _offset(runs, 0)
    length = split(_offset(runs, runs.size) - first, parts)[0]
    begin = _offsets_up_to(runs, first + part * length - 1) if part else 0
    end = _offsets_up_to(runs, first + (part + 1) * length - 1) if part + 1 < parts else runs.size
    return begin, smaller(end, runs.size)


@helper
def _offsets_up_to(runs: End, place: int) -> int:
    low, high = 0, runs.size + 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if _offset(runs, middle) <= place else (low, middle)
    return low


@helper
def _offset(runs: End, k: int) -> int:
    return words(runs.offsets)[k] if runs.stride == WORD else _halves(runs.offsets)[k]


_WAYS = {"runs": _by_runs, "abreast": _abreast, "table": _by_table, "map": _by_map}
