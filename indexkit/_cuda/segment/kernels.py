"""Kernels that walk grouped edges. Each element of a result has one thread, so none can race.

Past a group's end they fetch its last edge again. That keeps branches from the loads.
"""

import numpy as np
from numba import cuda
from numba.cuda.types import int64

from ..._lowering.problem import VALUES_GRAD
from ..._numerics.primitives import Scalar
from ..intrinsics import advance, take_ticket
from ..jit import BLOCK, Definition, Pointer, device, kernel, pointer_to
from ..kernels.scan import ALL_LANES
from .edges import Job, Variant, fetcher, own_row, values_loader
from .states import walk_of

# Edges of a group whose loads are under way at once.
_BATCH = 4
# Elements that each thread stages for a long group. A block's widest fill 32 KB.
_STAGED_ITEMS = 8
_STAGED = _STAGED_ITEMS * BLOCK
# Columns that a block stages: fewer would waste its loads, and more would shorten its stretch.
MOST_STAGED_COLUMNS = 8
# Edges whose dot products one team takes in a row, to repay its search for the first one's group.
DOT_STRETCH = 16

# The long groups: how many there are, and then their numbers.
_LIST = pointer_to("int64")


@kernel
def list_clearer() -> Definition:
    @cuda.jit
    def clear_list(listed: Pointer) -> None:
        listed[0] = 0

    return clear_list, (_LIST,)


@kernel
def short_walker(variant: Variant) -> Definition:
    """A thread for each word of each group. Groups over `longest` are listed instead."""
    (start, absorb, finish, passes), fetch = walk_of(variant), fetcher(variant)
    load_values = values_loader(variant.values, variant.number, variant.scattered)
    lanes, kind, needs_own = (
        variant.compute.lanes,
        variant.number.scalar,
        variant.step == VALUES_GRAD,
    )

    @cuda.jit
    def walk_groups(job: Job, words: int, total: int, longest: int, listed: Pointer) -> None:
        own, fetched = cuda.local.array(lanes, kind), cuda.local.array((_BATCH, lanes), kind)
        results, extras = cuda.local.array(lanes, kind), cuda.local.array(lanes, kind)
        kept = results, extras, cuda.local.array(lanes, np.int64)
        position = cuda.grid(1)
        while position < total:
            group = position // words
            column, row = (position - group * words) * lanes, own_row(job, group)
            begin, end = int64(job.starts[group]), int64(job.starts[group + 1])
            if end - begin <= longest:
                if needs_own:
                    load_values(own, job, row, column)
                start(kept)
                for walk in range(passes):
                    first = begin
                    while first < end:
                        for k in range(_BATCH):
                            fetch(fetched[k], job, own, column, min(first + k, end - 1))
                        for k in range(_BATCH):
                            if first + k < end:
                                absorb(kept, walk, fetched[k], first + k - begin)
                        first = advance(first, _BATCH)
                finish(kept, job, row * job.width + column, begin, end - begin)
            elif column == 0:
                listed[1 + take_ticket(listed)] = group
            position = advance(position, cuda.gridsize(1))

    return walk_groups, (variant.job_type, int64, int64, int64, _LIST)


@kernel
def long_walker(variant: Variant) -> Definition:
    """A block for `2**shift` columns of each listed group. Words have one lane.

    All its threads fetch a stretch of edges into shared memory, then one for each column absorbs.
    """
    (start, absorb, finish, passes), fetch = walk_of(variant), fetcher(variant)
    load_values = values_loader(variant.values, variant.number, variant.scattered)
    kind, needs_own = variant.number.scalar, variant.step == VALUES_GRAD

    @cuda.jit
    def walk_long_groups(job: Job, shift: int, listed: Pointer) -> None:
        staged = cuda.shared.array(_STAGED, kind)
        own, fetched = cuda.local.array(1, kind), cuda.local.array((_STAGED_ITEMS, 1), kind)
        kept = cuda.local.array(1, kind), cuda.local.array(1, kind), cuda.local.array(1, np.int64)
        columns, thread = 1 << shift, int64(cuda.threadIdx.x)
        parts, stretch = (job.width + columns - 1) >> shift, _STAGED >> shift
        task, tasks = int64(cuda.blockIdx.x), listed[0] * parts
        while task < tasks:
            position = task // parts
            column = ((task - position * parts) << shift) + (thread & (columns - 1))
            absorbs = thread < columns and column < job.width
            column, group = min(column, job.width - 1), listed[1 + position]
            begin, end = int64(job.starts[group]), int64(job.starts[group + 1])
            if needs_own:
                load_values(own, job, own_row(job, group), column)
            start(kept)
            for walk in range(passes):
                first = begin
                while first < end:
                    for item in range(_STAGED_ITEMS):
                        place = first + ((thread + item * BLOCK) >> shift)
                        fetch(fetched[item], job, own, column, min(place, end - 1))
                    for item in range(_STAGED_ITEMS):
                        staged[thread + item * BLOCK] = fetched[item, 0]
                    cuda.syncthreads()
                    done = 0
                    while absorbs and done < min(stretch, end - first):
                        for k in range(_BATCH):
                            fetched[k, 0] = staged[np.uint32(thread + ((done + k) << shift))]
                        for k in range(_BATCH):
                            if first + done + k < end:
                                absorb(kept, walk, fetched[k], first + done + k - begin)
                        done = advance(done, _BATCH)
                    cuda.syncthreads()
                    first = advance(first, stretch)
            if absorbs:
                finish(kept, job, own_row(job, group) * job.width + column, begin, end - begin)
            task = advance(task, cuda.gridDim.x)

    return walk_long_groups, (variant.job_type, int64, _LIST)


@kernel
def dot_walker(variant: Variant, team: int) -> Definition:
    """`team` neighbouring threads of a warp share the columns of each edge's dot product."""
    number, lanes, fetch = variant.number, variant.compute.lanes, fetcher(variant)
    load_values = values_loader(variant.values, number, variant.scattered)
    kind, zero, is_complex = number.scalar, number.scalar(0), number.kind == "c"
    per_block, levels = BLOCK // team * DOT_STRETCH, team.bit_length() - 1

    @device
    def team_sum(total: Scalar) -> Scalar:
        """The team's last thread gets it. Every thread of the warp must come here."""
        for level in range(levels):
            total = cuda.shfl_up_sync(ALL_LANES, total, 1 << level) + total
        return total

    @cuda.jit
    def walk_dots(job: Job, sums: Pointer, groups: int) -> None:
        own, parts = cuda.local.array(lanes, kind), cuda.local.array(lanes, kind)
        used, member = job.starts[groups], cuda.threadIdx.x & (team - 1)
        base = cuda.blockIdx.x * per_block
        while base < used:
            first = base + cuda.threadIdx.x // team * DOT_STRETCH
            group, after = 0, groups
            while group + 1 < after:
                middle = (group + after) >> 1
                if job.starts[middle] <= first:
                    group = middle
                else:
                    after = middle
            for place in range(first, first + DOT_STRETCH):
                total = zero
                if place < used:
                    group += job.starts[group + 1] <= place
                    for column in range(member * lanes, job.width, team * lanes):
                        load_values(own, job, own_row(job, group), column)
                        fetch(parts, job, own, column, place)
                        for lane in range(lanes):
                            total += parts[lane]
                if is_complex:
                    total = complex(team_sum(total.real), team_sum(total.imag))
                else:
                    total = team_sum(total)
                if place < used and member == team - 1:
                    sums[job.order[place]] += total
            base = advance(base, cuda.gridDim.x * per_block)

    return walk_dots, (variant.job_type, pointer_to(number.name), int64)
