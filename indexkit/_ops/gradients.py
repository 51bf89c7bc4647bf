"""Gradients of reads, assignments and updates, out of the kernels that run them forwards.

Results come from the library of `grad`, on its device.
"""

import math

import numpy as np

from .._arrays.buffer import Buffer, Ints
from .._arrays.dtypes import HALVES, NUMBERS, name_of, promote, same_bytes, widened
from .._frontend.subscripts import Along, Mask
from .._lowering.bounds import DEFAULT
from .._lowering.ops import ADD, DIVIDE, EQUAL, FETCH_MUL, MUL, SCATTER, SWAP, Gradient, Op
from .._lowering.problem import Bounds
from .._lowering.values import assigned_value, compute_dtype, operand_value, value_strides
from .index import Index
from .move import copy_of, fill, read, write
from .target import Target
from .update import update, update_wide

_BOOL, _FLOAT32, _FLOAT64 = map(np.dtype, ("?", "f4", "f8"))
_REVERSED = "reversed"  # the key of the reversed index's own memo


def read_grad(grad: Buffer, index: Index, shape: Ints, unordered: bool = False) -> Buffer:
    """The gradient of `x[index]` for an x of this shape."""
    _check_numbers(grad)
    target = Target(grad.empty(shape), index)
    if grad.shape != target.shape:
        raise ValueError(f"grad has shape {grad.shape}, but the index selects {target.shape}")
    fill(target.x, 0)
    if name_of(grad.dtype) in HALVES and target.region.axes:
        update_wide(target, grad, ADD, _FLOAT32, unordered)
    else:
        update(target, grad, ADD, unordered)
    return target.x


def write_grad(grad: Buffer, index: Index, value_shape: Ints) -> tuple[Buffer, Buffer]:
    """The gradients of `x[index] = value`, for x and for the value."""
    source = checked(grad, index, value_shape, SCATTER)
    target = Target(copy_of(grad), source.index)
    if target.region.axes:
        # The last writer of an element takes its gradient, and leaves a zero for the others.
        entries = fill(grad.empty(source.shape), 0)
        exchange(target, SWAP, entries, backwards=True)
    else:
        entries = read(source)
        write(target, assigned_value(0, grad.dtype))
    return target.x, summed_to(entries, value_shape, grad.dtype)


def update_grad(
    grad: Buffer, x: Buffer, index: Index, value: Buffer, op: Op
) -> tuple[Buffer, Buffer]:
    """The gradients of `ufunc.at(x, index, value)`, for x and for the value."""
    check_update(grad, x, value, op)
    source = checked(grad, index, value.shape, op)
    if op.gradient is Gradient.SUM:
        return copy_of(grad), summed_to(read(source), value.shape, grad.dtype)
    if op.gradient is Gradient.DIFFERENCE:
        negated = fill(grad.empty(value.shape), 0)
        update(Target(negated), summed_to(read(source), value.shape, grad.dtype), op)
        return copy_of(grad), negated
    if x.dtype.kind != "c":
        value = value.part(0)  # each step drops the rest
    ways = {Gradient.PRODUCT: _product_grad, Gradient.EXTREME: _extreme_grad}
    if op.gradient not in ways:
        raise NotImplementedError(f"{op.name!r} has no gradient")
    table, entries = ways[op.gradient](source, x, value, op)
    dtype = grad.dtype if _generality(grad.dtype) >= _generality(table.dtype) else table.dtype
    return _in_dtype(table, dtype), summed_to(entries, value.shape, dtype)


def _product_grad(source: Target, x: Buffer, value: Buffer, op: Op) -> tuple[Buffer, Buffer]:
    """Each entry gets the product of the factors before it and those after it: no division."""
    grad, index = source.x, source.index
    dtype = widened(promote(grad.dtype, promote(x.dtype, value.dtype)))
    before = grad.empty(source.shape, dtype)
    write(Target(before), value, in_kernel=True)
    after = copy_of(_conjugate(before))
    target = Target(_conjugate(copy_of(x, dtype, like=grad)), index)
    exchange(target, FETCH_MUL, before)
    write(Target(target.x), grad, in_kernel=True)
    exchange(target, FETCH_MUL, after, backwards=True)
    update(Target(before), after, op)
    if index.bounds.mode == "drop" and target.region.axes:
        nowhere = fill(grad.empty((), _BOOL), False).restride(x.shape, (0,) * len(x.shape))
        _zero_where(before, read(Target(nowhere, index), fill_value=True))
    return target.x, before


def _extreme_grad(source: Target, x: Buffer, value: Buffer, op: Op) -> tuple[Buffer, Buffer]:
    """Whatever equals the minimum or maximum gets an equal share, x's own element included."""
    grad, index = source.x, source.index
    result = Target(copy_of(x, like=grad), index)
    update(result, value, op)
    # These become 1 for a winner and 0 for a loser.
    table_wins, entry_wins = result.x, read(result)
    update(Target(table_wins), x, EQUAL)
    update(Target(entry_wins), _in_dtype(value, x.dtype), EQUAL)

    dtype = widened(grad.dtype) if _generality(grad.dtype) else _FLOAT64
    exact = math.prod(entry_wins.shape) < 2**24  # where float32 stops counting
    winners = copy_of(table_wins, dtype if exact else _FLOAT64)
    update(Target(winners, index), entry_wins, ADD)
    table = copy_of(grad, dtype)
    update(Target(table), winners, DIVIDE)
    entries = read(Target(table, index))
    # Multiplying by zero instead would give a loser NaN for an infinite gradient.
    for shares, wins in ((table, table_wins), (entries, entry_wins)):
        lost = copy_of(wins, _BOOL)
        update(Target(lost), operand_value(False, _BOOL), EQUAL)
        _zero_where(shares, lost)
    return table, entries


