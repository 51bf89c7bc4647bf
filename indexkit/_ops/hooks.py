"""Calls on `ndarray` subclasses that carry a unit or a mask, or that override `__setitem__`.

Such a hook may convert units or note a change, so it does the work. It gets an index that plain
NumPy understands, and operands on which NumPy is reliable.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy import ndarray

from .._arrays import numpy as host
from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._arrays.dtypes import as_dtype
from .._arrays.libraries import describe, describe_array
from .._arrays.plain import as_plain, carries_more, only_numbers, overrides
from .._lowering.bounds import DEFAULT
from .._lowering.ops import Op
from .._lowering.values import exact_scalar, value_strides
from . import calls
from .index import as_index
from .prepare import make_selection
from .small.limits import MAX_AXES
from .small.memory import items_of
from .target import Target, on_device_of

# A hook may itself call this package on its array, and that call must not come back to it.
_in_hook: ContextVar[AnyArray] = ContextVar("the array whose hook is running", default=None)


def has_hook(x: object) -> bool:
    if type(x) is ndarray or not isinstance(x, ndarray) or _in_hook.get() is x:
        return False
    return carries_more(type(x)) or overrides(type(x), "__setitem__")


def keeps_class(x: object) -> bool:
    """Whether results are of x's own class, since a plain array would lose a unit or a mask."""
    return has_hook(x) and carries_more(type(x))


def without_hook(x: AnyArray) -> Any:
    return np.asarray(x) if has_hook(x) and describe(x) else x


def as_result(copy: AnyArray) -> Any:
    """A copy that was written through its hook, as the user gets it."""
    return copy if keeps_class(copy) else without_hook(copy)


@contextmanager
def _calling_hook(x: ndarray, index: IndexLike, mode: str, wrap: bool) -> Iterator[Target]:
    source = describe_array(x, "x")
    target = Target(source, as_index(index, source.shape, source.device, mode, wrap))
    token = _in_hook.set(x)
    try:
        yield target
    finally:
        _in_hook.reset(token)


def get(
    x: ndarray, index: IndexLike, out: AnyArray, fill_value: ArrayLike, mode: str, wrap: bool
) -> ndarray:
    """As `calls.get`, for an array that keeps its class."""
    if out is not None:
        only_numbers(x, "with `out`, x")
    with _calling_hook(x, index, mode, wrap) as target:
        items, kept = _plain_index(target)
        if not any(item is ... for item in items):
            items.append(...)  # a scalar might have no unit
        if kept is not None:
            result = np.zeros_like(x, order="C", shape=target.shape)
            result[...] = as_plain(fill_value, "fill_value", x.dtype, holder=x)
            if kept[-1].any():
                result[kept] = x[tuple(items)]
            return result
        result = x[tuple(items)]
        is_done = target.region.resolved.is_view or (result.ndim and result.flags.c_contiguous)
        return result if is_done else result.copy("C")


def put(
    x: ndarray,
    index: IndexLike,
    value: ArrayLike,
    op: Op,
    ordered: bool,
    acc_dtype: Any,
    mode: str,
    wrap: bool,
) -> ndarray:
    """As `calls.put`."""
    if op.combine or overrides(type(x), "__setitem__"):
        with _calling_hook(x, index, mode, wrap) as target:
            if _write(x, target, value, op, acc_dtype) is not NotImplemented:
                return x
    return calls.put(x, index, value, op, ordered, acc_dtype, mode, wrap)


def _write(x: Any, target: Target, value: ArrayLike, op: Op, acc_dtype: Any) -> object:
    if describe(only_numbers(value, "the value", x)) is None:
        value = as_plain(value, "the value", x.dtype, holder=x)
    index, value = _plain_operands(target, value, op)
    plain = target.x.owner
    if not op.combine:
        return _assign(x, plain, index, value)
    host.check_writable(plain)
    if not overrides(type(x), "__array_ufunc__"):
        # Work out the new elements and take them back, so that the hook may still refuse them.
        before = np.array(plain[index])
        try:
            calls.put(plain, index, value, op, True, acc_dtype, "raise", True)
            after = np.array(plain[index])
        finally:
            plain[index] = before
        return x.__setitem__(index, after)
    if len(target.shape) > MAX_AXES:  # `ufunc.at` would crash
        raise ValueError(
            f"an update through `__array_ufunc__` may select at most {MAX_AXES} axes, "
            f"not {len(target.shape)}"
        )
    if acc_dtype is None:
        return x.__array_ufunc__(op.ufunc, "at", x, index, value)
    calls.put(np.empty(0, x.dtype), ..., 0, op, True, acc_dtype, "raise", True)  # checks acc_dtype
    wide = x.astype(as_dtype(acc_dtype))
    if wide.__array_ufunc__(op.ufunc, "at", wide, index, value) is NotImplemented:
        return NotImplemented
    return x.__setitem__(index, wide[index])


