"""`segment_reduce` inside a user's `@njit` function."""

# Numba compares an overload's signature with its implementation's, annotations included.
# mypy: disable-error-code="no-untyped-def"

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype

from ..._api.segment import segment_reduce
from ..._arrays.dtypes import HALVES, NUMBERS
from ..._lowering.bounds import MODES
from ..._lowering.ops import SEGMENT_OPS, State
from ..bridge import Refusal, kernel
from .arguments import constant_choice, constant_op, fill, is_absent

_SUPPORTED = (
    "inside @njit, segment_reduce takes an array of numbers (not float16) as values, 1-d integer "
    "arrays as segment_ids, offsets and gather, an array of numbers as weights, an integer as "
    "num_segments or minlength, real numbers as ddof and (for a real result) fill_value, constant "
    "strings as op and mode, constants as axis and skipna, and a type as acc_dtype"
)


def require(holds: bool, role: str, given: types.Type) -> None:
    if not holds:
        raise TypingError(f"{_SUPPORTED}; got {given} as {role}")


def array_dtype(given: types.Type, role: str, kinds: str, flat: bool = True) -> np.dtype:
    require(isinstance(given, types.Array) and given.ndim >= 1, role, given)
    dtype = as_dtype(given.dtype)
    known = dtype.name in NUMBERS and dtype.name not in HALVES
    require(known and dtype.kind in kinds and (given.ndim == 1 or not flat), role, given)
    return dtype


def require_number(given, role: str, kinds: str) -> None:
    """An argument that was left out arrives as its default, which is an integer."""
    if not isinstance(given, int | types.Omitted):
        is_number = isinstance(given, types.Number | types.Boolean)
        require(is_number and as_dtype(types.unliteral(given)).kind in kinds, role, given)


def constant(given, role: str, kind: type):
    value = getattr(given, "literal_value", getattr(given, "value", given))
    require(isinstance(value, kind), role, given)
    return value


def axis_first(axis, rank: int) -> tuple[int, tuple[int, ...]]:
    """The axis, counted from the start, and the transposition that puts it first."""
    first = constant(axis, "axis", int)
    if not -rank <= first < rank:
        raise TypingError(f"axis {first} is out of bounds for values of {rank} axes")
    first %= rank
    return first, (first, *range(first), *range(first + 1, rank))


@register_jitable
def inferred_size(ids):
    largest = np.float64(ids.max()) if len(ids) else -1.0
    if largest >= 2.0**53:
        raise ValueError("the largest id is too large for a result")
    return np.int64(largest) + 1 if largest >= 0 else 0


@overload(segment_reduce, prefer_literal=True)
def _segment_reduce(
    values,
    segment_ids=None,
    num_segments=None,
    op="sum",
    offsets=None,
    axis=0,
    gather=None,
    weights=None,
    fill_value=None,
    out=None,
    acc_dtype=None,
    skipna=False,
    ddof=0,
    deterministic=True,
    mode="raise",
    wrap_negative_indices=True,
):
    row, bounds = constant_op(op, SEGMENT_OPS), constant_choice(mode, "mode", MODES)
    gathers, weighted, by_offsets, sized, fills, has_out = [
        not is_absent(given) for given in (gather, weights, offsets, num_segments, fill_value, out)
    ]
    if by_offsets != is_absent(segment_ids):
        raise TypingError("give either segment_ids or offsets")
    stored = array_dtype(values, "values", "biufc", flat=False)
    factor = array_dtype(weights, "weights", "biufc", flat=False) if weighted else stored
    require(not weighted or weights.ndim <= values.ndim, "weights", weights)
    if weighted and row.state is State.MOMENTS:
        raise TypingError(f"{row.name!r} takes no weights")
    array_dtype(*((offsets, "offsets") if by_offsets else (segment_ids, "segment_ids")), "iu")
    if gathers:
        array_dtype(gather, "gather", "iu")
    if sized:
        require_number(num_segments, "num_segments", "iu")
    require_number(ddof, "ddof", "biuf")
    first, order = axis_first(axis, values.ndim)
    after, skips = first + 1, constant(skipna, "skipna", bool)
    require(is_absent(acc_dtype) or isinstance(acc_dtype, types.DTypeSpec), "acc_dtype", acc_dtype)
    try:
        terms = row.term_dtype(stored, factor)
        wide = None if is_absent(acc_dtype) else as_dtype(acc_dtype.dtype)
        compute = row.compute_dtype(stored, factor, wide)
    except TypeError as error:
        raise TypingError(str(error)) from None
    out_dtype = row.result_dtype(terms)
    if has_out and (array_dtype(out, "out", "biufc", flat=False), out.ndim) != (
        out_dtype,
        values.ndim,
    ):
        raise TypingError(f"out is {out}, but the result has {values.ndim} axes of {out_dtype}")
    if has_out and not out.mutable:
        raise TypingError("out is read-only")
    if fills:
        require_number(fill_value, "fill_value", "biufc" if out_dtype.kind in "bc" else "biuf")
    needs_finite = out_dtype.kind in "iu" and isinstance(fill_value, types.Float)
    default = out_dtype.type(row.empty(terms, skips))
    segments = "offsets" if by_offsets else "ids" if sized else "unsigned_ids"
    run = kernel("segment_kernel", f"{row.name} {segments} {compute.name} {skips:d}", bounds)

    def reduce(
        values,
        segment_ids=None,
        num_segments=None,
        op="sum",
        offsets=None,
        axis=0,
        gather=None,
        weights=None,
        fill_value=None,
        out=None,
        acc_dtype=None,
        skipna=False,
        ddof=0,
        deterministic=True,
        mode="raise",
        wrap_negative_indices=True,
    ):
        if by_offsets:
            size = np.int64(len(offsets) - 1)
            if size < 0 or (num_segments if sized else size) != size:
                raise ValueError("offsets must have one more entry than there are segments")
        elif sized:
            size = np.int64(num_segments)
        else:
            size = inferred_size(segment_ids)
        if size < 0:
            raise ValueError("num_segments must be from 0 to 2**63 - 1")
        result = np.empty(values.shape[:first] + (size,) + values.shape[after:], out_dtype)
        if (out if has_out else result).shape != result.shape:
            raise ValueError("out does not have the result's shape")
        if not np.isfinite(fill_value if needs_finite else 0):
            raise ValueError("fill_value must be finite, since the result holds integers")
        fill(result, fill_value if fills else default)
        arrays = result.transpose(order), values.transpose(order)
        edges = offsets if by_offsets else segment_ids, gather if gathers else 0
        others = weights if weighted else 0, np.float64(ddof)
        reason, a, b, c = run(arrays, bool(wrap_negative_indices), edges, others)
        if reason:
            raise Refusal(reason, a, b, c)
        if has_out:
            flat = result.ravel()
            for k in range(len(flat)):
                out.flat[k] = flat[k]
            return out
        return result

    return reduce
