"""An ordered write in two steps: deal the entries to buckets by destination, then apply those.

Each part of the entries has its own buckets. A bucket is a chain of blocks, so nothing is counted
first and the index is read once. Reading the parts in turn keeps each element's updates in order.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..compiler import stage
from ..emit.intrinsics import WORD, below, call, prefetch_bytes, reader, smaller, words
from ..emit.records import BUCKET_WORDS, CURSOR, Record, record_reader, record_writer
from ..threads import claim
from .program import (
    MAX_TILE,
    OUTER_PART,
    SEAT,
    STREAMS,
    new_notes,
    new_tile,
    note_stream,
    read_program,
)

# Records in the largest block.
MAX_BLOCK = 256


class Buckets(NamedTuple):
    """A part's memory is its buckets, the cursor of its free blocks, and then those blocks."""

    # These choose an offset's bucket.
    shift: int
    mixer: int
    total: int
    block_bytes: int
    part_bytes: int
    first_block: int
    # The address of the stage that reads records.
    read: int
    # If each bucket is one range of x that is worth fetching whole: the bytes of it to prefetch for
    # each record of the bucket before, and the lowest offset of all, rounded down to a range.
    prefetch_rate: int
    lowest: int


class Piece(NamedTuple):
    """The frame of the second step."""

    indexed: int
    dense: int
    parts_at: int
    parts: int


_read_buckets, _read_piece = reader(Buckets), reader(Piece)


@stage
def record_dealer(record: Record) -> Callable[..., int]:
    """A stage whose x is the memory of its part."""
    write = record_writer(record)

    def deal(
        part: int, v: int, tile: int, places: int, n: int, stretch: int, program_at: int, notes: int
    ) -> int:
        b = _read_buckets(read_program(program_at).buckets)
        return write(part, v, tile, places, n, b.shift, b.mixer, b.total - 1, b.block_bytes)

    return deal


@stage
def record_lister(record: Record) -> Callable[..., int]:
    read = record_reader(record)

    def list_records(tile: int, places: int, first: int, end: int, dense: int) -> int:
        return read(tile, places, first, end, dense)

    return list_records


@stage
def bucket_walker() -> Callable[..., int]:
    def walk(seat: int, program_at: int, piece_at: int) -> int:
        p, piece = read_program(program_at), _read_piece(piece_at)
        b = _read_buckets(p.buckets)
        offsets, places, notes = new_tile(), new_tile(), new_notes()
        words(notes)[SEAT], words(notes)[OUTER_PART], words(notes)[STREAMS] = seat, 0, 0
        task = claim(seat, 1)
        while task < b.total:
            bucket = (task + (b.lowest >> b.shift)) & (b.total - 1)
            task = claim(seat, 1) if b.prefetch_rate else -1
            ahead, unfetched = piece.indexed + b.lowest + (task << b.shift), 1 << b.shift
            part = n = block = 0
            while part < piece.parts:
                part_at = piece.parts_at + part * b.part_bytes
                block = block or part_at + b.first_block + bucket * b.block_bytes
                end, cursor = (
                    block + b.block_bytes - WORD,
                    words(part_at)[bucket * BUCKET_WORDS + CURSOR],
                )
                if below(cursor - block, b.block_bytes):
                    end, following, part = cursor, 0, part + 1
                else:
                    following = words(end)[0]
                    prefetch_bytes(following, smaller(b.block_bytes, 512))
                n += call(b.read, offsets + n * WORD, places + n * WORD, block, end, piece.dense)
                block = following
                if n > MAX_TILE // 2 or part == piece.parts:
                    share = smaller(n * b.prefetch_rate, unfetched)
                    if share:
                        note_stream(notes, ahead, share)
                    if call(
                        p.visit, piece.indexed, 0, offsets, places, n, p.stretch, program_at, notes
                    ):
                        return 0
                    ahead, unfetched, n = ahead + share, unfetched - share, 0
            if task < 0:
                task = claim(seat, 1)
        return 0

    return walk
