"""Kernels that walk grouped edges. Each element of a result has one thread, so none can race."""

from collections.abc import Callable
from typing import Any

from ..._lowering.ops import ADD
from ..address import Packed
from ..intrinsics import (
    BLOCK,
    Parts,
    Shared,
    advance,
    block_count,
    block_number,
    load_integer,
    load_shared,
    shuffle_up,
    store_integer,
    store_shared,
    sync_block,
    take_ticket,
    thread_number,
)
from ..jit import kernel
from ..numbers import combine
from ..tracing import SIMULATED, Int, inline
from .steps import Job, Kept, Variant

# Edges of a group whose loads are under way at once.
_BATCH = 4
# Elements that each thread stages for a long group. A block's widest fill 32 KB.
_STAGED_ITEMS = 2 if SIMULATED else 8
_STAGED = _STAGED_ITEMS * BLOCK
# Columns that a block stages: fewer would waste its loads, and more would shorten its stretch of
# edges, which must hold whole batches.
MOST_STAGED_COLUMNS = min(8, _STAGED // _BATCH)
# Edges whose dot products one team takes in a row, to repay its search for the first one's group.
DOT_STRETCH = 2 if SIMULATED else 16


def _shared_steps(variant: Variant) -> tuple[Callable[..., Any], ...]:
    @inline
    def bounds_of(job: Packed, group: Int) -> Parts:
        fields = Job(*job)
        begin, end = variant.start_of(fields, group), variant.start_of(fields, group + 1)
        return variant.own_row(fields, group), begin, end

    return (
        bounds_of,
        inline(lambda job, own, column: variant.own_values(Job(*job), own, column)),
        inline(lambda begin: variant.initial(begin)),
        inline(lambda job, *rest: variant.finish(Job(*job), *rest)),
    )


@kernel
def list_clearer() -> Callable[..., None]:
    clear = inline(lambda listed: store_integer(listed, 0, 0))

    def clear_list(listed: int) -> None:
        clear(listed)

    return clear_list


@kernel
def short_walker(variant: Variant) -> Callable[..., None]:
    """A thread for each word of each group. Groups over `longest` are listed, after their count."""
    bounds_of, own_values, initial, finish = _shared_steps(variant)
    lanes, twice = variant.compute.lanes, variant.passes == 2

    def absorber(second: bool) -> Callable[..., Kept]:
        def absorb_batch(
            job: Packed, state: Kept, own: Parts, column: Int, first: Int, end: Int
        ) -> Kept:
            places = [first + k for k in range(_BATCH)]
            words = [variant.fetch(Job(*job), own, column, place, place < end) for place in places]
            for place, word in zip(places, words, strict=True):
                state = variant.absorb(second, state, word, place, place < end)
            return state

        return inline(absorb_batch)

    absorb, absorb_again = absorber(False), absorber(twice)

    @inline
    def list_group(listed: Int, group: Int) -> None:
        store_integer(listed, 1 + take_ticket(listed), group)

    def walk_groups(job: Packed, words: int, total: int, longest: int, listed: int) -> None:
        position = block_number() * BLOCK + thread_number()
        while position < total:
            group = position // words
            column = (position - group * words) * lanes
            own, begin, end = bounds_of(job, group)
            if end - begin <= longest:
                values, state = own_values(job, own, column), initial(begin)
                for first in range(begin, end, _BATCH):
                    state = absorb(job, state, values, column, first, end)
                if twice:
                    for first in range(begin, end, _BATCH):
                        state = absorb_again(job, state, values, column, first, end)
                finish(job, own, column, end - begin, state)
            elif column == 0:
                list_group(listed, group)
            position = advance(position, block_count() * BLOCK)

    return walk_groups


@kernel
def long_walker(variant: Variant) -> Callable[..., None]:
    """A block for `2**shift` columns of each listed group. Words have one lane.

    All its threads fetch a stretch of edges into shared memory, then one for each column absorbs.
    """
    bounds_of, own_values, initial, finish = _shared_steps(variant)
    number, passes = variant.number, variant.passes
    staged = Shared("terms", _STAGED, number.bits // 8, number.parts)
    listed_at = inline(lambda listed, position: load_integer(listed, position))

    @inline
    def stage(job: Packed, own: Parts, column: Int, first: Int, end: Int, shift: Int) -> None:
        slots = [thread_number() + item * BLOCK for item in range(_STAGED_ITEMS)]
        places = [first + (slot >> shift) for slot in slots]
        words = [variant.fetch(Job(*job), own, column, place, place < end) for place in places]
        for slot, word in zip(slots, words, strict=True):
            store_shared(staged, slot, word)

    def absorber(second: bool) -> Callable[..., Kept]:
        def absorb_staged(state: Kept, slot: Int, columns: Int, first: Int, end: Int) -> Kept:
            words = [load_shared(staged, slot + k * columns) for k in range(_BATCH)]
            for k, word in enumerate(words):
                state = variant.absorb(second, state, word, first + k, first + k < end)
            return state

        return inline(absorb_staged)

    absorb, absorb_again = absorber(False), absorber(passes == 2)

    def walk_long_groups(job: Packed, width: int, shift: int, listed: int) -> None:
        columns, thread = 1 << shift, thread_number()
        parts, stretch = (width + columns - 1) >> shift, _STAGED >> shift
        task, tasks = block_number(), listed_at(listed, 0) * parts
        while task < tasks:
            position = task // parts
            column = ((task - position * parts) << shift) + (thread & (columns - 1))
            absorbs = thread < columns and column < width
            column = min(column, width - 1)
            own, begin, end = bounds_of(job, listed_at(listed, 1 + position))
            values, state = own_values(job, own, column), initial(begin)
            for walk in range(passes):
                first = begin
                while first < end:
                    stage(job, values, column, first, end, shift)
                    sync_block()
                    if absorbs:
                        for place in range(first, min(first + stretch, end), _BATCH):
                            slot = thread + ((place - first) << shift)
                            if walk:
                                state = absorb_again(state, slot, columns, place, end)
                            else:
                                state = absorb(state, slot, columns, place, end)
                    sync_block()
                    first = advance(first, stretch)
            if absorbs:
                finish(job, own, column, end - begin, state)
            task = advance(task, block_count())

    return walk_long_groups


@kernel
def dot_walker(variant: Variant, team: int) -> Callable[..., None]:
    """`team` neighbouring threads of a warp share the columns of each edge's dot product."""
    number, lanes = variant.number, variant.compute.lanes
    teams = BLOCK // team
    start_of = inline(lambda job, group: variant.start_of(Job(*job), group))
    own_row = inline(lambda job, group: variant.own_row(Job(*job), group))
    add_word = inline(lambda job, *rest: variant.dot(Job(*job), *rest))
    zero = inline(lambda: (0,) * number.parts)
    element = variant.out._replace(lanes=1, align=number.itemsize)

    @inline
    def add_to_edge(job: Packed, place: Int, total: Parts, when: Int) -> None:
        """The team's last thread gathers the sum. Every thread of the warp must come here."""
        for level in range(team.bit_length() - 1):
            earlier = tuple([shuffle_up(part, 1 << level) for part in total])
            total = combine(ADD, earlier, total, number)
        address = Job(*job).out + variant.edge(Job(*job), place, when) * number.itemsize
        element.store(address, combine(ADD, element.load(address, when), total, number), when)

    def walk_dots(job: Packed, groups: int, width: int) -> None:
        used, member = start_of(job, groups), thread_number() & (team - 1)
        base = block_number() * teams * DOT_STRETCH
        while base < used:
            first = base + thread_number() // team * DOT_STRETCH
            group, after = 0, groups
            while group + 1 < after:
                middle = (group + after) >> 1
                if start_of(job, middle) <= first:
                    group = middle
                else:
                    after = middle
            for place in range(first, first + DOT_STRETCH):
                total = zero()
                if place < used:
                    group += start_of(job, group + 1) <= place
                    own = own_row(job, group)
                    for column in range(member * lanes, width, team * lanes):
                        total = add_word(job, own, column, place, total)
                add_to_edge(job, place, total, place < used and member == team - 1)
            base = advance(base, block_count() * teams * DOT_STRETCH)

    return walk_dots
