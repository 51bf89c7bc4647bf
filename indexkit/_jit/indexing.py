"""The kernel behind `getitem`, `setitem` and `accumulate` in `@njit`. It serves every type.

It lowers the call, and runs the CPU engine's walk on the calling thread. Its operands are x, the
dense array, `wrap_negative_indices`, and the index arrays or the mask.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._arrays.dtypes import NUMBERS
from .._cpu.compiler import helper, stage
from .._cpu.emit.intrinsics import WORD, call, load_byte, reader, words
from .._cpu.emit.rows import Row
from .._cpu.kernels.mask import mask_counter, mask_walker
from .._cpu.kernels.offsets import keeper, resolver
from .._cpu.kernels.program import (
    DENSE_AT,
    EXTENT,
    INDEX,
    INDEX_AT,
    INDEXED_AT,
    TALLY_AT,
)
from .._cpu.kernels.rows import rows, rows_ahead
from .._cpu.kernels.visit import visitor
from .._cpu.kernels.walk import walker
from .._cpu.plan.schedule import TILE
from .._cpu.plan.stages import CACHED_BYTES, ELEMENTS_CACHED_BYTES, LONG_ROW_BYTES
from .._cpu.threads import run_alone
from .._lowering.ops import CONVERT, GATHER, SCATTER, WRITES, Op, named
from .._lowering.values import compute_dtype
from .._numerics.number import BYTE, Number
from .loops import (
    AXIS_WORDS,
    FIELD,
    HEADER_WORDS,
    add_dense,
    add_index,
    add_mask,
    add_x,
    find_row,
    write_entries,
    write_outer,
)
from .operands import (
    ADDRESS,
    ITEMSIZE,
    RANK,
    Kind,
    allocate,
    bad_index_finder,
    extent_of,
    overlapping_bytes,
    packer,
    release,
    size_of,
    stride_of,
)
from .refusals import CHANGED_INDEX, CHANGED_MASK, NO_MEMORY, REPORT_WORDS, VALUE_SHAPE, refuse

_X, _DENSE, _WRAPS, _INDICES = range(4)


class Setup(NamedTuple):
    """What the types say. The address of a resolver follows for each index array."""

    kernel: int
    # The number of index arrays: 0 stands for a mask.
    axes: int
    # The rows of the loop table that belong to the index, and all of them.
    rank: int
    rows: int
    writes: int
    # Whether the value may have more axes than the selection.
    assigns: int
    raises: int
    drops: int
    # A stage's elements in one of x's, and the dense stride along a row.
    units: int
    dense_step: int
    cached_bytes: int
    # Addresses of kernels. With no `cached` stage, the result's shape is all that is wanted.
    walk: int
    counter: int
    visit: int
    cached: int
    uncached: int
    keep: int
    pack: int
    find: int


_read_setup = reader(Setup)
_SETUP_WORDS = len(Setup._fields)


def setup(request: str, mode: str, x: Kind, dense: Kind, wraps: Kind, *indices: Kind) -> list[int]:
    """`request` is "shape", or the name of an op."""
    op = named(request, {"shape": GATHER, GATHER.name: GATHER, **WRITES})
    masked = indices[0][0] == np.dtype(bool)
    rank = max(rank for _, rank in indices)
    kept = x[1] - (rank if masked else len(indices))
    row, runs = _row(op, x[0], dense, kept > 0), request != "shape"
    fields = Setup(
        kernel=_indexer().address,
        axes=0 if masked else len(indices),
        rank=rank,
        rows=rank + kept,
        writes=op.writes_x,
        assigns=op is SCATTER,
        raises=mode == "raise" and not masked,
        drops=mode == "drop",
        units=x[0].itemsize // row.indexed.itemsize,
        dense_step=0 if row.splat else dense[0].itemsize,
        cached_bytes=ELEMENTS_CACHED_BYTES if row.width else CACHED_BYTES,
        walk=(mask_walker() if masked else walker()).address,
        counter=mask_counter().address if masked else 0,
        visit=visitor().address if kept else 0,
        cached=rows(row, False, "nothing").address if runs else 0,
        uncached=rows(row, False, "indexed").address if runs else 0,
        keep=keeper().address if mode == "drop" and not masked else 0,
        pack=packer().address,
        find=bad_index_finder().address,
    )
    resolvers = [
        resolver(Number.of(kind[0]), mode, False).address for kind in indices if not masked
    ]
    return [*fields, *resolvers]


def _row(op: Op, dtype: np.dtype, dense: Kind, has_rows: bool) -> Row:
    own, scalar = dense[0], not dense[1]
    if not op.writes_x or (op.moves and own == dtype and not (scalar and dtype.name in NUMBERS)):
        width = 0 if has_rows else dtype.itemsize
        return Row(op, BYTE, BYTE, BYTE, width, False)
    op = CONVERT if op.moves else op
    promoted = compute_dtype(op, dtype, own)
    compute = promoted if op.combine else dtype
    x_type, v_type, compute_type = map(Number.of, (dtype, own, compute))
    return Row(op, x_type, v_type, compute_type, int(not has_rows), scalar and has_rows)


@stage
def _indexer() -> Callable[..., int]:
    def index(setup_at: int, operands_at: int, report: int) -> int:
        s, operands = _read_setup(setup_at), words(operands_at)
        arrays = s.axes or 1
        columns = INDEX + arrays
        # The frame ends with a mask's tally. The loop table and the program follow it.
        table = (INDEX_AT + arrays + 2) * WORD
        program = table + s.rows * columns * WORD
        copies = program + (HEADER_WORDS + s.axes * AXIS_WORDS + (s.rows + 2) * columns) * WORD
        size, last, k = copies, _INDICES + arrays if s.writes else 0, _DENSE
        while k < last:
            size += overlapping_bytes(operands[_X], operands[k])
            k += 1
        memory = allocate(size, 1)
        if not memory:
            return refuse(report, NO_MEMORY, 0, 0, 0)
        k = _DENSE
        while copies < size:
            room = overlapping_bytes(operands[_X], operands[k])
            if room:
                call(s.pack, operands[k], memory + copies)
            copies += room
            k += 1
        _lower(setup_at, operands_at, memory, memory + table, memory + program, columns, report)
        release(memory)
        return 0

    return index


@helper
def _lower(
    setup_at: int,
    operands_at: int,
    frame_at: int,
    table: int,
    program_at: int,
    columns: int,
    report: int,
) -> int:
    s, operands = _read_setup(setup_at), words(operands_at)
    frame, program = words(frame_at), words(program_at)
    x, dense, masked = operands[_X], operands[_DENSE], not s.axes
    add_x(table, columns, s.rank, s.rows, x)
    if masked and add_mask(table, columns, x, operands[_INDICES], report):
        return 1
    axis = 0
    while axis < columns - INDEX:
        array = operands[_INDICES + axis]
        frame[INDEX_AT + axis] = words(array)[ADDRESS]
        if not masked and add_index(table, columns, s.rank, INDEX + axis, array, report):
            return 1
        axis += 1

    # A mask's rows make one axis of the selection. This is the dense array's axis for it.
    selection_rank = s.rows - s.rank + 1 if masked else s.rows
    along = words(dense)[RANK] - selection_rank
    if s.cached and along > 0 and not s.assigns:
        return refuse(report, VALUE_SHAPE, 0, extent_of(dense, 0), 0)
    varies = masked and along >= 0 and (extent_of(dense, along) != 1 or not s.writes)
    if s.cached:
        first = s.rank if masked else 0
        if add_dense(table, columns, first, s.rows, dense, along if varies else -1, report):
            return 1
    outer_at = write_entries(program_at, table, columns, s.rank, s.axes)

    selected = extent_of(dense, along) if varies else -1
    if masked and (varies or not s.cached):
        frame[TALLY_AT] = frame_at + (INDEX_AT + 1) * WORD
        if s.cached and not s.writes:
            frame[INDEX_AT + 2] = selected  # the result was made to fit
        else:
            run_alone(s.counter, program_at, frame_at)
        if s.cached and frame[INDEX_AT + 2] != selected:
            return refuse(report, VALUE_SHAPE, along, selected, 0)
        program[FIELD.selected_stride] = stride_of(dense, along) if s.cached else 0
    if not s.cached:
        shape, axis = words(report + REPORT_WORDS * WORD), 0
        while axis < selection_rank:
            row = s.rows - selection_rank + axis
            counted = masked and not axis
            shape[axis] = frame[INDEX_AT + 2] if counted else words(table)[row * columns + EXTENT]
            axis += 1
        return 0
    if not program[FIELD.entries] or not selected:
        return 0

    itemsize = words(x)[ITEMSIZE]
    outer_end, width = find_row(table, columns, s.rank, s.rows, itemsize, s.dense_step)
    write_outer(program_at, outer_at, table, columns, s.rank, outer_end)
    program[FIELD.stretch] = program[FIELD.stretch_chunk] = width * s.units
    frame[INDEXED_AT], frame[DENSE_AT] = words(x)[ADDRESS], words(dense)[ADDRESS]
    return _launch(setup_at, operands_at, frame_at, program_at, width * itemsize, report)


@helper
def _launch(
    setup_at: int, operands_at: int, frame_at: int, program_at: int, row_bytes: int, report: int
) -> int:
    """A bad index is reported, and leaves x as it was."""
    s, operands, program = _read_setup(setup_at), words(operands_at), words(program_at)
    x, wraps = operands[_X], load_byte(words(operands[_WRAPS])[ADDRESS])
    x_bytes = size_of(x, 0) * words(x)[ITEMSIZE]
    bad = axis = 0
    while axis < s.axes:
        size, at = extent_of(x, axis), HEADER_WORDS + axis * AXIS_WORDS
        program[at], program[at + 1] = words(setup_at)[_SETUP_WORDS + axis], size
        program[at + 2], program[at + 3] = stride_of(x, axis), size * wraps
        bad |= not size and not s.drops
        axis += 1
    # With no stage yet, a walk only checks. A lone tile is checked before it is applied.
    several_tiles = program[FIELD.entries] > TILE or s.rank > 1
    if not bad and s.raises and (not x_bytes or (s.writes and several_tiles)):
        bad = run_alone(s.walk, program_at, frame_at)
    if not bad and x_bytes:
        apply = s.cached
        if x_bytes > s.cached_bytes and row_bytes <= LONG_ROW_BYTES:
            apply = s.uncached
            program[FIELD.distance] = rows_ahead(row_bytes)
        program[FIELD.apply], program[FIELD.keep] = apply, s.keep
        program[FIELD.visit] = s.visit if program[FIELD.outer_loops] else apply
        bad = run_alone(s.walk, program_at, frame_at)
    if not bad:
        return 0
    axis = 0
    while axis < s.axes:
        size, array = extent_of(x, axis), operands[_INDICES + axis]
        if (s.raises or not size) and call(s.find, array, axis, size, size * wraps, report):
            return 1
        axis += 1
    return refuse(report, CHANGED_INDEX if s.axes else CHANGED_MASK, 0, 0, 0)
