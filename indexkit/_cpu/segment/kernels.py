"""The kernels of a gradient's steps: one claims tasks, and a stage does each."""

from collections.abc import Callable
from typing import NamedTuple

from numba import types
from numba.core import cgutils

from ..._numerics.number import Number
from ..compiler import helper, stage
from ..emit.intrinsics import Pointer, call, emits, pointer_to, reader, split
from ..emit.vectors import I64, Builder, Value
from ..threads import claim, halted
from .emit.block import Block, Job, Variant, element_at
from .emit.steps import STEPS


@stage
def segment_stage(variant: Variant) -> Callable[..., int]:
    @emits(types.void)
    def walk_blocks(builder: Builder, job_at: Value, *ranges: Value) -> None:
        fields = range(len(Job._fields))
        job = Job(*[element_at(builder, job_at, Number("int64"), I64(k)) for k in fields])
        with (
            cgutils.for_range_slice(builder, *ranges[:2], I64(1)) as (group, _),
            cgutils.for_range_slice(builder, *ranges[2:], I64(variant.lanes)) as (column, _),
        ):
            STEPS[variant.step](Block(builder, variant, job, group, column))

    def walk(job_at: int, first_group: int, end_group: int, first: int, end: int) -> int:
        walk_blocks(job_at, first_group, end_group, first, end)
        return 0

    return walk


class Tasks(NamedTuple):
    """A task is one strip of the columns of the groups that start in one chunk of the order."""

    total: int
    strips: int
    strip: int
    chunk: int
    stage: int
    groups: int


_read_tasks, _read_job = reader(Tasks), reader(Job)


@stage
def runner(number_type: str) -> Callable[..., int]:
    as_numbers = pointer_to(number_type)

    def run(seat: int, tasks_at: int, job_at: int) -> int:
        tasks, job = _read_tasks(tasks_at), _read_job(job_at)
        starts = as_numbers(job.starts)
        while True:
            task = claim(seat, 1)
            if task >= tasks.total or halted(seat, tasks.chunk * tasks.strip):
                return 0
            part, strip = split(task, tasks.strips)
            first = _first_from(starts, tasks.groups, part * tasks.chunk)
            end = _first_from(starts, tasks.groups, (part + 1) * tasks.chunk)
            column = strip * tasks.strip
            call(tasks.stage, job_at, first, end, column, min(column + tasks.strip, job.width))

    return run


@helper
def _first_from(starts: Pointer, groups: int, place: int) -> int:
    """The first group that starts at or after a place."""
    low, high = 0, groups
    while low < high:
        middle = (low + high) >> 1
        if starts[middle] < place:
            low = middle + 1
        else:
            high = middle
    return low
