"""The kernel behind `segment_reduce` in `@njit`: it groups the edges, and runs the CPU's stage.

Its operands are the result, already filled; the values; `wrap_negative_indices`; the segment ids;
`gather`; and the weights. A 0-d operand stands for an absent one.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..._cpu.compiler import helper, stage
from ..._cpu.emit.intrinsics import WORD, below, call, load_byte, on_stack, reader, split, words
from ..._cpu.emit.rows import Row, applier
from ..._cpu.kernels.group_deal import COUNT, DEAL, SUM_COUNTS, Grouping, dealer
from ..._cpu.segment.emit.block import Job, Variant
from ..._cpu.segment.kernels import segment_stage
from ..._cpu.segment.plan import widest_block
from ..._cpu.threads import run_alone
from ..._lowering.ops import CONVERT, SEGMENT_OPS, named
from ..._lowering.problem import REDUCE
from ..._numerics.number import Number
from ..operands import (
    ADDRESS,
    ITEMSIZE,
    RANK,
    UNSIGNED,
    Kind,
    allocate,
    bad_index_finder,
    extent_of,
    integer_at,
    release,
    size_of,
    stride_of,
)
from ..refusals import CHANGED_INDEX, NO_MEMORY, SOURCE_COUNT, WEIGHT_COUNT, refuse

_OUT, _VALUES, _WRAPS, _IDS, _GATHER, _WEIGHTS = range(6)
# The width is known only at run time, so a few block sizes must serve them all.
_NARROW_LANES, _MIDDLE_LANES = 4, 16
# Scratch for each edge: five int64s, and a weight, which may be a complex128.
_EDGE_WORDS = 7
_INT64 = Number("int64")


class Setup(NamedTuple):
    kernel: int
    wraps: int
    clips: int
    drops: int
    widest_lanes: int
    # Addresses of kernels.
    find: int
    deal: int
    convert: int
    single: int
    narrow: int
    middle: int
    widest: int
    scattered: int


_read_setup = reader(Setup)


def setup(request: str, mode: str, out: Kind, values: Kind, *others: Kind) -> Setup:
    op, (weights, weighted) = named(request, SEGMENT_OPS), others[-1]
    compute = Number.of(op.compute_dtype(values[0], weights if weighted else values[0]))
    stored, widest = Number.of(values[0]), widest_block(op, compute)

    def block(lanes: int, scattered: bool = False) -> int:
        if lanes > 1 and values[1] == 1:
            return 0
        types = stored, compute, Number.of(out[0]), _INT64, _INT64
        return segment_stage(Variant(REDUCE, op, *types, bool(weighted), scattered, lanes)).address

    return Setup(
        kernel=_reducer().address,
        wraps=mode == "wrap",
        clips=mode == "clip",
        drops=mode == "drop",
        widest_lanes=widest,
        find=bad_index_finder().address,
        deal=dealer("int64", "int64", True).address,
        convert=_converter(Number.of(weights), compute).address if weighted else 0,
        single=block(1),
        narrow=block(_NARROW_LANES),
        middle=block(_MIDDLE_LANES),
        widest=block(widest),
        scattered=block(_NARROW_LANES, True),
    )


@stage
def _converter(source: Number, target: Number) -> Callable[..., int]:
    convert_one, itemsize = (
        applier(Row(CONVERT, target, source, target, 1, False)),
        target.itemsize,
    )

    def convert(operand: int, to: int) -> int:
        at, step = words(operand)[ADDRESS], stride_of(operand, 0)
        for k in range(extent_of(operand, 0)):
            convert_one(to + k * itemsize, at + k * step, 0)
        return 0

    return convert


@stage
def _reducer() -> Callable[..., int]:
    def reduce(setup_at: int, operands_at: int, report: int) -> int:
        s, operands = _read_setup(setup_at), words(operands_at)
        out, values, ids = operands[_OUT], operands[_VALUES], operands[_IDS]
        gather, weights = operands[_GATHER], operands[_WEIGHTS]
        count, gathers = extent_of(ids, 0), words(gather)[RANK]
        sources = extent_of(gather if gathers else values, 0)
        if sources != count:
            return refuse(report, SOURCE_COUNT, sources, count, 0)
        if s.convert and extent_of(weights, 0) != count:
            return refuse(report, WEIGHT_COUNT, extent_of(weights, 0), count, 0)
        # An empty result may have any extents, and needs no counters or columns.
        size, rows, used = extent_of(out, 0), extent_of(values, 0), size_of(out, 0) > 0
        others = 1 + (size + size_of(out, 1) if used else 0)
        memory = allocate(count + others // _EDGE_WORDS + 1, _EDGE_WORDS * WORD)
        if not memory:
            return refuse(report, NO_MEMORY, 0, 0, 0)

        keys, rows_read = words(memory), words(memory + count * WORD)
        negatives = load_byte(words(operands[_WRAPS])[ADDRESS])
        edge = 0
        while edge < count:
            key = _position(ids, edge, size, negatives, s.wraps, s.clips)
            row = _position(gather, edge, rows, negatives, s.wraps, s.clips) if gathers else edge
            if (key < 0 or row < 0) and not s.drops:
                array, extent = (ids, size) if key < 0 else (gather, rows)
                if not call(s.find, array, 0, extent, extent * negatives, report):
                    refuse(report, CHANGED_INDEX, 0, 0, 0)
                break
            keys[edge], rows_read[edge] = key if row >= 0 else -1, row
            edge += 1
        if used and edge == count:
            _group_and_reduce(setup_at, operands_at, memory, count)
        release(memory)
        return 0

    return reduce


@helper
def _position(array: int, edge: int, size: int, negatives: int, wraps: int, clips: int) -> int:
    """Where an index lands, or -1."""
    index = integer_at(array, edge * stride_of(array, 0))
    if below(index, size):
        return index
    negative = index < 0 and not words(array)[UNSIGNED]
    if negative and negatives and index >= -size:
        return index + size
    if wraps and size:
        return index % size if negative else split(index, size)[1]
    if clips and size:
        return 0 if negative else size - 1
    return -1


@helper
def _group_and_reduce(setup_at: int, operands_at: int, memory: int, count: int) -> None:
    """One counting sort will do: the result has a row for each key, so a counter is no burden."""
    s, operands = _read_setup(setup_at), words(operands_at)
    out, values, span = operands[_OUT], operands[_VALUES], count * WORD
    size, width = extent_of(out, 0), size_of(out, 1)
    keys, rows_read, distinct, order = memory, memory + span, memory + 2 * span, memory + 3 * span
    weights, starts = memory + 4 * span, memory + 6 * span
    counters = starts + span + WORD
    columns = counters + size * WORD
    grouping = on_stack(Grouping(keys, count, 1, size, distinct, starts, order, 0, counters, 0))
    run_alone(s.deal, grouping, COUNT)
    groups = run_alone(s.deal, grouping, SUM_COUNTS)
    if not groups:
        return
    run_alone(s.deal, grouping, DEAL)
    sources, edges = keys, words(starts)[groups]  # the keys' memory is free by now
    for place in range(edges):
        words(sources)[place] = words(rows_read)[words(order)[place]]
    if s.convert:
        call(s.convert, operands[_WEIGHTS], weights)

    adjacent = True
    for column in range(width):
        position, offset, axis = column, 0, words(values)[RANK] - 1
        while axis:
            position, coordinate = split(position, extent_of(values, axis))
            offset += coordinate * stride_of(values, axis)
            axis -= 1
        words(columns)[column] = offset
        adjacent &= offset == column * words(values)[ITEMSIZE]
    job = Job(
        keys=distinct,
        starts=starts,
        order=order,
        sources=sources,
        last_place=edges - 1,
        values=words(values)[ADDRESS],
        stride=stride_of(values, 0),
        columns=columns,
        column_stride=1,
        width=width,
        weights=weights,
        out=words(out)[ADDRESS],
        grad=0,
        pivots=0,
    )
    if width == 1:
        block = s.single
    elif not adjacent:
        block = s.scattered
    elif 2 * width < _MIDDLE_LANES:
        block = s.narrow
    else:
        block = s.middle if 2 * width < s.widest_lanes else s.widest
    call(block, on_stack(job), 0, groups, 0, width)
