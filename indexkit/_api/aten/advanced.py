"""One optional index array for each axis."""

from typing import Any

from ..._arrays.buffer import ArrayLike, IndexLike
from ..._ops.index import Selection
from ..._torch.tracking import traceable
from .. import core
from ..at import at
from ..typing import Array
from .twins import copying


@traceable
def index(x: Array, indices: IndexLike) -> Array:
    """Read with one optional index array for each axis.

    Parameters
    ----------
    x : array
    indices : list of array_like or None
        One entry for each leading axis; a mask takes as many axes as it has. `None` is the whole
        axis, so an empty or all-`None` list selects all of `x`.

    Returns
    -------
    array
        A copy.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index(np.arange(6).reshape(2, 3), [None, [2, 0]])
    array([[2, 0],
           [5, 3]])
    """
    return at(x)[_optional_indices(indices)].get()


@traceable
def index_put_(x: Array, indices: IndexLike, values: ArrayLike, accumulate: bool = False) -> Array:
    """Write with one optional index array for each axis.

    Parameters
    ----------
    x : array
        Changed in place.
    indices : list of array_like or None
        One entry for each leading axis; a mask takes as many axes as it has. `None` is the whole
        axis, so an empty or all-`None` list selects all of `x`.
    values : array_like
        Broadcast to the selection.
    accumulate : bool
        Whether to add, so that duplicates sum. Otherwise the last duplicate wins.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.index_put_(np.zeros(3), [[0, 2, 0]], 1.0, accumulate=True)
    array([2., 0., 1.])
    """
    write = core.accumulate if accumulate else core.setitem
    return write(x, _optional_indices(indices), values)


index_put = copying(index_put_)


def _optional_indices(indices: IndexLike) -> Any:
    if type(indices) is Selection:
        return indices
    if not isinstance(indices, list | tuple):
        raise TypeError(f"indices must be a list of arrays or None, not {type(indices).__name__}")
    if len(indices) == 1 and hasattr(indices[0], "dtype"):
        return indices[0]  # as the small route likes it
    return tuple([slice(None) if item is None else item for item in indices])
