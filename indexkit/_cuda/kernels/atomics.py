"""Updates in any order, by the card's atomic instructions."""

from functools import cache

import numpy as np

from ..._lowering.ops import ADD, Op
from ..._numerics.number import FLOAT32, Number
from ..._numerics.primitives import Scalar
from ..intrinsics import atomic_adder, swapping, vector_adder
from ..jit import DeviceFunction, device
from .numbers import Word
from .tracing import traced

# The types that a card adds, and their names in PTX.
ADDS = {
    "float16": "noftz.f16",
    "float32": "f32",
    "float64": "f64",
    "int32": "u32",
    "uint32": "u32",
    "int64": "u64",
    "uint64": "u64",
}
# The hardware's float32 addition flushes subnormals to zero, which changes nothing when the amount
# is at least this large: no subnormal is then noticed, or produced.
_FLUSH_SAFE = np.float32(2.0**-100)


@cache
def atomic_updater(op: Op, x: Word) -> DeviceFunction:
    """`apply(address, amounts)` updates a word's parts. Only float32 sums have several lanes."""
    part, count = x.number.part, x.lanes * x.number.parts
    apply_part, add_all, is_vector = _part_updater(op, part), vector_adder(count), x.lanes > 1
    size = part.itemsize

    @device
    def apply(address: int, amounts: tuple[Scalar, ...]) -> None:
        if is_vector:
            safe = True
            for k in range(count):
                safe &= abs(amounts[k]) >= _FLUSH_SAFE
            if safe:
                add_all(address, amounts[0], amounts[1], amounts[-2], amounts[-1])
                return
        for k in range(count):
            apply_part(address + k * size, amounts[k])

    return apply


def _part_updater(op: Op, part: Number) -> DeviceFunction:
    if op is not ADD:
        return _swapper(op, part)
    add = atomic_adder(ADDS[part.name], part.name)
    if part != FLOAT32:
        return add
    swap_in = _swapper(op, FLOAT32)

    @device
    def add_keeping_subnormals(address: int, amount: Scalar) -> None:
        if abs(amount) >= _FLUSH_SAFE:
            add(address, amount)
        else:
            swap_in(address, amount)

    return add_keeping_subnormals


@cache
def _swapper(op: Op, number: Number) -> DeviceFunction:
    """For 4 or 8 bytes. Nothing is written if they would not change."""
    assert op.combine
    kind, bits = number.scalar, np.dtype(f"u{number.itemsize}").type
    combine = traced(op.combine, number, number)
    peek, compare_and_swap = swapping(number.bits)

    @device
    def swap_in(address: int, amount: Scalar) -> None:
        expected = peek(address)
        while True:
            new = combine(expected.view(kind), amount).view(bits)
            if new == expected:
                return
            found = compare_and_swap(address, expected, new)
            if found == expected:
                return
            expected = found

    return swap_in
