"""The walk over integer indices, or over none: see `program`."""

from collections.abc import Callable

from ..compiler import helper, stage
from ..emit.intrinsics import WORD, call, smaller, split, words
from ..emit.offsets import shift_offsets
from ..threads import claim, halted
from .offsets import lay_offsets
from .program import (
    AXIS_BYTES,
    DENSE,
    DENSE_AT,
    EXTENT,
    INDEX,
    INDEX_AT,
    INDEXED,
    INDEXED_AT,
    OUTER_PART,
    PROGRAM_BYTES,
    SEAT,
    SHARD,
    Program,
    block_at,
    list_at,
    new_notes,
    new_tile,
    offset_at,
    read_program,
)


@helper
def begin_task(p: Program, task: int, seat: int, notes: int) -> tuple[int, int, int, int, int]:
    """A task's entry part and shard, and the length and two offsets of its part of the stretch."""
    task, shard = split(task, p.shards)
    task, stretch_part = split(task, p.stretch_parts)
    words(notes)[OUTER_PART], entry_part = split(task, p.entry_parts)
    words(notes)[SEAT], words(notes)[SHARD] = seat, shard
    skipped = stretch_part * p.stretch_chunk
    stretch = p.stretch - skipped if stretch_part == p.stretch_parts - 1 else p.stretch_chunk
    return entry_part, shard, stretch, skipped * p.indexed_step, skipped * p.dense_step


@stage
def walker() -> Callable[..., int]:
    def walk(seat: int, program_at: int, frame_at: int) -> int:
        """Run tasks until none is left. Returns non-zero if this thread met a bad index."""
        p, frame = read_program(program_at), words(frame_at)
        axes, columns, loops = program_at + PROGRAM_BYTES, p.entry_columns, p.entry_loops
        table = axes + p.axes * AXIS_BYTES
        # A tile is a block of the two innermost entry loops.
        down = words(table + (loops - 2) * columns * WORD)
        across = words(table + (loops - 1) * columns * WORD)
        offsets, places, kept, notes = new_tile(), new_tile(), new_tile(), new_notes()
        laid_height = laid_width = task = last_task = 0
        while True:
            if task == last_task:
                task = claim(seat, p.batch)
                if task >= p.tasks:
                    return 0
                last_task = smaller(task + p.batch, p.tasks)
            entry_part, shard, stretch, indexed, dense = begin_task(p, task, seat, notes)
            indexed += frame[INDEXED_AT] + entry_part * p.private
            dense += frame[DENSE_AT]
            task += 1
            position = entry_part * p.entry_chunk
            stop = smaller(position + p.entry_chunk, p.entries)
            while position < stop:
                room = smaller(p.tile, stop - position)
                column, height, width = block_at(down[EXTENT], across[EXTENT], position, room)
                n = height * width
                if halted(seat, n * stretch):
                    return 0
                start = offset_at(table, loops, columns, INDEXED, position)
                v = dense + offset_at(table, loops, columns, DENSE, position)
                keep, chosen = 0, places
                if p.lists:
                    shift_offsets(offsets, start, list_at(p.lists, INDEXED, column), n)
                    keep, height, width = -1, 1, n
                elif not p.direct and (start or down[INDEXED] or across[INDEXED] or not p.axes):
                    lay_offsets(offsets, start, height, width, down[INDEXED], across[INDEXED])
                    keep = -1
                axis = 0
                while axis < p.axes:
                    own, axis_at = INDEX + axis, axes + axis * AXIS_BYTES
                    at = frame[INDEX_AT + axis] + offset_at(table, loops, columns, own, position)
                    resolve, row_step, step = words(axis_at)[0], down[own], across[own]
                    if p.lists:
                        step = list_at(p.lists, own, column)
                    if p.direct:
                        words(offsets)[axis] = at
                    elif call(resolve, offsets, at, height, width, row_step, step, axis_at, keep):
                        return 1
                    keep = -1
                    axis += 1

                if p.direct:
                    height, x = 1, indexed + start
                    if call(p.visit, x, v, 0, offsets, width, stretch, program_at, notes):
                        return 1
                elif p.visit:
                    if p.lists:
                        chosen = list_at(p.lists, DENSE, column)
                    elif height > laid_height or width != laid_width:
                        lay_offsets(places, 0, height, width, down[DENSE], across[DENSE])
                        laid_height, laid_width = height, width
                    if p.keep:
                        n = call(p.keep, offsets, chosen, kept, n, shard, p.shards)
                        chosen = kept
                    call(p.visit, indexed, v, offsets, chosen, n, stretch, program_at, notes)
                position += height * width

    return walk
