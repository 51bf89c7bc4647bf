"""Scalars and loops for emitted code.

Numba takes a tenth of a second to type and lower even a short loop, and LLVM a fifth of that to
compile it. So the loops that are compiled anew for each type are emitted, and read as Python here.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps

from numba.core import cgutils

from .intrinsics import WORD, Intrinsic, emits
from .vectors import I64, Builder, Value, Vector


class Word:
    """An int64. Combining two emits code, and as an address it is an array of them."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        self._value = value

    @property
    def value(self) -> Value:
        return self._value

    def like(self, other: "Word | int") -> "Word":
        return other if isinstance(other, Word) else Word(self.builder, I64(int(other)))

    def splat(self, lanes: int) -> Vector:
        return Vector.splat(self.builder, self.value, lanes)

    def compare(self, relation: str, other: "Word | int", signed: bool = True) -> "Word":
        """1 or 0."""
        emit = self.builder.icmp_signed if signed else self.builder.icmp_unsigned
        holds = emit(relation, self.value, self.like(other).value)
        return Word(self.builder, self.builder.zext(holds, I64))

    def where(self, true: "Word | int", false: "Word | int") -> "Word":
        choices = self.like(true).value, self.like(false).value
        return Word(self.builder, self.builder.select(self.truth, *choices))

    def at_most(self, other: "Word | int") -> "Word":
        return self.compare("<", other).where(self, other)

    def population(self) -> "Word":
        return Word(self.builder, self.builder.ctpop(self.value))

    @property
    def truth(self) -> Value:
        return cgutils.is_not_null(self.builder, self.value)

    def _binary(self, instruction: str, other: "Word | int") -> "Word":
        emit = getattr(self.builder, instruction)
        return Word(self.builder, emit(self.value, self.like(other).value))

    def __add__(self, other: "Word | int") -> "Word":
        return self._binary("add", other)

    def __sub__(self, other: "Word | int") -> "Word":
        return self._binary("sub", other)

    def __mul__(self, other: "Word | int") -> "Word":
        return self._binary("mul", other)

    def __floordiv__(self, other: "Word | int") -> "Word":
        return self._binary("sdiv", other)

    def __and__(self, other: "Word | int") -> "Word":
        return self._binary("and_", other)

    def __or__(self, other: "Word | int") -> "Word":
        return self._binary("or_", other)

    def __lshift__(self, other: "Word | int") -> "Word":
        return self._binary("shl", other)

    def __rshift__(self, other: "Word | int") -> "Word":
        return self._binary("ashr", other)

    def _pointer(self, k: "Word | int") -> Value:
        return self.builder.inttoptr((self + self.like(k) * WORD).value, I64.as_pointer())

    def __getitem__(self, k: "Word | int") -> "Word":
        return Word(self.builder, self.builder.load(self._pointer(k), align=1))

    def __setitem__(self, k: "Word | int", word: "Word | int") -> None:
        self.builder.store(self.like(word).value, self._pointer(k), align=1)


class Variable(Word):
    """A word that can be set again. Each use reads what it holds then."""

    def __init__(self, first: Word) -> None:
        super().__init__(first.builder, cgutils.alloca_once_value(first.builder, first.value))

    @property
    def value(self) -> Value:
        return self.builder.load(self._value)

    def set(self, word: Word | int) -> None:
        self.builder.store(self.like(word).value, self._value)


def emits_words(emit: Callable[..., Word | None]) -> Intrinsic:
    """Make an intrinsic of a function of words. It gives 0 if that gives nothing."""

    @emits()
    @wraps(emit)
    def codegen(builder: Builder, *values: Value) -> Value:
        result = emit(*[Word(builder, value) for value in values])
        return I64(0) if result is None else result.value

    return codegen


def when(condition: Word, likely: bool | None = None) -> AbstractContextManager[None]:
    return condition.builder.if_then(condition.truth, likely)


@contextmanager
def counting(stop: Word, step: int = 1, plain: bool = False) -> Iterator[Word]:
    """`for k in range(0, stop, step)`. A `plain` loop is not worth unrolling or vectorising."""
    builder, k = stop.builder, Variable(stop.like(0))
    stop = Word(builder, stop.value)
    with looping(builder, plain) as leave_if:
        leave_if(k.compare(">=", stop))
        yield Word(builder, k.value)
        k.set(k + step)


@contextmanager
def looping(builder: Builder, plain: bool = False) -> Iterator[Callable[..., None]]:
    """`while True`. It gives a function that breaks out if a word is not 0."""
    top, end = builder.append_basic_block(), builder.append_basic_block()

    def leave_if(condition: Word, likely: bool | None = None) -> None:
        with when(condition, likely):
            builder.branch(end)

    builder.branch(top)
    builder.position_at_end(top)
    yield leave_if
    again = builder.branch(top)
    if plain:
        # LLVM wants a node that starts with itself, which llvmlite cannot make in one step.
        module = builder.module
        hints = module.add_metadata([f"loop {len(module.metadata)}"])
        hints.operands = hints, module.add_metadata(["llvm.loop.disable_nonforced"])
        again.set_metadata("llvm.loop", hints)
    builder.position_at_end(end)
