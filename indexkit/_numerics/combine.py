"""The scalar function of each op: the new element of x, from the old one and the value.

Both engines compile these. They may use Python's arithmetic, comparison and bitwise operators,
and `select`. The operands have one type, which is never a half. Integers wrap around.
"""

from typing import Any

# One number, or a vector of them, as an engine holds it while it compiles.
Scalar = Any


def select(condition: Scalar, true: Scalar, false: Scalar) -> Scalar:
    """`true if condition else false`, with no branch."""
    return condition.select(true, false)


def add(x: Scalar, v: Scalar) -> Scalar:
    return x + v


def multiply(x: Scalar, v: Scalar) -> Scalar:
    return x * v


def divide(x: Scalar, v: Scalar) -> Scalar:
    return x / v


def minimum(x: Scalar, v: Scalar) -> Scalar:
    return select((x < v) | (x != x), x, v)


def maximum(x: Scalar, v: Scalar) -> Scalar:
    return select((v < x) | (x != x), x, v)


def same(x: Scalar, v: Scalar) -> Scalar:
    """Equal, or both NaN."""
    return (x == v) | ((x != x) & (v != v))


def stays_least(best: Scalar, term: Scalar) -> Scalar:
    return (best <= term) | (best != best)


def stays_greatest(best: Scalar, term: Scalar) -> Scalar:
    return (term <= best) | (best != best)
