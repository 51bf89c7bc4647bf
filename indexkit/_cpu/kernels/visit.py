"""The stage that passes a tile on to another stage, once for each point of the outer loops."""

from collections.abc import Callable

from ..compiler import stage
from ..emit.intrinsics import WORD, call, prefetch_line, smaller, split, words
from ..emit.vectors import VECTOR_BYTES
from ..threads import halted
from .program import (
    AXIS_BYTES,
    DENSE,
    INDEX,
    INDEXED,
    OUTER_PART,
    PROGRAM_BYTES,
    SEAT,
    offset_at,
    read_program,
)

# Entries between one burst of prefetches and the next, which then takes a few lines.
_BLOCK = 64


@stage
def visitor() -> Callable[..., int]:
    def visit(
        indexed: int, dense: int, a: int, b: int, n: int, stretch: int, program_at: int, at: int
    ) -> int:
        """Call `apply` at each outer point of the task, and prefetch the next one's slab meanwhile.

        Returns its result, or -1 if that varies, as when another thread changes the index.
        """
        p, notes = read_program(program_at), words(at)
        entry_table = program_at + PROGRAM_BYTES + p.axes * AXIS_BYTES
        table = entry_table + p.entry_loops * p.entry_columns * WORD
        point = first = notes[OUTER_PART] * p.outer_chunk
        stop = smaller(point + p.outer_chunk, p.outer)
        block = _BLOCK if p.slab_bytes else n
        share = split(p.slab_bytes * block, n + 1)[0]
        result = 0
        while point < stop:
            x = indexed + offset_at(table, p.outer_loops, INDEX, INDEXED, point)
            v = dense + offset_at(table, p.outer_loops, INDEX, DENSE, point)
            line = fetched = x + p.slab_offset
            own_a, own_b, left, before, result = a, b, n, result, 0
            while left:
                fetched = smaller(fetched + share, x + p.slab_offset + p.slab_bytes)
                while line < fetched:
                    prefetch_line(line)
                    line += VECTOR_BYTES
                k = smaller(left, block)
                result |= call(p.apply, x, v, own_a, own_b, k, stretch, program_at, at)
                own_a += k * p.index_step
                if p.direct:
                    v += k * p.place_step
                else:
                    own_b += k * WORD
                left -= k
            if (point > first and result != before) or halted(notes[SEAT], n * stretch):
                return -1
            point += 1
        return result

    return visit
