"""`segment_reduce` inside a user's `@njit` function."""

# Numba compares an overload's signature with its implementation's, annotations included.
# mypy: disable-error-code="no-untyped-def"

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload
from numba.np.numpy_support import as_dtype

from ..._api.segment import segment_reduce
from ..._arrays.dtypes import HALVES, NUMBERS
from ..._lowering.bounds import MODES
from ..._lowering.ops import SEGMENT_OPS
from ..arguments import constant_choice, fill, is_absent
from ..bridge import Refusal, kernel

_SUPPORTED = (
    "inside @njit, segment_reduce takes an array of numbers (not float16) as values, 1-d integer "
    "arrays as segment_ids and gather, a 1-d array of numbers as weights, an integer as "
    "num_segments, a number as fill_value, and constant strings as op and mode"
)


def _require(holds: bool, role: str, given: types.Type) -> None:
    if not holds:
        raise TypingError(f"{_SUPPORTED}; got {given} as {role}")


def _array_dtype(given: types.Type, role: str, kinds: str, flat: bool = True) -> np.dtype:
    _require(isinstance(given, types.Array) and given.ndim >= 1, role, given)
    dtype = as_dtype(given.dtype)
    known = dtype.name in NUMBERS and dtype.name not in HALVES
    _require(known and dtype.kind in kinds and (given.ndim == 1 or not flat), role, given)
    return dtype


@overload(segment_reduce, prefer_literal=True)
def _segment_reduce(
    values,
    segment_ids,
    num_segments,
    op="sum",
    gather=None,
    weights=None,
    fill_value=None,
    deterministic=True,
    mode="raise",
    wrap_negative_indices=True,
):
    name, bounds = constant_choice(op, "op", SEGMENT_OPS), constant_choice(mode, "mode", MODES)
    gathers, weighted = not is_absent(gather), not is_absent(weights)
    stored = _array_dtype(values, "values", "biufc", flat=False)
    factor = _array_dtype(weights, "weights", "biufc") if weighted else stored
    _array_dtype(segment_ids, "segment_ids", "iu")
    if gathers:
        _array_dtype(gather, "gather", "iu")
    _require(isinstance(num_segments, types.Integer), "num_segments", num_segments)
    fills = not is_absent(fill_value)
    _require(
        not fills or isinstance(fill_value, types.Number | types.Boolean), "fill_value", fill_value
    )
    try:
        compute = SEGMENT_OPS[name].term_dtype(stored, factor)
    except TypeError as error:
        raise TypingError(str(error)) from None
    out_dtype = SEGMENT_OPS[name].result_dtype(compute)
    default = out_dtype.type(SEGMENT_OPS[name].empty(compute))
    run = kernel("segment_kernel", name, bounds)

    def reduce(
        values,
        segment_ids,
        num_segments,
        op="sum",
        gather=None,
        weights=None,
        fill_value=None,
        deterministic=True,
        mode="raise",
        wrap_negative_indices=True,
    ):
        if np.int64(num_segments) < 0:
            raise ValueError("num_segments must be from 0 to 2**63 - 1")
        out = np.empty((np.int64(num_segments),) + values.shape[1:], out_dtype)
        fill(out, fill_value if fills else default)
        optional = gather if gathers else 0, weights if weighted else 0
        reason, a, b, c = run(out, values, bool(wrap_negative_indices), segment_ids, optional)
        if reason:
            raise Refusal(reason, a, b, c)
        return out

    return reduce
