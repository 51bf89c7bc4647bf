"""The typed subscripts that an index is parsed into.

Subscripts hold structure and no data, so a tuple of them is a cache key. `None`, `...`, `True` and
`False` stand for themselves. The named tuples differ in length, so no two kinds compare equal.
"""

import operator
from dataclasses import dataclass
from types import EllipsisType
from typing import NamedTuple

Extent = int | None
Shape = tuple[Extent, ...]


def as_shape(shape: object) -> Shape:
    """Check a user's shape. A bare extent stands for one dimension."""
    extents = tuple(shape) if hasattr(shape, "__len__") else (shape,)  # type: ignore[arg-type, var-annotated]
    try:
        checked = tuple(None if n is None else operator.index(n) for n in extents)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"a shape holds integers, got {shape!r}") from None
    if any(n is not None and n < 0 for n in checked):
        raise ValueError(f"negative dimensions are not allowed, got shape {checked}")
    return checked


@dataclass(frozen=True)
class _StandIn:
    shape: Shape

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", as_shape(self.shape))


class IntArray(_StandIn):
    """A stand-in for an integer index array, for `plan`.

    Parameters
    ----------
    shape : tuple of int or None
        `None` marks an unknown extent.

    Examples
    --------
    >>> import indexkit as ik
    >>> ik.plan((10, 3), ik.IntArray((None, 2))).final_shape
    (None, 2, 3)
    """


class BoolArray(_StandIn):
    """A stand-in for a mask, for `plan`. It selects an unknown number of elements.

    Parameters
    ----------
    shape : tuple of int or None
        `None` marks an unknown extent.

    Examples
    --------
    >>> import indexkit as ik
    >>> ik.plan((10, 3), ik.BoolArray((10,))).final_shape
    (None, 3)
    """


class Integer:
    """A plain integer. Its value travels separately, so one lowering serves every value."""


INTEGER = Integer()


class Indices(NamedTuple):
    shape: Shape


class Mask(NamedTuple):
    shape: Shape
    selected: Extent


class Slice(NamedTuple):
    start: int | None
    stop: int | None
    step: int | None


@dataclass(frozen=True)
class Along:
    """`arange(extent)` followed by `trailing` axes of length one, with no array behind it."""

    extent: int
    trailing: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.extent,) + (1,) * self.trailing


Subscript = Integer | Indices | Mask | Slice | Along | bool | EllipsisType | None
WHOLE_AXIS = Slice(None, None, None)
