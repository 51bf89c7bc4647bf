"""Run scalar functions on stand-ins that write a device function, one typed line for each step.

So a fold may be any Python over tuples, and Numba sees only straight code in which nothing widens.
"""

import math
from functools import partialmethod
from typing import Any

import numpy as np
from numba import cuda

from ..._numerics.number import BOOL, INT64, Number
from ..._numerics.primitives import Scalar
from ..jit import DeviceFunction, device
from ..kernels.numbers import Word, reader, writer

# As NumPy adds and multiplies booleans.
_LOGIC = {"+": "|", "*": "&"}


class Source:
    """One function, as it is being written."""

    def __init__(self, name: str, parameters: str) -> None:
        self._name, self._lines = name, [f"def {name}({parameters}):"]
        self._globals: dict[str, Any] = {"cuda": cuda, "math": math}

    def name_of(self, thing: object) -> str:
        name = f"g{len(self._globals)}"
        self._globals[name] = thing
        return name

    def run(self, statement: str) -> None:
        self._lines.append(f"    {statement}")

    def bind(self, expression: str) -> str:
        self.run(f"{(name := f'v{len(self._lines)}')} = {expression}")
        return name

    def value(self, expression: str, number: Number = INT64) -> "Traced":
        return Traced(self, self.bind(expression), Number(number.working.name))

    def typed(self, expression: str, number: Number) -> "Traced":
        return self.value(f"{self.name_of(number.scalar)}({expression})", number)

    def constant(self, value: np.generic) -> "Traced":
        return Traced(self, self.name_of(value), Number.of(value.dtype))

    def load(self, word: Word, address: object) -> list["Traced"]:
        array, read = self._array(word), self.name_of(reader(word.number, word.number))
        self.run(f"{self.name_of(word.move)}({array}, {address})")
        return [self.value(f"{read}({array}[{k}])", word.number) for k in range(word.lanes)]

    def store(self, word: Word, address: object, lanes: list["Traced"]) -> None:
        array = self._array(word)
        for k, lane in enumerate(lanes):
            self.run(f"{array}[{k}] = {self.name_of(writer(lane.number, word.number))}({lane})")
        self.run(f"{self.name_of(word.move)}({address}, {array})")

    def compiled(self, results: list[Any] | None = None) -> DeviceFunction:
        """It gives a tuple of any results."""
        self.run("return" if results is None else f"return ({''.join(f'{r}, ' for r in results)})")
        exec("\n".join(self._lines), self._globals)
        return device(self._globals[self._name])

    def _array(self, word: Word) -> str:
        return self.bind(f"cuda.local.array({word.lanes}, {self.name_of(word.stored)})")


class Traced:
    """A variable. A second operand is of the same type, or a constant."""

    def __init__(self, source: Source, name: str, number: Number) -> None:
        self.source, self._name, self.number = source, name, number
        self.constant = source.constant

    def __str__(self) -> str:
        return self._name

    @property
    def real(self) -> "Traced":
        return self.source.value(f"{self}.real", self.number.part)

    @property
    def imag(self) -> "Traced":
        return self.source.value(f"{self}.imag", self.number.part)

    def with_imaginary(self, other: "Traced") -> "Traced":
        number = Number(f"complex{2 * self.number.bits}")
        return self.source.typed(f"complex({self}, {other})", number)

    def view(self, kind: type[np.generic]) -> "Traced":
        number = Number.of(np.dtype(kind))
        return self.source.value(f"{self}.view({self.source.name_of(kind)})", number)

    def cast(self, kind: type[np.generic]) -> "Traced":
        return self.source.typed(self._name, Number.of(np.dtype(kind)))

    def select(self, true: Scalar, false: Scalar) -> "Traced":
        typed = true if isinstance(true, Traced) else false
        choice = f"{typed._like(true)} if {self} else {typed._like(false)}"
        return self.source.value(choice, typed.number)

    seldom = select

    def sqrt(self) -> "Traced":
        return self.source.value(f"math.sqrt({self})", self.number)

    def __abs__(self) -> "Traced":
        return self.source.value(f"abs({self})", self.number)

    def __invert__(self) -> "Traced":
        return self ^ True

    def __neg__(self) -> "Traced":
        return self * -1

    def _like(self, other: Scalar) -> "Traced":
        return other if isinstance(other, Traced) else self.constant(self.number.scalar(other))

    def _binary(self, symbol: str, other: Scalar) -> "Traced":
        symbol = _LOGIC.get(symbol, symbol) if self.number.kind == "b" else symbol
        return self.source.typed(f"{self} {symbol} {self._like(other)}", self.number)

    def _relation(self, symbol: str, other: Scalar) -> "Traced":
        return self.source.value(f"{self} {symbol} {self._like(other)}", BOOL)

    __add__, __sub__ = partialmethod(_binary, "+"), partialmethod(_binary, "-")
    __mul__, __truediv__ = partialmethod(_binary, "*"), partialmethod(_binary, "/")
    __and__, __or__ = partialmethod(_binary, "&"), partialmethod(_binary, "|")
    __xor__ = partialmethod(_binary, "^")
    __lshift__, __rshift__ = partialmethod(_binary, "<<"), partialmethod(_binary, ">>")
    __lt__, __le__ = partialmethod(_relation, "<"), partialmethod(_relation, "<=")
    __gt__, __ge__ = partialmethod(_relation, ">"), partialmethod(_relation, ">=")
    __eq__, __ne__ = partialmethod(_relation, "=="), partialmethod(_relation, "!=")  # type: ignore[assignment]