def summed_to(entries: Buffer, shape: Ints, dtype: np.dtype) -> Buffer:
    """Undo the broadcasting of a value of this shape. The result may be `entries` itself."""
    if entries.shape == shape:
        return _in_dtype(entries, dtype)
    # One running sum may take in millions of terms, more than single precision can.
    single = name_of(dtype) in ("float32", "complex64")
    wide = promote(dtype, _FLOAT64) if single else widened(dtype)
    sums = fill(entries.empty(shape, wide), 0)
    strides = value_strides(shape, sums.strides, entries.shape, "reshape")
    update(Target(sums.restride(entries.shape, strides)), entries, ADD)
    return _in_dtype(sums, dtype)


def exchange(target: Target, op: Op, dense: Buffer, backwards: bool = False) -> None:
    """Run an op that writes both sides, first entry first or last entry first.

    Going backwards, the index must be known to be in bounds.
    """
    dtype = dense.dtype
    if backwards and target.region.axes:
        resolved, index = target.region.resolved, target.index
        rank = len(resolved.broadcast_shape)
        # Axes are counted from the end. Entries that differ along an `Along` never collide.
        fixed = {t.trailing for t in index.subscripts if isinstance(t, Along) and t.extent != 1}
        axes = [axis for axis in range(rank) if axis not in fixed]
        arrays = [_flipped(array, axes) for array in index.arrays]
        memo = None if index.memo is None else index.memo.setdefault(_REVERSED, {})
        target = Target(
            target.x, Index(index.subscripts, index.integers, arrays, index.bounds, memo)
        )
        trailing = len(dense.shape) - resolved.fancy_position - rank
        dense = _flipped(dense, [axis + trailing for axis in axes])
    target.launch(op, dense, dense.strides, promote(dtype, dtype))


def trusted(bounds: Bounds) -> Bounds:
    """Bounds for an index that has passed these: the same entries, with no check and no wait."""
    return Bounds("clip", bounds.wrap_negative) if bounds.mode == "raise" else bounds


def checked(grad: Buffer, index: Index, value_shape: Ints, op: Op) -> Target:
    """Check the index and the value's shape, once for all the passes that follow."""
    _check_numbers(grad)
    target = Target(grad, index)
    target.check()
    index = target.index
    memo = {} if index.memo is None else index.memo
    index = Index(index.subscripts, index.integers, index.arrays, trusted(index.bounds), memo)
    target = Target(grad, index)
    assigned = "ones" if target.region.resolved.is_basic else "reshape"
    value_strides(value_shape, value_shape, target.shape, "none" if op.combine else assigned)
    return target


def check_update(grad: Buffer, x: Buffer, value: Buffer, op: Op) -> None:
    if grad.device != x.device:
        raise ValueError(f"grad is on {grad.device}, but x is on {x.device}")
    if grad.shape != x.shape:
        raise ValueError(f"grad has shape {grad.shape}, but x has shape {x.shape}")
    compute_dtype(op, x.dtype, value.dtype)
    if grad.dtype.kind == "c" and "c" not in op.kinds:
        raise TypeError(
            f"the gradient of {op.name!r} must be real, but grad has dtype {grad.dtype}"
        )


def _check_numbers(grad: Buffer) -> None:
    if name_of(grad.dtype) not in NUMBERS or grad.dtype == _BOOL:
        raise TypeError(
            f"grad has dtype {name_of(grad.dtype)}; gradients are integers, float16, bfloat16, "
            "float32, float64, complex64 or complex128"
        )


def _flipped(buffer: Buffer, axes_from_end: list[int]) -> Buffer:
    strides, offset = list(buffer.strides), 0
    for axis in axes_from_end:
        if axis < len(strides) and (extent := buffer.shape[-1 - axis]) > 1:
            offset += (extent - 1) * strides[-1 - axis]
            strides[-1 - axis] *= -1
    return buffer.restride(buffer.shape, tuple(strides), offset)


def _zero_where(buffer: Buffer, mask: Buffer) -> None:
    index = Index((Mask(mask.shape, None),), [], [mask], DEFAULT)
    write(Target(buffer, index), assigned_value(0, buffer.dtype))


def _conjugate(buffer: Buffer) -> Buffer:
    """In place."""
    if buffer.dtype.kind == "c":
        imaginary = buffer.part(1)
        update(Target(imaginary), operand_value(-1, imaginary.dtype), MUL)
    return buffer


def _in_dtype(buffer: Buffer, dtype: np.dtype) -> Buffer:
    return buffer if same_bytes(buffer.dtype, dtype) else copy_of(buffer, dtype)


def _generality(dtype: np.dtype) -> int:
    """0 for integers, 1 for reals, 2 for complex numbers."""
    return {"f": 1, "c": 2}.get(widened(dtype).kind, 0)
