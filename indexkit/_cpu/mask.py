"""The walk over a mask, and the stages that work on 64 of its bytes at a time."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from .._lowering.problem import GATHER
from .address import lay_offsets
from .intrinsics import (
    STREAM_LEAD,
    WORD,
    call,
    emit_popcount,
    emits,
    fetch_add,
    load_byte,
    lowest_bit,
    nonzero_bits,
    popcount,
    smaller,
    split,
    stream_prefetcher,
    words,
)
from .jit import entry, has_feature, helper, stage
from .numbers import BYTE
from .program import (
    DENSE_AT,
    EXTENT,
    INDEX,
    INDEX_AT,
    INDEXED,
    INDEXED_AT,
    MAX_TILE,
    NEXT_TASK,
    PROGRAM_BYTES,
    TALLY_AT,
    new_notes,
    new_tile,
    offset_at,
    read_program,
)
from .rows import Row, applier
from .vectors import I32, I64, VECTOR_BYTES, Vector, call_llvm
from .walk import begin_task

GROUP = 64  # mask bytes that become the bits of one word
_COLUMNS = INDEX + 1
_UNLIMITED = 2**62
# So few selected elements of a group move one by one, which fetches only their own cache lines.
_FEW = 3


@helper
def mask_bits(mask: int, step: int, count: int) -> int:
    """One bit for each of the first 64, at most, of `count` bytes."""
    if step == 1 and count >= GROUP:
        return nonzero_bits(mask)
    bits, k = 0, smaller(count, GROUP)
    while k:
        k -= 1
        bits = 2 * bits + (load_byte(mask + k * step) != 0)
    return bits


@entry
def mask_counter() -> Callable[..., int]:
    def count(program_at: int, frame_at: int) -> int:
        """Write each chunk's count to the word after its place in the tally."""
        p, frame = read_program(program_at), words(frame_at)
        table = program_at + PROGRAM_BYTES
        across = words(table + (p.entry_loops - 1) * _COLUMNS * WORD)
        extent, step = across[EXTENT], across[INDEX]
        while True:
            chunk = fetch_add(frame_at + NEXT_TASK * WORD, 1)
            if chunk >= p.entry_parts:
                return 0
            position = chunk * p.entry_chunk
            stop = smaller(position + p.entry_chunk, p.entries)
            total = 0
            while position < stop:
                left = smaller(stop - position, extent - split(position, extent)[1])
                mask = frame[INDEX_AT] + offset_at(table, p.entry_loops, _COLUMNS, INDEX, position)
                position += left
                while left > 0:
                    total += popcount(mask_bits(mask, step, left))
                    mask += GROUP * step
                    left -= GROUP
            words(frame[TALLY_AT])[chunk + 1] = total

    return count


@helper
def sift(tile: int, mask: int, mask_step: int, count: int, offset: int, step: int) -> int:
    """List the offsets of the selected entries. Returns how many there are."""
    offsets, found = words(tile), 0
    while count > 0:
        bits = mask_bits(mask, mask_step, count)
        while bits:
            offsets[found] = offset + lowest_bit(bits) * step
            found += 1
            bits &= bits - 1
        mask += GROUP * mask_step
        offset += GROUP * step
        count -= GROUP
    return found


@entry
def mask_walker() -> Callable[..., int]:
    def walk(program_at: int, frame_at: int) -> int:
        p, frame = read_program(program_at), words(frame_at)
        table, loops = program_at + PROGRAM_BYTES, p.entry_loops
        across = words(table + (loops - 1) * _COLUMNS * WORD)
        offsets, places, notes = new_tile(), new_tile(), new_notes()
        laid = task = last_task = 0
        while True:
            if task == last_task:
                task = fetch_add(frame_at + NEXT_TASK * WORD, p.batch)
                if task >= p.tasks:
                    return 0
                last_task = smaller(task + p.batch, p.tasks)
            chunk, _, run, x, dense = begin_task(p, task, notes)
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
                    position += n
                    room = limit - taken
                    taken += call(p.visit, x + start, v, mask, room, n, run, program_at, notes)
                    continue
                n = smaller(n, (MAX_TILE - found) & -GROUP)
                position += n
                end = offsets + found * WORD
                found += sift(end, mask, across[INDEX], n, start, across[INDEXED])
                if found >= MAX_TILE // 2 or position == stop:
                    found = smaller(found, limit - taken)
                    if found > laid:
                        laid = found
                        lay_offsets(places, 0, 1, laid, 0, p.selected_stride)
                    call(p.visit, x, v, offsets, places, found, run, program_at, notes)
                    taken += found
                    found = 0

    return walk


