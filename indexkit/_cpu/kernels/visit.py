"""Stages that pass a tile on to another stage, more than once. All take the same arguments."""

from collections.abc import Callable

from ..compiler import helper, stage
from ..emit.intrinsics import WORD, call, prefetch_bytes, smaller, split, words
from ..emit.offsets import shift_offsets
from ..emit.vectors import VECTOR_BYTES
from ..threads import halted
from .program import (
    AXIS_BYTES,
    DENSE,
    INDEX,
    INDEXED,
    LIST_WORDS,
    OUTER_PART,
    PROGRAM_BYTES,
    SEAT,
    STREAM_LIST,
    STREAMS,
    new_tile,
    note_stream,
    offset_at,
    read_program,
)

# Entries between one burst of stream prefetches and the next: a few lines of each stream.
_BLOCK_BITS = 6
_BLOCK = 1 << _BLOCK_BITS


@helper
def _prefetch_share(notes_at: int, entries_left: int) -> None:
    """Prefetch one block's share of each noted stream."""
    blocks_left = (entries_left + _BLOCK - 1) >> _BLOCK_BITS
    notes = words(notes_at)
    at = STREAM_LIST + 2 * notes[STREAMS]
    while at > STREAM_LIST:
        at -= 2
        address, size = notes[at], notes[at + 1]
        share = (split(size, blocks_left)[0] + VECTOR_BYTES - 1) & -VECTOR_BYTES
        notes[at], notes[at + 1] = address + share, size - smaller(size, share)
        prefetch_bytes(address, share)


@stage
def visitor() -> Callable[..., int]:
    def visit(
        indexed: int, dense: int, a: int, b: int, n: int, stretch: int, program_at: int, at: int
    ) -> int:
        """Call `apply` at each outer point of the task, and prefetch for it.

        Returns its result, or -1 if that varies, as when another thread changes the index.
        """
        p, notes = read_program(program_at), words(at)
        entry_table = program_at + PROGRAM_BYTES + p.axes * AXIS_BYTES
        table = entry_table + p.entry_loops * p.entry_columns * WORD
        point = first = notes[OUTER_PART] * p.outer_chunk
        stop = smaller(point + p.outer_chunk, p.outer)
        result = 0
        while point < stop:
            x = indexed + offset_at(table, p.outer_loops, INDEX, INDEXED, point)
            v = dense + offset_at(table, p.outer_loops, INDEX, DENSE, point)
            if p.slab_bytes:
                note_stream(at, x + p.slab_offset, p.slab_bytes)
            k = smaller(p.distance, n) if p.lead_bytes else 0
            own_a, own_b, left, before, result = a, b, n, result, 0
            while k:
                prefetch_bytes(x + words(own_a)[0], p.lead_bytes)
                own_a += WORD
                k -= 1
            own_a = a
            while left:
                k = left
                if notes[STREAMS]:
                    _prefetch_share(at, left)
                    k = smaller(left, _BLOCK)
                result |= call(p.apply, x, v, own_a, own_b, k, stretch, program_at, at)
                own_a += k * p.index_step
                if p.direct:
                    v += k * p.place_step
                else:
                    own_b += k * WORD
                left -= k
            notes[STREAMS] = 0
            if (point > first and result != before) or halted(notes[SEAT], n * stretch):
                return -1
            point += 1
        return result

    return visit


@stage
def spreader() -> Callable[..., int]:
    def spread(
        x: int, v: int, tile: int, places: int, n: int, stretch: int, program_at: int, notes: int
    ) -> int:
        """Repeat a short tile at each point of the spread loops, and pass that `onward`."""
        p = read_program(program_at)
        offsets, dense_offsets, listed = new_tile(), new_tile(), words(p.spread_lists)
        point = 0
        while point < p.spread:
            shift_offsets(offsets + point * n * WORD, listed[point], tile, n)
            shift_offsets(dense_offsets + point * n * WORD, listed[LIST_WORDS + point], places, n)
            point += 1
        return call(p.onward, x, v, offsets, dense_offsets, point * n, stretch, program_at, notes)

    return spread
