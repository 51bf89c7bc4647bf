"""Each NumPy number type in device code: how it is stored and converted."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..._arrays.dtypes import HALVES
from ..._numerics.convert import converter, narrow_bfloat16, widen_bfloat16
from ..._numerics.number import FLOAT32, INT64, Number
from ..._numerics.primitives import complex_of, is_complex
from ..._numerics.rules import State
from ..intrinsics import movers, narrow_float16, widen_float16
from ..jit import DeviceFunction
from .tracing import Traced

# The most that one instruction moves.
WORD_BYTES = 16
# How a word's bytes are held between a load and their use.
BYTES = INT64, INT64


class Word(NamedTuple):
    """Adjacent elements that one thread moves at once, from a multiple of `align`."""

    number: Number
    lanes: int
    align: int

    @property
    def size(self) -> int:
        return self.number.itemsize * self.lanes

    @property
    def int64s(self) -> int:
        return max(1, self.size // 8)

    @property
    def element(self) -> Number:
        """What each lane holds. A half or a bool is its bits."""
        is_bits = self.number.name in (*HALVES, "bool")
        return self.number._replace(name=f"uint{self.number.bits}") if is_bits else self.number

    @property
    def movers(self) -> tuple[DeviceFunction, DeviceFunction]:
        return movers(self.size, self.align)

    def fetch(self, address: Traced) -> State:
        """The word's bytes, in as many int64s as they fill."""
        return address.source.call(self.movers[0], address, gives=BYTES[: self.int64s])

    def unpack(self, fetched: State) -> list[Traced]:
        """The elements in a word's bytes."""
        parts = []
        for bit in range(0, 8 * self.size, self.number.bits):
            half, shift = divmod(bit, 64)
            bits = self._in_order((fetched[half] >> shift).cast(self._unsigned))
            parts.append(bits.view(self.element.part.scalar))
        return list(map(complex_of, parts[::2], parts[1::2])) if self.number.kind == "c" else parts

    def store(self, address: Traced, elements: Iterable[Traced]) -> None:
        pair = [address.constant(np.int64(0))] * 2
        for k, part in enumerate(parts_of(elements)):
            half, shift = divmod(k * self.number.bits, 64)
            pair[half] |= self._in_order(part.view(self._unsigned)).cast(np.int64) << shift
        address.source.call(self.movers[1], address, pair)

    @property
    def _unsigned(self) -> type[np.generic]:
        return np.dtype(f"uint{self.number.bits}").type

    def _in_order(self, bits: Traced) -> Traced:
        """From the byte order of memory to the card's, or back."""
        if not self.number.swapped:
            return bits
        turned = bits & 0xFF
        for shift in range(8, self.number.bits, 8):
            turned = (turned << 8) | ((bits >> shift) & 0xFF)
        return turned


def splat(element: bytes) -> tuple[int, ...]:
    """On the host: the bytes of a word that is full of one element."""
    return struct.unpack("2q", element * (WORD_BYTES // len(element)))


def parts_of(elements: Iterable[Traced]) -> list[Traced]:
    return [part for x in elements for part in ((x.real, x.imag) if is_complex(x) else (x,))]


def decoded(element: Traced, stored: Number, target: Number) -> Traced:
    """From an element of a word to a number."""
    if stored.name == "bool":
        element = element != 0
    elif stored.name == "float16":
        element = element.source.call(widen_float16, element, gives=FLOAT32)
    elif stored.name == "bfloat16":
        element = widen_bfloat16(element)
    return converter(stored, target)(element)


def encoded(value: Traced, source: Number, stored: Number) -> Traced:
    """From a number to an element of a word."""
    value = converter(source, stored)(value)
    if stored.name == "bool":
        return value.cast(np.uint8)
    if stored.name == "float16":
        return value.source.call(narrow_float16, value, gives=Number("uint16"))
    return narrow_bfloat16(value) if stored.name == "bfloat16" else value


def recoded(element: Traced, source: Number, target: Number) -> Traced:
    """From an element of one word to an element of another."""
    if source.name == target.name != "bool":
        return element
    return encoded(decoded(element, source, source), source, target)
