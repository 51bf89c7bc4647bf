"""The scalar function of each op: the new element of x, from the old one and the value.

The operands have one type, and the result is cast to it. Integers wrap around.
"""

from .primitives import Scalar, seldom, select


def add(x: Scalar, v: Scalar) -> Scalar:
    return x + v


def subtract(x: Scalar, v: Scalar) -> Scalar:
    return x - v


def multiply(x: Scalar, v: Scalar) -> Scalar:
    return x * v


def divide(x: Scalar, v: Scalar) -> Scalar:
    return x / v


def minimum(x: Scalar, v: Scalar) -> Scalar:
    return seldom(x != x, x, select(x < v, x, v))


def maximum(x: Scalar, v: Scalar) -> Scalar:
    return seldom(x != x, x, select(v < x, x, v))


def least_number(x: Scalar, v: Scalar) -> Scalar:
    return select((x < v) | (v != v), x, v)


def greatest_number(x: Scalar, v: Scalar) -> Scalar:
    return select((v < x) | (v != v), x, v)


def bitwise_and(x: Scalar, v: Scalar) -> Scalar:
    return x & v


def bitwise_or(x: Scalar, v: Scalar) -> Scalar:
    return x | v


def bitwise_xor(x: Scalar, v: Scalar) -> Scalar:
    return x ^ v


def same(x: Scalar, v: Scalar) -> Scalar:
    """Equal, or both NaN."""
    return (x == v) | ((x != x) & (v != v))
