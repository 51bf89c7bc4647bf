"""The walk over integer indices, or over none: see `program`."""

from collections.abc import Callable

from .address import lay_offsets
from .intrinsics import WORD, call, fetch_add, split, words
from .jit import entry, helper
from .program import (
    AXIS_BYTES,
    DENSE,
    DENSE_AT,
    EXTENT,
    FAILED,
    INDEX,
    INDEX_AT,
    INDEXED,
    INDEXED_AT,
    NEXT_TASK,
    PROGRAM_BYTES,
    Program,
    new_tile,
    offset_at,
    read_program,
)


@helper
def task_parts(p: Program, task: int) -> tuple[int, int, int, int]:
    """A task's outer part, entry part, run part and owner."""
    task, owner = split(task, p.owners)
    task, run_part = split(task, p.run_parts)
    outer_part, entry_part = split(task, p.entry_parts)
    return outer_part, entry_part, run_part, owner


@helper
def over_outer_loops(
    p: Program,
    program_at: int,
    table: int,
    stage: int,
    outer_part: int,
    run_part: int,
    indexed: int,
    dense: int,
    first: int,
    second: int,
    count: int,
) -> int:
    """Call a stage, with two arguments of its own, at each outer point of a task."""
    skipped = run_part * p.run_chunk
    run = p.run - skipped if run_part == p.run_parts - 1 else p.run_chunk
    indexed += skipped * p.indexed_step
    dense += skipped * p.dense_step
    point = outer_part * p.outer_chunk
    stop = min(point + p.outer_chunk, p.outer)
    result = 0
    while point < stop:
        x = indexed + offset_at(table, p.outer_loops, INDEX, INDEXED, point)
        v = dense + offset_at(table, p.outer_loops, INDEX, DENSE, point)
        result = call(stage, x, v, first, second, count, run, program_at)
        point += 1
    return result


@entry
def walker() -> Callable[..., int]:
    def walk(program_at: int, frame_at: int) -> int:
        """Run tasks until none is left. Returns non-zero if this thread met a bad index."""
        p, frame = read_program(program_at), words(frame_at)
        axes, columns, loops = program_at + PROGRAM_BYTES, INDEX + p.axes, p.entry_loops
        table = axes + p.axes * AXIS_BYTES
        outer_table = table + loops * columns * WORD
        # A tile is a block of the two innermost entry loops.
        down, across = words(outer_table - 2 * columns * WORD), words(outer_table - columns * WORD)
        offsets, places, kept = new_tile(), new_tile(), new_tile()
        laid_height = laid_width = task = last_task = 0
        while True:
            if task == last_task:
                task = fetch_add(frame_at + NEXT_TASK * WORD, p.batch)
                if task >= p.tasks or frame[FAILED]:
                    return 0
                last_task = min(task + p.batch, p.tasks)
            outer_part, entry_part, run_part, owner = task_parts(p, task)
            task += 1
            position = entry_part * p.entry_chunk
            stop = min(position + p.entry_chunk, p.entries)
            while position < stop:
                row, column = split(position, across[EXTENT])
                room = min(p.tile, stop - position)
                height, width = 1, min(room, across[EXTENT] - column)
                if width == across[EXTENT]:
                    height = min(split(room, width)[0], down[EXTENT] - split(row, down[EXTENT])[1])

                start = offset_at(table, loops, columns, INDEXED, position)
                keep = 0
                if start or down[INDEXED] or across[INDEXED] or not p.axes:
                    lay_offsets(offsets, start, height, width, down[INDEXED], across[INDEXED])
                    keep = -1
                axis = 0
                while axis < p.axes:
                    own, axis_at = INDEX + axis, axes + axis * AXIS_BYTES
                    at = frame[INDEX_AT + axis] + offset_at(table, loops, columns, own, position)
                    resolve, row_step, step = words(axis_at)[0], down[own], across[own]
                    if call(resolve, offsets, at, height, width, row_step, step, axis_at, keep):
                        frame[FAILED] = 1
                        return 1
                    keep = -1
                    axis += 1

                if p.apply:
                    if height > laid_height or width != laid_width:
                        lay_offsets(places, 0, height, width, down[DENSE], across[DENSE])
                        laid_height, laid_width = height, width
                    n, chosen = height * width, places
                    if p.keep:
                        n = call(p.keep, offsets, places, kept, n, p.owner_shift, owner, p.owners)
                        chosen = kept
                    x = frame[INDEXED_AT]
                    v = frame[DENSE_AT] + offset_at(table, loops, columns, DENSE, position)
                    over_outer_loops(
                        p,
                        program_at,
                        outer_table,
                        p.apply,
                        outer_part,
                        run_part,
                        x,
                        v,
                        offsets,
                        chosen,
                        n,
                    )
                position += height * width

    return walk
