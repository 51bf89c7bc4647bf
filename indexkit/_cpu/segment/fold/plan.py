"""Choose the columns, the block, the walk and the tasks of a fold, from its layout alone."""

import math
from array import array
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ...._arrays.buffer import Ints
from ...._lowering.ops import Order, SegmentOp, State
from ...._lowering.problem import CACHE_SIZE, Bounds
from ...._numerics.number import INT64, Number
from ...compiler import Kernel, has_feature
from ...emit.vectors import VECTOR_BYTES
from ...threads import STEP_BYTES, threads_for
from .emit.block import edges_ahead, fields_of, record_bytes
from .emit.folds import fold_for
from .job import ABREAST, MODES, Job, Variant
from .kernels import Tasks, abreast_stage, run_driver, run_stage, table_driver, table_stage

# Spaced columns are loaded one by one, and each is a stream that takes a way of the L1 cache.
SPACED_LANES = 8
# A block of spaced columns this short is over before the hardware would prefetch it.
_SHORT_BLOCK_BYTES = 1 << 16
# Tasks for each thread: enough to even out their speeds and a few long segments.
_TASKS_PER_THREAD = 8
# The terms of a task that walks them once for each head: they should stay in the L2 cache.
_REREAD_BYTES = 1 << 18
# The mean length from which runs repay the change of a lane from one to the next.
_LONG_RUN = 96
# A larger table outgrows the L2 cache, so its states are prefetched.
_CACHED_TABLE_BYTES = 1 << 19
# Places for each state, from which another thread repays a table of its own.
_PLACES_PER_COPY = 4
_PAGE = 4096


class Layout(NamedTuple):
    dtype: np.dtype
    shape: Ints
    strides: Ints


class Picker(NamedTuple):
    """The layout of `Picks`."""

    dtype: np.dtype
    stride: int
    bounds: Bounds


class Request(NamedTuple):
    """A `Folding` without its addresses. With no ids there are runs: of groups, or of offsets."""

    op: SegmentOp
    compute: np.dtype
    skipna: bool
    fills: bool
    values: Layout
    weights: Layout | None
    out: Layout
    sources: Picker | None
    ids: Picker | None
    group_dtype: np.dtype | None
    runs: int
    places: int
    threads: int


class Plan(NamedTuple):
    """The job and the tasks lack only the addresses of arrays."""

    job: Job
    tasks: Tasks
    loops: array
    driver: Kernel
    threads: int
    # Of the tables of states. With none, a walk by ids keeps them in the result.
    table_bytes: int = 0


class Axis(NamedTuple):
    """One of the features', with its stride in each array."""

    extent: int
    values: int
    weights: int
    out: int


