"""`getitem`, `setitem` and `accumulate` inside a user's `@njit` function.

Each is a loop over the entries of the index, around one over a row of x.
"""

# Numba compiles the inner functions.
# mypy: disable-error-code="no-untyped-def"

import functools
import operator
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable
from numba.np.numpy_support import as_dtype

from .._api.core import accumulate, getitem, setitem
from .._arrays.dtypes import field_spans
from .._cpu.emit.intrinsics import Intrinsic
from .._cpu.emit.lanes import Lanes
from .._lowering.bounds import INDEX_CHANGED, MASK_CHANGED, MODES
from .._lowering.ops import CONVERT, SCATTER, UPDATES, Op
from .._lowering.values import compute_dtype, warn_if_imaginary_lost
from .._numerics.primitives import select
from .arguments import OPTIONS, Refusal, constant_choice, constant_op, number_dtype, overloads
from .bounds import OutOfBounds, is_outside, placed
from .inlining import Elements, converted, inlined, join, split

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
        compute_dtype(CONVERT, dtype, number_dtype(given.fill_value, "fill_value"))

    def read(x, index, out=None, fill_value=0, mode="raise", wrap_negative_indices=True):
        block, row, fits = _measure(x, index)
        if not fits:
            raise Refusal(IndexError, mismatch, _shapes(index), x.shape)
        (planes, length), (lines, width), taken = split(block), split(row), 0
        result = np.empty(((_count(x, index, True),) if masked else block) + row, dtype)
        for plane in np.ndindex(planes):
            for k in range(length):
                entry = join(block, plane, k)
                place, inside, report = locate(x, index, entry, wrap_negative_indices)
                if masked:
                    if not inside:
                        continue
                    if taken == len(result):
                        raise RuntimeError(MASK_CHANGED)
                elif not (drops or inside):
                    raise OutOfBounds(report)
                position = (taken,) if masked else entry
                taken += 1
                for line in np.ndindex(lines):
                    for j in range(width):
                        column = join(row, line, j)
                        if drops and not inside:
                            _assign(result, position + column, fill_value, (), ())
                        else:
                            _copy(result, position + column, x, place + column)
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
    return _writer(given, constant_op(given.op, UPDATES))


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
    locate, step = _locator(mode), _assign if assigns else _updater(op_row)
    skips, checks = masked or mode == "drop", mode == "raise" and not masked
    mismatch, most_extra = _MASK_SHAPE if masked else _INDEX_SHAPES, 64 * assigns

    def write(
        x,
        index,
        value,
        op=None,
        deterministic=True,
        acc_dtype=None,
        mode="raise",
        wrap_negative_indices=True,
    ):
        index, value = _borrowed(index, value)
        (index, value), wraps = _apart(x, index, value), wrap_negative_indices
        block, row, fits = _measure(x, index)
        if not fits:
            raise Refusal(IndexError, mismatch, _shapes(index), x.shape)
        (planes, length), (lines, width), taken = split(block), split(row), 0
        count = _count(x, index, wraps) if masked and _varies(value, row) else -1
        selection = ((abs(count),) if masked else block) + row
        if not _fits(value, selection, most_extra):
            raise Refusal(ValueError, _VALUE_SHAPE, _shape(value), selection)
        # An error changes nothing. After a failed check, the loop only looks for the bad entry.
        entries = _size(block)
        saves = checks and entries > _FEW_ENTRIES + _ENTRIES_TO_SAVE * x.size
        saved = _saved(x, saves)
        valid = not checks or saves or not _count(x, index, wraps)
        for plane in np.ndindex(planes):
            for k in range(length):
                entry = join(block, plane, k)
                place, inside, report = locate(x, index, entry, wraps)
                if not inside:
                    if skips:
                        continue
                    if saves:
                        for element in np.ndindex(x.shape):
                            _copy(x, element, saved, element)
                    raise OutOfBounds(report)
                if masked and count >= 0 and taken == count:
                    raise RuntimeError(MASK_CHANGED)
                position = (taken,) if masked else entry
                taken += 1
                if valid:
                    for line in np.ndindex(lines):
                        for j in range(width):
                            column = join(row, line, j)
                            step(x, place + column, value, position + column, row)
        if entries and not valid:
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


@register_jitable(_nrt=False, **OPTIONS)
def _tally(array, size, wraps):
    (planes, length), count = split(array.shape), 0
    for plane in np.ndindex(planes):
        for k in range(length):
            count += _counts(array, join(array.shape, plane, k), size, wraps)
    return count


# The rest are scalar functions. An index is an array or a tuple of them.


