"""Loops over a mask, which take 64 of its bytes as the bits of one word."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from ..._lowering.ops import Op
from ..._numerics.number import BYTE
from ..compiler import has_feature
from .compress import AVX2_BYTES, compressed
from .intrinsics import STREAM_LEAD, Intrinsic, emit_prefetch
from .offsets import LANES, load_apart
from .rows import Row, emit_row
from .scalars import Variable, Word, counting, emits_words, looping, when
from .vectors import I1, I8, I32, I64, VECTOR_BYTES, Builder, Type, Value, Vector, call_llvm

GROUP = 64  # mask bytes that become the bits of one word
# So few selected elements of a group move one by one, which fetches only their own cache lines.
_FEW = 3
# Without AVX-512, elements move in blocks of so many. From `_MOST` in a group, few have a gap.
_BLOCK, _MOST = 8, 60


def _nonzero(found: Vector) -> Word:
    return Word(found.builder, found.compare("!=", 0).bits())


def _bits(mask: Word, step: Word, count: Word, strided: bool = True) -> Word:
    """One bit for each of the first 64, at most, of `count` bytes."""
    builder, bits = mask.builder, Variable(mask.like(0))
    whole = step.compare("==", 1) & count.compare(">=", GROUP)
    with builder.if_else(whole.truth, likely=True) as (adjacent, apart):
        with adjacent:
            bits.set(_nonzero(Vector.load(builder, mask.value, I8, GROUP)))
        with apart:
            left = Variable(count.at_most(GROUP))
            for lanes in (1, LANES) if strided else (1,):
                with looping(builder, plain=True) as leave_if:
                    odd = left & (LANES - 1) if strided and lanes == 1 else left
                    leave_if(odd.compare("==", 0))
                    left.set(left - lanes)
                    found = load_apart(BYTE, [mask + (left + k) * step for k in range(lanes)])
                    bits.set(bits * (1 << lanes) + _nonzero(found))
    return bits


@contextmanager
def _each_bit(bits: Word) -> Iterator[Word]:
    """The positions of the set bits, from the lowest."""
    left = Variable(bits)
    with looping(bits.builder, plain=True) as leave_if:
        leave_if(left.compare("==", 0))
        yield Word(bits.builder, bits.builder.cttz(left.value, I1(1)))
        left.set(left & (left - 1))


@emits_words
def count_selected(mask: Word, step: Word, count: Word) -> Word:
    total = Variable(mask.like(0))
    with counting(count, GROUP, plain=True) as k:
        total.set(total + _bits(mask + k * step, step, count - k).population())
    return total


@emits_words
def sift(tile: Word, mask: Word, mask_step: Word, count: Word, start: Word, step: Word) -> Word:
    """List the offsets of the selected entries. It gives how many there are."""
    found = Variable(tile.like(0))
    with (
        counting(count, GROUP, plain=True) as k,
        _each_bit(_bits(mask + k * mask_step, mask_step, count - k)) as bit,
    ):
        tile[found] = start + (k + bit) * step
        found.set(found + 1)
    return found


@emits_words
def sift_listed(tile: Word, mask: Word, start: Word, offsets: Word, places: Word, n: Word) -> Word:
    """As `sift`, from lists of the entries' offsets in x and in the mask."""
    found = Variable(tile.like(0))
    with counting(n, plain=True) as k:
        tile[found] = start + offsets[k]
        found.set(found + _nonzero(load_apart(BYTE, [mask + places[k]])))
    return found


def _can_compress(itemsize: int) -> bool:
    """Whether this CPU can compress and expand vectors of such elements."""
    return itemsize in (1, 2, 4, 8) and has_feature("avx512bw" if itemsize > 2 else "avx512vbmi2")


def _load_where(builder: Builder, address: Value, element: Type, where: Vector) -> Vector:
    """Lanes that are off are not touched, and cannot fault."""
    kind = ir.VectorType(element, where.lanes)
    pointer = builder.inttoptr(address, kind.as_pointer())
    name = f"llvm.masked.load.v{where.lanes}{element.intrinsic_name}.p0"
    return Vector(builder, call_llvm(builder, name, kind, pointer, I32(1), where.value, kind(None)))


def _store_where(vector: Vector, address: Value, where: Vector) -> None:
    builder = vector.builder
    pointer = builder.inttoptr(address, vector.value.type.as_pointer())
    name = f"llvm.masked.store.v{where.lanes}{vector.element.intrinsic_name}.p0"
    call_llvm(builder, name, ir.VoidType(), vector.value, pointer, I32(1), where.value)


