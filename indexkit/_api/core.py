"""`getitem`, `setitem` and `accumulate`."""

from sys import modules
from typing import Any

from numpy import ndarray

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._lowering.bounds import Mode
from .._lowering.ops import SCATTER, UPDATES, Op, UpdateName, named
from .._ops import calls, hooks, replay
from .._ops.small.reads import read
from .._ops.small.writes import assign, update
from .._torch.tracking import TRACER, goes_to_torch, is_compiling, traceable
from .small import DEFAULT_ZERO, Serve, routes
from .torch_layer import torch_layer
from .typing import Array


def getitem(
    x: Array,
    index: IndexLike,
    *,
    out: AnyArray = None,
    fill_value: ArrayLike = 0,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> Array:
    """Return ``x[index]``, as NumPy means it.

    Parameters
    ----------
    x : array
        A NumPy array, a torch tensor or a CUDA array, of any fixed-size dtype and any strides.
    index : index
        Anything that NumPy accepts between brackets, or a `Selection`.
    out : array, optional
        Where to put the result. It must have the result's shape and dtype.
    fill_value : scalar
        What a dropped index reads.
    mode : {"raise", "wrap", "clip", "drop"}
        What an out-of-range entry of an index array does: raise `IndexError`, wrap around,
        take the nearest end, or read `fill_value`. A plain integer out of range always raises.
    wrap_negative_indices : bool
        Whether ``-n <= i < 0`` counts from the end. Otherwise any negative entry is out of range.

    Returns
    -------
    array
        Of `x`'s kind, on its device: a view for a basic index, else a C-contiguous copy. An
        all-scalar index gives a 0-d copy. A quantity keeps its unit.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> x = np.arange(12).reshape(3, 4)
    >>> ik.getitem(x, np.s_[[2, 0], 1:3])
    array([[ 9, 10],
           [ 1,  2]])
    >>> ik.getitem(x[0], [1, 9], mode="drop", fill_value=-1)
    array([ 1, -1])
    """
    # A fill value of the user's must be checked, even if nothing is dropped.
    if (TRACER not in modules or not is_compiling()) and out is None and fill_value is DEFAULT_ZERO:
        small: Serve = read if type(x) is ndarray else routes[type(x)].read
        if (result := small(x, index, mode, wrap_negative_indices)) is not None:
            return result
        if small is read:
            bounds = mode, wrap_negative_indices
            replayed: Serve = replay.take
            if (result := replayed(x, *replay.one_array(index), bounds)) is not None:
                return result
            return calls.get(x, index, out, fill_value, mode, wrap_negative_indices)
    return _getitem(x, index, fill_value, mode, wrap_negative_indices, out=out)


def setitem(
    x: Array,
    index: IndexLike,
    value: ArrayLike,
    *,
    deterministic: bool = True,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> Array:
    """Do ``x[index] = value``, as NumPy means it. An error leaves `x` unchanged.

    Parameters
    ----------
    x : array
        Changed in place.
    index : index
        Anything that NumPy accepts between brackets, or a `Selection`.
    value : array_like
        Broadcast to the selection and cast to `x`'s dtype. It may overlap `x`.
    deterministic : bool
        Whether the last duplicate must win. Otherwise any may.
    mode, wrap_negative_indices
        As in `getitem`. A dropped write is skipped.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.setitem(np.zeros(4, int), [1, 3, 1], [5, 6, 7])
    array([0, 7, 0, 6])
    """
    if TRACER not in modules or not is_compiling():
        small: Serve = assign if type(x) is ndarray else routes[type(x)].assign
        if small(x, index, value, mode, wrap_negative_indices):
            return x
    return _write(x, index, value, SCATTER, deterministic, None, mode, wrap_negative_indices)


def accumulate(
    x: Array,
    index: IndexLike,
    value: ArrayLike,
    op: UpdateName = "add",
    *,
    deterministic: bool = True,
    acc_dtype: Any = None,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> Array:
    """Do ``ufunc.at(x, index, value)``, with NumPy's bits. An error leaves `x` unchanged.

    Parameters
    ----------
    x : array
        Changed in place. Bool, integer, float16, bfloat16, float32, float64 or complex.
    index : index
        Anything that NumPy accepts between brackets, or a `Selection`.
    value : array_like
        Broadcast to the selection. Each step is computed in the promoted dtype and cast back.
    op : str or ufunc
        "add" (or "sum"), "sub", "mul" (or "prod"), "min", "max", "fmin", "fmax", "and", "or" or
        "xor"; or the matching ufunc. NaN propagates through min and max, but not fmin and fmax.
    deterministic : bool
        Whether updates to one element must apply in the C order of the index. Otherwise any
        order may be taken where it is faster.
    acc_dtype : dtype, optional
        Accumulate in this wider dtype, and round to `x`'s once.
    mode, wrap_negative_indices
        As in `getitem`. A dropped update is skipped.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.accumulate(np.zeros(3), [0, 2, 0], [1.0, 2.0, 4.0])
    array([5., 0., 2.])
    >>> ones = np.ones(5000, np.float16)
    >>> x = np.zeros(1, np.float16)
    >>> float(ik.accumulate(x, np.zeros(5000, int), ones, acc_dtype=np.float32)[0])
    5000.0
    """
    row = UPDATES[op] if type(op) is str and op in UPDATES else named(op, UPDATES)
    wrap = wrap_negative_indices
    if (TRACER not in modules or not is_compiling()) and acc_dtype is None:
        small: Serve = update if type(x) is ndarray else routes[type(x)].update
        if small(x, index, value, row, mode, wrap):
            return x
    return _write(x, index, value, row, deterministic, acc_dtype, mode, wrap)


# The public calls try the small route inline, since one more frame or look-up would show in it.


@traceable
def _getitem(
    x: AnyArray, index: IndexLike, fill_value: ArrayLike, mode: str, wrap: bool, out: AnyArray
) -> Any:
    if goes_to_torch(x, index, out, fill_value):
        return torch_layer().reads.get(x, index, out, fill_value, mode, wrap)
    if out is None and fill_value is DEFAULT_ZERO:
        result = routes[type(x)].replayed_read(x, *replay.one_array(index), (mode, wrap))
        if result is not None:
            return result
    return (hooks.get if hooks.keeps_class(x) else calls.get)(x, index, out, fill_value, mode, wrap)


@traceable
def _write(
    x: AnyArray, index: IndexLike, value: ArrayLike, op: Op, ordered: bool, wide: Any, *bounds: Any
) -> Any:
    options: Any = (op, ordered, wide, *bounds)
    plain = type(x) is ndarray and not hasattr(value, "requires_grad")
    if not plain and goes_to_torch(x, index, value):
        return torch_layer().writes.put(x, index, value, *options)
    replayed = routes[type(x)].replayed_write
    if (
        ordered is True
        and wide is None
        and replayed(x, *replay.one_array(index), value, op, bounds)
    ):
        return x
    return (hooks.put if hooks.has_hook(x) else calls.put)(x, index, value, *options)
