"""`at(x)[index]`: JAX's spelling, which leaves `x` alone."""

from typing import Any, Generic, TypedDict, Unpack

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._arrays.libraries import describe_array
from .._lowering.bounds import Mode
from .._ops.index import as_index, selection_of
from .._ops.target import Target
from .._torch.tracking import untraced
from .copies import copied
from .core import accumulate, getitem, setitem
from .typing import Array


class _SetOptions(TypedDict, total=False):
    deterministic: bool
    mode: Mode
    wrap_negative_indices: bool


class _UpdateOptions(_SetOptions, total=False):
    acc_dtype: Any


class at(Generic[Array]):
    """Read or update ``at(x)[index]`` and get a new array, as with JAX's ``x.at[index]``.

    The methods are ``get()``, ``set(value)``, ``add(value)``, ``mul(value)``, ``min(value)`` and
    ``max(value)``. They take the keyword arguments of `getitem`, `setitem` and `accumulate`, and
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

    @untraced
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
        source = describe_array(self._x, "x")
        index = as_index(self._index, source.shape, source.device, mode, wrap_negative_indices)
        selection = selection_of(source.shape, index)
        result = getitem(self._x, selection, out=out, fill_value=fill_value)
        if (
            copy
            and out is None
            and not index.arrays
            and Target(source, index).region.resolved.is_view
        ):
            return copied(result)
        return result

    @untraced
    def set(self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_SetOptions]) -> Array:
        """Assign the value; see `setitem`."""
        return setitem(self._destination(copy), self._index, value, **options)

    @untraced
    def add(
        self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_UpdateOptions]
    ) -> Array:
        """Add the value, once for each duplicate; see `accumulate`."""
        return accumulate(self._destination(copy), self._index, value, "add", **options)

    @untraced
    def mul(
        self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_UpdateOptions]
    ) -> Array:
        """Multiply by the value, once for each duplicate; see `accumulate`."""
        return accumulate(self._destination(copy), self._index, value, "mul", **options)

    @untraced
    def min(
        self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_UpdateOptions]
    ) -> Array:
        """Keep the smaller of each element and the value; see `accumulate`."""
        return accumulate(self._destination(copy), self._index, value, "min", **options)

    @untraced
    def max(
        self, value: ArrayLike, *, copy: bool = True, **options: Unpack[_UpdateOptions]
    ) -> Array:
        """Keep the larger of each element and the value; see `accumulate`."""
        return accumulate(self._destination(copy), self._index, value, "max", **options)

    def _destination(self, copy: bool) -> Array:
        return copied(self._x) if copy else self._x
