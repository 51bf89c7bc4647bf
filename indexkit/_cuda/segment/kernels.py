"""Kernels that walk edges. Each element of a result has one thread, so none can race.

Past a group's end they fetch its last edge again. That keeps branches from the loads.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numba.cuda import types
from numba.cuda.types import int64

from ..._numerics.number import FLOAT32
from ..._numerics.primitives import Scalar
from ..intrinsics import advance, take_ticket
from ..jit import BLOCK, Array, Definition, DeviceFunction, Pointer, device, kernel, pointer_to
from ..kernels.address import DENSE, Form, Packed, Table, int64s, offset_finder
from ..kernels.scan import ALL_LANES
from . import steps
from .steps import Variant

# Edges of a group whose loads are under way at once.
_BATCH = 4
# The int64s that each thread stages for a long group, unless one edge has more. They fill 32 KB.
_STAGED_PER_THREAD = 16

# The long groups: how many there are, and then their numbers.
_LIST = pointer_to("int64")

Rows = tuple[tuple[int, int], ...]


class Job(NamedTuple):
    """The host gives each pointer as an address, or 0."""

    # The groups' keys, or for a map the picks of the own end.
    owns: Pointer
    starts: Pointer
    order: Pointer
    others: Pointer
    # For a write: the number of groups.
    length: Pointer
    block: int
    rows: Packed
    # From an item of `order` to the edge's number.
    edges: Table
    # The words of a row, with a stride in each array, and a last one in the number of the group.
    words: Table


def _job_type(variant: Variant, edges: Form, words: Form) -> Any:
    pointers = map(pointer_to, [*[variant.own] * 3, variant.other or "int64", "int64"])
    rows = int64s(2 * len(variant.words))
    return types.NamedTuple([*pointers, int64, rows, edges.table_type, words.table_type], Job)


def _walk(variant: Variant, edges: Form) -> tuple[DeviceFunction, ...]:
    """`start`, `fetch`, `absorb` and `finish`, on what a thread *keeps* for a group.

    In blocks, that is a state, the merged ones of earlier blocks, and where its own ends.
    """
    fresh, load, step, merge, finish = steps.fold_steps(variant)
    number_of = offset_finder(edges.wide)

    @device
    def fetch(fetched: Array, job: Job, rows: Rows, own: int, place: int) -> None:
        edge = number_of(job.edges, int64(job.order[place]), DENSE)
        load(fetched, rows, (own, int64(job.others[place]), edge))

    if not variant.in_blocks:
        plain = device(lambda kept, fetched, rows, block: step(kept, fetched, rows))
        return fresh, fetch, plain, finish

    @device
    def start(rows: Rows, own: int) -> Any:
        return fresh(rows, own), fresh(rows, own), int64(0)

    @device
    def absorb(kept: Any, fetched: Array, rows: Rows, block: int) -> Any:
        state, total, end = kept
        if fetched[0] >= end:
            state, total = fresh(rows, 0), merge(total, state)
            end = (fetched[0] // block + 1) * block
        return step(state, fetched, rows), total, end

    @device
    def finish_blocks(kept: Any, count: int, rows: Rows, own: int) -> None:
        finish(merge(kept[1], kept[0]), count, rows, own)

    return start, fetch, absorb, finish_blocks


@kernel
def short_walker(variant: Variant, edges: Form, words: Form) -> Definition:
    """A thread for each word of each group. Groups over `longest` are listed instead."""
    (start, fetch, absorb, finish), locate = _walk(variant, edges), steps.locator(variant, words)
    offset, slots, arrays = offset_finder(words.wide), variant.fetched, len(variant.words)
    is_write, overwrites = bool(variant.write), bool(variant.write and not variant.write.reads_x)
    batch = 1 if overwrites else _BATCH

    @cuda.jit
    def walk_groups(job: Job, total: int, longest: int, listed: Pointer) -> None:
        fetched = cuda.local.array((batch, slots), np.int64)
        position = cuda.grid(1)
        while position < total:
            group, rows = offset(job.words, position, arrays), locate(job, position)
            if not is_write or group < job.length[0]:
                own = int64(job.owns[group])
                begin, end = int64(job.starts[group]), int64(job.starts[group + 1])
                if end - begin <= longest:
                    kept, first = start(rows, own), end - 1 if overwrites else begin
                    while first < end:
                        for k in range(batch):
                            fetch(fetched[k], job, rows, own, min(first + k, end - 1))
                        for k in range(batch):
                            if first + k < end:
                                kept = absorb(kept, fetched[k], rows, job.block)
                        first = advance(first, batch)
                    finish(kept, end - begin, rows, own)
                elif offset(job.words, position, arrays - 1) == 0:  # the group's first word
                    listed[1 + take_ticket(listed)] = group
            position = advance(position, cuda.gridsize(1))

    return walk_groups, (_job_type(variant, edges, words), int64, int64, _LIST)


@kernel
def long_walker(variant: Variant, edges: Form, words: Form) -> Definition:
    """A block for `2**shift` of the `width` words of each listed group.

    All its threads fetch a stretch of edges into shared memory, then one for each word absorbs.
    """
    (start, fetch, absorb, finish), locate = _walk(variant, edges), steps.locator(variant, words)
    slots = variant.fetched
    items = max(1, _STAGED_PER_THREAD // slots)
    capacity = items * BLOCK

    @cuda.jit
    def walk_long_groups(job: Job, width: int, shift: int, listed: Pointer) -> None:
        staged = cuda.shared.array((capacity, slots), np.int64)
        columns, thread = 1 << shift, int64(cuda.threadIdx.x)
        parts, stretch = (width + columns - 1) >> shift, capacity >> shift
        task, tasks = int64(cuda.blockIdx.x), listed[0] * parts
        while task < tasks:
            position = task // parts
            column = ((task - position * parts) << shift) + (thread & (columns - 1))
            absorbs, group = thread < columns and column < width, listed[1 + position]
            rows, own = locate(job, min(column, width - 1)), int64(job.owns[group])
            begin, end = int64(job.starts[group]), int64(job.starts[group + 1])
            kept, first = start(rows, own), begin
            while first < end:
                for item in range(items):
                    spot = thread + item * BLOCK
                    fetch(staged[spot], job, rows, own, min(first + (spot >> shift), end - 1))
                cuda.syncthreads()
                for done in range(min(stretch, end - first) if absorbs else 0):
                    fetched = staged[np.uint32(thread + (done << shift))]
                    kept = absorb(kept, fetched, rows, job.block)
                cuda.syncthreads()
                first = advance(first, stretch)
            if absorbs:
                finish(kept, end - begin, rows, own)
            task = advance(task, cuda.gridDim.x)

    return walk_long_groups, (_job_type(variant, edges, words), int64, int64, _LIST)


@kernel
def map_walker(variant: Variant, edges: Form, words: Form, team: int) -> Definition:
    """`team` neighbouring threads of a warp share the `summed` words that add up to one result."""
    number = variant.fold.results[0] if variant.fold.adds else FLOAT32
    (apply, add), locate = steps.map_steps(variant, number), steps.locator(variant, words)
    kind, is_complex, has_others = number.scalar, number.kind == "c", bool(variant.other)
    levels = team.bit_length() - 1

    @device
    def team_sum(total: Scalar) -> Scalar:
        """The team's last thread gets it. Every thread of the warp must come here."""
        for level in range(levels):
            total = cuda.shfl_up_sync(ALL_LANES, total, 1 << level) + total
        return total

    @cuda.jit
    def walk_edges(job: Job, results: int, per_edge: int, summed: int) -> None:
        member, base = cuda.threadIdx.x & (team - 1), int64(cuda.blockIdx.x) * (BLOCK // team)
        while base < results:
            position = base + cuda.threadIdx.x // team
            edge = min(position, results - 1) // per_edge
            first, own = (position - edge * per_edge) * summed, int64(job.owns[edge])
            other = int64(job.others[edge]) if has_others else edge
            total, is_live = kind(0), position < results and own >= 0 and other >= 0
            word = first + member
            while is_live and word < first + summed:
                total += apply(locate(job, word), (own, other, edge))
                word = advance(word, team)
            if is_complex:
                total = kind(complex(team_sum(total.real), team_sum(total.imag)))
            else:
                total = team_sum(total)
            if is_live and member == team - 1:
                add(total, locate(job, first), (own, other, edge))
            base = advance(base, cuda.gridDim.x * (BLOCK // team))

    return walk_edges, (_job_type(variant, edges, words), int64, int64, int64)
