"""What the overloads share: their registration, constant arguments and errors."""

import inspect
from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload
from numba.np.numpy_support import as_dtype

# Our loops must not inherit these from their caller: bits are promised.
OPTIONS = {"fastmath": False, "error_model": "numpy", "boundscheck": False, "forceinline": True}


def overloads(call: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Register `choose(given)`, which gets each argument's type, or its default, by name.

    It gives the function to compile, which need only list the arguments that it reads: Numba
    takes their order and defaults from `__signature__`, and finds each by its name.
    """
    signature = inspect.signature(call)
    # Numba cannot leave out a keyword-only argument.
    flat = [p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in signature.parameters.values()]

    def register(choose: Callable[..., Any]) -> Any:
        def typer(*arguments: types.Type, **keywords: types.Type) -> Any:
            try:
                bound = signature.bind(*arguments, **keywords)
                bound.apply_defaults()
                given = {name: _known(kind) for name, kind in bound.arguments.items()}
                chosen = choose(SimpleNamespace(**given))
            except (TypeError, ValueError) as error:
                raise TypingError(str(error)) from None
            # Its symbol is made of this and its arguments' types, and must tell what it does.
            chosen.__qualname__ = call.__name__
            chosen.__signature__ = inspect.Signature(flat)
            return chosen

        overload(call, OPTIONS, strict=False, prefer_literal=True)(typer)
        return choose

    return register


def _known(kind: Any) -> Any:
    return None if kind is types.none else kind.value if isinstance(kind, types.Omitted) else kind


def constant(argument: Any) -> Any:
    """The value of an argument that is known when the caller compiles, or else its type."""
    if isinstance(argument, types.Function):
        return argument.typing_key
    return getattr(argument, "literal_value", argument)


def constant_choice(argument: Any, name: str, choices: Collection[str]) -> str:
    if constant(argument) not in choices:
        listed = ", ".join(map(repr, choices))
        raise TypeError(f"inside @njit, {name} must be one of the constant strings {listed}")
    return constant(argument)


def number_dtype(argument: Any, name: str, kinds: str = "biufc") -> np.dtype:
    if isinstance(argument, int):  # a default
        return np.dtype(type(argument))
    if isinstance(argument, types.Number | types.Boolean):
        dtype = as_dtype(types.unliteral(argument))
        if dtype.kind in kinds:
            return dtype
    wanted = "a number" if "c" in kinds else "a real number" if "f" in kinds else "an integer"
    raise TypeError(f"inside @njit, {name} must be {wanted}; got {argument}")


class Refusal(Exception):
    """`raise Refusal(kind, message, *numbers)` gives the user an ordinary error of that kind.

    Formatting the message in compiled code would take seconds to compile.
    """

    def __new__(cls, *args: Any) -> Any:
        # Inside `except`, or under a debugger, Python 3.11 calls this again with what it gave.
        return args[0] if isinstance(args[0], Exception) else cls.error(*args)

    @staticmethod
    def error(kind: type[Exception], message: str, *numbers: Any) -> Exception:
        return kind(message.format(*numbers))
