"""The walk over integer indices, or over none: see `program`."""

from collections.abc import Callable

from ..compiler import helper, stage
from ..emit.intrinsics import WORD, call, smaller, split, words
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
    Program,
    forget_streams,
    new_notes,
    new_tile,
    note_stream,
    offset_at,
    read_program,
)


@helper
def begin_task(p: Program, task: int, seat: int, notes: int) -> tuple[int, int, int, int, int]:
    """A task's entry part and shard, and the length and two offsets of its part of the stretch."""
    task, shard = split(task, p.shards)
    task, stretch_part = split(task, p.stretch_parts)
    words(notes)[OUTER_PART], entry_part = split(task, p.entry_parts)
    words(notes)[SEAT] = seat
    forget_streams(notes)
    skipped = stretch_part * p.stretch_chunk
    stretch = p.stretch - skipped if stretch_part == p.stretch_parts - 1 else p.stretch_chunk
    return entry_part, shard, stretch, skipped * p.indexed_step, skipped * p.dense_step


@stage
def outer_visitor() -> Callable[..., int]:
    def visit(
        indexed: int,
        dense: int,
        a: int,
        b: int,
        count: int,
        stretch: int,
        program_at: int,
        notes: int,
    ) -> int:
        """Pass a stage's arguments on to it, at each outer point of the task.

        Returns the stage's result, or -1 if that varies, as when another thread changes the index.
        """
        p = read_program(program_at)
        entry_table = program_at + PROGRAM_BYTES + p.axes * AXIS_BYTES
        table = entry_table + p.entry_loops * p.entry_columns * WORD
        point = first = words(notes)[OUTER_PART] * p.outer_chunk
        stop = smaller(point + p.outer_chunk, p.outer)
        result = 0
        while point < stop:
            x = indexed + offset_at(table, p.outer_loops, INDEX, INDEXED, point)
            v = dense + offset_at(table, p.outer_loops, INDEX, DENSE, point)
            if p.slab_bytes:
                note_stream(notes, x + p.slab_offset, p.slab_bytes)
            before, result = result, call(p.apply, x, v, a, b, count, stretch, program_at, notes)
            if (point > first and result != before) or halted(words(notes)[SEAT], count * stretch):
                return -1
            point += 1
        return result

    return visit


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
                row, column = split(position, across[EXTENT])
                room = smaller(p.tile, stop - position)
                height, width = 1, smaller(room, across[EXTENT] - column)
                if width == across[EXTENT]:
                    height = smaller(
                        split(room, width)[0], down[EXTENT] - split(row, down[EXTENT])[1]
                    )

                n = height * width
                if halted(seat, n * stretch):
                    return 0
                start = offset_at(table, loops, columns, INDEXED, position)
                v = dense + offset_at(table, loops, columns, DENSE, position)
                if p.direct:
                    at = frame[INDEX_AT] + offset_at(table, loops, columns, INDEX, position)
                    if call(
                        p.visit, indexed + start, v, at, axes, width, stretch, program_at, notes
                    ):
                        return 1
                    position += width
                    continue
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
                        return 1
                    if p.streams and 0 < step <= WORD:
                        note_stream(notes, at + n * step, n * step)
                    keep = -1
                    axis += 1

                if p.visit:
                    if height > laid_height or width != laid_width:
                        lay_offsets(places, 0, height, width, down[DENSE], across[DENSE])
                        laid_height, laid_width = height, width
                    if p.streams and 0 < across[DENSE] <= p.streams:
                        note_stream(notes, v + n * across[DENSE], n * across[DENSE])
                    chosen = places
                    if p.keep:
                        n = call(p.keep, offsets, places, kept, n, p.shard_shift, shard, p.shards)
                        chosen = kept
                    call(p.visit, indexed, v, offsets, chosen, n, stretch, program_at, notes)
                position += height * width

    return walk
