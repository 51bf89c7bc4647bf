"""`segment_reduce` inside a user's `@njit` function. It runs the CPU engine's kernels, serially."""

# Numba compares an overload's signature with its implementation's, annotations included.
# mypy: disable-error-code="no-untyped-def"

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload, register_jitable
from numba.np.numpy_support import as_dtype

from .._api.segment import segment_reduce
from .._arrays.dtypes import HALVES, NUMBERS
from .._cpu.group_deal import COUNT, DEAL, PHASES, SUM_COUNTS, Grouping, dealer
from .._cpu.intrinsics import WORD
from .._cpu.numbers import Number
from .._cpu.segment import widest_block
from .._cpu.segment_block import Job, Variant
from .._cpu.segment_steps import segment_stage
from .._lowering.bounds import MODES
from .._lowering.problem import ARG_OPS, REDUCE, SEGMENT_OPS, identity
from .._ops.segment_terms import result_dtype
from .support import OutOfBounds, constant_choice, is_absent, keep_alive

_SUPPORTED = (
    "inside @njit, segment_reduce takes an array of numbers (not float16) as values, 1-d integer "
    "arrays as segment_ids and gather, a 1-d array of numbers as weights, an integer as "
    "num_segments, a number as fill_value, and constant strings as op and mode"
)
# The width is known only at run time, so a few block sizes must serve them all.
_NARROW_LANES, _MIDDLE_LANES = 4, 16
_INT64 = Number("int64")


