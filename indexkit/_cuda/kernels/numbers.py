"""Each NumPy number type in device code: how it is stored and converted."""

import struct
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.dtypes import HALVES
from ..._numerics.convert import converter, narrow_bfloat16, widen_bfloat16
from ..._numerics.number import FLOAT32, Number
from ..intrinsics import mover, narrow_float16, widen_float16
from ..jit import DeviceFunction
from .tracing import Traced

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
    def element(self) -> Number:
        """What each lane holds. A half or a bool is its bits."""
        is_bits = self.number.name in (*HALVES, "bool")
        return self.number._replace(name=f"uint{self.number.bits}") if is_bits else self.number

    @property
    def stored(self) -> Any:
        """The type of an array that holds the word."""
        return self.element.scalar

    @property
    def move(self) -> DeviceFunction:
        """`move(array, address)` loads the word, and `move(address, array)` stores it."""
        return mover(self.size, self.number.bits // 8, self.align, self.number.swapped)


def splat(element: bytes) -> tuple[int, ...]:
    """On the host: copies of an element, as the int64s from which `Word.move` can load."""
    return struct.unpack("2q", element * (WORD_BYTES // len(element)))


def decoded(element: Traced, stored: Number, target: Number) -> Traced:
    """From an element of a word to a number."""
    if stored.name == "bool":
        element = element != 0
    elif stored.name == "float16":
        element = element.through(widen_float16, FLOAT32)
    elif stored.name == "bfloat16":
        element = widen_bfloat16(element)
    return converter(stored, target)(element)


def encoded(value: Traced, source: Number, stored: Number) -> Traced:
    """From a number to an element of a word."""
    value = converter(source, stored)(value)
    if stored.name == "bool":
        return value.cast(np.uint8)
    if stored.name == "float16":
        return value.through(narrow_float16, Number("uint16"))
    return narrow_bfloat16(value) if stored.name == "bfloat16" else value


def recoded(element: Traced, source: Number, target: Number) -> Traced:
    """From an element of one word to an element of another."""
    if source.name == target.name != "bool":
        return element
    return encoded(decoded(element, source, source), source, target)
