"""Kernels that walk edges. Each element of a result has one thread, so none can race.

Past a group's end they fetch its last edge again. That keeps branches from the loads.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numba.cuda import types
from numba.cuda.types import int64

from ..._numerics.primitives import Scalar
from ..intrinsics import advance, take_ticket
from ..jit import BLOCK, Array, Definition, DeviceFunction, Pointer, device, kernel, pointer_to
from ..kernels.scan import ALL_LANES
from . import steps
from .steps import Variant

# Edges of a group whose loads are under way at once.
_BATCH = 4
# The int64s that each thread stages for a long group, unless one edge has more. They fill 32 KB.
_STAGED_PER_THREAD = 16
# Columns that a block stages: fewer would waste its loads, and more would shorten its stretch.
MOST_STAGED_COLUMNS = 8

# The long groups: how many there are, and then their numbers.
_LIST = pointer_to("int64")


class Job(NamedTuple):
    """The host gives each pointer as an address, or 0."""

    # The groups' keys, or for a map the picks of the own end.
    owns: Pointer
    starts: Pointer
    order: Pointer
    others: Pointer
    # In a row.
    words: int
    block: int


def _arguments(variant: Variant) -> tuple[Any, Any]:
    """The types of a job and of a layout."""
    pointers = map(pointer_to, [*[variant.own] * 3, variant.other or "int64"])
    length = variant.rank + len(variant.words) * (2 + variant.rank)
    return types.NamedTuple([*pointers, int64, int64], Job), types.UniTuple(int64, length)


def _walk(variant: Variant, in_blocks: bool) -> tuple[DeviceFunction, ...]:
    """`start`, `fetch`, `absorb` and `finish`, on what a thread *keeps* for a group.

    In blocks, that is a state, the merged ones of earlier blocks, and where its own ends.
    """
    fresh, step, finish = steps.starter(variant), steps.stepper(variant), steps.finisher(variant)
    load = steps.fetcher(variant)

    @device
    def fetch(fetched: Array, job: Job, layout: Any, origins: Any, own: int, place: int) -> None:
        load(fetched, layout, origins, own, int64(job.others[place]), int64(job.order[place]))

    if not in_blocks:
        return fresh, fetch, device(lambda kept, fetched, job: step(kept, fetched)), finish
    merge = steps.merger(variant)

    @device
    def absorb(kept: Any, fetched: Array, job: Job) -> Any:
        state, total, end = kept
        if fetched[0] >= end:
            state, total, end = (
                fresh(),
                merge(total, state),
                (fetched[0] // job.block + 1) * job.block,
            )
        return step(state, fetched), total, end

    @device
    def finish_blocks(kept: Any, count: int, layout: Any, origins: Any, own: int) -> None:
        finish(merge(kept[1], kept[0]), count, layout, origins, own)

    return device(lambda: (fresh(), fresh(), int64(0))), fetch, absorb, finish_blocks


@kernel
def list_clearer() -> Definition:
    @cuda.jit
    def clear_list(listed: Pointer) -> None:
        listed[0] = 0

    return clear_list, (_LIST,)


@kernel
def short_walker(variant: Variant, in_blocks: bool) -> Definition:
    """A thread for each word of each group. Groups over `longest` are listed instead."""
    (start, fetch, absorb, finish), locate = _walk(variant, in_blocks), steps.locator(variant)
    slots = variant.fetched

    @cuda.jit
    def walk_groups(job: Job, layout: Any, total: int, longest: int, listed: Pointer) -> None:
        fetched = cuda.local.array((_BATCH, slots), np.int64)
        position = cuda.grid(1)
        while position < total:
            group = position // job.words
            column, own = position - group * job.words, int64(job.owns[group])
            begin, end = int64(job.starts[group]), int64(job.starts[group + 1])
            if end - begin <= longest:
                origins, kept, first = locate(layout, column), start(), begin
                while first < end:
                    for k in range(_BATCH):
                        fetch(fetched[k], job, layout, origins, own, min(first + k, end - 1))
                    for k in range(_BATCH):
                        if first + k < end:
                            kept = absorb(kept, fetched[k], job)
                    first = advance(first, _BATCH)
                finish(kept, end - begin, layout, origins, own)
            elif column == 0:
                listed[1 + take_ticket(listed)] = group
            position = advance(position, cuda.gridsize(1))

    return walk_groups, (*_arguments(variant), int64, int64, _LIST)


@kernel
def long_walker(variant: Variant, in_blocks: bool) -> Definition:
    """A block for `2**shift` columns of each listed group. Words have one lane.

    All its threads fetch a stretch of edges into shared memory, then one for each column absorbs.
    """
    (start, fetch, absorb, finish), locate = _walk(variant, in_blocks), steps.locator(variant)
    slots = variant.fetched
    items = max(1, _STAGED_PER_THREAD // slots)
    capacity = items * BLOCK
    staged_words = slots * capacity

    @cuda.jit
    def walk_long_groups(job: Job, layout: Any, shift: int, listed: Pointer) -> None:
        staged = cuda.shared.array(staged_words, np.int64)
        fetched = cuda.local.array((items, slots), np.int64)
        columns, thread = 1 << shift, int64(cuda.threadIdx.x)
        parts, stretch = (job.words + columns - 1) >> shift, capacity >> shift
        task, tasks = int64(cuda.blockIdx.x), listed[0] * parts
        while task < tasks:
            position = task // parts
            column = ((task - position * parts) << shift) + (thread & (columns - 1))
            absorbs, group = thread < columns and column < job.words, listed[1 + position]
            origins, own = locate(layout, min(column, job.words - 1)), int64(job.owns[group])
            begin, end = int64(job.starts[group]), int64(job.starts[group + 1])
            kept, first = start(), begin
            while first < end:
                for item in range(items):
                    place = first + ((thread + item * BLOCK) >> shift)
                    fetch(fetched[item], job, layout, origins, own, min(place, end - 1))
                for item in range(items):
                    for slot in range(slots):
                        staged[slot * capacity + thread + item * BLOCK] = fetched[item, slot]
                cuda.syncthreads()
                for done in range(min(stretch, end - first) if absorbs else 0):
                    for slot in range(slots):
                        fetched[0, slot] = staged[
                            np.uint32(slot * capacity + thread + (done << shift))
                        ]
                    kept = absorb(kept, fetched[0], job)
                cuda.syncthreads()
                first = advance(first, stretch)
            if absorbs:
                finish(kept, end - begin, layout, origins, own)
            task = advance(task, cuda.gridDim.x)

    return walk_long_groups, (*_arguments(variant), int64, _LIST)


@kernel
def map_walker(variant: Variant, team: int) -> Definition:
    """`team` neighbouring threads of a warp share the `summed` words that add up to one result."""
    apply, locate, adds = steps.mapper(variant), steps.locator(variant), variant.fold.adds
    add = steps.adder(variant) if adds else device(lambda total, layout, origins, edge: None)
    zero = variant.fold.results[0].scalar(0) if adds else np.float32(0)
    is_complex, has_others, levels = (
        zero.dtype.kind == "c",
        bool(variant.other),
        team.bit_length() - 1,
    )
    kind: Any = type(zero)

    @device
    def team_sum(total: Scalar) -> Scalar:
        """The team's last thread gets it. Every thread of the warp must come here."""
        for level in range(levels):
            total = cuda.shfl_up_sync(ALL_LANES, total, 1 << level) + total
        return total

    @cuda.jit
    def walk_edges(job: Job, layout: Any, results: int, summed: int) -> None:
        member, per_edge = cuda.threadIdx.x & (team - 1), job.words // summed
        base = int64(cuda.blockIdx.x) * (BLOCK // team)
        while base < results:
            position = base + cuda.threadIdx.x // team
            edge = min(position, results - 1) // per_edge
            first, own = (position - edge * per_edge) * summed, int64(job.owns[edge])
            other = int64(job.others[edge]) if has_others else edge
            total, is_live = zero, position < results and own >= 0 and other >= 0
            word = first + member
            while is_live and word < first + summed:
                total += apply(layout, locate(layout, word), own, other, edge)[0]
                word = advance(word, team)
            if is_complex:
                total = kind(complex(team_sum(total.real), team_sum(total.imag)))
            else:
                total = team_sum(total)
            if is_live and member == team - 1:
                add(total, layout, locate(layout, first), edge)
            base = advance(base, cuda.gridDim.x * (BLOCK // team))

    return walk_edges, (*_arguments(variant), int64, int64)
