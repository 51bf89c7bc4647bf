"""Each NumPy number type in device code: how it is stored, converted and combined."""

import struct
from functools import cache
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.dtypes import HALVES
from ..._lowering.ops import Op
from ..._numerics import convert, primitives
from ..._numerics.number import Number
from ..._numerics.primitives import ScalarFunction
from ..intrinsics import mover, narrow_float16, widen_float16
from ..jit import DeviceFunction, device

# The most that one instruction moves.
WORD_BYTES = 16


class Word(NamedTuple):
    """Adjacent elements that one thread moves at once, from a multiple of `align`."""

    number: Number
    lanes: int
    align: int

    @property
    def size(self) -> int:
        return self.number.itemsize * self.lanes

    @property
    def stored(self) -> Any:
        """The type of an array that holds the word. A half or a bool is its bits."""
        is_bits = self.number.name in (*HALVES, "bool")
        return np.dtype(f"u{self.number.itemsize}").type if is_bits else self.number.scalar

    @property
    def move(self) -> DeviceFunction:
        """`move(array, address)` loads the word, and `move(address, array)` stores it."""
        return mover(self.size, self.number.bits // 8, self.align, self.number.swapped)

    @property
    def copy(self) -> DeviceFunction:
        """`copy(target, source)`, between a local and a shared array."""
        return mover(self.size, self.number.bits // 8, self.size)


def splat(element: bytes) -> tuple[int, ...]:
    """On the host: copies of an element, as the int64s from which `Word.move` can load."""
    return struct.unpack("2q", element * (WORD_BYTES // len(element)))


_PRIMITIVES: dict[ScalarFunction, DeviceFunction] = {
    primitives.select: device(lambda condition, true, false: true if condition else false),
    primitives.seldom: device(lambda condition, true, false: true if condition else false),
    primitives.cast: device(lambda value, kind: kind(value)),
}


@cache
def on_device(function: ScalarFunction) -> DeviceFunction:
    """A scalar function as a device function, which calls the device versions of the others."""
    if function in _PRIMITIVES:
        return _PRIMITIVES[function]

    def ported(value: Any) -> Any:
        return on_device(value) if isinstance(value, FunctionType) else value

    code, names = function.__code__, function.__globals__
    used = {name: ported(names[name]) for name in code.co_names if name in names}
    cells = tuple([CellType(ported(cell.cell_contents)) for cell in function.__closure__ or ()])
    return device(FunctionType(code, names | used, closure=cells))


_unchanged = on_device(convert.unchanged)
# From the bits in memory to a number, and back.
_CODECS = {
    "bool": (device(lambda byte: byte != 0), device(lambda flag: np.uint8(flag))),
    "float16": (widen_float16, narrow_float16),
    "bfloat16": (on_device(convert.widen_bfloat16), on_device(convert.narrow_bfloat16)),
}


@cache
def chained(first: DeviceFunction, second: DeviceFunction) -> DeviceFunction:
    if _unchanged in (first, second):
        return second if first is _unchanged else first
    return device(lambda value: second(first(value)))


def reader(stored: Number, target: Number) -> DeviceFunction:
    """From an element of a word to a number."""
    decode, _ = _CODECS.get(stored.name, (_unchanged, _unchanged))
    return chained(decode, on_device(convert.converter(stored, target)))


def writer(source: Number, stored: Number) -> DeviceFunction:
    """From a number to an element of a word."""
    _, encode = _CODECS.get(stored.name, (_unchanged, _unchanged))
    return chained(on_device(convert.converter(source, stored)), encode)


def recoder(source: Number, target: Number) -> DeviceFunction:
    """From an element of one word to an element of another."""
    if source.name == target.name != "bool":
        return _unchanged
    return chained(reader(source, source), writer(source, target))


@cache
def combiner(op: Op, number: Number) -> DeviceFunction:
    assert op.combine
    combine, kind = on_device(op.combine), number.scalar
    return device(lambda x, v: kind(combine(x, v)))