@intrinsic
def _on_stack(typingctx: Any, record: Any) -> Any:
    """The address of a copy of a tuple of int64s, which lasts until the caller returns."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        fields = cgutils.unpack_tuple(builder, arguments[0])
        slot = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, fields))
        return builder.ptrtoint(slot, context.get_value_type(types.int64))

    return types.int64(record), codegen


@register_jitable
def _address(array: Any) -> Any:
    return np.int64(array.ctypes.data)


def _require(holds: bool, role: str, given: Any) -> None:
    if not holds:
        raise TypingError(f"{_SUPPORTED}; got {given} as {role}")


def _array_dtype(given: Any, role: str, kinds: str, flat: bool = True) -> np.dtype:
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
        compute = result_dtype(name, stored, factor)
    except TypeError as error:
        raise TypingError(str(error)) from None
    out_dtype = np.dtype(np.int64) if name in ARG_OPS else compute
    default = out_dtype.type(-1 if name in ARG_OPS else identity(name, compute))
    variant = Variant(
        step=REDUCE,
        op=name,
        values=Number.of(stored),
        compute=Number.of(compute),
        out=Number.of(out_dtype),
        groups=_INT64,
        sources=_INT64,
        weighted=weighted,
        scattered=False,
        lanes=1,
    )
    walk = _walker(variant, values)
    group = _grouper()
    wraps, clips, drops = bounds == "wrap", bounds == "clip", bounds == "drop"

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
        size, count, rows = np.int64(num_segments), len(segment_ids), len(values)
        if size < 0:
            raise ValueError("num_segments must be from 0 to 2**63 - 1")
        if (len(gather) if gathers else rows) != count:
            raise ValueError("gather, or else values, must be as long as segment_ids")
        if weighted:  # noqa: SIM102, since Numba prunes only a whole condition
            if len(weights) != count:
                raise ValueError("weights must be as long as segment_ids")
        # Numba leaks what was allocated before an exception, so all checks come first.
        if not drops:
            _check(segment_ids, size, wrap_negative_indices, wraps or clips)
            if gathers:
                _check(gather, rows, wrap_negative_indices, wraps or clips)

        out = np.empty((size,) + values.shape[1:], out_dtype)
        if not out.size:
            return out
        keys, rows_read = np.empty(count, np.int64), np.empty(count, np.int64)
        factors = np.empty(count if weighted else 0, compute)
        for e in range(count):
            key, row = _position(segment_ids[e], size, wrap_negative_indices, wraps, clips), e
            if gathers:
                row = _position(gather[e], rows, wrap_negative_indices, wraps, clips)
            keys[e], rows_read[e] = key if row >= 0 else -1, row
            if weighted:
                factors[e] = weights[e]
        groups, distinct, starts, order = group(keys, size)
        if groups < size:
            if fills:
                out.fill(fill_value)
            else:
                out.fill(default)
        if groups:
            sources = keys  # their memory is free by now
            for place in range(starts[groups]):
                sources[place] = rows_read[order[place]]
            walk(values, groups, distinct, starts, order, sources, factors, out)
        return out

    return reduce


@register_jitable
def _position(index: Any, size: int, wrap_negative: bool, wraps: bool, clips: bool) -> Any:
    """Where an index lands, or -1."""
    if index < 0:
        position = np.int64(index) + (size if wrap_negative else 0)
        if position >= 0:
            return position
        return position % size if wraps else 0 if clips else -1
    if np.uint64(index) < np.uint64(size):
        return np.int64(index)
    if wraps:
        return np.int64(np.uint64(index) % np.uint64(size))
    return size - 1 if clips else -1


@register_jitable
def _check(indices: Any, size: int, wrap_negative: bool, lands_anywhere: bool) -> None:
    if size and lands_anywhere:
        return
    for k in range(len(indices)):
        if _position(indices[k], size, wrap_negative, False, False) < 0:
            raise OutOfBounds(indices[k], 0, size)


@functools.cache
def _grouper() -> Callable[..., Any]:
    deal = dealer("int64", "int64", True).dispatcher

    def group(keys: Any, size: int) -> Any:
        """In one pass. The result has a row for each key, so a counter for each is no burden."""
        count = len(keys)
        distinct, starts = np.empty(count, np.int64), np.empty(count + 1, np.int64)
        order, ledger = np.empty(count, np.int64), np.zeros(PHASES + size, np.int64)
        job = Grouping(
            keys=_address(keys),
            entries=count,
            chunks=1,
            buckets=size,
            distinct=_address(distinct),
            starts=_address(starts),
            order=_address(order),
            ranks=0,
            claims=_address(ledger),
            counters=_address(ledger) + PHASES * WORD,
            runs=0,
            shift=0,
            bounds=0,
            waiting=0,
            dealt_keys=0,
            dealt_order=0,
            sorted_keys=0,
        )
        job_at = _on_stack(job)
        deal(job_at, COUNT)
        groups = deal(job_at, SUM_COUNTS)
        deal(job_at, DEAL)
        keep_alive((keys, ledger))
        return groups, distinct, starts, order

    return register_jitable(group)


@functools.cache
def _walker(variant: Variant, values_type: Any) -> Callable[..., Any]:
    """Compile only the kernels that an array of this rank and layout may need."""
    flat, rank = values_type.ndim == 1, values_type.ndim
    uneven = not flat and values_type.layout != "C"
    widest_lanes = widest_block(variant.op, variant.compute)

    def stage(needed: bool, lanes: int, scattered: bool = False) -> Any:
        chosen = variant._replace(lanes=lanes, scattered=scattered) if needed else variant
        return segment_stage(chosen).dispatcher

    single, narrow = stage(True, 1), stage(not flat, _NARROW_LANES)
    middle, widest = stage(not flat, _MIDDLE_LANES), stage(not flat, widest_lanes)
    scattered = stage(uneven, _NARROW_LANES, True)

    def walk(
        values: Any,
        groups: int,
        keys: Any,
        starts: Any,
        order: Any,
        sources: Any,
        weights: Any,
        out: Any,
    ) -> None:
        width = out.size // len(out)
        columns, adjacent = np.zeros(width if uneven else 0, np.int64), True
        for column in range(len(columns)):
            rest = column
            for axis in range(rank - 1, 0, -1):
                rest, coordinate = divmod(rest, values.shape[axis])
                columns[column] += coordinate * values.strides[axis]
            adjacent &= columns[column] == column * values.itemsize
        job = Job(
            keys=_address(keys),
            starts=_address(starts),
            order=_address(order),
            sources=_address(sources),
            last_place=starts[groups] - 1,
            values=_address(values),
            stride=values.strides[0],
            columns=_address(columns),
            column_stride=1,
            width=width,
            weights=_address(weights),
            out=_address(out),
            grad=0,
            pivots=0,
        )
        job_at = _on_stack(job)
        if width == 1:
            single(job_at, 0, groups, 0, width)
        elif not adjacent:
            scattered(job_at, 0, groups, 0, width)
        elif 2 * width < _MIDDLE_LANES:
            narrow(job_at, 0, groups, 0, width)
        elif 2 * width < widest_lanes:
            middle(job_at, 0, groups, 0, width)
        else:
            widest(job_at, 0, groups, 0, width)
        keep_alive((values, keys, starts, order, sources, weights, out, columns))

    return register_jitable(walk)
