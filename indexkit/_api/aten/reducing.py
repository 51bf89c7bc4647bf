"""What `index_reduce` and `scatter_reduce` share."""

from typing import Any, Literal

import numpy as np

from ..._arrays.buffer import AnyArray, ArrayLike, IndexLike
from ..._arrays.dtypes import promote
from ..._arrays.libraries import describe_array
from ..._lowering.ops import UPDATES
from ..._lowering.values import compute_dtype
from ..._ops.hooks import has_hook, without_hook
from ..._ops.index import Index, as_index, selection_of
from .. import core
from ..copies import filled, working_copy, write_back
from .arguments import sum_dtype

Reduce = Literal["sum", "prod", "mean", "amax", "amin"]
_STEPS: dict[str, Literal["add", "mul", "max", "min"]] = {
    "sum": "add",
    "prod": "mul",
    "mean": "add",
    "amax": "max",
    "amin": "min",
}


def reduce_into(
    x: AnyArray,
    selection: IndexLike,
    source: ArrayLike,
    reduce: Reduce,
    include_self: bool,
    axis: int | None = None,
) -> None:
    """With an `axis`, the selection takes whole slices along it."""
    if reduce not in _STEPS:
        raise ValueError(f"reduce must be one of {', '.join(map(repr, _STEPS))}; got {reduce!r}")
    if reduce == "mean":
        write_back(x, _means(x, selection, source, include_self, axis))
        return
    step = _STEPS[reduce]
    wide = sum_dtype(x) if reduce == "sum" else None
    if include_self:
        core.accumulate(x, selection, source, step, acc_dtype=wide)
        return
    # Two writes, so they go to a copy: the first may not spoil x, nor what overlaps it.
    row, dtype = UPDATES[step], describe_array(x, "x").dtype
    compute_dtype(row, dtype, dtype)
    assert row.identity
    result = working_copy(x)
    core.setitem(without_hook(result), selection, row.identity(dtype) + 0)
    write_back(x, core.accumulate(result, selection, source, step, acc_dtype=wide))


def _means(
    x: AnyArray, selection: IndexLike, source: ArrayLike, include_self: bool, axis: int | None
) -> Any:
    """Integers sum in their own type, and others in double precision. Whole means round down."""
    like = describe_array(x, "x")
    dtype = promote(like.dtype, like.dtype if like.dtype.kind in "iu" else np.dtype("f8"))
    totals = x.astype(dtype) if has_hook(x) else filled(like, like.shape, x, dtype)
    if not include_self:
        core.setitem(without_hook(totals), selection, 0)
    core.accumulate(totals, selection, source)

    shape = like.shape
    if axis is not None:  # one count serves a slice
        own = as_index(selection, shape, None)
        shape = tuple([n if k == axis else 1 for k, n in enumerate(shape)])
        selection = selection_of(shape, Index(own.subscripts, [], own.arrays, own.bounds))
    counts = core.accumulate(filled(like, shape, int(include_self), np.dtype("i8")), selection, 1)
    totals, counts = _with_arithmetic(totals), _with_arithmetic(counts).clip(1)
    if like.dtype.kind not in "biu":
        return totals / counts
    # NumPy would divide uint64 by int64 as floats.
    return totals // (counts.view("u8") if totals.dtype == np.dtype("u8") else counts)


def _with_arithmetic(array: AnyArray) -> Any:
    """The array, or a copy on the host if its library only holds memory."""
    if hasattr(array, "clip"):
        return array
    buffer = describe_array(array, "x")
    return buffer.library.download(buffer)