def _move_group(op: Op, itemsize: int, fills: bool, indexed: Word, dense: Word, bits: Word) -> None:
    """Compress, expand or fill with AVX-512."""
    builder, element, lanes = bits.builder, ir.IntType(itemsize * 8), VECTOR_BYTES // itemsize
    for first in range(0, GROUP, lanes):
        x, v = (indexed + first * itemsize).value, dense.value
        chosen = Vector.from_bits(builder, builder.lshr(bits.value, I64(first)), lanes)
        if fills:
            _store_where(Vector.load(builder, v, element, 1).pick([0] * lanes), x, chosen)
            continue
        count = Word(builder, chosen.bits()).population()
        low = call_llvm(builder, "llvm.x86.bmi.bzhi.64", I64, I64(-1), count.value)
        packed = Vector.from_bits(builder, low, lanes)
        if op.writes_dense:
            found = _load_where(builder, x, element, chosen)
            _store_where(found.llvm("llvm.x86.avx512.mask.compress.{}", found, chosen), v, packed)
        else:
            found = _load_where(builder, v, element, packed)
            _store_where(found.llvm("llvm.x86.avx512.mask.expand.{}", found, chosen), x, chosen)
        dense += count * itemsize


def _permute_group(itemsize: int, indexed: Word, dense: Word, bits: Word) -> None:
    """Compress with AVX2. It reads the whole group, and may write a block of elements too many."""
    element, lanes = ir.IntType(itemsize * 8), min(_BLOCK, AVX2_BYTES // itemsize)
    for first in range(0, GROUP, lanes):
        own = (bits >> first) & (1 << lanes) - 1
        found = Vector.load(bits.builder, (indexed + first * itemsize).value, element, lanes)
        compressed(found, own).store(dense.value)
        dense += own.population() * itemsize


def _move_bits(element: Row, indexed: Word, dense: Variable, bits: Word, dense_step: int) -> None:
    with _each_bit(bits) as bit:
        emit_row(element, indexed + bit * element.width, dense, bits)
        dense.set(dense + dense_step)


def _move_blocks(element: Row, indexed: Word, dense: Variable, bits: Word) -> None:
    """For a group that is nearly all selected: most of its blocks move whole."""
    block, full = element._replace(width=element.width * _BLOCK), (1 << _BLOCK) - 1
    with counting(bits.like(GROUP), _BLOCK, plain=True) as first:
        x, own = indexed + first * element.width, (bits >> first) & full
        with bits.builder.if_else(own.compare("==", full).truth, likely=True) as (whole, mixed):
            with whole:
                emit_row(block, x, dense, bits)
                dense.set(dense + block.width)
            with mixed:
                _move_bits(element, x, dense, own, element.width)


def sweep_loop(op: Op, itemsize: int, fills: bool) -> Intrinsic:
    """Move the selected ones of adjacent elements. It gives how many, or -1 if over `room`."""
    element, dense_step = Row(op, BYTE, BYTE, BYTE, itemsize, False), 0 if fills else itemsize

    @emits_words
    def sweep(indexed: Word, dense: Word, mask: Word, room: Word, count: Word) -> Word:
        taken, k = Variable(count.like(0)), Variable(count.like(0))
        with looping(count.builder) as leave_if:
            leave_if(k.compare(">=", count))
            bits, x = _bits(mask + k, count.like(1), count - k, False), indexed + k * itemsize
            left, selected = Variable(bits), bits.population()
            v = Variable(dense + taken * dense_step)
            taken.set(taken + selected)
            leave_if(taken.compare(">", room), False)
            with when(selected.compare(">", _FEW)):
                for line in range(0, GROUP * itemsize, VECTOR_BYTES):
                    emit_prefetch(count.builder, (x + STREAM_LEAD + line).value)
                if _can_compress(itemsize):
                    _move_group(op, itemsize, fills, x, v, bits)
                    left.set(0)
                elif op.writes_dense and itemsize in (1, 2, 4, 8, 16) and has_feature("avx2"):
                    with when(
                        (count - k).compare(">=", GROUP) & (room - taken).compare(">", _BLOCK)
                    ):
                        _permute_group(itemsize, x, v, bits)
                        left.set(0)
                elif not fills:
                    with when(selected.compare(">=", _MOST)):
                        _move_blocks(element, x, v, bits)
                        left.set(0)
            _move_bits(element, x, v, left, dense_step)
            k.set(k + GROUP)
        return taken.compare(">", room).where(-1, taken)

    return sweep