@lru_cache(maxsize=CACHE_SIZE)
def plan_for(request: Request) -> Plan:
    values, weights, out = request.values, request.weights, request.out
    columns, batches = _axes(request)
    variant = _variant(request, columns)
    job = Job(
        0,
        request.places,
        values.shape[0],
        out.shape[0],
        columns.extent,
        values.strides[0],
        columns.values,
        _lead(variant, columns, values),
        weights.strides[0] if weights else 0,
        columns.weights,
        out.strides[0],
        columns.out,
        0,
        0,
        *_words_of(request.sources),
        *_words_of(request.ids),
        0,
        0,
        0,
    )
    loops = array("q", [word for axis in batches for word in axis])
    block = variant.pieces * variant.lanes
    blocks, count = -(-columns.extent // block), math.prod(axis.extent for axis in batches)
    tasks = Tasks(0, 0, count * blocks, 1, 1, blocks, block, 0, 0, 0, 0, len(batches), 0, 0, 0)
    # A rough time in nanoseconds. It only decides how many threads to wake.
    row_bytes = count * columns.extent * request.compute.itemsize
    threads = threads_for(request.places * (count / 2 + row_bytes / 30), request.threads)
    if request.ids:
        return _by_ids(variant, job, tasks, loops, threads)
    rereads = any(abs(axis.values) < abs(job.stride) for axis in batches)
    return _by_runs(variant, job, tasks, loops, threads, request.runs, rereads)


def _by_ids(variant: Variant, job: Job, tasks: Tasks, loops: array, threads: int) -> Plan:
    record, parts = record_bytes(variant), 1
    if tasks.units == 1 and fold_for(variant).merges():
        parts = max(1, min(threads, job.places // (_PLACES_PER_COPY * job.size)))
    threads = min(threads, tasks.units * parts)
    spacing = -(-job.size * record // _PAGE) * _PAGE
    tasks = tasks._replace(
        units_per_task=-(-tasks.units // (threads * _TASKS_PER_THREAD)),
        parts=parts,
        keeper=table_stage(variant, spacing > _CACHED_TABLE_BYTES).address,
        spacing=spacing,
    )
    lone = tasks.units * parts * job.width == 1 and job.out_stride == record
    in_result = lone and fields_of(variant) == (variant.out,)
    return Plan(job, tasks, loops, table_driver(), threads, 0 if in_result else threads * spacing)


def _by_runs(
    variant: Variant, job: Job, tasks: Tasks, loops: array, threads: int, groups: int, rereads: bool
) -> Plan:
    """With `rereads`, the batches lie within a row, so one task takes them all."""
    batches, fold = tasks.units // tasks.strips, fold_for(variant)
    long_runs = job.width == 1 and job.places >= _LONG_RUN * groups > _LONG_RUN
    abreast = long_runs and not (variant.sources or variant.along or fold.always_turns)
    batch_bytes = job.places * job.width * variant.values.itemsize
    wanted = threads * _TASKS_PER_THREAD if threads > 1 else 1
    wanted = max(wanted, batches * batch_bytes // (_REREAD_BYTES if rereads else STEP_BYTES))
    bundles = 1 if rereads else min(batches, wanted)
    wanted = -(-wanted // bundles)
    # Threads split spaced columns first, and adjacent ones only if groups are few.
    strips = min(tasks.strips, wanted if variant.spaced else -(-wanted // groups))
    strip = -(-tasks.strips // strips) * tasks.strip
    strips = -(-job.width // strip)
    parts = min(-(-wanted // strips), groups) if variant.spaced else min(wanted, groups)
    if abreast:
        parts = min(parts, max(threads, groups // (ABREAST * _TASKS_PER_THREAD)))
    tasks = tasks._replace(
        units=batches * strips,
        units_per_task=-(-batches // bundles),
        parts=parts,
        strips=strips,
        strip=strip,
    )
    if fold.may_turn or not abreast:
        tasks = tasks._replace(runs=run_stage(variant).address)
    if abreast:
        counted = variant._replace(counted=not fold.knows_if_empty)
        tasks = tasks._replace(keeper=abreast_stage(counted).address, record=record_bytes(counted))
    return Plan(job, tasks, loops, run_driver(abreast), threads)


def _axes(request: Request) -> tuple[Axis, list[Axis]]:
    """The columns, and the loops over batches with the fastest first."""
    values, weights, out = request.values, request.weights, request.out
    factors = weights.strides[1:] if weights else [0] * len(out.shape[1:])
    axes: list[Axis] = []
    found = map(Axis, out.shape[1:], values.strides[1:], factors, out.strides[1:])
    for axis in sorted(found, key=lambda axis: abs(axis.values)):
        if axes and axis[1:] == tuple(axes[-1].extent * step for step in axes[-1][1:]):
            axes[-1] = axes[-1]._replace(extent=axes[-1].extent * axis.extent)
        elif axis.extent > 1:
            axes.append(axis)
    if not axes:
        return Axis(1, values.dtype.itemsize, 0, out.dtype.itemsize), []
    columns = max(axes, key=lambda axis: (axis.values == values.dtype.itemsize, axis.extent))
    axes.remove(columns)
    return columns, axes


def _variant(request: Request, columns: Axis) -> Variant:
    op, values, weights, out = request.op, request.values, request.weights, request.out
    sources, ids = request.sources, request.ids
    numbered = ids.dtype if ids else request.group_dtype
    adjacent = columns.extent == 1 and values.strides[0] == values.dtype.itemsize
    repeats = op.step.order is Order.FREE and op.state in (State.NONE, State.TRUTH)
    variant = Variant(
        op=op,
        skipna=request.skipna,
        counted=False,
        values=Number.of(values.dtype),
        weights=Number.of(weights.dtype) if weights else None,
        compute=Number.of(request.compute),
        out=Number.of(out.dtype),
        sources=Number.of(sources.dtype) if sources else None,
        segments=INT64 if numbered is None else Number.of(numbered),
        grouped=request.group_dtype is not None,
        spaced=columns.values != values.dtype.itemsize,
        spaced_out=columns.out != out.dtype.itemsize,
        spaced_weights=bool(columns.weights),
        along=adjacent and repeats and not (ids or sources or weights),
    )
    uncertain = bool(ids or (sources and sources.bounds.mode == "drop"))
    return with_block(counting(variant, uncertain, request.fills), columns.extent)


@cache
def counting(variant: Variant, uncertain: bool, fills: bool) -> Variant:
    """With a count if that is needed, and a run's length is not certain to be it."""
    fold = fold_for(variant)
    needed = fold.needs_count or (fills and not fold.knows_if_empty)
    return variant._replace(counted=needed and (uncertain or variant.skipna))


@lru_cache(maxsize=CACHE_SIZE)
def with_block(variant: Variant, width: int) -> Variant:
    """With the widest block whose states fill half of the registers, and that cuts rows evenly."""
    sizes = [field.itemsize for field in fields_of(variant)] or [INT64.itemsize]
    one_by_one = variant.spaced or variant.spaced_out or variant.spaced_weights
    lanes = SPACED_LANES if one_by_one else VECTOR_BYTES // max(*sizes, variant.compute.itemsize)
    if width < lanes:
        lanes = 1 << width.bit_length() - 1
        return variant._replace(pieces=-(-width // lanes), lanes=lanes)
    budget = VECTOR_BYTES * (16 if has_feature("avx512f") else 4)
    most = 1 if variant.spaced else 2 if one_by_one else max(1, budget // (lanes * sum(sizes)))
    needed = -(-width // lanes)
    return variant._replace(pieces=-(-needed // -(-needed // min(most, 16))), lanes=lanes)


def _lead(variant: Variant, columns: Axis, values: Layout) -> int:
    block = variant.lanes * columns.values
    if variant.spaced and abs(block) <= _SHORT_BLOCK_BYTES and abs(values.strides[0]) < abs(block):
        return block
    return values.strides[0] * edges_ahead(variant) * (2 if variant.spaced else 1)


def _words_of(picker: Picker | None) -> tuple[int, int, int, int]:
    if picker is None:
        return 0, 0, 0, 0
    return 0, picker.stride, MODES.index(picker.bounds.mode), picker.bounds.wrap_negative
