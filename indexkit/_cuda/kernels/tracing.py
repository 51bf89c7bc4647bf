"""Run scalar functions on stand-ins that write a device function, one typed line for each step.

So they may be any Python over tuples, and Numba sees only straight code in which nothing widens.
"""

import math
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any, TypeAlias

import numpy as np

from ..._numerics.number import BOOL, Number
from ..._numerics.primitives import Scalar, ScalarFunction
from ..jit import DeviceFunction, device

# The type of a number, or those of the items of a tuple or an array.
Kind: TypeAlias = Number | Sequence["Kind"]

# As NumPy adds and multiplies booleans.
_LOGIC = {"+": "|", "*": "&"}


class Source:
    """One function, as it is being written."""

    def __init__(self, name: str, parameters: str) -> None:
        self._name, self._lines = name, [f"def {name}({parameters}):"]
        self._globals: dict[str, Any] = {"math": math}

    def name_of(self, thing: object) -> str:
        name = f"g{len(self._globals)}"
        self._globals[name] = thing
        return name

    def run(self, statement: str) -> None:
        self._lines.append(f"    {statement}")

    def bind(self, expression: str) -> str:
        self.run(f"{(name := f'v{len(self._lines)}')} = {expression}")
        return name

    def stand_in(self, name: str, kind: Kind) -> Any:
        if isinstance(kind, Number):
            return Traced(self, name, Number(kind.working.name))
        return tuple([self.stand_in(f"{name}[{k}]", item) for k, item in enumerate(kind)])

    def value(self, expression: str, kind: Kind) -> Any:
        return self.stand_in(self.bind(expression), kind)

    def call(self, function: Callable[..., Any], *arguments: object, gives: Kind = ()) -> Any:
        return self.value(f"{self.name_of(function)}{_spelled(arguments)}", gives)

    def typed(self, expression: str, number: Number) -> "Traced":
        return self.value(f"{self.name_of(number.scalar)}({expression})", number)

    def constant(self, value: np.generic) -> "Traced":
        return Traced(self, self.name_of(value), Number.of(value.dtype))

    def compiled(self, result: object) -> DeviceFunction:
        self.run(f"return {_spelled(result)}")
        exec("\n".join(self._lines), self._globals)
        return device(self._globals[self._name])


def _spelled(thing: object) -> str:
    """A list becomes a tuple."""
    if isinstance(thing, list | tuple):
        return "(" + "".join(f"{_spelled(item)}, " for item in thing) + ")"
    return str(thing)


def traced(function: ScalarFunction, *kinds: Kind) -> DeviceFunction:
    """A scalar function as a device function, for arguments of these kinds."""
    names = [f"argument{k}" for k in range(len(kinds))]
    source = Source("scalar", ", ".join(names))
    return source.compiled(function(*map(source.stand_in, names, kinds)))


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
