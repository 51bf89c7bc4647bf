"""Deal a tile's entries to buckets as records, and read records back into a tile."""

from typing import NamedTuple

from llvmlite import ir

from ..._lowering.ops import GATHER
from ..._numerics.number import BYTE, Number
from .intrinsics import WORD, Intrinsic, emit_prefetch
from .offsets import load_index
from .rows import Row, emit_row
from .scalars import Word, counting, emits_words, when
from .vectors import VECTOR_BYTES

# A bucket's two words: where its next record goes, and where its block of records ends. The word
# there is the address of the next block.
CURSOR, END, BUCKET_WORDS = range(3)
# The bits of a product from which a bucket's number is taken.
MIX_BITS = 22


class Record(NamedTuple):
    """An entry's offset in x, then either its dense row or that row's address."""

    offset: Number
    carries: bool
    # 0 if every entry has the same dense row.
    payload_bytes: int

    @property
    def size(self) -> int:
        return self.offset.itemsize + self.payload_bytes


def record_writer(record: Record) -> Intrinsic:
    """`buckets` is followed by one more cursor: the first block that is free."""
    copy = Row(GATHER, BYTE, BYTE, BYTE, record.payload_bytes, False)

    @emits_words
    def deal(buckets: Word, dense: Word, tile: Word, places: Word, count: Word, *how: Word) -> None:
        shift, mixer, last_bucket, block_bytes = how
        free = buckets + (last_bucket + 1) * (BUCKET_WORDS * WORD)
        with counting(count, plain=True) as k:
            offset, source = tile[k], dense + places[k]
            number = ((offset >> shift) * mixer >> MIX_BITS) & last_bucket
            bucket = buckets + number * (BUCKET_WORDS * WORD)
            at, end = bucket[CURSOR], bucket[END]
            emit_prefetch(k.builder, (at + VECTOR_BYTES).value, far=True)
            narrow = offset.splat(1).cast("trunc", ir.IntType(record.offset.bits))
            narrow.store(at.value)
            if not record.carries:
                (at + record.offset.itemsize)[0] = source
            elif record.payload_bytes:
                emit_row(copy, source, at + record.offset.itemsize, count)
            bucket[CURSOR] = at + record.size
            with when((at + record.size).compare("==", end), False):
                block = free[CURSOR]
                free[CURSOR] = block + block_bytes
                end[0] = bucket[CURSOR] = block
                bucket[END] = block + block_bytes - WORD

    return deal


def record_reader(record: Record) -> Intrinsic:
    """The places that it lists are whole addresses. It gives the number of records."""

    @emits_words
    def read(tile: Word, places: Word, first: Word, end: Word, dense: Word) -> Word:
        count = (end - first) // record.size
        with counting(count, plain=True) as k:
            at = first + k * record.size
            payload = at + record.offset.itemsize
            tile[k] = load_index(record.offset, at)
            places[k] = (
                payload[0] if not record.carries else payload if record.payload_bytes else dense
            )
        return count

    return read
