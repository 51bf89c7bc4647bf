"""What a walk *fetches* for each edge, in any order: a term, or a part in a gradient.

Each function serves one word of columns, as a local array of the type that is computed in.
"""

from functools import cache
from typing import Any, NamedTuple

from numba import cuda
from numba.cuda import types

from ..._lowering.ops import MUL, Gradient, SegmentOp
from ..._lowering.problem import VALUES_GRAD, WEIGHTS_GRAD
from ..._numerics.elementary import quotient, share
from ..._numerics.number import Number
from ..._numerics.primitives import Scalar
from ..jit import Array, DeviceFunction, Pointer, device, pointer_to
from ..kernels.numbers import Word, combiner, on_device, reader, writer


class Job(NamedTuple):
    """What the kernels take. The host gives each pointer as an address, or 0."""

    keyed: int
    keys: Pointer
    starts: Pointer
    order: Pointer
    sources: Pointer
    columns: Pointer
    weights: Pointer
    values: int
    stride: int
    column_stride: int
    width: int
    out: int
    grad: int
    pivots: int


class Variant(NamedTuple):
    """What the kernels compile in. The three words have the same lanes."""

    step: str
    op: SegmentOp
    values: Word
    compute: Word
    out: Word
    # The types of the groups' arrays, and of the sources.
    group_integer: str
    source_integer: str
    weighted: bool
    # Columns are found through a table of offsets.
    scattered: bool

    @property
    def number(self) -> Number:
        return self.compute.number

    @property
    def job_type(self) -> Any:
        integers = [*[self.group_integer] * 3, self.source_integer, "int64"]
        weights = pointer_to(self.compute.stored.__name__)
        fields = [types.int64, *map(pointer_to, integers), weights, *[types.int64] * 7]
        return types.NamedTuple(fields, Job)


@device
def own_row(job: Job, group: int) -> int:
    return job.keys[group] if job.keyed else group


@cache
def _loader(word: Word, number: Number) -> DeviceFunction:
    lanes, kind, move, read = word.lanes, word.stored, word.move, reader(word.number, number)

    @device
    def load(numbers: Array, address: int) -> None:
        stored = cuda.local.array(lanes, kind)
        move(stored, address)
        for lane in range(lanes):
            numbers[lane] = read(stored[lane])

    return load


@cache
def row_loader(word: Word) -> DeviceFunction:
    """`load(numbers, array, position)`, for an element's position in a contiguous array."""
    load, size = _loader(word, word.number), word.number.itemsize
    return device(lambda numbers, array, position: load(numbers, array + position * size))


@cache
def row_storer(word: Word, number: Number) -> DeviceFunction:
    lanes, kind, move, write = word.lanes, word.stored, word.move, writer(number, word.number)
    size = word.number.itemsize

    @device
    def store(array: int, position: int, numbers: Array) -> None:
        stored = cuda.local.array(lanes, kind)
        for lane in range(lanes):
            stored[lane] = write(numbers[lane])
        move(array + position * size, stored)

    return store


@cache
def values_loader(word: Word, number: Number, scattered: bool) -> DeviceFunction:
    load, size = _loader(word, number), word.number.itemsize

    @device
    def load_values(values: Array, job: Job, row: int, column: int) -> None:
        offset = job.columns[column] * job.column_stride if scattered else column * size
        load(values, job.values + row * job.stride + offset)

    return load_values


@cache
def fetcher(variant: Variant) -> DeviceFunction:
    """`fetch(word, job, own, column, place)`. Only gradients read `own`, the group's values."""
    number, lanes, weighted = variant.number, variant.compute.lanes, variant.weighted
    load_values = values_loader(variant.values, number, variant.scattered)
    read, multiply = reader(number, number), combiner(MUL, number)

    @device
    def fetch_term(terms: Array, job: Job, own: Array, column: int, place: int) -> None:
        load_values(terms, job, job.sources[place], column)
        if weighted:
            weight = read(job.weights[job.order[place]])
            for lane in range(lanes):
                terms[lane] = multiply(weight, terms[lane])

    if variant.step not in (VALUES_GRAD, WEIGHTS_GRAD):
        return fetch_term
    kind, zero, load_row = number.scalar, number.scalar(0), row_loader(variant.compute)
    slope_of, for_weights = _slope(variant.op, number), variant.step == WEIGHTS_GRAD
    has_pivots = variant.op.gradient is not Gradient.SUM

    @device
    def fetch_part(parts: Array, job: Job, own: Array, column: int, place: int) -> None:
        scales, pivots = cuda.local.array(lanes, kind), cuda.local.array(lanes, kind)
        position = job.sources[place] * job.width + column
        load_row(scales, job.grad, position)
        if has_pivots:
            load_row(pivots, job.pivots, position)
        weight = job.weights[job.order[place]] if weighted else zero
        for lane in range(lanes):
            term = weight * own[lane] if weighted else own[lane]
            slope, is_idle = slope_of(term, scales[lane], pivots[lane].real)
            if for_weights:
                slope = own[lane].conjugate() * slope
            elif weighted:
                slope = weight.conjugate() * slope
            parts[lane] = zero if is_idle else slope

    return fetch_part


def _slope(op: SegmentOp, number: Number) -> DeviceFunction:
    """The gradient for one term, and whether it has no share."""
    if op.gradient is Gradient.SUM:
        return device(lambda term, scale, pivot: (scale, False))
    divide, zero = on_device(quotient(number)), number.scalar(0)

    @device
    def of_product(term: Scalar, scale: Scalar, zeros: Scalar) -> tuple[Scalar, bool]:
        if term == zero:
            return scale, zeros > 1
        return divide(scale, term.conjugate()), zeros > 0

    if op.gradient is Gradient.PRODUCT:
        return of_product
    share_of = on_device(share(number, op.gradient is Gradient.SOFTMAX))

    @device
    def of_share(term: Scalar, scale: Scalar, pivot: Scalar) -> tuple[Scalar, bool]:
        part = share_of(term, pivot)
        return scale * part, part == zero

    return of_share