def _can_compress(itemsize: int) -> bool:
    """Whether this CPU can compress and expand vectors of such elements."""
    return itemsize in (1, 2, 4, 8) and has_feature("avx512bw" if itemsize > 2 else "avx512vbmi2")


def _load_where(builder: Any, address: Any, element: Any, where: Vector) -> Vector:
    """Lanes that are off are not touched, and cannot fault."""
    kind = ir.VectorType(element, where.lanes)
    pointer = builder.inttoptr(address, kind.as_pointer())
    name = f"llvm.masked.load.v{where.lanes}{element.intrinsic_name}.p0"
    return Vector(builder, call_llvm(builder, name, kind, pointer, I32(1), where.value, kind(None)))


def _store_where(vector: Vector, address: Any, where: Vector) -> None:
    builder = vector.builder
    pointer = builder.inttoptr(address, vector.value.type.as_pointer())
    name = f"llvm.masked.store.v{where.lanes}{vector.element.intrinsic_name}.p0"
    call_llvm(builder, name, ir.VoidType(), vector.value, pointer, I32(1), where.value)


def _group_mover(op: str, itemsize: int, fills: bool) -> Any:
    element, lanes = ir.IntType(itemsize * 8), VECTOR_BYTES // itemsize

    @emits(types.void)
    def move_group(builder: Any, indexed: Any, dense: Any, bits: Any) -> None:
        for first in range(0, GROUP, lanes):
            x = builder.add(indexed, I64(first * itemsize))
            chosen = Vector.from_bits(builder, builder.lshr(bits, I64(first)), lanes)
            if fills:
                _store_where(Vector.load(builder, dense, element, 1).pick([0] * lanes), x, chosen)
                continue
            count = emit_popcount(builder, chosen.bits())
            low = call_llvm(builder, "llvm.x86.bmi.bzhi.64", I64, I64(-1), count)
            packed = Vector.from_bits(builder, low, lanes)
            if op == GATHER:
                found = _load_where(builder, x, element, chosen)
                found = found.llvm("llvm.x86.avx512.mask.compress.{}", found, chosen)
                _store_where(found, dense, packed)
            else:
                found = _load_where(builder, dense, element, packed)
                _store_where(found.llvm("llvm.x86.avx512.mask.expand.{}", found, chosen), x, chosen)
            dense = builder.add(dense, builder.mul(count, I64(itemsize)))

    return move_group


@stage
def sweeper(op: str, itemsize: int, fills: bool) -> Callable[..., int]:
    """Compress, expand or fill adjacent elements, with no list of offsets."""
    compresses = _can_compress(itemsize)
    move_group = _group_mover(op, itemsize, fills)
    prefetch_group = stream_prefetcher(GROUP * itemsize)
    move_one = applier(Row(op, BYTE, BYTE, BYTE, itemsize, False))
    dense_step = 0 if fills else itemsize

    def sweep(
        indexed: int,
        dense: int,
        mask: int,
        room: int,
        count: int,
        run: int,
        program_at: int,
        notes: int,
    ) -> int:
        taken = k = 0
        while k < count:
            bits = mask_bits(mask + k, 1, count - k)
            if bits:
                if taken + popcount(bits) > room:
                    return room
                x = indexed + k * itemsize
                if popcount(bits) > _FEW:
                    prefetch_group(x + STREAM_LEAD)
                    if compresses:
                        move_group(x, dense + taken * dense_step, bits)
                        taken += popcount(bits)
                        bits = 0
                while bits:
                    move_one(x + lowest_bit(bits) * itemsize, dense + taken * dense_step, 0)
                    taken += 1
                    bits &= bits - 1
            k += GROUP
        return taken

    return sweep