def _arrays(index):
    return index if isinstance(index, tuple) else (index,)


def _mask(index):
    return _arrays(index)[0] if _arrays(index)[0].kind.dtype == types.boolean else None


def _all(conditions):
    return functools.reduce(operator.and_, conditions) if conditions else True


@inlined
def _measure(x, index):
    """The shape of the entries, that of a row, and whether the index's shapes fit."""
    if mask := _mask(index):
        fits = [own == extent for own, extent in zip(mask.shape, x.shape, strict=False)]
        return mask.shape, x.shape[len(fits) :], _all(fits)
    shapes, block, fits = [array.shape for array in _arrays(index)], [], []
    for axis in range(-max(map(len, shapes)), 0):
        extents = [shape[axis] for shape in shapes if -axis <= len(shape)]
        block.append(functools.reduce(lambda a, b: select(a == 1, b, a), extents))
        fits += [(extent == 1) | (extent == block[-1]) for extent in extents]
    return block, x.shape[len(shapes) :], _all(fits)


@inlined
def _count(x, index, wraps):
    """How many entries of a mask are true, or how many indices are out of bounds."""
    pairs = zip(_arrays(index), (*x.shape, 0), strict=False)
    return functools.reduce(operator.add, [a.passed_to(_tally, size, wraps) for a, size in pairs])


@inlined
def _counts(array, at, size, wraps):
    return array[at] if _mask(array) else is_outside(array[at], size, wraps)


@functools.cache
def _locator(mode: str) -> Intrinsic:
    @inlined
    def locate(x, index, entry, wraps):
        """An entry's place in x, whether it has one, and what an error would say."""
        if mask := _mask(index):
            return entry, mask[entry], None
        arrays = _arrays(index)
        indices = [array.broadcast(entry) for array in arrays] if arrays[1:] else [arrays[0][entry]]
        found = [placed(i, size, wraps, mode) for i, size in zip(indices, x.shape, strict=False)]
        places, inside = zip(*found, strict=True)
        return places, _all(inside), (indices, x.shape, wraps, mode == "raise")

    return locate


@inlined
def _apart(x, *operands):
    """The operands, with a copy of each that may share x's memory."""
    low, high = x.span()

    def apart(array):
        start, end = array.span()
        return array.copied_if((start < high) & (low < end))

    return _each(apart, operands)


def _each(function, operand):
    if isinstance(operand, tuple):
        return [_each(function, item) for item in operand]
    return function(operand) if isinstance(operand, Elements) else operand


@inlined
def _fits(value, selection, most_extra):
    shape = getattr(value, "shape", ())
    wanted = [*[1] * len(shape), *selection][len(selection) :]
    fits = [(own == 1) | (own == extent) for own, extent in zip(shape, wanted, strict=True)]
    return _all([most_extra >= len(shape) - len(selection), *fits])


@inlined
def _varies(value, row):
    """Whether a value differs between the entries of a mask."""
    shape = getattr(value, "shape", ())
    return len(shape) > len(row) and shape[-1 - len(row)] != 1


@inlined
def _copy(to, place, source, position):
    to[place] = source[position]


@inlined
def _assign(x, place, value, position, row):
    item = value.broadcast(position, bool(row)) if isinstance(value, Elements) else value
    x[place] = converted(item, x.dtype) if isinstance(item, Lanes) else item


@functools.cache
def _updater(op: Op) -> Intrinsic:
    @inlined
    def update(x, place, value, position, row):
        item = value.broadcast(position, bool(row)) if isinstance(value, Elements) else value
        old = x[place]
        compute = compute_dtype(op, x.dtype, np.dtype(item.number.name))

        def combined(dtype):
            return converted(op.combine(converted(old, dtype), converted(item, dtype)), x.dtype)

        new = combined(compute)
        if item is value and x.dtype.kind in "iu" and compute.kind == "f":
            # As outside, a scalar that x's integers hold exactly does not go through a float.
            exact = converted(converted(item, x.dtype), compute) == converted(item, compute)
            new = select(exact, combined(x.dtype), new)
        x[place] = new

    return update


# Before any branch, so that Numba drops its counts of the references to these arguments.
_borrowed = inlined(lambda *operands: _each(Elements.borrowed, operands))
_saved = inlined(lambda x, saves: x.copied_if(saves))
_shape = inlined(lambda value: getattr(value, "shape", ()))
_shapes = inlined(lambda index: [array.shape for array in _arrays(index)])
_size = inlined(lambda shape: functools.reduce(operator.mul, shape) if shape else 1)
