"""Arithmetic on whole arrays, by either engine. The first argument is changed and returned."""

import numpy as np

from ..._arrays.buffer import Buffer
from ..._frontend.subscripts import Mask
from ..._lowering.bounds import TRUSTED
from ..._lowering.ops import EQUAL, LESS, MUL, Op
from ..._lowering.values import assigned_value
from ..index import Index
from ..move import copy_of, write
from ..target import Target, count_mask
from ..update import update

BOOL = np.dtype(bool)


def apply(x: Buffer, op: Op, operand: Buffer | float) -> Buffer:
    update(Target(x), _as_buffer(operand, x), op)
    return x


def write_where(x: Buffer, mask: Buffer, value: Buffer | float) -> Buffer:
    """The mask has x's leading axes."""
    write(Target(x, Index((Mask(mask.shape, None),), [], [mask], TRUSTED)), _as_buffer(value, x))
    return x


def conjugate(x: Buffer) -> Buffer:
    if x.dtype.kind == "c":
        apply(complex_part(x, 1), MUL, -1)
    return x


def complex_part(x: Buffer, part: int) -> Buffer:
    """A view. A real array is its own."""
    if x.dtype.kind != "c":
        return x
    real = np.finfo(x.dtype).dtype
    return x.restride(x.shape, x.strides, part * real.itemsize, real)


def equal_to(x: Buffer, value: float) -> Buffer:
    """A new mask. NaN equals NaN."""
    return copy_of(apply(copy_of(x), EQUAL, value), BOOL)


def below(x: Buffer, limit: Buffer | float) -> Buffer:
    """A new mask."""
    return copy_of(apply(copy_of(x), LESS, limit), BOOL)


def any_of(mask: Buffer) -> bool:
    return bool(count_mask(mask, mask).selected)


def round_into(out: Buffer, wide: Buffer) -> Buffer:
    write(Target(out), wide if out.dtype.kind == "c" else complex_part(wide, 0), in_kernel=True)
    return out


def _as_buffer(operand: Buffer | float, x: Buffer) -> Buffer:
    return operand if isinstance(operand, Buffer) else assigned_value(operand, x.dtype)
