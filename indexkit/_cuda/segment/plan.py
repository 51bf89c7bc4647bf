"""Choose the words and the kernels for a `Reduction`, and launch them."""

import numpy as np

from ..._arrays.buffer import Buffer
from ..._lowering.problem import WEIGHTS_GRAD, Reduction
from ..._numerics.number import Number
from ..jit import BLOCK, WARP
from ..kernels.group import LONG_RUN
from ..kernels.numbers import WORD_BYTES, Word
from ..launch import Queue, blocks_for
from ..plan.nest import alignment
from .edges import Job, Variant
from .kernels import (
    DOT_STRETCH,
    MOST_STAGED_COLUMNS,
    dot_walker,
    list_clearer,
    long_walker,
    short_walker,
)

# Columns that one thread keeps. More would only add registers and compile time.
_MAX_LANES = 4
# With this many words in a row, one long group already has threads enough to fill a card.
_WIDE_ROW = 2**15


def reduce(reduction: Reduction) -> None:
    groups, values = reduction.groups, reduction.values
    arrays = [*groups[1:], *reduction[5:]]
    job = Job(
        keyed=int(reduction.keyed),
        keys=groups.keys.address,
        starts=groups.starts.address,
        order=groups.order.address,
        sources=reduction.sources.address,
        values=values.address,
        stride=values.strides[0],
        columns=_address(reduction.columns),
        column_stride=values.strides[1],
        width=values.shape[1],
        weights=_address(reduction.weights),
        out=reduction.out.address,
        grad=_address(reduction.grad),
        pivots=_address(reduction.pivots),
    )
    with Queue(reduction.out, [array for array in arrays if isinstance(array, Buffer)]) as queue:
        _launch(queue, reduction, job)


def _launch(queue: Queue, reduction: Reduction, job: Job) -> None:
    width, groups = reduction.values.shape[1], reduction.groups.length
    edges = reduction.sources.shape[0]
    variant = _variant(reduction, _MAX_LANES)
    words = width // variant.compute.lanes
    if reduction.step == WEIGHTS_GRAD:
        team = min(WARP, 1 << (words - 1).bit_length())
        blocks = blocks_for(edges, BLOCK // team * DOT_STRETCH)
        queue.launch(dot_walker(variant, team), blocks, *job, job.out, groups)
        return

    total = groups * words
    short = short_walker(variant), blocks_for(total), *job, words, total
    if edges - groups < LONG_RUN or words >= _WIDE_ROW:
        queue.launch(*short, edges, 0)
        return
    listed = reduction.out.empty((1 + edges // LONG_RUN,), np.dtype(np.int64))
    queue.launch(list_clearer(), 1, listed.address, threads=1)
    queue.launch(*short, LONG_RUN, listed.address)
    shift = (min(width, MOST_STAGED_COLUMNS) - 1).bit_length()
    blocks = queue.card.filling_blocks
    queue.launch(long_walker(_variant(reduction, 1)), blocks, *job, shift, listed.address)


def _variant(reduction: Reduction, most_lanes: int) -> Variant:
    """With the widest words that the layout allows."""
    values, out = reduction.values, reduction.out
    scattered = reduction.columns is not None
    numbers = [Number.of(dtype) for dtype in (values.dtype, reduction.compute, out.dtype)]
    aligns = (
        alignment(values.address, *values.strides[: 1 + scattered], most=WORD_BYTES),
        alignment(_address(reduction.grad), _address(reduction.pivots), most=WORD_BYTES),
        alignment(out.address, most=WORD_BYTES),
    )
    pairs = list(zip(numbers, aligns, strict=True))
    lanes = alignment(values.shape[1], most=1 if scattered else most_lanes)
    lanes = max(1, min(lanes, *[align // number.itemsize for number, align in pairs]))
    words = [Word(number, lanes, min(align, lanes * number.itemsize)) for number, align in pairs]
    return Variant(
        step=reduction.step,
        op=reduction.op,
        values=words[0],
        compute=words[1],
        out=words[2],
        group_integer=reduction.groups.order.dtype.name,
        source_integer=reduction.sources.dtype.name,
        weighted=reduction.weights is not None,
        scattered=scattered,
    )


def _address(array: Buffer | None) -> int:
    return array.address if array else 0
