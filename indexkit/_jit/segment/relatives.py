"""`segment_softmax` and `bincount` inside a user's `@njit` function, out of `segment_reduce`."""

# Numba compares an overload's signature with its implementation's, annotations included.
# mypy: disable-error-code="no-untyped-def, call-overload, arg-type"

import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from ..._api.core import getitem
from ..._api.segment import bincount, segment_reduce, segment_softmax
from ..._cpu.emit.numbers import combine
from ..._cpu.emit.vectors import I32, Vector
from ..._lowering.bounds import MODES
from ..._lowering.ops import SHARE
from ..._numerics.number import Number
from ..._ops.segment.softmax import softmax_dtype
from .arguments import constant_choice, is_absent
from .overload import array_dtype, axis_first, inferred_size, require_number


@intrinsic
def _share(typingctx, term, pivot):
    """With the kernels' bits, which the C library's `exp` would not give."""

    def codegen(context, builder, signature, arguments):
        operands = [(Vector.splat(builder, argument, 1),) for argument in arguments]
        (found,) = combine(SHARE, operands[0], operands[1], Number(term.name))
        return builder.extract_element(found.value, I32(0))

    return term(term, term), codegen


@overload(segment_softmax, prefer_literal=True)
def _segment_softmax(
    values,
    segment_ids=None,
    num_segments=None,
    offsets=None,
    axis=0,
    mode="raise",
    wrap_negative_indices=True,
):
    dtype = softmax_dtype(array_dtype(values, "values", "biuf", flat=False))
    bounds, (_, order) = constant_choice(mode, "mode", MODES), axis_first(axis, values.ndim)
    by_offsets, sized = not is_absent(offsets), not is_absent(num_segments)
    least, one = np.finfo(dtype).min, dtype.type(1)

    def softmax(
        values,
        segment_ids=None,
        num_segments=None,
        offsets=None,
        axis=0,
        mode="raise",
        wrap_negative_indices=True,
    ):
        result = values.astype(dtype).copy()
        shares, wrap = result.transpose(order), wrap_negative_indices and sized
        pivots = segment_reduce(
            shares,
            segment_ids,
            num_segments,
            "max",
            offsets=offsets,
            mode=bounds,
            wrap_negative_indices=wrap,
        )
        if by_offsets:
            owners = np.full(len(shares), -1)
            for segment in range(len(pivots)):
                owners[offsets[segment] : offsets[segment + 1]] = segment
        else:
            numbers = np.arange(1, len(pivots) + 1)
            owners = getitem(numbers, segment_ids, mode=bounds, wrap_negative_indices=wrap) - 1
        for place in np.ndindex(shares.shape):
            if owners[place[0]] >= 0:
                pivot = np.maximum(pivots[(owners[place[0]],) + place[1:]], least)
                shares[place] = _share(shares[place], pivot)
        sums = segment_reduce(
            shares,
            owners,
            len(pivots),
            acc_dtype=np.float64,
            mode="drop",
            wrap_negative_indices=False,
        )
        for place in np.ndindex(shares.shape):
            if owners[place[0]] >= 0:
                shares[place] /= np.maximum(sums[(owners[place[0]],) + place[1:]], one)
            else:
                shares[place] = 0
        return result

    return softmax


@overload(bincount)
def _bincount(x, weights=None, minlength=0):
    array_dtype(x, "x", "biu")
    require_number(minlength, "minlength", "iu")
    weighted, is_bool = not is_absent(weights), x.dtype == types.boolean
    if weighted:
        array_dtype(weights, "weights", "biuf")

    def count(x, weights=None, minlength=0):
        ids = x.astype(np.uint8) if is_bool else x
        if minlength < 0 or (len(ids) and ids.min() < 0):
            raise ValueError("x must have no negative elements, and minlength must not be negative")
        size = max(inferred_size(ids), np.int64(minlength))
        if weighted:
            return segment_reduce(np.asarray(weights, np.float64), ids, size)
        return segment_reduce(ids, ids, size, "count")

    return count
