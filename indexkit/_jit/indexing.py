"""`getitem`, `setitem` and `accumulate` inside a user's `@njit` function.

Each is a loop over the entries of the index, around one over a row of x. The index's last axis
has a `range` of its own, since `np.ndindex` over several axes takes twice as long.
"""

# Numba compiles the inner functions.
# mypy: disable-error-code="no-untyped-def, misc"

import functools
from typing import Any

import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from .._api.core import accumulate, getitem, setitem
from .._arrays.dtypes import field_spans
from .._cpu.emit.intrinsics import Intrinsic
from .._lowering.bounds import INDEX_CHANGED, MASK_CHANGED, MODES
from .._lowering.ops import CONVERT, SCATTER, UPDATES, Op, named
from .._lowering.values import compute_dtype, warn_if_imaginary_lost
from .._numerics.primitives import cast, select
from .arguments import Refusal, constant, constant_choice, number_dtype, overloads
from .bounds import OutOfBounds, broadcasts, outside, placed
from .inlining import (
    Elements,
    assign,
    borrowed,
    converted,
    each,
    each_array,
    every,
    holds,
    inlined,
    shape_of,
    size_of,
)

_SUPPORTED = (
    "inside @njit, the index must be an integer array, a tuple of integer arrays for the leading "
    "axes, or a boolean mask for the leading axes"
)
_INDEX_SHAPES = "shape mismatch: indexing arrays could not be broadcast together with shapes {}"
_MASK_SHAPE = "boolean index did not match indexed array: its shape is {0[0]}, and x's is {1}"
_VALUE_SHAPE = (
    "shape mismatch: value array of shape {} could not be broadcast to indexing result of shape {}"
)
# With this many entries for each element of x, saving x is cheaper than a pass to check the index.
_ENTRIES_TO_SAVE = 2
# Nor does that pass cost as much as an allocation, below this many entries.
_FEW_ENTRIES = 256


@overloads(getitem)
def _getitem(given):
    masked, mode, dtype = _checked(given)
    if given.out is not None:
        raise TypeError("inside @njit, getitem takes no `out`; it supports all other arguments")
    locate, drops = _locator(mode), mode == "drop"
    mismatch = _MASK_SHAPE if masked else _INDEX_SHAPES
    if drops:
        kinds = "biufc" if dtype.kind == "c" else "biuf"
        compute_dtype(CONVERT, dtype, number_dtype(given.fill_value, "fill_value", kinds))

    def read(x, index, fill_value, wrap_negative_indices):
        block, row, fits = _measure(x, index)
        if not fits:
            raise Refusal(IndexError, mismatch, _shapes(index), x.shape)
        result = np.empty(((_count(x, index, True),) if masked else block) + row, dtype)
        taken = 0
        for outer in np.ndindex(block[:-1]):
            for last in range(size_of(block[-1:])):
                entry = _joined(block, outer, last)
                place, inside, report = locate(x, index, entry, wrap_negative_indices)
                if inside:
                    if masked and taken == len(result):
                        raise RuntimeError(MASK_CHANGED)
                    _copy(result, (taken,) if masked else entry, x, place)
                    taken += 1
                elif drops:
                    _assign(result, entry, fill_value, ())
                elif not masked:
                    raise OutOfBounds(report)
        if masked and taken != len(result):
            raise RuntimeError(MASK_CHANGED)
        return result

    return read


@overloads(setitem)
def _setitem(given):
    return _writer(given, SCATTER)


@overloads(accumulate)
def _accumulate(given):
    if given.acc_dtype is not None:
        raise TypeError("inside @njit, accumulate takes no `acc_dtype`; it supports all others")
    if not isinstance(op := constant(given.op), str | np.ufunc):
        raise TypeError("inside @njit, op must be a constant string, or a ufunc")
    return _writer(given, named(op, UPDATES))


def _writer(given, op_row):
    masked, mode, dtype = _checked(given)
    if not given.x.mutable:
        raise TypeError("assignment destination is read-only")
    is_array = isinstance(given.value, types.Array)
    if not (is_array or isinstance(given.value, types.Number | types.Boolean)):
        raise TypeError(f"inside @njit, the value must be an array or a number; got {given.value}")
    own = as_dtype(given.value.dtype if is_array else types.unliteral(given.value))
    assigns = op_row is SCATTER
    if not assigns or own != dtype:
        compute_dtype(CONVERT if assigns else op_row, dtype, own)
        warn_if_imaginary_lost(own, dtype)
    locate, step = _locator(mode), _stepper(op_row)
    skips, checks = masked or mode == "drop", mode == "raise" and not masked
    mismatch = _MASK_SHAPE if masked else _INDEX_SHAPES

    def write(x, index, value, wrap_negative_indices):
        index, value = _apart(x, borrowed(index, value))
        block, row, fits = _measure(x, index)
        if not fits:
            raise Refusal(IndexError, mismatch, _shapes(index), x.shape)
        count = _count(x, index, True) if masked and _varies(value, row) else -1
        selection = ((abs(count),) if masked else block) + row
        if not _fits(value, selection, assigns):
            raise Refusal(ValueError, _VALUE_SHAPE, shape_of(value), selection)
        # So that an error changes nothing, either x is saved or the index is checked first.
        saves = checks and size_of(block) > _FEW_ENTRIES + _ENTRIES_TO_SAVE * x.size
        saved, taken = _saved(x, saves), 0
        if saves or not (checks and _count(x, index, wrap_negative_indices)):
            for outer in np.ndindex(block[:-1]):
                for last in range(size_of(block[-1:])):
                    entry = _joined(block, outer, last)
                    place, inside, _ = locate(x, index, entry, wrap_negative_indices)
                    if inside:
                        if masked and count >= 0 and taken == count:
                            raise RuntimeError(MASK_CHANGED)
                        step(x, place, value, (taken,) if masked else entry)
                        taken += 1
                    elif not skips:
                        break
        if not skips and taken != size_of(block):
            if saves:
                assign(x, saved)
            for entry in np.ndindex(block):
                _, inside, report = locate(x, index, entry, wrap_negative_indices)
                if not inside:
                    raise OutOfBounds(report)
            raise IndexError(INDEX_CHANGED)
        return x

    return write


