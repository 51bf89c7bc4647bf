"""A read whose elements are adjacent along the stretch in x, but across entries in the result."""

from llvmlite import ir

from .intrinsics import Intrinsic, emit_prefetch
from .scalars import Word, counting, emits_words
from .vectors import Vector

# A block has this many steps of the stretch, and at most this many entries.
SIDE = 8
# Entries ahead whose rows are prefetched.
_DISTANCE = 2 * SIDE


def _transposed(rows: list[Vector]) -> list[Vector]:
    """Each round interleaves the first half of the rows with the second."""
    half = SIDE // 2
    for _ in range(half.bit_length()):
        rows = [
            a.pick([first + lane + side for lane in range(half) for side in (0, SIDE)], b)
            for a, b in zip(rows[:half], rows[half:], strict=True)
            for first in (0, half)
        ]
    return rows


def _interleaved(rows: list[Vector]) -> Vector:
    order = [row * SIDE + lane for lane in range(SIDE) for row in range(len(rows))]
    return Vector.join(rows + rows[:1] * (SIDE - len(rows))).pick(order)


def transposing_loop(itemsize: int, entries: int) -> Intrinsic:
    """It moves blocks of so many entries. Fewer than `SIDE` must fill a row of the result."""
    element = ir.IntType(8 * itemsize)

    @emits_words
    def gather(indexed: Word, dense: Word, offsets: Word, count: Word, *shape: Word) -> None:
        stretch, dense_step = shape
        builder, in_blocks, steps = count.builder, count // entries * entries, stretch & -SIDE
        with counting(in_blocks, entries, plain=True) as k:
            starts = [indexed + offsets[k + row] for row in range(entries)]
            with counting(steps, SIDE, plain=True) as j:
                x, v = j * itemsize, dense + k * itemsize + j * dense_step
                rows = [Vector.load(builder, (at + x).value, element, SIDE) for at in starts]
                if entries < SIDE:
                    _interleaved(rows).store(v.value)
                else:
                    for row, vector in enumerate(_transposed(rows)):
                        later = indexed + offsets[k + row + _DISTANCE] + x
                        emit_prefetch(builder, later.value)
                        vector.store((v + dense_step * row).value)
        with counting(count, plain=True) as k:
            done = k.compare("<", in_blocks).where(steps, 0)
            x, v = indexed + offsets[k] + done * itemsize, dense + k * itemsize + done * dense_step
            with counting(stretch - done, plain=True) as j:
                found = Vector.load(builder, (x + j * itemsize).value, element, 1)
                found.store((v + j * dense_step).value)

    return gather
