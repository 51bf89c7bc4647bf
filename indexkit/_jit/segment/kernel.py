"""The kernel behind `segment_reduce` in `@njit`: it plans one of the CPU's folds at run time.

A request is an op's name, and optionally: "ids", "unsigned_ids" (which never wrap) or "offsets";
the dtype to compute in; and 1 to skip NaN, or 0. Its operands are the result, already filled; the
values; `wrap_negative_indices`; the ids or offsets; `gather`; the weights; and after a long
request `ddof`. A 0-d array stands for an absent one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._cpu.compiler import helper, stage
from ..._cpu.emit.intrinsics import WORD, call, load_byte, on_stack, pointer_to, reader, words
from ..._cpu.segment.fold.emit.block import record_bytes
from ..._cpu.segment.fold.job import DROP, MODES, RAISE, Job, Variant
from ..._cpu.segment.fold.kernels import Tasks, run_driver, run_stage, table_driver, table_stage
from ..._cpu.segment.fold.plan import counting, with_block
from ..._cpu.threads import run_alone
from ..._lowering.ops import SEGMENT_OPS, named
from ..._numerics.number import INT64, Number
from ..operands import (
    ADDRESS,
    ITEMSIZE,
    RANK,
    Kind,
    allocate,
    bad_index_finder,
    extent_of,
    integer_at,
    release,
    size_of,
    stride_of,
)
from ..refusals import (
    BAD_OFFSET,
    CHANGED_INDEX,
    NO_MEMORY,
    SOURCE_COUNT,
    WEIGHT_COUNT,
    WEIGHT_SHAPE,
    refuse,
)

_OUT, _VALUES, _WRAPS, _IDS, _GATHER, _WEIGHTS, _DDOF = range(7)
# The width is known only at run time, so the blocks for these few must serve every one.
_WIDTHS = 1, 2, 4, 16, 64
# Rows from the one in use to the one that is prefetched.
_ROWS_AHEAD = 16
_as_bytes = pointer_to("uint8")


class Setup(NamedTuple):
    """For each of `_WIDTHS` there follow: it, a stage's address, its block and its record."""

    kernel: int
    by_offsets: int
    has_ddof: int
    id_mode: int
    ids_wrap: int
    source_mode: int
    # Addresses of kernels.
    find: int
    drive: int
    blocks: int


_read_setup, _SETUP_BYTES = reader(Setup), len(Setup._fields) * WORD


def setup(request: str, mode: str, out: Kind, values: Kind, *others: Kind) -> tuple[int, ...]:
    (name, *options), (_, ids, gather, weights) = request.split(), others[:4]
    op, factors = named(name, SEGMENT_OPS), weights[0] if weights[1] else values[0]
    segments, compute, skips = options or ("ids", op.compute_dtype(values[0], factors).name, "0")
    by_offsets, wraps = segments == "offsets", segments == "ids"
    variant = Variant(
        op=op,
        skipna=skips == "1" and any(kind.kind in "fc" for kind in (values[0], factors)),
        counted=False,
        values=Number.of(values[0]),
        weights=Number.of(factors) if weights[1] else None,
        compute=Number.of(np.dtype(compute)),
        out=Number.of(out[0]),
        sources=Number.of(gather[0]) if gather[1] else None,
        segments=INT64 if by_offsets else Number.of(ids[0]),
    )
    variant = counting(variant, not by_offsets or mode == "drop", fills=True)
    widths, blocks = _WIDTHS if values[1] > max(1, weights[1]) else _WIDTHS[:1], []
    for width in widths:
        own = with_block(variant, width)
        walk = run_stage(own) if by_offsets else table_stage(own, True)
        blocks += [width, walk.address, own.pieces * own.lanes, record_bytes(own)]
    found = Setup(
        kernel=_reducer().address,
        by_offsets=by_offsets,
        has_ddof=bool(options),
        id_mode=MODES.index(mode) if wraps or mode == "drop" else RAISE,
        ids_wrap=wraps,
        source_mode=MODES.index(mode),
        find=bad_index_finder().address,
        drive=(run_driver(False) if by_offsets else table_driver()).address,
        blocks=len(widths),
    )
    return *found, *blocks


