"""Share an ordered write between threads by dealing its entries to buckets of destinations.

Unlike shards, that costs the same on any number of threads.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._arrays.buffer import byte_span
from ..._arrays.numpy import address_of, allocate
from ..._numerics.number import INT64, Number
from ..emit.intrinsics import WORD
from ..emit.offsets import GOLDEN
from ..emit.records import BUCKET_WORDS, CURSOR, END, MIX_BITS, Record
from ..emit.vectors import VECTOR_BYTES as LINE
from ..kernels.partition import MAX_BLOCK, Buckets, record_lister
from .nest import Nest, ceil_div
from .stages import STREAMED_ROW_BYTES
from .tasks import SHARD_SHIFT

# A longer write is taken in pieces, which bounds its scratch memory.
MOST_SCRATCH_BYTES = 256 << 20
# A range of x that stays in a core's L2 cache, beside the next one.
_RANGE_BITS = 18
# The lines that a thread is filling must stay in its L1 cache.
_MOST_BUCKETS = 256
# Entries that each part should deal to a bucket, so that blocks are long and few are half empty.
_SHORTEST_CHAIN, _BLOCKS_PER_CHAIN = 1024, 8
# Fewer threads than this do as well with shards.
_FEWEST_PARTS = 3


class Partition(NamedTuple):
    record: Record
    buckets: Buckets
    # The entries in one part, and the parts in one piece.
    chunk: int
    parts: int


def partition_for(nest: Nest, threads: int) -> Partition | None:
    """`None` if too few entries fit in the memory allowed: the size of the index and the value."""
    problem = nest.problem
    steps = [(axis.size, axis.stride) for axis in problem.axes]
    steps += [(loop.extent, loop.indexed) for loop in nest.entries]
    extents, strides = zip(*steps, strict=True)
    low, high = byte_span(extents, strides, 1)
    record = _record(nest, max(-low, high))
    room = min(MOST_SCRATCH_BYTES, _operand_bytes(nest))
    entries = room * (_BLOCKS_PER_CHAIN - 2) // _BLOCKS_PER_CHAIN // record.size
    entries = ceil_div(nest.length, ceil_div(nest.length, max(1, entries)))

    # Narrow rows share cache lines, so each bucket is a range. Else hashing evens out their loads.
    shift = max(_RANGE_BITS, ((high - low - 1) // _MOST_BUCKETS).bit_length())
    ranges = (high - 1 >> shift) - (low >> shift) + 1
    ranged = record.carries and nest.is_narrow
    count = min(_MOST_BUCKETS, 1 << ((ranges if ranged else 2 * threads) - 1).bit_length())
    parts = min(threads, entries // (count * _SHORTEST_CHAIN))
    if parts < _FEWEST_PARTS:
        return None
    chunk = ceil_div(entries, parts)
    block = min(MAX_BLOCK, chunk // count // _BLOCKS_PER_CHAIN) & -WORD
    block_bytes = block * record.size + WORD
    first_block = (count + 1) * BUCKET_WORDS * WORD
    rate = ceil_div(high - low, entries) * 5 // 4
    buckets = Buckets(
        shift=shift if ranged else SHARD_SHIFT,
        mixer=1 << MIX_BITS if ranged else GOLDEN,
        total=count,
        block_bytes=block_bytes,
        part_bytes=ceil_div(first_block + (count + chunk // block) * block_bytes, LINE) * LINE,
        first_block=first_block,
        read=record_lister(record).address,
        prefetch_rate=rate if ranged and shift <= _RANGE_BITS + 1 and rate <= LINE else 0,
        lowest=low >> shift << shift,
    )
    return Partition(record, buckets, chunk, parts)


def _record(nest: Nest, farthest: int) -> Record:
    offset = Number("int32") if farthest < 2**31 else INT64
    if not any(loop.dense for loop in nest.entries):
        return Record(offset, True, 0)
    # Buckets would otherwise each fetch the same lines of narrow values.
    size = nest.stretch.dense_bytes
    alone = not (nest.outer or nest.stretch.loop or nest.problem.op.writes_dense)
    carries = alone and size <= STREAMED_ROW_BYTES
    return Record(offset, carries, size if carries else WORD)


def _operand_bytes(nest: Nest) -> int:
    loops = [*nest.outer, *nest.entries, nest.stretch.loop]
    values = math.prod([loop.extent for loop in loops if loop and loop.dense])
    return nest.index_bytes + values * nest.stretch.dense_bytes


def run_in_pieces(
    partition: Partition,
    all_parts: int,
    deal: Callable[[int, int, int], bool],
    apply: Callable[[int, int], object],
) -> bool:
    """Call `deal(memory, first part, parts)` and then `apply(memory, parts)` for each piece."""
    buckets = partition.buckets
    memory = allocate((partition.parts, buckets.part_bytes // WORD), np.dtype(np.int64))
    at = address_of(memory)
    starts = at + buckets.first_block + np.arange(partition.parts)[:, None] * buckets.part_bytes
    blocks = starts + np.arange(buckets.total + 1) * buckets.block_bytes
    heads = memory[:, : buckets.first_block // WORD]
    for first in range(0, all_parts, partition.parts):
        parts = min(partition.parts, all_parts - first)
        heads[:, CURSOR::BUCKET_WORDS] = blocks
        heads[:, END::BUCKET_WORDS] = blocks + (buckets.block_bytes - WORD)
        if not deal(at, first, parts):
            return False
        apply(at, parts)
    return True
