"""What the overloads share."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import register_jitable

from ..._lowering.ops import SYNONYMS, AnyOp, named


def constant_choice(argument: Any, name: str, choices: Collection[str]) -> str:
    """The value of a string argument, which must be known when the caller is compiled."""
    value = getattr(argument, "literal_value", getattr(argument, "value", argument))
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise TypingError(f"inside @njit, {name} must be one of the constant strings {listed}")
    return value


def constant_op(argument: Any, table: Mapping[str, AnyOp]) -> AnyOp:
    """The row for a constant string, or for a ufunc."""
    if isinstance(argument, types.Function) and isinstance(argument.typing_key, np.ufunc):
        try:
            return named(argument.typing_key, table)
        except ValueError as error:
            raise TypingError(str(error)) from None
    names = [*table, *[name for name, own in SYNONYMS.items() if own in table]]
    return named(constant_choice(argument, "op", names), table)


def is_absent(argument: Any) -> bool:
    return argument is None or argument in (types.none, types.Omitted(None))


@register_jitable
def fill(result: Any, value: Any) -> None:
    flat = result.ravel()
    for k in range(len(flat)):
        flat[k] = value