def _assign(x: Any, plain: ndarray, index: IndexLike, value: ArrayLike) -> object:
    """NumPy converts a list or strings as it writes them. If it stops halfway, that is undone."""
    is_text = isinstance(value, ndarray) and value.dtype.kind in "OSU"
    if not (plain.flags.writeable and (is_text or isinstance(value, Sequence))):
        return x.__setitem__(index, value)
    before = np.array(plain[index])
    try:
        return x.__setitem__(index, value)
    except Exception:
        plain[index] = before
        raise


def _plain_index(target: Target) -> tuple[list[Any], tuple[Any, ...] | None]:
    """An index with the bounds applied; and if they drop entries, where the others belong."""
    x, index, resolved = target.x, target.index, target.region.resolved
    # NumPy checks the others itself, before it writes.
    if index.bounds is not DEFAULT or any(array.dtype.kind == "u" for array in index.arrays):
        index = make_selection(x.shape, index)._index
    # C-contiguous copies: NumPy minds neither overlap with x nor the C order of duplicates.
    items = [i.copy() if isinstance(i, ndarray) else i for i in np.index_exp[items_of(index)]]
    places = [k for k, item in enumerate(items) if _is_integers(item)]
    if index.bounds.mode != "drop" or not any((items[k] < 0).any() for k in places):
        return items, None
    first = resolved.fancy_position
    block = target.shape[first : first + len(resolved.broadcast_shape)]
    arrays = [np.broadcast_to(items[k], block) for k in places]
    kept = np.all([array >= 0 for array in arrays], axis=0)
    for k, array in zip(places, arrays, strict=True):
        items[k] = array[kept]
    return items, (*[slice(None)] * first, kept)


def listed_for_hook(value: ArrayLike, dtype: np.dtype | None) -> ndarray:
    """A list that is bound for this dtype. A hook may convert numbers before it casts them."""
    entries = as_plain(value, "the value", dtype)
    # Left to itself, NumPy would split records, and round a mix of 2**63 and small integers.
    needs_dtype = dtype is not None and (
        dtype.names or (dtype == np.uint64 and np.max(entries, initial=0) >= 2**63)
    )
    return np.asarray(entries, dtype if needs_dtype else None)


def _is_integers(item: object) -> bool:
    return isinstance(item, ndarray) and item.dtype != bool


def _plain_operands(target: Target, value: ArrayLike, op: Op) -> tuple[Any, ArrayLike]:
    """An index with the bounds applied, and the value for it, still of its own class."""
    x, (items, kept) = target.x, _plain_index(target)
    if (given := describe(value)) and given.library is not x.library:
        value = host.download(on_device_of(x, given, "the value"))
    elif op.combine and x.dtype.kind in "iu":
        exact = exact_scalar(value, x.dtype)  # or `uint64 + 1` would go through a float
        value = value if exact is None else exact[()]

    # `ufunc.at` may crash on a value with too many axes, and a broadcast one may be vast to copy.
    is_fitted_here = kept or op.combine
    is_broadcast = isinstance(value, ndarray) and 0 in value.strides and not x.dtype.names
    shape = np.shape(value) if is_fitted_here or is_broadcast else ()
    if shape:
        value_strides(shape, shape, target.shape, "none" if op.combine else "reshape")
    if isinstance(value, ndarray) and (
        not value.flags.c_contiguous or np.may_share_memory(value, x.owner)
    ):
        value = value.copy("C")

    if shape and is_fitted_here and any(map(_is_integers, items)):
        if not given:
            value = listed_for_hook(value, None if op.combine else x.dtype)
        value = np.asanyarray(value).reshape(shape[max(0, len(shape) - len(target.shape)) :])
        value = np.broadcast_to(value, target.shape, subok=True)
    if kept and np.ndim(value):
        value = value[kept] if kept[-1].ndim else np.zeros((), x.dtype)
    return items[0] if len(items) == 1 else tuple(items), value
