"""The loops over edges, compiled for each variant. Each gives `BAD` at a bad index, and else 0."""

from collections.abc import Callable
from functools import cache
from typing import Any

from ..._numerics.folds import At
from ..._numerics.number import Number
from ..compiler import helper, stage
from ..emit.intrinsics import STREAM_LEAD, below, prefetch_line, smaller, split, unlikely, words
from ..emit.offsets import index_reader
from ..emit.vectors import VECTOR_BYTES
from ..threads import halted
from .block import Block, Keeping, compiled, edges_ahead, record_bytes, viewer
from .job import (
    ABREAST,
    CLIP,
    MERGE,
    OTHER_END,
    OWN_END,
    PAUSE,
    RAISE,
    RESET,
    WRAP,
    End,
    Variant,
    read_end,
    read_job,
)

# What a pick gives in place of a row.
DROPPED, BAD = -1, -2
# Edges from prefetching a state to using it: about a miss's time.
_STATES_AHEAD = 32
_MAGNITUDE = 2**63 - 1

Stage = Callable[..., int]


@cache
def picker(number: Number | None) -> Callable[[End, int], int]:
    """`pick(end, place)` gives a row. With no picks it gives 0, which nothing then looks at."""
    if number is None:
        return helper(lambda end, place: 0)
    index_at, is_signed = index_reader(number), number.kind == "i"

    @helper
    def pick(end: End, place: int) -> int:
        index = index_at(end.address + place * end.stride)
        # The mask tells the compiler that a row in range is not negative.
        if not unlikely(not below(index, end.size & _MAGNITUDE)):
            return index
        is_negative = is_signed & (index < 0)
        if is_negative and end.wraps and index + end.size >= 0:
            return index + end.size
        if end.mode == CLIP:
            return 0 if is_negative else end.size - 1
        if end.mode == WRAP:
            rest = split(-1 - index if is_negative else index, end.size)[1]
            return end.size - 1 - rest if is_negative else rest
        return BAD if end.mode == RAISE else DROPPED

    return pick


def _steps(variant: Variant) -> tuple[Any, ...]:
    """`view_of`, `start`, `take` and `prefetch`."""
    start, take = [compiled(variant, method, variant) for method in (Keeping.start, Block.take)]
    return viewer(len(variant.arrays)), start, take, compiled(variant, Block.prefetch)


@stage
def run_stage(variant: Variant, in_blocks: bool, lanes_along: int) -> Stage:
    """Reduce some runs, one by one, with their states in registers."""
    view_of, start, take, prefetch = _steps(variant)
    merge, finish = compiled(variant, Keeping.merge, variant), compiled(variant, Block.finish)
    pick, index_at, size = picker(variant.other), index_reader(variant.own), variant.own.itemsize
    span, by_columns, grouped = variant.span, variant.by_columns, variant.grouped
    along: Any = _along(variant, lanes_along) if lanes_along else None
    lead = edges_ahead(variant)

    def walk(seat: int, job_at: int, first: int, end: int) -> int:
        job, others, view = read_job(job_at), read_end(job_at + OTHER_END), view_of(job_at)
        runs, left = read_end(job_at + OWN_END), job.column
        while left < job.end_column:
            # The inner loop is the one that reads on in memory.
            right = left + span if by_columns else job.end_column
            for run in range(first, end):
                # Offsets are the user's, and another thread may have changed them.
                begin, stop = (
                    index_at(runs.offsets + run * size),
                    index_at(runs.offsets + run * size + size),
                )
                stop = smaller(stop, job.edges) if begin >= 0 else begin
                own = index_at(runs.address + run * size) if grouped else run
                column = left
                while column < right:
                    place, total, states = begin, start(), start()
                    if lanes_along:
                        place, states = along(seat, view, begin, stop)
                    while place < stop:
                        pause = smaller(stop, (place | (PAUSE - 1)) + 1)
                        ahead = smaller(lead, job.edges - pause)
                        while place < pause:
                            prefetch(view, column, place, place + ahead)
                            other = pick(others, place)
                            if other >= 0:
                                states = take(view, column, states, place, own, other)
                            elif other == BAD:
                                return BAD
                            place += 1
                        if unlikely(place < stop):
                            if halted(seat, PAUSE):
                                return 0
                            if in_blocks and not split(place, job.block)[1]:
                                total, states = merge(total, states), start()
                    if in_blocks:
                        states = merge(total, states)
                    finish(view, column, states, own)
                    column += span
            left = right
        return 0

    return walk


def _along(variant: Variant, lanes: int) -> Callable[..., Any]:
    """For a lone column of adjacent terms: lanes are consecutive terms, and the last move back."""
    wide = variant._replace(lanes=lanes)
    _, start, take, prefetch = _steps(wide)
    merged, fresh = compiled(wide, Keeping.across_lanes, variant), _steps(variant)[1]
    is_settled = compiled(variant, Keeping.is_settled)

    @helper
    def along(seat: int, view: Any, begin: int, stop: int) -> tuple[int, Any]:
        """The place from which the run has yet to be walked, and the states up to there."""
        if stop - begin < lanes:
            return begin, fresh()
        place, partial = begin, start()
        while place < stop:
            pause = smaller(stop, place + PAUSE)
            while place < pause:
                prefetch(view, 0, place, place)
                partial = take(view, 0, partial, smaller(place, stop - lanes), 0, 0)
                place += lanes
            if unlikely(place < stop) and halted(seat, PAUSE):
                break
        states = merged(partial)
        return (stop, states) if is_settled(states) else (begin, fresh())

    return along


