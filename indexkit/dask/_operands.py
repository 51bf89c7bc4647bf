"""Arguments that may be lazy or in memory, and how each is cut to match the others."""

from typing import TypeGuard, cast

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import is_dask_collection, tokenize

from .._arrays import numpy as host
from .._arrays.buffer import HOST, ArrayLike, Buffer, Ints
from .._arrays.libraries import describe
from .._arrays.plain import (
    as_array,
    as_plain,
    carries_more,
    is_lazy,
    only_numbers,
    unlabelled,
    with_checked_chunks,
)
from .._frontend.subscripts import Along, Shape
from .._ops.move import copy_of
from ._chunks import Chunks, is_unknown
from ._graph import Array, is_ours, mapped

Operand = da.Array | np.ndarray
# For the checks that want an array to take the device from.
ON_HOST = host.describe(np.empty(0))


def lazy_or_none(argument: object, role: str) -> da.Array | None:
    """A Dask array for whatever is lazy: a Dask collection, or a chunked store such as zarr's."""
    if da.array_expr_enabled():  # every call comes through here first
        raise NotImplementedError(
            "`indexkit.dask` builds task graphs, which Dask's arrays do not take under "
            "`array.query-planning`; set that to false before `dask.array` is imported"
        )
    if _lists_lazy(argument):
        return da.stack([as_lazy(as_operand(part, role)) for part in argument])
    if is_dask_collection(argument) and not hasattr(type(argument), "shape"):
        raise TypeError(f"{role} must be an array, not a {type(argument).__name__}")
    argument = only_numbers(unlabelled(argument), role)
    # The `chunks` of Arrow's columns, which have no shape, are arrays in memory.
    is_store = hasattr(argument, "shape") and getattr(argument, "chunks", None)
    if not (is_dask_collection(argument) or is_store):
        return None
    array = da.asarray(argument)
    kind = type(meta_from_array(array))
    if carries_more(kind) or not issubclass(kind, np.ndarray | np.generic):
        raise TypeError(f"the chunks of {role} must be plain NumPy arrays, not {kind.__name__}")
    # Dask declares objects or floats for the nullable columns of a dataframe.
    is_frame = array.ndim == 2 and hasattr(type(argument), "dtypes")
    own = set(getattr(argument, "dtypes", ())) if is_frame else {getattr(argument, "dtype", None)}
    dtype = getattr(own.pop(), "numpy_dtype", array.dtype) if len(own) == 1 else array.dtype
    return array if is_ours(array) else with_checked_chunks(array, role, dtype)


def _lists_lazy(argument: object) -> TypeGuard[list | tuple]:
    if not isinstance(argument, list | tuple):
        return False
    kinds = set(map(type, argument))
    if any(hasattr(kind, "__dask_graph__") for kind in kinds) and any(map(is_lazy, argument)):
        return True
    return bool(kinds & {list, tuple}) and any(map(_lists_lazy, argument))


def refuse_lazy(**arguments: object) -> None:
    """For what shapes the graph. To convert it to a number would compute it."""
    for role, argument in arguments.items():
        if is_dask_collection(argument) or _lists_lazy(argument):
            raise TypeError(f"{role} must be in memory; call its `compute()` first")


def as_operand(argument: ArrayLike, role: str, positions: bool = False) -> Operand:
    """Among positions a null is an error. The role "x" holds them only if `positions` says so."""
    if (array := lazy_or_none(argument, role)) is not None:
        return array
    if (buffer := describe(argument)) is not None:
        return on_host(buffer, role)
    is_table = role == "x" and not positions
    return np.asarray(as_plain(argument, role)) if is_table else as_array(argument, role)


def on_host(buffer: Buffer, role: str) -> np.ndarray:
    if buffer.device != HOST:
        raise TypeError(f"{role} is on {buffer.device}, but `indexkit.dask` runs on the CPU")
    return buffer.owner if buffer.dtype.hasobject else host.download(buffer)


def compact(array: Array) -> Array:
    """The array with each broadcast axis cut to length one, if it is in memory."""
    if isinstance(array, da.Array):
        return array
    return cast(Array, array[(*[slice(None if step else 1) for step in array.strides], ...)])


def shape_of(array: Operand | Buffer | Along) -> Shape:
    return tuple(None if np.isnan(n) else int(n) for n in array.shape)


def known_shape_of(array: Operand, role: str) -> Ints:
    if None in shape_of(array):
        raise TypeError(f"{role} has unknown chunk sizes; call its `compute_chunk_sizes()` first")
    return tuple(map(int, array.shape))


def chunked(array: Operand, chunks: Chunks) -> da.Array:
    """A Dask array with just these chunks. One in memory is copied, since it may yet change."""
    if isinstance(array, da.Array):
        pairs = list(zip(array.chunks, chunks, strict=True))
        if any(is_unknown(own) != is_unknown(sizes) for own, sizes in pairs):
            known_shape_of(array, "an operand")
        changes = {a: new for a, (own, new) in enumerate(pairs) if not is_unknown(own)}
        if all(array.chunks[axis] == sizes for axis, sizes in changes.items()):
            return array
        if array.size != 0:
            return array.rechunk(changes)
        array = np.empty(array.shape, array.dtype)  # Dask does not rechunk every empty array
    array = np.asarray(array, order="C")  # Dask's token leaves the strides out
    return da.from_array(array, chunks, name=f"operand-{tokenize(array, array.dtype, chunks)}")


def as_lazy(array: Operand) -> da.Array:
    """An array in memory becomes one chunk."""
    return array if isinstance(array, da.Array) else chunked(array, tuple(zip(array.shape)))


def aligned(array: Operand, chunks: Chunks) -> da.Array:
    """An operand that broadcasts against chunks: it has one chunk where it has one element."""
    pairs = zip(array.shape, (((1,),) * array.ndim + chunks)[len(chunks) :], strict=True)
    return chunked(array, tuple((1,) if n == 1 else sizes for n, sizes in pairs))


def converted(array: Array, dtype: np.dtype) -> Array:
    """Numbers in another dtype, as the kernels convert them."""
    return array if array.dtype == dtype else mapped(_convert, array, dtype, dtype)


def _convert(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return copy_of(host.describe(np.asarray(array)), dtype).owner
