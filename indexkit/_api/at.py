"""`at(x)[index]`: JAX's spelling, which leaves `x` alone."""

from collections.abc import Callable
from sys import modules
from typing import Any, Generic, TypedDict, Unpack

from numpy import ndarray

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._arrays.libraries import describe_array
from .._lowering.bounds import Mode
from .._ops.hooks import as_result
from .._ops.index import as_index, selection_of
from .._ops.small.reads import read
from .._ops.target import Target
from .._torch.tracking import TRACER, goes_to_torch, is_compiling, traceable
from .copies import copied, working_copy
from .core import accumulate, getitem, setitem
from .small import DEFAULT_ZERO, Serve, routes
from .torch_layer import torch_layer
from .typing import Array


class _SetOptions(TypedDict, total=False):
    deterministic: bool
    mode: Mode
    wrap_negative_indices: bool


class _UpdateOptions(_SetOptions, total=False):
    acc_dtype: Any


class at(Generic[Array]):
    """Read or update ``at(x)[index]`` and get a new array, as with JAX's ``x.at[index]``.

    The methods are ``get()``, and ``set``, ``add``, ``sub``, ``mul``, ``min`` and ``max`` of a
    value. They take the keyword arguments of `getitem`, `setitem` and `accumulate`, and
    ``copy=False``: then an update writes to `x` and returns it, and `get` may return a view.

    Parameters
    ----------
    x : array

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> x = np.zeros(3)
    >>> ik.at(x)[[0, 0, 7]].add(1.5, mode="drop")
    array([3., 0., 0.])
    >>> x
    array([0., 0., 0.])
    >>> ik.at(x)[1:].set(2, copy=False) is x
    True
    """

    __slots__ = ("_x",)
    __iter__ = None  # Python would otherwise iterate by indexing, for ever

    def __init__(self, x: Array) -> None:
        self._x = x

    def __getitem__(self, index: IndexLike) -> "Indexed[Array]":
        return Indexed(self._x, index)


class Indexed(Generic[Array]):
    """An array and an index, waiting to be told what to do. Made by ``at(x)[index]``."""

    __slots__ = ("_index", "_x")

    def __init__(self, x: Array, index: IndexLike) -> None:
        self._x = x
        self._index = index

    def get(
        self,
        *,
        copy: bool = True,
        out: AnyArray = None,
        fill_value: ArrayLike = 0,
        mode: Mode = "raise",
        wrap_negative_indices: bool = True,
    ) -> Array:
        """``x[index]``; see `getitem`. Only with ``copy=False`` may it be a view."""
        x, index = self._x, self._index
        eager = TRACER not in modules or not is_compiling()
        if eager and out is None and fill_value is DEFAULT_ZERO:
            small: Serve = read if type(x) is ndarray else routes[type(x)].read
            if (result := small(x, index, mode, wrap_negative_indices)) is not None:
                is_copy = (type(index) is ndarray and index.ndim) or not _may_be_view(index)
                return result if is_copy or not copy else copied(result)
        return _getitem(x, index, fill_value, mode, wrap_negative_indices, copy, out=out)

    def set(self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_SetOptions]) -> Array:
        """Assign the value; see `setitem`."""
        return self._write(setitem, copy, (value,), options)

    def add(
        self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_UpdateOptions]
    ) -> Array:
        """Add the value, once for each duplicate; see `accumulate`."""
        return self._write(accumulate, copy, (value, "add"), options)

    def sub(
        self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_UpdateOptions]
    ) -> Array:
        """Subtract the value, once for each duplicate; see `accumulate`."""
        return self._write(accumulate, copy, (value, "sub"), options)

    def mul(
        self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_UpdateOptions]
    ) -> Array:
        """Multiply by the value, once for each duplicate; see `accumulate`."""
        return self._write(accumulate, copy, (value, "mul"), options)

    def min(
        self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_UpdateOptions]
    ) -> Array:
        """Keep the smaller of each element and the value; see `accumulate`."""
        return self._write(accumulate, copy, (value, "min"), options)

    def max(
        self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_UpdateOptions]
    ) -> Array:
        """Keep the larger of each element and the value; see `accumulate`."""
        return self._write(accumulate, copy, (value, "max"), options)

    def _write(
        self, write: Callable[..., Array], copy: bool, operands: tuple[Any, ...], options: Any
    ) -> Array:
        if not copy:
            return write(self._x, self._index, *operands, **options)
        plain = type(self._x) is ndarray and (TRACER not in modules or not is_compiling())
        if plain and (x := routes[type(self._x)].copy(self._x)) is not None:
            return write(x, self._index, *operands, **options)
        x = working_copy(self._x, self._index, operands[0])
        return as_result(write(x, self._index, *operands, **options))


def _may_be_view(index: IndexLike) -> bool:
    if type(index) is tuple:
        return all(map(_may_be_view, index))
    return type(index) is not list and not getattr(index, "ndim", 0)


@traceable
def _getitem(
    x: AnyArray,
    index: IndexLike,
    fill_value: ArrayLike,
    mode: Mode,
    wrap: bool,
    copy: bool,
    out: AnyArray,
) -> Any:
    if goes_to_torch(x, index, out, fill_value):
        return torch_layer().reads.get(x, index, out, fill_value, mode, wrap, copy)
    source = describe_array(x, "x")
    parsed = as_index(index, source.shape, source.device, mode, wrap)
    result = getitem(x, selection_of(source.shape, parsed), out=out, fill_value=fill_value)
    is_view = out is None and not parsed.arrays and Target(source, parsed).region.resolved.is_view
    return working_copy(result) if copy and is_view else result
