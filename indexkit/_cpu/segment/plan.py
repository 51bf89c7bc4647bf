"""Choose the columns and the block of a fold, from its layout alone. No count of rows matters."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._arrays.buffer import Ints
from ..._lowering.problem import CACHE_SIZE, Axis, Layout, feature_axes
from ..._numerics.folds import At, Fold
from ..._numerics.number import Number
from ..compiler import has_feature
from ..emit.vectors import VECTOR_BYTES
from .block import edges_ahead, fields_of, record_bytes
from .job import Array, Columns, Place, Variant

# Spaced columns are loaded one by one, and each is a stream that takes a way of the L1 cache.
SPACED_LANES = 8
# A block of spaced columns this short is over before the hardware would prefetch it.
_SHORT_BLOCK_BYTES = 1 << 16
# Beyond this many pieces, a block only adds compile time.
_MOST_PIECES = 16


class Plan(NamedTuple):
    variant: Variant
    width: int
    # Each array's `Place`, with no address.
    places: list[int]
    # For each loop over *batches*, which are the positions of the features' axes other than the
    # columns': its extent, and each array's stride.
    loops: list[int]
    rank: int
    batches: int
    # Whether the batches lie within a row, so that one task should take them all.
    rereads: bool
    # The bytes that one edge's inputs and results take, in all batches; and those of a record.
    edge_bytes: int
    record: int
    # For each array, whether its rows are adjacent elements.
    is_dense: list[bool]


@lru_cache(maxsize=CACHE_SIZE)
def plan_for(
    fold: Fold,
    features: Ints,
    layouts: tuple[Layout, ...],
    rows: tuple[At, ...],
    own: np.dtype,
    other: np.dtype | None,
    grouped: bool,
) -> Plan:
    numbers = [Number.of(dtype) for dtype, _, _ in layouts]
    row_strides = [strides[0] if strides else 0 for _, _, strides in layouts]
    batches, main = feature_axes(features, layouts)
    columns = Axis(1, tuple([number.itemsize for number in numbers]))
    if eligible := [axis for axis in batches if not (fold.adds and axis.strides[-1])]:
        columns = max(eligible, key=lambda a: (a.strides[main] == columns.strides[main], a.extent))
        batches.remove(columns)

    arrays = [
        Array(number, at, _kind(step, number))
        for number, at, step in zip(numbers, rows, columns.strides, strict=True)
    ]
    ends = Number.of(own), None if other is None else Number.of(other)
    variant = _with_block(Variant(fold, tuple(arrays), *ends, grouped, ()), columns.extent)
    places = [
        word
        for stride, step in zip(row_strides, columns.strides, strict=True)
        for word in Place(0, stride, step, _lead(variant, stride, step))
    ]
    count = math.prod(axis.extent for axis in batches)
    return Plan(
        variant,
        columns.extent,
        places,
        [word for axis in batches for word in (axis.extent, *axis.strides)],
        len(batches),
        count,
        fold.adds or any(abs(axis.strides[main]) < abs(row_strides[main]) for axis in batches),
        count * columns.extent * numbers[main].itemsize,
        record_bytes(variant),
        [stride == number.itemsize for stride, number in zip(row_strides, numbers, strict=True)],
    )


def _kind(step: int, number: Number) -> Columns:
    return (
        Columns.ADJACENT if step == number.itemsize else Columns.SPACED if step else Columns.SHARED
    )


def _with_block(variant: Variant, width: int) -> Variant:
    """With the widest block whose states fill half of the registers, and that cuts rows evenly."""
    if width == 1:  # a constant needs no lanes either
        return variant
    sizes = [field.itemsize for field in fields_of(variant)]
    widest = max(*sizes, *[array.number.working.itemsize for array in variant.arrays], 1)
    one_by_one = any(array.columns is Columns.SPACED for array in variant.arrays)
    lanes = SPACED_LANES if one_by_one else VECTOR_BYTES // widest
    if width < lanes:
        lanes = 1 << width.bit_length() - 1
    if not variant.fold.start:
        return variant._replace(lanes=lanes)
    budget = VECTOR_BYTES * (16 if has_feature("avx512f") else 4)
    most = 1 if variant.by_columns else 2 if one_by_one else budget // (lanes * sum(sizes))
    needed = -(-width // lanes)
    blocks = 1 if width < SPACED_LANES else -(-needed // min(max(most, 1), _MOST_PIECES))
    return variant._replace(pieces=-(-needed // blocks), lanes=lanes)


def _lead(variant: Variant, stride: int, step: int) -> int:
    block = variant.lanes * step
    if variant.by_columns and abs(stride) < abs(block) <= _SHORT_BLOCK_BYTES:
        return block
    return stride * edges_ahead(variant) * (2 if variant.by_columns else 1)