def _checked(given: Any) -> tuple[bool, str, np.dtype]:
    """Whether the index is a mask; the mode; and x's dtype."""
    x, index, mode = given.x, given.index, constant_choice(given.mode, "mode", MODES)
    number_dtype(given.wrap_negative_indices, "wrap_negative_indices")
    if not isinstance(x, types.Array):
        raise TypeError(f"inside @njit, x must be an array; got {x}")
    dtype = as_dtype(x.dtype)
    if field_spans(dtype) != ((0, dtype.itemsize),):
        raise TypeError("inside @njit, only records with no gaps between fields are supported")
    arrays = list(index) if isinstance(index, types.BaseTuple) else [index]
    kinds = [as_dtype(a.dtype).kind if isinstance(a, types.Array) else "" for a in arrays]
    masked = kinds == ["b"]
    if not (masked or (kinds and set(kinds) <= {"i", "u"})):
        raise TypeError(f"{_SUPPORTED}; got {index}")
    if (arrays[0].ndim if masked else len(arrays)) > x.ndim:
        raise TypeError(f"{_SUPPORTED}; this one needs more axes than the {x.ndim} of x")
    return masked, "raise" if masked else mode, dtype


# The rest are scalar functions. An index is an array or a tuple of them.


def _arrays(index):
    return index if isinstance(index, tuple) else (index,)


def _mask(index):
    return _arrays(index)[0] if _arrays(index)[0].kind.dtype == types.boolean else None


@inlined
def _measure(x, index):
    """The shape of the entries, that of a row, and whether the index's shapes fit."""
    if mask := _mask(index):
        fits = [own == extent for own, extent in zip(mask.shape, x.shape, strict=False)]
        return mask.shape, x.shape[len(fits) :], every(fits)
    shapes, block, fits = [array.shape for array in _arrays(index)], [], []
    for axis in range(-max(map(len, shapes)), 0):
        extents = [shape[axis] for shape in shapes if -axis <= len(shape)]
        block.append(functools.reduce(lambda a, b: select(a == 1, b, a), extents))
        fits += [(extent == 1) | (extent == block[-1]) for extent in extents]
    return block, x.shape[len(shapes) :], every(fits)


@inlined
def _count(x, index, wraps):
    """How many entries of a mask are true, or how many indices are out of bounds."""
    if mask := _mask(index):
        return mask.reduce(lambda count, item: count + cast(item, np.int64))
    count = 0
    for array, size in zip(_arrays(index), x.shape, strict=False):
        count = array.reduce(lambda n, i, size=size: n + outside(i, size, wraps), count)
    return count


@functools.cache
def _locator(mode: str) -> Intrinsic:
    @inlined
    def locate(x, index, entry, wraps):
        """An entry's place in x, whether it has one, and what an error would say."""
        if mask := _mask(index):
            return entry, mask[entry], None
        pairs = list(
            zip([array.stretched(entry) for array in _arrays(index)], x.shape, strict=False)
        )
        report = [(i, axis, size, wraps, mode == "raise") for axis, (i, size) in enumerate(pairs)]
        return *placed(pairs, wraps, mode), report

    return locate


@inlined
def _apart(x, operands):
    """The operands, with a copy of each that may share x's memory."""
    low, high = x.span()

    def apart(array):
        start, end = array.span()
        return array.copied_if((start < high) & (low < end))

    return each_array(apart, operands)


@inlined
def _fits(value, selection, assigns):
    """Only an assigned value may have more axes than the selection."""
    shape = getattr(value, "shape", ())
    return (assigns | (len(shape) <= len(selection))) & broadcasts(shape, selection)


@inlined
def _varies(value, row):
    """Whether a value differs between the entries of a mask."""
    shape = getattr(value, "shape", ())
    return len(shape) > len(row) and shape[-1 - len(row)] != 1


@inlined
def _copy(result, entry, x, place):
    for column in each(x.shape[len(place) :]):
        result[entry + column] = x[place + column]


@functools.cache
def _stepper(op: Op) -> Intrinsic:
    @inlined
    def step(x, place, value, entry):
        """Apply one entry's part of the value to its row of x."""
        for column in each(x.shape[len(place) :]):
            item = value
            if isinstance(value, Elements):
                item = value[value.broadcast(entry + column)] if column else value.stretched(entry)
            if op.combine:
                item = combined(x[place + column], item, x.dtype, item is value)
            x[place + column] = item

    def combined(old, item, dtype, is_scalar):
        def working_in(compute):
            return converted(op.combine(converted(old, compute), converted(item, compute)), dtype)

        compute = compute_dtype(op, dtype, np.dtype(item.number.name))
        rounds_integers = dtype.kind in "iu" and compute.kind == "f"
        if is_scalar and (rounds_integers or dtype.kind == item.number.kind == "c"):
            # As outside, a scalar that x's dtype holds is taken in it. Only here does that show.
            return select(holds(dtype, item), working_in(dtype), working_in(compute))
        return working_in(compute)

    return step


_assign = _stepper(SCATTER)
_joined = inlined(lambda block, outer, last: (*outer, last)[: len(block)])
_saved = inlined(Elements.copied_if)
_shapes = inlined(lambda index: [array.shape for array in _arrays(index)])
