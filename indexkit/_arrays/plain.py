"""Conversion to a plain `ndarray` that refuses what `np.asarray` would drop in silence.

That is a unit, a mask, or a missing entry. Everything that users hand in is converted here.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy import ndarray

from .buffer import ArrayLike

# What a list may hold and need no closer look.
_SCALARS = frozenset([bool, int, float, complex, str, bytes, *np.sctypeDict.values()])
_LISTS = frozenset([list, tuple])
# The role of values whose total must keep its digits too.
SUMMED = "the column to sum"
_FILL = "fill them first, as `fillna` does, or drop their rows"
_SKIP = 'to skip them, pass `fillna(-1)` as integers, with `mode="drop"`'
# The arguments that hold positions, and what to do about a null in each. `x` is `bincount`'s.
_ADVICE = {
    "segment_ids": _SKIP,
    "gather": _SKIP,
    "index": f"{_SKIP} and `wrap_negative_indices=False`; in a mask, `fillna(False)`",
    "offsets": "every offset must be an integer",
    "x": "drop them first, as `dropna` does",
}


class MissingValueError(ValueError):
    """A null that the numbers cannot stand for."""


class MissingIndexError(ValueError, IndexError):
    """A null among ids or indices. NumPy's error for such an index is an IndexError."""


def _carries_more(kind: type) -> bool:
    """Whether a class of arrays has a mask, or its own meaning for NumPy's functions."""
    if not issubclass(kind, ndarray):
        lends = hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__")
        return hasattr(kind, "__array_function__") and not (lends or hasattr(kind, "map_blocks"))
    # NumPy loads `ma` on first use, which would show in a small script.
    masked = issubclass(kind, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))
    return masked or overrides(kind, "__array_ufunc__") or overrides(kind, "__array_function__")


carries_more: Callable[[type], bool] = lru_cache(maxsize=256)(_carries_more)


def overrides(kind: type, name: str) -> bool:
    return getattr(kind, name) not in (None, getattr(ndarray, name))


def only_numbers(given: Any, role: str, holder: object = None) -> Any:
    """`given`, unless it has a unit or a mask for which the array `holder` has no place."""
    if not carries_more(kind := type(given)):
        return given
    if isinstance(given, np.ma.MaskedArray):
        raise TypeError(f"masked arrays are not supported as {role}; pass `.data` or `.filled()`")
    # A masked quantity has two such roots, and an angle has the one that any quantity has.
    roots = [c for c in kind.__mro__ if carries_more(c) and not any(map(carries_more, c.__bases__))]
    if not all(isinstance(holder, root) for root in roots):
        raise TypeError(
            f"{role} is a {kind.__name__}, and this call would drop its unit or mask; pass "
            "plain numbers, from `.to_value(unit)`, `.filled()` or `np.asarray`"
        )
    return given


def as_plain(
    given: ArrayLike, role: str, into: np.dtype | None = None, holder: object = None
) -> ArrayLike:
    """Scalars, plain arrays and lists of them, which `np.asarray` takes with no loss.

    `into` is the dtype that the numbers will end in. What `holder` can take stays as it is.
    """
    if type(given) in _SCALARS:
        return given
    if isinstance(given, (list, tuple, deque)):
        if _SCALARS.issuperset(map(type, given)) or _are_rows_of_scalars(given):
            return given
        parts = [as_plain(part, role, into, holder) for part in given]
        return tuple(parts) if isinstance(given, tuple) else parts  # a tuple may be a record
    given = only_numbers(unlabelled(given), role, holder)
    if is_lazy(given):  # a Dask dataframe's column comes back as pandas', nulls and all
        given = (
            with_checked_chunks(given, role, given.dtype) if is_dask(given) else given
        ).compute()
    if carries_more(type(given)) or not hasattr(type(given), "__array__"):
        return given
    given = _decoded(given)
    array = np.asarray(only_numbers(np.asanyarray(given), role))
    if array.dtype == object:
        as_plain(array.tolist(), role, into)
        if into is not None and into.kind in "mM":  # pandas knows best how to convert its dates
            return given
    types = [] if isinstance(given, ndarray) else _nullable_types(given)
    return _with_nulls(array, types, role, into) if types and _has_nulls(array) else array


def _decoded(given: Any) -> Any:
    """Arrow gives NumPy an entry of the dictionary for each null of a chunked, encoded column."""
    if not (arrow := sys.modules.get("pyarrow")):
        return given
    if isinstance(given, arrow.Table):
        return arrow.table(list(map(_decoded, given.columns)), given.column_names)
    is_encoded = isinstance(given, arrow.ChunkedArray) and arrow.types.is_dictionary(given.type)
    return given.cast(given.type.value_type) if is_encoded else given


def _are_rows_of_scalars(rows: Any) -> bool:
    """A call for each row would take longer than NumPy takes to read it."""
    entries = chain.from_iterable(rows)
    return _LISTS.issuperset(map(type, rows)) and _SCALARS.issuperset(map(type, entries))


