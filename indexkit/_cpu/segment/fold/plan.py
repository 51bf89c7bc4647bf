"""Choose the columns, the block and the walk for a `Folding`, and share it between threads."""

import math
import struct
from array import array
from typing import NamedTuple

import numpy as np

from ...._arrays import numpy as host
from ...._arrays.buffer import Buffer
from ...._lowering.ops import Order, State
from ...._lowering.problem import Folding, Groups, Picks
from ...._numerics.number import INT64, Number
from ...._settings import get_num_threads
from ...compiler import has_feature
from ...emit.vectors import VECTOR_BYTES
from ...threads import STEP_BYTES, share, threads_for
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


class Axis(NamedTuple):
    """One of the features', with its stride in each array."""

    extent: int
    values: int
    weights: int
    out: int


def fold(folding: Folding) -> bool:
    values, weights, sources, segments, out = folding[4:9]
    columns, batches = _axes(folding)
    variant = _variant(folding, columns)
    starts = _starts(segments)
    places = int(starts[-1]) if variant.grouped else (sources.array if sources else values).shape[0]
    groups = segments if isinstance(segments, Groups) else None
    job = Job(
        0,
        places,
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
        folding.empty.address,
        struct.unpack("q", struct.pack("d", folding.ddof))[0],
        *_words_of(sources),
        *_words_of(segments if isinstance(segments, Picks) else None),
        host.address_of(starts),
        groups.keys.address if groups else 0,
        groups.order.address if groups else 0,
    )
    loops = array("q", [word for axis in batches for word in axis])
    block = variant.pieces * variant.lanes
    blocks, count = -(-columns.extent // block), math.prod(axis.extent for axis in batches)
    bases = values.address, weights.address if weights else 0, out.address
    tasks = Tasks(
        0, 0, count * blocks, 1, 1, blocks, block, *bases, _at(loops), len(batches), 0, 0, 0
    )
    # A rough time in nanoseconds. It only decides how many threads to wake.
    row_bytes = count * columns.extent * folding.compute.itemsize
    threads = threads_for(places * (count / 2 + row_bytes / 30), get_num_threads())
    words = array("q", job)
    if isinstance(segments, Picks):
        _by_ids(variant, tasks, job, _at(words), threads)
    else:
        rereads = any(abs(axis.values) < abs(job.stride) for axis in batches)
        _by_runs(variant, tasks, job, _at(words), threads, starts, rereads)
    return not words[0]


def _by_ids(variant: Variant, tasks: Tasks, job: Job, job_at: int, threads: int) -> None:
    record, parts = record_bytes(variant), 1
    if tasks.units == 1 and fold_for(variant).merges():
        parts = max(1, min(threads, job.places // (_PLACES_PER_COPY * job.size)))
    threads = min(threads, tasks.units * parts)
    spacing = -(-job.size * record // _PAGE) * _PAGE
    tables = host.allocate((threads * spacing + VECTOR_BYTES,), np.dtype(np.uint8))
    tasks = tasks._replace(
        units_per_task=-(-tasks.units // (threads * _TASKS_PER_THREAD)),
        parts=parts,
        keeper=table_stage(variant, spacing > _CACHED_TABLE_BYTES).address,
        tables=-(-host.address_of(tables) // VECTOR_BYTES) * VECTOR_BYTES,
        spacing=spacing,
    )
    words = array("q", tasks)
    share(table_driver(), _at(words), job_at, threads)


def _by_runs(
    variant: Variant,
    tasks: Tasks,
    job: Job,
    job_at: int,
    threads: int,
    starts: np.ndarray,
    rereads: bool,
) -> None:
    """With `rereads`, the batches lie within a row, so one task takes them all."""
    groups, batches = len(starts) - 1, tasks.units // tasks.strips
    fold = fold_for(variant)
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
    cuts = _cuts(starts, parts)
    tasks = tasks._replace(
        units=batches * strips,
        units_per_task=-(-batches // bundles),
        parts=parts,
        strips=strips,
        strip=strip,
        cuts=_at(cuts),
    )
    if fold.may_turn or not abreast:
        tasks = tasks._replace(runs=run_stage(variant).address)
    if abreast:
        counted = variant._replace(counted=not fold.knows_if_empty)
        tasks = tasks._replace(keeper=abreast_stage(counted).address, record=record_bytes(counted))
    words = array("q", tasks)
    share(run_driver(abreast), _at(words), job_at, threads)


def _cuts(starts: np.ndarray, parts: int) -> array:
    """The groups where parts of about as many places start. Sorted, whatever `starts` hold."""
    inner = []
    if parts > 1:
        shares = np.linspace(starts[0], starts[-1], parts + 1)[1:-1].astype(starts.dtype)
        inner = sorted(starts[:-1].searchsorted(shares).tolist())
    return array("q", (0, *inner, len(starts) - 1))


def _axes(folding: Folding) -> tuple[Axis, list[Axis]]:
    """The columns, and the loops over batches with the fastest first."""
    values, weights, out = folding.values, folding.weights, folding.out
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


def _variant(folding: Folding, columns: Axis) -> Variant:
    values, weights, sources, segments, out = folding[4:9]
    by_ids, grouped = isinstance(segments, Picks), isinstance(segments, Groups)
    numbered = segments.array if isinstance(segments, Picks) else segments
    variant = Variant(
        op=folding.op,
        skipna=folding.skipna,
        counted=False,
        values=Number.of(values.dtype),
        weights=Number.of(weights.dtype) if weights else None,
        compute=Number.of(folding.compute),
        out=Number.of(out.dtype),
        sources=Number.of(sources.array.dtype) if sources else None,
        segments=Number.of((numbered.keys if isinstance(numbered, Groups) else numbered).dtype),
        grouped=grouped,
        spaced=columns.values != values.dtype.itemsize,
        spaced_out=columns.out != out.dtype.itemsize,
        spaced_weights=bool(columns.weights),
    )
    adjacent = columns.extent == 1 and values.strides[0] == values.dtype.itemsize
    repeats = folding.op.step.order is Order.FREE and folding.op.state in (State.NONE, State.TRUTH)
    variant = variant._replace(along=adjacent and repeats and not (by_ids or sources or weights))
    drops = bool(sources and sources.bounds.mode == "drop")
    return with_block(counting(variant, by_ids or drops, folding.fills), columns.extent)


def counting(variant: Variant, uncertain: bool, fills: bool) -> Variant:
    """With a count if that is needed, and a run's length is not certain to be it."""
    fold = fold_for(variant)
    needed = fold.needs_count or (fills and not fold.knows_if_empty)
    return variant._replace(counted=needed and (uncertain or variant.skipna))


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


def _lead(variant: Variant, columns: Axis, values: Buffer) -> int:
    block = variant.lanes * columns.values
    if variant.spaced and abs(block) <= _SHORT_BLOCK_BYTES and abs(values.strides[0]) < abs(block):
        return block
    return values.strides[0] * edges_ahead(variant) * (2 if variant.spaced else 1)


def _starts(segments: Picks | Buffer | Groups) -> np.ndarray:
    if isinstance(segments, Groups):
        return host.download(segments.starts)[: segments.length + 1]
    return host.download(segments) if isinstance(segments, Buffer) else np.empty(0)


def _words_of(picks: Picks | None) -> tuple[int, int, int, int]:
    if picks is None:
        return 0, 0, 0, 0
    indices, bounds = picks
    return indices.address, indices.strides[0], MODES.index(bounds.mode), bounds.wrap_negative


def _at(words: array) -> int:
    return words.buffer_info()[0]
