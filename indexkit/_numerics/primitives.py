"""What scalar functions need beyond operators. Each engine's scalars have a method for each."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

# One number, or a vector of them, as an engine holds it while it compiles; or a NumPy array.
Scalar: TypeAlias = Any
ScalarFunction: TypeAlias = Callable[..., Scalar]

_NUMPY = np.ndarray, np.generic


def select(condition: Scalar, true: Scalar, false: Scalar) -> Scalar:
    """`true if condition else false`, with no branch. One of the two may be a constant."""
    if isinstance(condition, _NUMPY):
        return np.where(condition, true, false)
    return condition.select(true, false)


def seldom(condition: Scalar, true: Scalar, false: Scalar) -> Scalar:
    """As `select`, for a rare condition that the result should not have to wait for."""
    if isinstance(condition, _NUMPY):
        return np.where(condition, true, false)
    return condition.seldom(true, false)


def cast(value: Scalar, kind: type[np.generic]) -> Scalar:
    """As C casts. A float that does not fit an integer type gives any value."""
    return value.astype(kind, copy=False) if isinstance(value, _NUMPY) else value.cast(kind)


def sqrt(value: Scalar) -> Scalar:
    """Correctly rounded."""
    return np.sqrt(value) if isinstance(value, _NUMPY) else value.sqrt()


def complex_of(real: Scalar, imaginary: Scalar) -> Scalar:
    if isinstance(real, _NUMPY):
        parts = np.stack(np.broadcast_arrays(real, imaginary), axis=-1)
        return parts.view(f"c{2 * parts.itemsize}")[..., 0]
    return real.with_imaginary(imaginary)


def constant(value: np.generic, beside: Scalar) -> Scalar:
    """A NumPy scalar, held as `beside` is. An operator's second operand needs no such step."""
    return value if isinstance(beside, _NUMPY) else beside.constant(value)


def is_complex(value: Scalar) -> bool:
    """That is known when compiling, so a function may branch on it."""
    return (value.dtype if isinstance(value, _NUMPY) else value.number).kind == "c"
