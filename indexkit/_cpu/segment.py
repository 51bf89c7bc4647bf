"""Choose the kernel for a `Reduction`, and share its groups between threads by their edges."""

import ctypes
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

from .._lowering.problem import ARG_OPS, WEIGHTS_GRAD, Reduction
from .._settings import get_num_threads
from .intrinsics import WORD, call, fetch_add, pointer_to, reader, split
from .jit import entry, helper
from .numbers import Number
from .segment_block import Job, Variant
from .segment_steps import segment_stage
from .threads import share, threads_for

# Of a block's running results: four AVX-512 registers, or half of AVX2's sixteen.
_BLOCK_BYTES = 256
# Scattered columns are loaded one by one, so a wider block is only more code.
_SCATTERED_LANES = 8
# Tasks for each thread: enough to even out their speeds and a few long segments.
_TASKS_PER_THREAD = 8


class Tasks(NamedTuple):
    """A task is one strip of the columns of the groups that start in one chunk of the order."""

    claimed: int
    total: int
    strips: int
    strip: int
    chunk: int
    stage: int
    groups: int


_TASKS_BYTES = len(Tasks._fields) * WORD
_read_tasks, _read_job = reader(Tasks), reader(Job)


def widest_block(op: str, compute: Number) -> int:
    """An arg op also keeps an int64 for each column."""
    return _BLOCK_BYTES // (WORD if op in ARG_OPS else compute.itemsize)


def reduce(reduction: Reduction) -> None:
    step, op, _, groups = reduction[:4]
    width = reduction.values.shape[1]
    compute, number = Number.of(reduction.compute), Number.of(groups.order.dtype)
    widest = _SCATTERED_LANES if reduction.columns else widest_block(op, compute)
    variant = Variant(
        step=step,
        op=op,
        values=Number.of(reduction.values.dtype),
        compute=compute,
        out=Number.of(reduction.out.dtype),
        groups=number,
        sources=Number.of(reduction.sources.dtype),
        weighted=reduction.weights is not None,
        scattered=reduction.columns is not None,
        lanes=min(widest, 1 << (width - 1).bit_length()),
    )
    word = ctypes.c_int32 if number.itemsize == 4 else ctypes.c_int64
    edges = word.from_address(groups.starts.address + groups.length * number.itemsize).value
    job = Job(
        keys=groups.keys.address if reduction.keyed else 0,
        starts=groups.starts.address,
        order=groups.order.address,
        sources=reduction.sources.address,
        last_place=edges - 1,
        values=reduction.values.address,
        stride=reduction.values.strides[0],
        columns=reduction.columns.address if reduction.columns else 0,
        column_stride=reduction.values.strides[1],
        width=width,
        weights=reduction.weights.address if reduction.weights else 0,
        out=reduction.out.address,
        grad=reduction.grad.address if reduction.grad else 0,
        pivots=reduction.pivots.address if reduction.pivots else 0,
    )

    # A rough time in nanoseconds. It only decides how many threads to wake.
    cost = edges * (1 + width * reduction.compute.itemsize / 30)
    threads = threads_for(cost, get_num_threads())
    wanted = threads * _TASKS_PER_THREAD if threads > 1 else 1
    blocks = -(-width // variant.lanes)
    # Columns are split only when groups are few, and never those of one dot product.
    strips = 1 if step == WEIGHTS_GRAD else min(blocks, -(-wanted // groups.length))
    strip = -(-blocks // strips) * variant.lanes
    chunk = -(-edges // wanted)
    total = strips * -(-edges // chunk)
    tasks = Tasks(0, total, strips, strip, chunk, segment_stage(variant).address, groups.length)
    words = array("q", tasks + job)
    run = _runner(number.name).call
    share(run, (words.buffer_info()[0],), threads, (words, reduction))


@entry
def _runner(number_type: str) -> Callable[..., int]:
    as_numbers = pointer_to(number_type)

    def run(tasks_at: int) -> int:
        job_at = tasks_at + _TASKS_BYTES
        tasks, job = _read_tasks(tasks_at), _read_job(job_at)
        starts = as_numbers(job.starts)
        while True:
            task = fetch_add(tasks_at, 1)
            if task >= tasks.total:
                return 0
            part, strip = split(task, tasks.strips)
            first = _first_from(starts, tasks.groups, part * tasks.chunk)
            end = _first_from(starts, tasks.groups, (part + 1) * tasks.chunk)
            column = strip * tasks.strip
            call(tasks.stage, job_at, first, end, column, min(column + tasks.strip, job.width))

    return run


@helper
def _first_from(starts: Any, groups: int, place: int) -> int:
    """The first group that starts at or after a place."""
    low, high = 0, groups
    while low < high:
        middle = (low + high) >> 1
        if starts[middle] < place:
            low = middle + 1
        else:
            high = middle
    return low
