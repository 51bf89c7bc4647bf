"""`at(x)[index]`: JAX's spelling, which leaves `x` alone."""

from collections.abc import Callable
from sys import modules
from typing import Any, Generic, TypedDict, Unpack

from numpy import ndarray

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._lowering.bounds import Mode
from .._ops.hooks import as_result
from .._ops.index import Selection
from .._torch.tracking import TRACER, is_compiling
from .copies import working_copy
from .core import accumulate, getitem, setitem
from .small import routes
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
        index, wrap = self._index, wrap_negative_indices
        result = getitem(
            self._x, index, out=out, fill_value=fill_value, mode=mode, wrap_negative_indices=wrap
        )
        # The compiler cannot read `_is_basic`, and Inductor drops an idle copy.
        may_be_view = out is None and (is_compiling() or _is_basic(index))
        return working_copy(result) if copy and may_be_view else result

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


def _is_basic(index: IndexLike) -> bool:
    """Whether a valid index has no array or list in it, and so may give a view."""
    if isinstance(index, tuple):
        return all(map(_is_basic, index))
    if type(index) is Selection:
        return not index._index.arrays
    return not hasattr(index, "__len__") or isinstance(index, int)  # an `IntFlag` has a length
