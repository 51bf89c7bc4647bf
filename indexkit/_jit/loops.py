"""The lowering, at run time: a table with a row for each loop, and then a program for the walk.

The rows are the axes of the broadcast index or of the mask, then the other axes of x. The columns
are those of a program's loop table. A table starts out zeroed.
"""

from .._cpu.compiler import helper
from .._cpu.emit.intrinsics import WORD, words
from .._cpu.kernels.program import DENSE, EXTENT, INDEX, INDEXED, Axis, Program
from .._cpu.plan.schedule import TILE
from .operands import RANK, extent_of, stride_of
from .refusals import INDEX_SHAPES, MASK_SHAPE, VALUE_SHAPE, refuse

# Where each field is in a program's words.
FIELD = Program(*range(len(Program._fields)))
HEADER_WORDS, AXIS_WORDS = len(Program._fields), len(Axis._fields)


@helper
def add_x(table: int, columns: int, rank: int, rows: int, x: int) -> None:
    row = 0
    while row < rows:
        loop, axis = words(table + row * columns * WORD), words(x)[RANK] - rows + row
        loop[EXTENT] = 1
        if row >= rank:
            loop[EXTENT], loop[INDEXED] = extent_of(x, axis), stride_of(x, axis)
        row += 1


@helper
def add_index(table: int, columns: int, rank: int, column: int, array: int, report: int) -> int:
    axis, own_rank = 0, words(array)[RANK]
    while axis < own_rank:
        loop = words(table + (rank - own_rank + axis) * columns * WORD)
        extent = extent_of(array, axis)
        if extent != 1:
            if loop[EXTENT] != 1 and loop[EXTENT] != extent:
                return refuse(report, INDEX_SHAPES, loop[EXTENT], extent, 0)
            loop[EXTENT], loop[column] = extent, stride_of(array, axis)
        axis += 1
    return 0


@helper
def add_mask(table: int, columns: int, x: int, mask: int, report: int) -> int:
    axis = 0
    while axis < words(mask)[RANK]:
        loop, extent = words(table + axis * columns * WORD), extent_of(mask, axis)
        if extent != extent_of(x, axis):
            return refuse(report, MASK_SHAPE, axis, extent_of(x, axis), extent)
        loop[EXTENT], loop[INDEXED], loop[INDEX] = extent, stride_of(x, axis), stride_of(mask, axis)
        axis += 1
    return 0


@helper
def add_dense(
    table: int, columns: int, first: int, rows: int, dense: int, skipped: int, report: int
) -> int:
    """Broadcast the dense array, but for its axis `skipped`, over the rows from `first` on.

    Any axes that it has beyond those rows must have extent 1.
    """
    axis, own_rank = 0, words(dense)[RANK]
    while axis < own_rank:
        row, extent = rows - own_rank + axis, extent_of(dense, axis)
        if extent != 1 and axis != skipped:
            loop = words(table + row * columns * WORD)
            if row < first or extent != loop[EXTENT]:
                return refuse(report, VALUE_SHAPE, axis, extent, 0)
            loop[DENSE] = stride_of(dense, axis)
        axis += 1
    return 0


@helper
def find_row(
    table: int, columns: int, rank: int, rows: int, itemsize: int, dense_itemsize: int
) -> tuple[int, int]:
    """The first of the trailing loops that make one row in both arrays, and that row's length."""
    width = 1
    while rows > rank:
        loop = words(table + (rows - 1) * columns * WORD)
        adjacent = loop[INDEXED] == width * itemsize and loop[DENSE] == width * dense_itemsize
        if loop[EXTENT] != 1 and not adjacent:
            break
        width *= loop[EXTENT]
        rows -= 1
    return rows, width


@helper
def write_entries(program_at: int, table: int, columns: int, rank: int, axes: int) -> int:
    """Make a program of one task over the first `rank` loops. Returns where outer loops go."""
    program = words(program_at)
    start = HEADER_WORDS + axes * AXIS_WORDS
    # The walk wants two entry loops at least, so two of one step come first.
    last = start + columns
    program[start] = program[last] = entries = 1
    row, count = 0, 2
    while row < rank:
        loop = words(table + row * columns * WORD)
        extent, column = loop[EXTENT], INDEXED
        entries *= extent
        while column < columns and program[last + column] == loop[column] * extent:
            column += 1
        if extent != 1:
            if column == columns:
                extent *= program[last + EXTENT]
            else:
                last += columns
                count += 1
            column = INDEXED
            while column < columns:
                program[last + column] = loop[column]
                column += 1
            program[last + EXTENT] = extent
        row += 1
    program[FIELD.entries] = program[FIELD.entry_chunk] = program[FIELD.tally_chunk] = entries
    program[FIELD.tasks] = program[FIELD.batch] = program[FIELD.shards] = 1
    program[FIELD.entry_parts] = program[FIELD.stretch_parts] = 1
    program[FIELD.entry_loops], program[FIELD.entry_columns] = count, columns
    program[FIELD.tile], program[FIELD.axes] = TILE, axes
    return last + columns


@helper
def write_outer(program_at: int, at: int, table: int, columns: int, first: int, end: int) -> None:
    program, points = words(program_at), 1
    program[FIELD.outer_loops] = end - first
    while first < end:
        loop = words(table + first * columns * WORD)
        program[at + EXTENT], program[at + INDEXED] = loop[EXTENT], loop[INDEXED]
        program[at + DENSE] = loop[DENSE]
        points *= loop[EXTENT]
        at += INDEX
        first += 1
    program[FIELD.outer] = program[FIELD.outer_chunk] = points
