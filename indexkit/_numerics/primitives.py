"""What scalar functions need beyond operators. The CUDA engine has its own version of each."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

# One number, or a vector of them, as an engine holds it while it compiles.
Scalar: TypeAlias = Any
ScalarFunction: TypeAlias = Callable[..., Scalar]


def select(condition: Scalar, true: Scalar, false: Scalar) -> Scalar:
    """`true if condition else false`, with no branch."""
    return condition.select(true, false)


def seldom(condition: Scalar, true: Scalar, false: Scalar) -> Scalar:
    """As `select`, for a rare condition that the result should not have to wait for."""
    return condition.seldom(true, false)


def cast(value: Scalar, kind: type[np.generic]) -> Scalar:
    """As C casts. A float that does not fit an integer type gives any value."""
    return value.cast(kind)


def sqrt(value: Scalar) -> Scalar:
    """Correctly rounded."""
    return value.sqrt()


def is_single(value: Scalar) -> bool:
    """Whether it is a float32. That is known when compiling, so a function may branch on it."""
    return value.number.scalar is np.float32


def complex_of(real: Scalar, imaginary: Scalar) -> Scalar:
    return real.with_imaginary(imaginary)
