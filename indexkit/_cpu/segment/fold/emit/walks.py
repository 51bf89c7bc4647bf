"""The three ways that terms reach their states: by runs, by several runs in step, and by ids."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import cgutils

from ....emit.intrinsics import STREAM_LEAD, emit_prefetch
from ....emit.scalars import Variable, Word, looping, when
from ....emit.vectors import I64, VECTOR_BYTES
from ....threads import emit_halted
from ..job import ABREAST, ABSORB, ABSORB_AGAIN, FINISH, RESET, STEP, TURN
from .block import Block, Registers, integer, record_bytes

# Edges from prefetching a state to using it: about a miss's time.
_STATES_AHEAD = 32
# Ids that are read before any of their states is written, so that no read waits on a write.
_IDS_AT_ONCE = 4
# Places that go one by one after an id that is out of range: more such are likely to follow.
_CAREFUL_PLACES = 128
# Of a vector along a run: enough to keep up with memory, and few enough terms for short runs.
_ALONG_BYTES = 32

# It takes the states' address, two numbers, and whether this is the second walk.
Absorb = Callable[[Block, Word, Word, Word, bool], None]


@contextmanager
def between(start: Word, stop: Word, step: int = 1) -> Iterator[Word]:
    with cgutils.for_range_slice(start.builder, start.value, stop.value, I64(step)) as (k, _):
        yield Word(start.builder, k)


@contextmanager
def _until_halted(block: Block, start: Word, stop: Word, step: int = 1) -> Iterator[Word]:
    """As `between`, for a run that may be long enough to keep an interrupt waiting."""
    first = Variable(start)
    with looping(block.builder, plain=True) as leave_if:
        end = (first + STEP).at_most(stop)
        with between(first, end, step) as place:
            yield place
        leave_if(end.compare("==", stop), likely=True)
        leave_if(emit_halted(block.frame.seat, end.like(STEP)))
        first.set(end)


def walk_runs(block: Block, first: Word, end: Word) -> None:
    """Reduce some groups, one by one, with their states in registers."""
    variant, frame = block.variant, block.frame
    columns = frame.column, frame.end_column, variant.pieces * variant.lanes
    # The inner loop is the one that reads on in memory.
    if variant.spaced:
        with between(*columns) as column:
            block.move_to(column)
            with between(first, end) as group:
                _reduce_run(block, group)
    elif variant.lanes == 1:
        with between(first, end) as group:
            _reduce_run(block, group)
    else:
        with between(first, end) as group, between(*columns) as column:
            block.move_to(column)
            _reduce_run(block, group)


def _reduce_run(block: Block, group: Word) -> None:
    job, number = block.job, block.variant.segments
    start, stop = [integer(job.starts, (group + k) * number.itemsize, number) for k in (0, 1)]
    # Offsets are the user's, and another thread may have changed them.
    start, stop = [
        k.compare("<", job.places, signed=False).where(k, job.places) for k in (start, stop)
    ]
    states, length = Registers(block, block.initial()), stop - start

    def absorb(again: bool) -> None:
        with _until_halted(block, start, stop) as place:
            block.prefetch(place)
            with block.row_of(place) as row:
                states.set(block.absorbed(states.get(), row, place, again))

    if block.variant.along:
        with when(_reduce_along(block, start, stop, states)):
            absorb(False)
    else:
        absorb(False)
    if block.fold.may_turn:
        with when(block.unsettled(states.get(), length)):
            states.set(block.turned(states.get(), length))
            absorb(True)
    own = integer(job.keys, group * number.itemsize, number) if block.variant.grouped else group
    block.finish(states.get(), length, own)


def _reduce_along(block: Block, start: Word, stop: Word, states: Registers) -> Word:
    """Take whole vectors of a run, the last moved back. Tell if it must be walked in order yet."""
    lanes = _ALONG_BYTES // block.variant.compute.itemsize
    wide, in_order = block.along_run(lanes), Variable(start.like(1))
    with when((stop - start).compare(">=", lanes)):
        partial = Registers(wide, wide.initial())
        with (
            _until_halted(block, start, stop, lanes) as place,
            wide.row_of(place.at_most(stop - lanes)) as row,
        ):
            emit_prefetch(block.builder, (row + 2 * STREAM_LEAD).value)
            partial.set(wide.absorbed(partial.get(), row, place))
        (kept,) = partial.get()
        while lanes := lanes // 2:
            low, high = [
                tuple(tuple(part.pick([*range(k, k + lanes)]) for part in parts) for parts in kept)
                for k in (0, lanes)
            ]
            (kept,) = block.merged([low], [high])
        # Order decides between two zeros, and between two NaNs.
        result = kept[0][0]
        tied = Word(block.builder, (result.compare("==", 0) | result.is_nan()).bits())
        in_order.set(tied if result.is_float else 0)
        with when(in_order.compare("==", 0)):
            states.set([kept])
    return in_order


def act(block: Block, absorb: Absorb, action: Word, table: Word, first: Word, end: Word) -> Word:
    """Do one thing with a table of states. `FINISH` tells whether any needs the second walk."""
    record, fold = record_bytes(block.variant), block.fold
    unsettled, some = Variable(action.like(0)), action.like(1)
    with when(action.compare("==", RESET)), between(first, end) as key:
        block.store(block.initial(), table + key * record)
    # Unless the second walk has a step of its own, the first one's code serves.
    absorbs = action.compare("==", ABSORB)
    with when(absorbs if fold.always_turns else absorbs | action.compare("==", ABSORB_AGAIN)):
        absorb(block, table, first, end, False)
    with when(action.compare("==", FINISH)), between(first, end) as key:
        at = table + key * record
        states = Registers(block, block.load(at))
        if fold.merges():
            with between(some, block.frame.tables) as k:
                states.set(block.merged(states.get(), block.load(at + k * block.frame.spacing)))
        if fold.may_turn:
            unsettled.set(unsettled | block.unsettled(states.get(), some))
        block.finish(states.get(), some, key)
    if fold.may_turn:
        with when(action.compare("==", TURN)), between(first, end) as key:
            at = table + key * record
            block.store(block.turned(block.load(at), some), at)
    if fold.always_turns:
        with when(action.compare("==", ABSORB_AGAIN)):
            absorb(block, table, first, end, True)
    return unsettled


def by_ids(prefetches: bool) -> Absorb:
    """Take some places into the states that their ids pick."""

    def absorb(block: Block, table: Word, first: Word, end: Word, again: bool) -> None:
        job, number, record = block.job, block.variant.segments, record_bytes(block.variant)

        def id_at(place: Word) -> Word:
            return integer(job.ids, place * job.id_stride, number)

        def prefetch_streams(place: Word) -> None:
            block.prefetch(place)
            emit_prefetch(block.builder, (job.ids + STREAM_LEAD + place * job.id_stride).value)

        def take(place: Word, key: Word) -> None:
            with block.row_of(place) as row:
                at = table + key * record
                states = block.load(at)
                # A large table's segments have few terms each, so a new extreme is common.
                with when(place.like(1) if prefetches else block.may_change(states, row, place)):
                    block.store(block.absorbed(states, row, place, again), at)

        def one_by_one(start: Word, stop: Word) -> None:
            with between(start, stop) as place:
                prefetch_streams(place)
                if prefetches:
                    state = table + id_at((place + _STATES_AHEAD).at_most(job.places - 1)) * record
                    for line in range(0, record, VECTOR_BYTES):
                        emit_prefetch(block.builder, (state + line).value, write=True)
                with block.picked(id_at(place), number, "id", job.size) as key:
                    take(place, key)

        if prefetches or again or block.variant.sources or block.variant.lanes > 1:
            one_by_one(first, end)
            return
        # A step is so short that the loop's own work matters, so several steps share it.
        place = Variable(first)
        with looping(block.builder) as leave_if:
            with looping(block.builder, plain=True) as slow_down_if:
                slow_down_if((place + _IDS_AT_ONCE).compare(">", end))
                prefetch_streams(place)
                keys = [id_at(place + k) for k in range(_IDS_AT_ONCE)]
                for key in keys:
                    slow_down_if(key.compare(">=", job.size, signed=False), likely=False)
                for k, key in enumerate(keys):
                    take(place + k, key)
                place.set(place + _IDS_AT_ONCE)
            leave_if(place.compare(">=", end))
            stop = (place + _CAREFUL_PLACES).at_most(end)
            one_by_one(place, stop)
            place.set(stop)

    return absorb


def in_step(block: Block, table: Word, places_at: Word, steps: Word, again: bool) -> None:
    """Advance each of a few states by so many places, from its own."""
    record = record_bytes(block.variant)
    runs = [(table + k * record, places_at[k]) for k in range(ABREAST)]
    registers = [Registers(block, block.load(at)) for at, _ in runs]
    with between(steps.like(0), steps) as step:
        for (_, start), states in zip(runs, registers, strict=True):
            with block.row_of(start + step) as row:
                emit_prefetch(block.builder, (row + 2 * STREAM_LEAD).value)
                states.set(block.absorbed(states.get(), row, start + step))
    for (at, _), states in zip(runs, registers, strict=True):
        block.store(states.get(), at)
