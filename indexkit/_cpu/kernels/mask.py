"""The walk over a mask, and the stages that work on 64 of its bytes at a time."""

from collections.abc import Callable

from ..._lowering.ops import Op
from ..compiler import helper, stage
from ..emit.intrinsics import (
    WORD,
    call,
    smaller,
    split,
    words,
)
from ..emit.masks import GROUP, count_selected, sift, sift_listed, sweep_loop
from ..threads import STEP_BYTES, claim, halted
from .offsets import lay_offsets
from .program import (
    DENSE_AT,
    EXTENT,
    INDEX,
    INDEX_AT,
    INDEXED,
    INDEXED_AT,
    LIST_WORDS,
    LISTED_TILE,
    MAX_TILE,
    PROGRAM_BYTES,
    TALLY_AT,
    block_at,
    list_at,
    new_notes,
    new_tile,
    offset_at,
    read_program,
)
from .walk import begin_task

_COLUMNS = INDEX + 1
_MASK_LIST = (INDEX - INDEXED) * LIST_WORDS * WORD
_UNLIMITED = 2**62
# A sweep's elements have up to 16 bytes.
_LONGEST_SWEEP = STEP_BYTES // 16


@helper
def _listed(program_at: int, position: int, stop: int) -> tuple[int, int]:
    """How many entries the lists cover from this position on, and where their offsets in x are."""
    p = read_program(program_at)
    down = words(program_at + PROGRAM_BYTES + (p.entry_loops - 2) * _COLUMNS * WORD)
    room = smaller(LISTED_TILE, stop - position)
    column, height, width = block_at(down[EXTENT], down[_COLUMNS + EXTENT], position, room)
    return height * width, list_at(p.lists, INDEXED, column)


@stage
def mask_counter() -> Callable[..., int]:
    def count(seat: int, program_at: int, frame_at: int) -> int:
        """Write each chunk's count to the word after its place in the tally."""
        p, frame = read_program(program_at), words(frame_at)
        table = program_at + PROGRAM_BYTES
        across = words(table + (p.entry_loops - 1) * _COLUMNS * WORD)
        extent, step, unused = across[EXTENT], across[INDEX], new_tile()
        while True:
            chunk = claim(seat, 1)
            if chunk >= p.entry_parts:
                return 0
            position = chunk * p.entry_chunk
            stop = smaller(position + p.entry_chunk, p.entries)
            total = 0
            while position < stop:
                left = smaller(stop - position, extent - split(position, extent)[1])
                mask = frame[INDEX_AT] + offset_at(table, p.entry_loops, _COLUMNS, INDEX, position)
                if p.lists:
                    left, listed = _listed(program_at, position, stop)
                    total += sift_listed(unused, mask, 0, listed, listed + _MASK_LIST, left)
                else:
                    total += count_selected(mask, step, left)
                position += left
            words(frame[TALLY_AT])[chunk + 1] = total

    return count


@stage
def mask_walker() -> Callable[..., int]:
    def walk(seat: int, program_at: int, frame_at: int) -> int:
        """Returns non-zero if the mask has changed, so that some of its work was left undone."""
        p, frame = read_program(program_at), words(frame_at)
        table, loops = program_at + PROGRAM_BYTES, p.entry_loops
        across = words(table + (loops - 1) * _COLUMNS * WORD)
        offsets, places, notes = new_tile(), new_tile(), new_notes()
        laid = task = last_task = 0
        while True:
            if task == last_task:
                task = claim(seat, p.batch)
                if task >= p.tasks:
                    return 0
                last_task = smaller(task + p.batch, p.tasks)
            chunk, _, stretch, x, dense = begin_task(p, task, seat, notes)
            x += frame[INDEXED_AT]
            task += 1
            position = chunk * p.entry_chunk
            stop = smaller(position + p.entry_chunk, p.entries)
            # The limit holds even if another thread has changed the mask since it was counted.
            taken, limit = 0, _UNLIMITED
            if frame[TALLY_AT]:
                tally = words(frame[TALLY_AT])
                taken = tally[split(position, p.tally_chunk)[0]]
                limit = tally[split(stop - 1, p.tally_chunk)[0] + 1]
            found = 0
            while position < stop and taken < limit:
                n = smaller(stop - position, across[EXTENT] - split(position, across[EXTENT])[1])
                mask = frame[INDEX_AT] + offset_at(table, loops, _COLUMNS, INDEX, position)
                start = offset_at(table, loops, _COLUMNS, INDEXED, position)
                v = frame[DENSE_AT] + dense + taken * p.selected_stride
                if p.direct:
                    n, room = smaller(n, _LONGEST_SWEEP), limit - taken
                    moved = call(p.visit, x + start, v, mask, room, n, stretch, program_at, notes)
                    if moved < 0 or halted(seat, n):
                        return 1
                    position += n
                    taken += moved
                    continue
                end = offsets + found * WORD
                if p.lists:
                    n, listed = _listed(program_at, position, stop)
                    found += sift_listed(end, mask, start, listed, listed + _MASK_LIST, n)
                else:
                    n = smaller(n, (MAX_TILE - found) & -GROUP)
                    found += sift(end, mask, across[INDEX], n, start, across[INDEXED])
                position += n
                if found >= MAX_TILE // 2 or position == stop:
                    found = smaller(found, limit - taken)
                    if found > laid:
                        laid = found
                        lay_offsets(places, 0, 1, laid, 0, p.selected_stride)
                    at = offsets
                    while found:
                        n = smaller(p.tile, found)
                        call(p.visit, x, v, at, places, n, stretch, program_at, notes)
                        if halted(seat, n * stretch):
                            return 0
                        at += n * WORD
                        v += n * p.selected_stride
                        taken += n
                        found -= n
            if frame[TALLY_AT] and taken != limit:
                return 1

    return walk


@stage
def sweeper(op: Op, itemsize: int, fills: bool) -> Callable[..., int]:
    """Compress, expand or fill adjacent elements, with no list of offsets.

    Returns how many, or -1 if the mask selects more than there is room for.
    """
    loop = sweep_loop(op, itemsize, fills)

    def sweep(
        x: int, v: int, mask: int, room: int, n: int, stretch: int, program_at: int, notes: int
    ) -> int:
        return loop(x, v, mask, room, n)

    return sweep
