"""The walk over a mask, and the stages that work on 64 of its bytes at a time."""

from collections.abc import Callable

from ..._lowering.ops import Op
from ..compiler import stage
from ..emit.intrinsics import WORD, call, smaller, split, words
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


@stage
def mask_walker() -> Callable[..., int]:
    def walk(seat: int, program_at: int, frame_at: int) -> int:
        """Returns non-zero if the mask has changed, so that some of its work was left undone.

        With no stage, it writes each chunk's count to the word after its place in the tally.
        """
        p, frame = read_program(program_at), words(frame_at)
        table, loops = program_at + PROGRAM_BYTES, p.entry_loops
        down = words(table + (loops - 2) * _COLUMNS * WORD)
        across = words(table + (loops - 1) * _COLUMNS * WORD)
        offsets, places, notes = new_tile(), new_tile(), new_notes()
        tally, follows_tally = words(frame[TALLY_AT]), frame[TALLY_AT] != 0 and p.visit != 0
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
            if follows_tally:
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
                    room = smaller(LISTED_TILE, stop - position)
                    column, height, width = block_at(down[EXTENT], across[EXTENT], position, room)
                    n, listed = height * width, list_at(p.lists, INDEXED, column)
                    found += sift_listed(end, mask, start, listed, listed + _MASK_LIST, n)
                elif p.visit:
                    n = smaller(n, (MAX_TILE - found) & -GROUP)
                    found += sift(end, mask, across[INDEX], n, start, across[INDEXED])
                else:
                    found = count_selected(mask, across[INDEX], n)
                position += n
                if not p.visit:
                    taken, found = taken + found, 0
                elif found >= MAX_TILE // 2 or position == stop:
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
            if not p.visit:
                tally[chunk + 1] = taken
            elif follows_tally and taken != limit:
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