def as_array(given: ArrayLike, role: str) -> ndarray:
    """As `np.asarray`. Among ids or indices, NaN and `None` count as nulls too."""
    if role not in _ADVICE:
        try:
            array = np.asarray(as_plain(given, role))
        except MissingValueError:
            _explain_objects(given, role)
            raise
        if array.dtype == object:
            _explain_objects(given, role)
        return array
    with suppress(MissingValueError):
        array = np.asarray(as_plain(given, role, np.dtype(np.intp)))
        if not (array.ndim and array.dtype.kind in "fO" and _has_nulls(array)):
            return array
    raise MissingIndexError(f"{role} has missing values (nulls); {_ADVICE[role]}")


def _explain_objects(given: Any, role: str) -> None:
    """Raise with the cause, if it is for its dtypes that pandas gives NumPy objects."""
    if not hasattr(given, "isna") or is_lazy(given) or np.asarray(given).dtype != object:
        return
    types = list(given.dtypes) if given.ndim == 2 else [given.dtype]
    if all(own.kind == "M" for own in types):
        raise TypeError(
            f"{role} has dates with a time zone, which NumPy cannot hold; pass "
            '`.to_numpy("datetime64[ns]")`, which gives them in UTC, with NaT for each null'
        ) from None
    if len(types) > 1:
        names = ", ".join(dict.fromkeys(map(str, types)))
        raise TypeError(
            f"{role} has columns of dtype {names}, which pandas joins only as objects; pass each "
            "column alone, or `.to_numpy(float, na_value=np.nan)`"
        ) from None


def unlabelled(given: Any) -> Any:
    """The array inside one of xarray's; anything else as it is."""
    xarray = sys.modules.get("xarray")
    labelled = getattr(xarray, "DataArray", ()), getattr(xarray, "Variable", ())
    return given.data if isinstance(given, labelled) else given


def is_dask(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))


def is_lazy(argument: ArrayLike) -> bool:
    """A Dask collection, or a wrapper that holds one, such as a `DataArray`."""
    return hasattr(type(argument), "__dask_graph__") and argument.__dask_graph__() is not None


def with_checked_chunks(array: Any, role: str, dtype: np.dtype) -> Any:
    """A Dask array whose chunks are sure to be what it declares, which Dask never checks."""
    meta = np.empty((0,) * array.ndim, dtype)
    return array.map_blocks(_checked_chunk, role, dtype, dtype=dtype, meta=meta)


def _checked_chunk(chunk: ArrayLike, role: str, declared: np.dtype) -> ndarray:
    """A plain array of the declared dtype. One of another is cast if that changes no element."""
    array = np.asarray(as_plain(chunk, f"a chunk of {role}", declared))
    if array.dtype == declared:
        return array
    if array.dtype == object and _has_nulls(array):  # as a dataframe's nullable column gives
        if declared.kind != "f":
            raise MissingValueError(f"{role} has missing values; {_FILL}")
        array = np.where(np.fromiter(_are_null(array), bool).reshape(array.shape), np.nan, array)
    with np.errstate(all="ignore"):
        cast = (array if declared.kind == "c" else array.real).astype(declared)
        # There and back, since a comparison itself may round.
        same = (cast == array) & (cast.astype(array.dtype) == array)
    if not np.all(same | ((cast != cast) & (array != array))):
        raise TypeError(
            f"{role} declares dtype {declared}, which cannot hold one of its chunks, of dtype "
            f"{array.dtype}; declare the dtype that its chunks have"
        )
    return cast


def _nullable_types(table: Any) -> list[Any]:
    """The types of the columns that can hold a null, in pandas, Polars or Arrow."""
    if hasattr(type(table), "columns"):
        types = table.dtypes if hasattr(table, "dtypes") else table.schema.types
    elif hasattr(table, "isna") or hasattr(table, "null_count"):
        types = [table.dtype if hasattr(table, "dtype") else table.type]
    else:
        return []
    return [own for own in types if not isinstance(own, np.dtype)]


def _has_nulls(array: ndarray) -> bool:
    if array.dtype != object:
        return array.dtype.kind in "fmM" and bool(np.isnan(array).any())
    return any(_are_null(array))


def _are_null(objects: ndarray) -> Iterator[bool]:
    null = getattr(sys.modules.get("pandas"), "NA", None)
    return (item is None or item is null or (item != item) is True for item in objects.flat)


def _with_nulls(array: ndarray, types: list[Any], role: str, into: np.dtype | None) -> ndarray:
    """A column whose library gave NaN for each null, and so made floats of its integers."""
    if array.dtype == object or (into is not None and into.kind in "biuSU"):
        holder = "its own dtype in NumPy" if array.dtype == object else into
        raise MissingValueError(f"{role} has missing values, which {holder} cannot hold; {_FILL}")
    names = [str(own).lower() for own in types]
    if array.dtype.kind != "f" or all("float" in name or "double" in name for name in names):
        return array
    if (np.nansum(abs(array)) if role == SUMMED else np.fmax.reduce(abs(array), None)) >= 2**53:
        raise MissingValueError(
            f"{role} has missing values, so its integers would become floats and lose their last "
            f"digits; {_FILL}"
        )
    return array.astype(np.float64, copy=False)
