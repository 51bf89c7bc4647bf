"""The stage that applies an op at a tile of offsets: gather, scatter, copy, fill, accumulate."""

from collections.abc import Callable

from ..compiler import helper, stage
from ..emit.intrinsics import prefetch_bytes, smaller, split, words
from ..emit.rows import Row, applier
from ..emit.vectors import VECTOR_BYTES
from .program import STREAM_LIST, STREAMS, forget_streams, read_program

# After this much of a row, the hardware has noticed the stream.
FIRST_BYTES = 1024
# Entries between one burst of stream prefetches and the next: a few lines of each stream.
_BLOCK_BITS = 6
_BLOCK = 1 << _BLOCK_BITS


@helper
def next_block(notes_at: int, first: int, count: int) -> int:
    """Prefetch one block's share of each noted stream. Returns where that block of entries ends."""
    blocks_left = (count - first + _BLOCK - 1) >> _BLOCK_BITS
    notes = words(notes_at)
    at = STREAM_LIST + 2 * notes[STREAMS]
    while at > STREAM_LIST:
        at -= 2
        address, size = notes[at], notes[at + 1]
        share = (split(size, blocks_left)[0] + VECTOR_BYTES - 1) & -VECTOR_BYTES
        notes[at], notes[at + 1] = address + share, size - smaller(size, share)
        prefetch_bytes(address, share)
    return smaller(count, first + _BLOCK)


@stage
def rows(row: Row, strided: bool, prefetched: str) -> Callable[..., int]:
    """For each entry, one row of `stretch` elements; or, if `strided`, `stretch` rows of `width`.

    `prefetched` is "nothing", "streams", "indexed" (those rows too) or "both" (dense rows too).
    With "stretch", each entry prefetches an equal share of the next part of a strided stretch.
    """
    ahead = {"indexed": 1, "both": 2, "stretch": 2}.get(prefetched, 0)
    apply_row, itemsize = applier(row, ahead), row.indexed.itemsize
    streams, next_stretch = prefetched in ("streams", "indexed", "both"), prefetched == "stretch"

    def apply(
        indexed: int,
        dense: int,
        tile: int,
        dense_tile: int,
        count: int,
        stretch: int,
        program_at: int,
        notes: int,
    ) -> int:
        p = read_program(program_at)
        offsets, places = words(tile), words(dense_tile)
        width = p.width if strided else stretch
        lead, dense_lead = p.indexed_step, p.dense_step
        if next_stretch:
            lead, dense_lead = lead // count, dense_lead // count
        k = 0
        if ahead and not strided:
            while k < p.distance and k < count:
                prefetch_bytes(indexed + offsets[k], smaller(width * itemsize, FIRST_BYTES))
                k += 1
            k = 0
        while k < count:
            stop = count
            if streams:
                stop = next_block(notes, k, count)
            while k < stop:
                x, v = indexed + offsets[k], dense + places[k]
                later = indexed + offsets[k + p.distance]
                later_dense = dense + places[k + p.distance]
                if next_stretch:
                    later = indexed + stretch * (p.indexed_step + k * lead)
                    later_dense = dense + stretch * (p.dense_step + k * dense_lead)
                left = stretch if strided else 1
                while left:
                    apply_row(x, v, width, later, later_dense)
                    x += p.indexed_step
                    later += lead
                    v += p.dense_step
                    later_dense += dense_lead
                    left -= 1
                k += 1
        forget_streams(notes)
        return 0

    return apply


# Cache lines in flight that keep memory busy.
LINES_AHEAD = 48


@helper
def rows_ahead(row_bytes: int) -> int:
    """How many such rows to prefetch ahead. Calls inside `@njit` ask this at run time."""
    return LINES_AHEAD // ((row_bytes + VECTOR_BYTES - 1) // VECTOR_BYTES) or 1
