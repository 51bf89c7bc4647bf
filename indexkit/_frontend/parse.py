"""Turn anything that NumPy accepts between brackets into subscripts."""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import numpy as np

from .._arrays.plain import as_array, only_numbers
from .subscripts import (
    INTEGER,
    WHOLE_AXIS,
    Along,
    BoolArray,
    Indices,
    IntArray,
    Mask,
    Slice,
    Subscript,
)


class Shaped(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype


Array = TypeVar("Array", bound=Shaped)

_VALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) "
    "and integer or boolean arrays are valid indices"
)


def parse(
    index: object, describe: Callable[[Any], Array | None]
) -> tuple[tuple[Subscript, ...], list[int], list[Array]]:
    """Split an index into its subscripts, its plain integers and its arrays, each in order.

    `describe` gives the shape and dtype of an array of any library, and `None` for other things.
    A stand-in gives a subscript and no array.
    """
    subscripts: list[Subscript] = []
    integers: list[int] = []
    arrays: list[Array] = []
    for item in index if isinstance(index, tuple) else (index,):
        kind = type(item)
        if kind is not np.ndarray:
            if kind is slice:
                subscripts.append(_slice(item))
                continue
            if item is None or item is ... or kind is bool or kind is Along:
                subscripts.append(item)
                continue
            if kind is np.bool_:
                subscripts.append(bool(item))
                continue
            if (integer := item if kind is int else _integer(item)) is not None:
                subscripts.append(INTEGER)
                integers.append(integer)
                continue
            if kind is IntArray or kind is BoolArray:
                subscripts.append(
                    Indices(item.shape) if kind is IntArray else Mask(item.shape, None)
                )
                continue
            only_numbers(item, "index")
        array = describe(item) or describe(_sequence(item, index))
        assert array is not None
        if array.dtype.kind in "iu":
            subscripts.append(Indices(array.shape))
        elif array.dtype.kind == "b":
            subscripts.append(Mask(array.shape, None))
        else:
            raise IndexError(
                f"arrays used as indices must be of integer (or boolean) type, not {array.dtype}"
            )
        arrays.append(array)
    return tuple(subscripts), integers, arrays


def _integer(item: Any) -> int | None:
    # Arrays have __index__ too; they are told apart by having a dtype.
    if hasattr(item, "__index__") and (isinstance(item, np.integer) or not hasattr(item, "dtype")):
        # If that fails, NumPy goes on to try the item as a sequence.
        with suppress(Exception):
            return operator.index(item)
    return None


def _slice(item: slice) -> Slice:
    parts = item.start, item.stop, item.step
    if parts[0] is parts[1] is parts[2] is None:
        return WHOLE_AXIS
    try:
        return Slice(*[None if part is None else operator.index(part) for part in parts])
    except TypeError:
        raise SliceTypeError(
            f"slice indices must be integers or None or have an __index__ method, got {item}"
        ) from None


def _sequence(item: object, index: object) -> np.ndarray:
    array = as_array(item, "index")
    if array.size == 0:
        return array if array.dtype == bool else array.astype(np.intp)
    if array.dtype.kind in "iub":
        return array
    if array.dtype.kind == "U" and item is index:
        raise FieldNameError(f"field names are not supported as indices, got {item!r}; {_VALID}")
    if array.dtype == object and all(isinstance(entry, int) for entry in array.flat):
        raise IndexError(f"index {max(array.flat, key=abs)} is out of bounds for any axis")
    raise IndexError(f"{_VALID}, got {type(item).__name__} holding {array.dtype}")


class SliceTypeError(TypeError, IndexError):
    """A slice of floats: NumPy's TypeError, or its IndexError if the index has another fault."""


class FieldNameError(TypeError, IndexError):
    """A string index: unsupported on a structured array, and NumPy's IndexError on any other."""