@stage
def abreast_stage(variant: Variant) -> Stage:
    """Advance a few lone states in a table by so many places, each from its own, as lanes."""
    wide = variant._replace(lanes=ABREAST)
    view_of, _, _, prefetch = _steps(variant)
    load, take = compiled(wide, Keeping.load_each, wide), compiled(wide, Block.take_each, wide)
    store = compiled(wide, Keeping.store_each)

    def walk(job_at: int, table: int, places_at: int, steps: int) -> int:
        view, places, states = view_of(job_at), words(places_at), load(table)
        for step in range(steps):
            place = places[step & (ABREAST - 1)] + step
            prefetch(view, 0, place, place)
            states = take(view, 0, states, places_at, step)
        return store(states, table)

    return walk


@stage
def table_stage(variant: Variant) -> Stage:
    """Take some places into the states that their own end picks."""
    (view_of, _, take, prefetch), record = _steps(variant), record_bytes(variant)
    load, store = compiled(variant, Keeping.load, variant), compiled(variant, Keeping.store)
    pick_own, pick_other, index_at = (
        picker(variant.own),
        picker(variant.other),
        index_reader(variant.own),
    )
    # A large table's segments have few terms each, so there a new extreme is common.
    is_far, ignores = At.OWN in variant.far, compiled(variant, Block.ignores)
    lead = edges_ahead(variant)

    def walk(job_at: int, table: int, first: int, end: int) -> int:
        job, view = read_job(job_at), view_of(job_at)
        owns, others = read_end(job_at + OWN_END), read_end(job_at + OTHER_END)
        for place in range(first, end):
            prefetch(view, job.column, place, smaller(place + lead, job.last))
            prefetch_line(owns.address + place * owns.stride + STREAM_LEAD)
            if is_far:
                later = index_at(
                    owns.address + smaller(place + _STATES_AHEAD, job.last) * owns.stride
                )
                for line in range(0, record, VECTOR_BYTES):
                    prefetch_line(table + later * record + line)
            own, other = pick_own(owns, place), pick_other(others, place)
            if own >= 0 and other >= 0:
                states = load(table + own * record)
                if is_far or not ignores(view, job.column, states, place, own, other):
                    store(take(view, job.column, states, place, own, other), table + own * record)
            elif smaller(own, other) == BAD:
                return BAD
        return 0

    return walk


@stage
def keeper_stage(variant: Variant, merges: bool) -> Stage:
    """Do one thing with some states of a table. `MERGE` takes in those of the `later` one."""
    (view_of, start, _, _), record, span = _steps(variant), record_bytes(variant), variant.span
    load, store = compiled(variant, Keeping.load, variant), compiled(variant, Keeping.store)
    merge, finish = compiled(variant, Keeping.merge, variant), compiled(variant, Block.finish)

    def keep(job_at: int, action: int, table: int, later: int, first: int, end: int) -> int:
        job, view = read_job(job_at), view_of(job_at)
        for own in range(first, end):
            at = table + own * record
            if action == RESET:
                store(start(), at)
            elif action == MERGE:
                if merges:
                    store(merge(load(at), load(later + own * record)), at)
            else:
                # A state that only counts serves a whole row.
                column = job.column
                while column < job.end_column:
                    finish(view, column, load(at), own)
                    column += span
        return 0

    return keep


@stage
def map_stage(variant: Variant) -> Stage:
    """Give some places their results."""
    view_of, start, _, prefetch = _steps(variant)
    apply, add_sums = compiled(variant, Block.map, variant), compiled(variant, Block.add_sums)
    pick_own, pick_other = picker(variant.own), picker(variant.other)
    span, adds, lead = variant.span, variant.fold.adds, edges_ahead(variant)
    by_columns = span == 1 or (variant.by_columns and not adds)

    def walk(job_at: int, _: int, first: int, end: int) -> int:
        job, view = read_job(job_at), view_of(job_at)
        owns, others = read_end(job_at + OWN_END), read_end(job_at + OTHER_END)
        left = job.column
        while left < job.end_column:
            right = left + span if by_columns else job.end_column
            for place in range(first, end):
                own, other = pick_own(owns, place), pick_other(others, place)
                if own >= 0 and other >= 0:
                    column, sums = left, start()
                    while column < right:
                        prefetch(view, column, place, smaller(place + lead, job.last))
                        sums = apply(view, column, sums, place, own, other)
                        column += span
                    if adds:
                        add_sums(view, 0, sums, place)
                elif smaller(own, other) == BAD:
                    return BAD
            left = right
        return 0

    return walk
