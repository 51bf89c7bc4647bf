"""Elements by their number in C order."""

import math

from ..._arrays.buffer import ArrayLike, IndexLike
from ..._arrays.libraries import describe_array
from ..._torch.extents import are_equal, is_met
from ..._torch.tracking import is_watched, traceable
from .. import core
from ..copies import contiguous, flattened, writing_flat
from ..indices import AxisIndex
from ..typing import Array
from .arguments import as_array, shape_of, sum_dtype
from .twins import copying


@traceable
def take(x: Array, index: IndexLike) -> Array:
    """Pick elements as if `x` had one axis.

    Parameters
    ----------
    x : array
    index : array_like of int
        Of any shape.

    Returns
    -------
    array
        A copy, in the shape of `index`.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.take(np.array([[10, 11], [12, 13]]), [3, 0])
    array([13, 10])
    """
    flat = flattened(x)
    return core.getitem(flat, AxisIndex(describe_array(flat, "x"), 0, index).slices())


@traceable
def put_(x: Array, index: IndexLike, source: ArrayLike, accumulate: bool = False) -> Array:
    """Write elements as if `x` had one axis.

    Parameters
    ----------
    x : array
        Changed in place.
    index : array_like of int
        Of any shape.
    source : array_like
        Of any shape, with as many elements as `index`.
    accumulate : bool
        Whether to add, so that duplicates sum; half types in float32. Otherwise the last wins.

    Returns
    -------
    array
        `x` itself.

    Examples
    --------
    >>> import numpy as np
    >>> from indexkit import aten
    >>> aten.put_(np.zeros((2, 2), int), [3, 0, 3], [1, 2, 4], accumulate=True)
    array([[2, 0],
           [0, 5]])
    """
    with writing_flat(x) as flat:
        chosen = AxisIndex(describe_array(flat, "x"), 0, index)
        source = as_array(source, x, assigns=not accumulate)
        own, shape = shape_of(source), chosen.array.shape
        if not is_met((given := math.prod(own)) == math.prod(shape)):
            raise ValueError(f"source has {given} elements, but index has {math.prod(shape)}")
        if not are_equal(own, shape):
            source = (source if is_watched(source) else contiguous(source)).reshape(shape)
        if accumulate:
            core.accumulate(flat, chosen.slices(), source, acc_dtype=sum_dtype(x))
        else:
            core.setitem(flat, chosen.slices(), source)
    return x


put = copying(put_)
