"""`at(x)[index]`: JAX's spelling, which leaves `x` alone."""

from typing import Any

from .._arrays.libraries import describe_array
from .._ops.index import as_index
from .._ops.target import Target
from .copies import copied
from .core import accumulate, getitem, setitem
from .indices import selection_of
from .tracking import untraced


class at:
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

    def __init__(self, x: Any) -> None:
        self._x = x

    def __getitem__(self, index: Any) -> "Indexed":
        return Indexed(self._x, index)


class Indexed:
    """An array and an index, waiting to be told what to do. Made by ``at(x)[index]``."""

    __slots__ = ("_index", "_x")

    def __init__(self, x: Any, index: Any) -> None:
        self._x = x
        self._index = index

    @untraced
    def get(
        self,
        *,
        copy: bool = True,
        out: Any = None,
        fill_value: Any = 0,
        mode: str = "raise",
        wrap_negative_indices: bool = True,
    ) -> Any:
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
    def set(self, value: Any, *, copy: bool = True, **options: Any) -> Any:
        """Assign the value; see `setitem`."""
        return setitem(self._destination(copy), self._index, value, **options)

    @untraced
    def add(self, value: Any, *, copy: bool = True, **options: Any) -> Any:
        """Add the value, once for each duplicate; see `accumulate`."""
        return accumulate(self._destination(copy), self._index, value, "add", **options)

    @untraced
    def mul(self, value: Any, *, copy: bool = True, **options: Any) -> Any:
        """Multiply by the value, once for each duplicate; see `accumulate`."""
        return accumulate(self._destination(copy), self._index, value, "mul", **options)

    @untraced
    def min(self, value: Any, *, copy: bool = True, **options: Any) -> Any:
        """Keep the smaller of each element and the value; see `accumulate`."""
        return accumulate(self._destination(copy), self._index, value, "min", **options)

    @untraced
    def max(self, value: Any, *, copy: bool = True, **options: Any) -> Any:
        """Keep the larger of each element and the value; see `accumulate`."""
        return accumulate(self._destination(copy), self._index, value, "max", **options)

    def _destination(self, copy: bool) -> Any:
        return copied(self._x) if copy else self._x
