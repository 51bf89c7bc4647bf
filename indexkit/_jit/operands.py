"""An array as kernels see it: the address of a few words that describe it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .._cpu.compiler import helper, stage
from .._cpu.emit.intrinsics import WORD, Intrinsic, emits, pointer_to, split, words
from .._cpu.emit.vectors import I8, I64, Builder, Value, call_llvm
from .._cpu.kernels.program import offset_at
from .refusals import BAD_INDEX, refuse

# An extent and a stride follow for each axis; a 0-d array has one such pair.
ADDRESS, RANK, ITEMSIZE, UNSIGNED, DIMENSIONS = range(5)

_BYTES = ir.PointerType(I8)
_as_bytes = pointer_to("uint8")
_as_int8, _as_int16, _as_int32 = (pointer_to(f"int{bits}") for bits in (8, 16, 32))


@emits()
def allocate(builder: Builder, count: Value, size: Value) -> Value:
    """Zeroed memory for `count` items, or 0. Kernels do not have Numba's allocator."""
    return builder.ptrtoint(call_llvm(builder, "calloc", _BYTES, count, size), I64)


@emits(types.void)
def release(builder: Builder, address: Value) -> None:
    call_llvm(builder, "free", ir.VoidType(), builder.inttoptr(address, _BYTES))


def _dimension(field: int) -> Intrinsic:
    @emits()
    def read(builder: Builder, operand: Any, axis: Value) -> Value:
        position = builder.add(builder.shl(axis, I64(1)), I64(DIMENSIONS + field))
        return builder.load(
            cgutils.gep(builder, builder.inttoptr(operand, I64.as_pointer()), position)
        )

    return read


# Each takes an operand and an axis.
extent_of, stride_of = _dimension(0), _dimension(1)


@helper
def size_of(operand: int, first_axis: int) -> int:
    size, axis = 1, first_axis
    while axis < words(operand)[RANK]:
        size *= extent_of(operand, axis)
        axis += 1
    return size


@helper
def integer_at(operand: int, offset: int) -> int:
    """An element of an index array. A uint64 from 2**63 up comes out negative."""
    fields = words(operand)
    at, size = fields[ADDRESS] + offset, fields[ITEMSIZE]
    if size == 8:
        return words(at)[0]
    value = _as_int32(at)[0] if size == 4 else _as_int16(at)[0] if size == 2 else _as_int8(at)[0]
    return value & ((1 << 8 * size) - 1) if fields[UNSIGNED] else value


@stage
def bad_index_finder() -> Callable[..., int]:
    def find(operand: int, axis: int, size: int, wrap: int, report: int) -> int:
        """Report the first entry outside `-wrap` to `size`, if there is one."""
        fields = words(operand)
        position, count = 0, size_of(operand, 0)
        while position < count:
            offset = offset_at(operand + DIMENSIONS * WORD, fields[RANK], 2, 1, position)
            value = integer_at(operand, offset)
            if value >= size or value < (0 if fields[UNSIGNED] else -wrap):
                return refuse(report, BAD_INDEX + fields[UNSIGNED], value, axis, size)
            position += 1
        return 0

    return find


@helper
def _span(operand: int) -> tuple[int, int, int]:
    """The lowest address, the one past the highest, and the bytes that a packed copy takes."""
    fields = words(operand)
    low, packed, axis = fields[ADDRESS], fields[ITEMSIZE], 0
    high = low + packed
    while axis < fields[RANK]:
        extent, stride = extent_of(operand, axis), stride_of(operand, axis)
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
        if stride or not extent:
            packed *= extent
        axis += 1
    return low, high, packed


@helper
def overlapping_bytes(x: int, operand: int) -> int:
    """The room, in whole words, that a copy of the operand needs if it may share x's memory."""
    low, high, _ = _span(x)
    start, end, packed = _span(operand)
    return (packed + WORD - 1) & -WORD if start < high and low < end else 0


@stage
def packer() -> Callable[..., int]:
    def pack(operand: int, to: int) -> int:
        """Copy an operand, and make it describe the copy. Broadcast axes stay so."""
        fields = words(operand)
        itemsize, packed, done = fields[ITEMSIZE], _span(operand)[2], 0
        while done < packed:
            at, position, axis = fields[ADDRESS], split(done, itemsize)[0], fields[RANK]
            while axis:
                axis -= 1
                if stride_of(operand, axis):
                    position, coordinate = split(position, extent_of(operand, axis))
                    at += coordinate * stride_of(operand, axis)
            end = at + itemsize
            while at < end:
                _as_bytes(to)[done] = _as_bytes(at)[0]
                at += 1
                done += 1
        fields[ADDRESS], step, axis = to, itemsize, fields[RANK]
        while axis:
            axis -= 1
            if stride_of(operand, axis):
                fields[DIMENSIONS + 2 * axis + 1] = step
                step *= extent_of(operand, axis)
        return 0

    return pack


# The dtype and the rank of an operand.
Kind = tuple[np.dtype, int]
