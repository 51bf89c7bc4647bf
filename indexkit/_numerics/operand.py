"""NumPy's operators over the parts of a number, for an engine that emits code as it runs them."""

from abc import ABC, abstractmethod
from functools import partialmethod
from typing import Generic, Self, TypeVar

from .number import BOOL, Number

Part = TypeVar("Part")
# As NumPy adds and multiplies booleans.
_LOGIC = {"add": "or", "mul": "and"}


class Operand(ABC, Generic[Part]):
    def __init__(self, parts: tuple[Part, ...], number: Number) -> None:
        self.parts, self.number = parts, number

    @abstractmethod
    def arithmetic(self, symbol: str, a: Part, b: Part) -> Part:
        """`symbol` names one of Python's operators, as in `__add__`."""

    @abstractmethod
    def compare(self, relation: str, a: Part, b: Part) -> Part: ...

    @abstractmethod
    def choose(self, condition: Part, true: Part, false: Part) -> Part: ...

    def select(self, true: Self, false: Self) -> Self:
        pairs = zip(true.parts, false.parts, strict=True)
        return type(self)(tuple([self.choose(self.parts[0], *pair) for pair in pairs]), true.number)

    def _binary(self, symbol: str, other: Self) -> Self:
        do, kind = self.arithmetic, self.number.kind
        symbol = _LOGIC.get(symbol, symbol) if kind == "b" else symbol
        if kind != "c" or symbol in ("add", "sub"):
            pairs = zip(self.parts, other.parts, strict=True)
            return type(self)(tuple([do(symbol, a, b) for a, b in pairs]), self.number)
        if symbol != "mul":
            raise NotImplementedError(f"kernels have no complex {symbol}")
        ac, ad, bc, bd = [do(symbol, a, b) for a in self.parts for b in other.parts]
        return type(self)((do("sub", ac, bd), do("add", ad, bc)), self.number)

    def _relation(self, relation: str, other: Self) -> Self:
        pairs = zip(self.parts, other.parts, strict=True)
        found = [type(self)((self.compare(relation, a, b),), BOOL) for a, b in pairs]
        return found[0]._binary("or" if relation == "!=" else "and", found[-1])

    __add__, __sub__ = partialmethod(_binary, "add"), partialmethod(_binary, "sub")
    __mul__, __truediv__ = partialmethod(_binary, "mul"), partialmethod(_binary, "truediv")
    __and__, __or__ = partialmethod(_binary, "and"), partialmethod(_binary, "or")
    __xor__ = partialmethod(_binary, "xor")
    __lt__, __le__ = partialmethod(_relation, "<"), partialmethod(_relation, "<=")
    __eq__, __ne__ = partialmethod(_relation, "=="), partialmethod(_relation, "!=")  # type: ignore[assignment]