@stage
def _reducer() -> Callable[..., int]:
    def reduce(setup_at: int, operands_at: int, report: int) -> int:
        s, operands = _read_setup(setup_at), words(operands_at)
        out, values, ids = operands[_OUT], operands[_VALUES], operands[_IDS]
        gather, weights = operands[_GATHER], operands[_WEIGHTS]
        gathers, size, rows = words(gather)[RANK], extent_of(out, 0), extent_of(values, 0)
        count = extent_of(gather, 0) if gathers else rows
        if not s.by_offsets and extent_of(ids, 0) != count:
            return refuse(report, SOURCE_COUNT, count, extent_of(ids, 0), 0)
        for axis in range(words(weights)[RANK]):
            extent = extent_of(weights, axis)
            if not axis and extent != count:
                return refuse(report, WEIGHT_COUNT, extent, count, 0)
            if axis and extent != 1 and extent != extent_of(values, axis):
                return refuse(report, WEIGHT_SHAPE, axis, extent, extent_of(values, axis))
        reached = 0
        for k in range(size + 1 if s.by_offsets else 0):
            offset = integer_at(ids, k * stride_of(ids, 0))
            if offset < reached or offset > count:
                return refuse(report, BAD_OFFSET, k, offset, count)
            reached = offset

        runs = size_of(out, 0) > 0 and rows > 0
        failed = _fold(setup_at, operands_at, count) if runs else 0
        if failed == NO_MEMORY:
            return refuse(report, NO_MEMORY, 0, 0, 0)
        # A walk sees every index, unless offsets leave some edges out.
        if failed or s.by_offsets or not runs:
            wraps = load_byte(words(operands[_WRAPS])[ADDRESS])
            if not s.by_offsets and _raises(s.id_mode, size):
                call(s.find, ids, 0, size, size * wraps * s.ids_wrap, report)
            if gathers and not words(report)[0] and _raises(s.source_mode, rows):
                call(s.find, gather, 0, rows, rows * wraps, report)
            if failed and not words(report)[0]:
                refuse(report, CHANGED_INDEX, 0, 0, 0)
        return 0

    return reduce


@helper
def _raises(mode: int, size: int) -> bool:
    return mode == RAISE or (mode != DROP and size == 0)


@helper
def _fold(setup_at: int, operands_at: int, count: int) -> int:
    """The last axis gives the columns if they are adjacent. Every other is a loop over batches."""
    s, operands = _read_setup(setup_at), words(operands_at)
    out, values, ids = operands[_OUT], operands[_VALUES], operands[_IDS]
    gather, weights = operands[_GATHER], operands[_WEIGHTS]
    size, last, itemsize = extent_of(out, 0), words(values)[RANK] - 1, words(out)[ITEMSIZE]
    adjacent = (
        stride_of(values, last) == words(values)[ITEMSIZE] and stride_of(out, last) == itemsize
    )
    width = extent_of(values, last) if s.blocks > 1 and adjacent else 1
    rank, block = last - (width > 1), words(setup_at + _SETUP_BYTES)
    for k in range(s.blocks):
        if words(setup_at + _SETUP_BYTES)[4 * k] <= width:
            block = words(setup_at + _SETUP_BYTES + 4 * k * WORD)

    # The result for an empty segment, the loops, and then the offsets or the table.
    row_bytes = WORD if s.by_offsets else block[3]
    memory = allocate(size + 1 + (2 + 4 * rank) * WORD, row_bytes)
    if not memory:
        return NO_MEMORY
    loops, rest = memory + 2 * WORD, memory + (2 + 4 * rank) * WORD
    for byte in range(itemsize):
        _as_bytes(memory)[byte] = _as_bytes(words(out)[ADDRESS])[byte]
    batches = 1
    for axis in range(1, rank + 1):
        loop = words(loops + 4 * (rank - axis) * WORD)
        loop[0], loop[1], loop[3] = (
            extent_of(out, axis),
            stride_of(values, axis),
            stride_of(out, axis),
        )
        if axis < words(weights)[RANK] and extent_of(weights, axis) > 1:
            loop[2] = stride_of(weights, axis)
        batches *= loop[0]
    for k in range(size + 1 if s.by_offsets else 0):
        words(rest)[k] = integer_at(ids, k * stride_of(ids, 0))

    wraps = load_byte(words(operands[_WRAPS])[ADDRESS])
    ddof_bits = words(words(operands[_DDOF])[ADDRESS])[0] if s.has_ddof else 0
    job = Job(
        failed=0,
        places=count,
        rows=extent_of(values, 0),
        size=size,
        width=width,
        stride=stride_of(values, 0),
        column_stride=0,
        lead=_ROWS_AHEAD * stride_of(values, 0),
        weight_stride=stride_of(weights, 0),
        weight_column_stride=0,
        out_stride=stride_of(out, 0),
        out_column_stride=0,
        empty=memory,
        ddof_bits=ddof_bits,
        sources=words(gather)[ADDRESS],
        source_stride=stride_of(gather, 0),
        source_mode=s.source_mode,
        source_wraps=wraps,
        ids=words(ids)[ADDRESS],
        id_stride=stride_of(ids, 0),
        id_mode=s.id_mode,
        id_wraps=wraps * s.ids_wrap,
        starts=rest,
        keys=0,
        order=0,
    )
    strip = width if s.by_offsets else block[2]
    strips = (width + strip - 1) // strip
    tasks = Tasks(
        taken=0,
        done=0,
        units=batches * strips,
        units_per_task=batches * strips,
        parts=1,
        strips=strips,
        strip=strip,
        values=words(values)[ADDRESS],
        weights=words(weights)[ADDRESS],
        out=words(out)[ADDRESS],
        loops=loops,
        rank=rank,
        runs=block[1],
        keeper=block[1],
        record=0,
        cuts=on_stack((0, size)),
        tables=rest,
        spacing=0,
    )
    job_at = on_stack(job)
    run_alone(s.drive, on_stack(tasks), job_at)
    release(memory)
    return words(job_at)[0]
