"""The numbers that a segment reduction combines: rows of values, each times a weight."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import AnyArray, Buffer, Ints, c_strides
from ..._arrays.dtypes import check_arithmetic, name_of
from ..._arrays.libraries import describe
from ..._lowering.ops import SegmentOp
from ..._lowering.problem import Reduction
from ..engines import engine_for
from ..move import copy_of
from ..target import EVERYTHING, locate, on_device_of
from .edges import Grouped
from .views import head_of, single_stride

INT64 = np.dtype(np.int64)
_term_dtype, _compute_dtype = cache(SegmentOp.term_dtype), cache(SegmentOp.compute_dtype)


class Terms(NamedTuple):
    """Both arrays have the edges' axis first. Further axes of the weights are *heads*."""

    values: Buffer
    weights: Buffer | None

    @property
    def features(self) -> Ints:
        return self.values.shape[1:]

    @property
    def heads(self) -> Ints:
        return self.features[: len(self.weights.shape) - 1] if self.weights else ()

    def dtype(self, op: SegmentOp) -> np.dtype:
        return _term_dtype(op, self.values.dtype, (self.weights or self.values).dtype)

    def compute(self, op: SegmentOp, acc: np.dtype | None = None) -> np.dtype:
        return _compute_dtype(op, self.values.dtype, (self.weights or self.values).dtype, acc)

    def of_head(self, head: Ints) -> "Terms":
        return Terms(head_of(self.values, head), self.weights and head_of(self.weights, head))


class Recipe(NamedTuple):
    """What to make of a segment's terms."""

    op: SegmentOp
    compute: np.dtype
    skipna: bool = False
    ddof: float = 0
    unordered: bool = False


def as_numbers(array: AnyArray, role: str) -> Buffer:
    buffer = describe(array) or host.describe(np.asarray(array))
    check_arithmetic(buffer.dtype, role)
    return buffer


def new_like(values: Buffer, shape: Ints, dtype: np.dtype) -> Buffer:
    """An array for the user. Where both name one type, that of `values` is its library's own."""
    same = name_of(dtype) == name_of(values.dtype) and values.dtype.isnative
    return values.empty(shape, values.dtype if same else dtype)


def dense(buffer: Buffer, dtype: np.dtype, like: Buffer, role: str) -> Buffer:
    """The numbers as a C-contiguous, aligned array of this dtype, copied only if need be."""
    buffer = on_device_of(like, buffer, role)
    ready = buffer.dtype == dtype and buffer.address % dtype.itemsize == 0
    if ready and buffer.strides == c_strides(buffer.shape, dtype.itemsize):
        return buffer
    return copy_of(buffer, dtype, like)


def offsets_of(shape: Ints, strides: Ints, like: Buffer) -> tuple[Buffer, int]:
    """The offset of each element of these axes, in C order, and the bytes that one unit spans."""
    unit = math.gcd(*strides)
    steps = tuple([stride // (unit or 1) for stride in strides])
    offsets = locate(EVERYTHING, shape, steps, like, like.empty(shape, INT64))
    return offsets.restride((math.prod(shape),), (INT64.itemsize,)), unit


class Reducer:
    """Terms in the form that an engine reads. Neither they nor the `edges` may be empty."""

    def __init__(self, terms: Terms, compute: np.dtype, edges: int) -> None:
        values, weights = terms
        step = values.dtype.itemsize
        self._columns = None
        if single_stride(terms.features, values.strides[1:], step) != step:
            # A copy is repaid if rows are read several times, and is then smaller than the terms.
            if 2 * values.shape[0] <= edges:
                values = copy_of(values)
            else:
                self._columns, step = offsets_of(terms.features, values.strides[1:], values)
        shape = values.shape[0], math.prod(terms.features)
        self._values = values.restride(shape, (values.strides[0], step))
        self._weights = weights and dense(weights, compute, values, "weights")
        self._compute = compute

    def run(
        self,
        step: str,
        op: SegmentOp,
        grouped: Grouped,
        out: Buffer,
        grad: Buffer | None = None,
        pivots: Buffer | None = None,
        keyed: bool = True,
    ) -> None:
        reduction = Reduction(
            step=step,
            op=op,
            compute=self._compute,
            groups=grouped.groups,
            keyed=keyed,
            sources=grouped.sources,
            values=self._values,
            columns=self._columns,
            weights=self._weights,
            out=out,
            grad=grad,
            pivots=pivots,
        )
        engine_for(out.device).reduce(reduction)
