"""Small assignments and updates of a plain `ndarray`.

NumPy checks an index and a value's shape before it writes, so once the value is cast, an error
leaves `x` as it was. Each function then returns false, as it does for a large or unusual call.
"""

from collections.abc import Callable
from contextvars import copy_context
from functools import lru_cache

import numpy as np
from numpy import asarray, may_share_memory, ndarray

from ..._arrays.buffer import ArrayLike, IndexLike, Ints
from ..._arrays.plain import as_plain
from ..._lowering.ops import Op, Order
from ..._lowering.region import CACHE_SIZE, lower_region
from ..._lowering.values import compute_dtype, exact_scalar
from . import limits
from .index import plain_index
from .limits import BUDGET, GENERAL_UPDATE

# Values that no other array library can claim, and the dtype that holds each number exactly.
_SEQUENCES = frozenset([list, tuple, range, str, bytes])
_NUMBERS = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}

# Kernels overflow in silence. Entering `errstate` takes longer than a small call, and running in a
# copy of this context does not.
with np.errstate(all="ignore"):
    quietly = copy_context().copy


def assign(
    x: ndarray, index: IndexLike, value: ArrayLike, mode: str = "raise", wrap: bool = True
) -> bool:
    """`x[index] = value`."""
    dtype = x.dtype
    # NumPy may overwrite the gaps in a record, where the other fields of a view live.
    if not limits.enabled or dtype.kind in "OTV" or not x.nbytes:
        return False
    try:
        if not (x.flags.forc or _distinct(x.shape, x.strides, x.itemsize)):
            return False
        if (plain := plain_index(x, index, mode, wrap, False)) is None:
            return False
        index, selected, rank, _ = plain
        if selected == 1 and not rank and not any(item is ... for item in index):
            index += (...,)  # or NumPy would take the value as a scalar
        if type(value) is not ndarray:
            kind = type(value)
            if kind not in _NUMBERS:
                if kind in _SEQUENCES:
                    value = as_plain(value, "the value", dtype)
                elif not isinstance(value, np.generic):
                    return False
            value = asarray(value, dtype)
        elif value.dtype is not dtype and value.dtype != dtype:
            if value.dtype.kind in "OTV" or value.size > selected + 1 or 0 in value.strides:
                return False
            value = value.astype(dtype, "C")
        elif (
            (value is x if x.base is value.base is None else may_share_memory(x, value))
            # Among duplicates, NumPy follows the value's order in memory.
            or (rank > 1 and not value.flags.c_contiguous)
        ):
            if value.size > selected + 1:
                return False
            value = value.copy()
        x[index] = value
    except limits.REFUSALS:
        return False
    return True


def update(
    x: ndarray, index: IndexLike, value: ArrayLike, op: Op, mode: str = "raise", wrap: bool = True
) -> bool:
    """`ufunc.at(x, index, value)`."""
    if not limits.enabled or not x.size:
        return False
    try:
        flags, dtype = x.flags, x.dtype
        if not (flags.writeable and (flags.forc or _distinct(x.shape, x.strides, x.itemsize))):
            return False
        if (plain := plain_index(x, index, mode, wrap, True)) is None:
            return False
        index, selected, rank, _ = plain
        if type(value) is not ndarray and (value := _operand(value, dtype, op)) is None:
            return False
        at, as_it_is, in_own_dtype, ties_differ = way_of(op, dtype, value.dtype)
        if not as_it_is:
            if value.size > selected + 1 or (ties_differ and not value.all()):
                return False
            if in_own_dtype:
                value = quietly().run(value.astype, dtype)  # NumPy's fast loops do not cast
            elif selected * GENERAL_UPDATE > BUDGET:
                return False
        if value is x if x.base is value.base is None else may_share_memory(x, value):
            if value.size > selected + 1:
                return False
            value = value.copy()
        if type(index) is tuple and value.ndim > rank and value.ndim > rank + _sliced(x, index):
            return False  # NumPy would let one axis too many pass, and crash on more
        if rank > 1 and value.ndim == 1:
            value = value[None]  # NumPy's 1-d loop would read past it, and not broadcast it
    except limits.REFUSALS:
        return False
    try:
        quietly().run(at, x, index, value)
    except limits.REFUSALS as error:
        # NumPy's own errors have no frame. A signal handler's has, and comes after the update.
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        return False
    return True


def _sliced(x: ndarray, index: tuple[object, ...]) -> int:
    """The axes of the selection that no array gives it. The index has no mask."""
    axes = x.ndim
    for item in index:
        if item is None:
            axes += 1
        elif type(item) is not slice and item is not ...:
            axes -= 1
    return axes


def _operand(value: ArrayLike, dtype: np.dtype, op: Op) -> ndarray | None:
    kind = type(value)
    if kind in _NUMBERS:
        if dtype is _NUMBERS[kind] or (kind is int and 0 <= value < 128 and dtype.kind != "b"):
            return asarray(value, dtype)
        exact = exact_scalar(value, dtype) if kind is not float or "f" in op.kinds else None
        return asarray(value) if exact is None else exact
    if kind in _SEQUENCES:
        return asarray(as_plain(value, "the value", dtype))
    return asarray(value) if isinstance(value, np.generic) else None


@lru_cache(maxsize=CACHE_SIZE)
def way_of(
    op: Op, indexed: np.dtype, dense: np.dtype
) -> tuple[Callable[..., None], bool, bool, bool]:
    """`ufunc.at`, and whether it takes the value as it is, works in x's dtype, and keeps a tie.

    Raises if its bits may differ from the kernels' in any other way.
    """
    compute = compute_dtype(op, indexed, dense)
    ufunc = op.ufunc
    # What a float becomes as an integer depends on the loop, and a complex product may be fused.
    if (
        ufunc is None
        or "V" in (indexed.kind, dense.kind)
        or compute.kind.replace("u", "i") != indexed.kind.replace("u", "i")
        or (compute.kind == "c" and ufunc is np.multiply)
    ):
        raise NotImplementedError(op)
    ties_differ = op.order is Order.FREE and compute.kind == "f" and _keeps_a_tie(ufunc, compute)
    return (
        ufunc.at,
        compute == indexed == dense and not ties_differ,
        compute == indexed,
        ties_differ,
    )


def _keeps_a_tie(ufunc: np.ufunc, dtype: np.dtype) -> bool:
    """Between 0 and -0, kernels take the value. NumPy's choice depends on the dtype and CPU."""
    zeros = np.array([0.0, -0.0], dtype)
    line, rows = zeros.copy(), zeros[None].copy()
    ufunc.at(line, [0, 1], -zeros)
    ufunc.at(rows, [0], -zeros)
    return not line.tobytes() == rows.tobytes() == (-zeros).tobytes()


@lru_cache(maxsize=CACHE_SIZE)
def _distinct(shape: Ints, strides: Ints, itemsize: int) -> bool:
    """Whether no two elements share memory. If some do, the order of all the writes matters."""
    return not lower_region(shape, strides, itemsize, (...,), ()).aliased
