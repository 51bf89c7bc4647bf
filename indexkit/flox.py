"""Our kernels for flox, and so for xarray. flox keeps the labels, the bins and the graph."""

from functools import partial
from typing import Any

import numpy as np
from flox import Aggregation

from ._api.segment import bincount, segment_reduce
from ._settings import one_thread

__all__ = ["aggregation"]

_OPS = "sum", "mean", "var", "std", "min", "max", "median"
_NAMES = "count", *_OPS, *[f"nan{op}" for op in _OPS]
# flox merges each of a chunk's results alone, so a variance's count, mean and sum of squares travel
# as the bytes of one element. An absent group's are zeros.
_MOMENTS = np.dtype("S24")


class _Ours(Aggregation):
    """flox tells a count from a sum by comparing with names, and adds counts of its own to ours."""

    __hash__ = Aggregation.__hash__

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.name

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("numpy", "chunk"):
            value = tuple([_count if step == "nanlen" else step for step in value])
        if name == "chunk" and value[0]:
            value = tuple([partial(_in_a_task, step) for step in value])
        super().__setattr__(name, value)

    def __dask_tokenize__(self) -> Any:
        return super().__dask_tokenize__(), self.finalize_kwargs, self.min_count


def aggregation(name: str) -> Aggregation:
    """A reduction for flox's ``func``, with the results of the one that flox has by this name.

    Parameters
    ----------
    name : str
        "count"; or "sum", "mean", "var", "std", "min", "max" or "median", each with or without
        "nan" before it. A variance takes ``ddof`` through flox.

    Examples
    --------
    >>> import flox
    >>> from indexkit.flox import aggregation
    >>> flox.groupby_reduce([1.0, 5.0, 3.0], ["b", "a", "b"], func=aggregation("nanmean"))[0]
    array([5., 2.])
    """
    if name not in _NAMES:
        raise ValueError(f"name must be one of {', '.join(map(repr, _NAMES))}; got {name!r}")
    op, skipna = name.removeprefix("nan"), name.startswith("nan")
    whole = partial(_reduce, op, skipna)
    make = partial(_Ours, name, numpy=whole, chunk=whole, combine="sum", fill_value=0)
    if op == "count":
        return make(numpy=_count, chunk=_count, final_fill_value=0, final_dtype=np.intp)
    if op == "sum":
        return make()
    if op in ("min", "max"):  # flox's default for an absent group is the greatest number
        make = partial(make, combine="nan" * skipna + "min", fill_value=None, preserves_dtype=True)
        return make(chunk=partial(_extreme, op, skipna), finalize=partial(_least_first, op))
    make = partial(make, final_dtype=np.floating)
    if op == "mean":
        parts = partial(_reduce, "sum", skipna), partial(_reduce, "count", skipna)
        return make(chunk=parts, combine=("sum", "sum"), finalize=_ratio, dtypes=(None, np.intp))
    if op == "median":  # under its own name, flox would sort the data first
        return _Ours(f"our {name}", numpy=whole, chunk=None, combine=None, final_dtype=np.floating)
    chunk, finalize = partial(_moments, skipna), partial(_spread, op)
    return make(chunk=chunk, combine=_merge, finalize=finalize, fill_value=b"", dtypes=_MOMENTS)


def _in_a_task(step: Any, *arrays: Any, **how: Any) -> np.ndarray:
    with one_thread():  # Dask fills the cores
        return step(*arrays, **how)


def _reduce(op: Any, skipna: bool, ids: Any, array: Any, *, size: int, **how: Any) -> np.ndarray:
    """flox's `fill_value` is for an absent group, and not for one of only NaNs."""
    dtype, fill_value = how.pop("dtype"), how.pop("fill_value")
    # Asked for floats, as for a mean of dates, a sum of 64-bit integers must not wrap first.
    may_wrap = op == "sum" and array.itemsize == 8 and np.dtype(dtype).kind in "fc"
    if may_wrap or (array.dtype.kind == "f" and op != "count"):
        array = array.astype(np.promote_types(array.dtype, dtype), copy=False)
    found = segment_reduce(array, ids, size, op, axis=-1, skipna=skipna, **how).astype(dtype)
    fills = fill_value or (fill_value == 0 and op == "min")  # any other op has that 0 already
    if fills and (absent := bincount(ids, minlength=size) == 0).any():
        found[..., absent] = fill_value
    return found


_count = partial(_reduce, "count", True)


def _extreme(op: str, skipna: bool, *arrays: Any, fill_value: Any, **how: Any) -> np.ndarray:
    return _least_first(op, _reduce(op, skipna, *arrays, fill_value=None, **how))


def _least_first(op: str, numbers: np.ndarray) -> np.ndarray:
    """Maxima in the opposite order, or back again."""
    return numbers if op == "min" else -numbers if numbers.dtype.kind == "f" else ~numbers


@np.errstate(all="ignore")
def _ratio(amount: np.ndarray, count: np.ndarray) -> np.ndarray:
    return amount / count


def _moments(skipna: bool, ids: Any, array: Any, *, size: int, **_: Any) -> np.ndarray:
    doubles = array.astype(np.promote_types(array.dtype, "f8"), copy=False)
    ops: Any = "count", "mean", "var"
    count, mean, var = segment_reduce(doubles, ids, size, ops, axis=-1, skipna=skipna, fill_value=0)
    return _packed(count, mean, var * count)


def _packed(*fields: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.stack(fields, -1)).view(_MOMENTS)[..., 0]


def _unpacked(moments: np.ndarray) -> np.ndarray:
    return np.moveaxis(moments.astype(_MOMENTS)[..., None].view(np.float64), -1, 0)


@np.errstate(all="ignore")
def _merge(moments: np.ndarray, axis: tuple[int, ...], keepdims: bool) -> np.ndarray:
    (counts, means, squares), total = _unpacked(moments), partial(np.sum, axis=axis, keepdims=True)
    mean = total(counts * means) / np.maximum(total(counts), 1)
    return _packed(total(counts), mean, total(squares + counts * (means - mean) * (means - mean)))


def _spread(op: str, moments: np.ndarray, ddof: float = 0) -> np.ndarray:
    count, _, squares = _unpacked(moments)
    variance = np.where(count > max(ddof, 0), _ratio(squares, count - ddof), np.nan)
    return variance if op == "var" else np.sqrt(variance)
