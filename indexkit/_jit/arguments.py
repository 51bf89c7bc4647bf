"""What the overloads share."""

from collections.abc import Collection
from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.extending import register_jitable


def constant_choice(argument: Any, name: str, choices: Collection[str]) -> str:
    """The value of a string argument, which must be known when the caller is compiled."""
    value = getattr(argument, "literal_value", getattr(argument, "value", argument))
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise TypingError(f"inside @njit, {name} must be one of the constant strings {listed}")
    return value


def is_absent(argument: Any) -> bool:
    return argument is None or argument in (types.none, types.Omitted(None))


@register_jitable
def fill(result: Any, value: Any) -> None:
    flat = result.ravel()
    for k in range(len(flat)):
        flat[k] = value
