"""Updates in any order, by the card's atomic instructions."""

from functools import cache

import numpy as np
from numba import cuda

from ..._lowering.ops import ADD, Op
from ..._numerics.number import FLOAT32, Number
from ..._numerics.primitives import Scalar
from ..intrinsics import atomic_adder, swapping, vector_adder
from ..jit import Array, DeviceFunction, device
from .numbers import Word, recoded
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
def atomic_updater(op: Op, x: Word, v: Word) -> DeviceFunction:
    """`apply(address, value)` updates a word of x. Only float32 sums have several lanes."""
    lanes, is_complex = x.lanes, x.number.kind == "c"
    recode = traced(lambda value: recoded(value, v.number, x.number), v.element)
    part = x._replace(number=x.number.part, lanes=1)
    count, kind, size = lanes * x.number.parts, part.stored, part.size
    apply_part, add_all, is_vector = _part_updater(op, part), vector_adder(count), lanes > 1

    @device
    def apply(address: int, value: Array) -> None:
        amounts = cuda.local.array(count, kind)
        for lane in range(lanes):
            amount = recode(value[lane])
            if is_complex:
                amounts[2 * lane], amounts[2 * lane + 1] = amount.real, amount.imag
            else:
                amounts[lane] = amount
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


def _part_updater(op: Op, part: Word) -> DeviceFunction:
    if op is not ADD:
        return _swapper(op, part.number)
    add = atomic_adder(ADDS[part.number.name], part.stored)
    if part.number != FLOAT32:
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
