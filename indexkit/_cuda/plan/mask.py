"""Masks: count each tile, scan the counts, then let each block do the entries of its tile."""

from collections.abc import Sequence

import numpy as np

from ..._lowering.problem import IndexAxis, Loop, Operands, Problem, Tally
from ..._numerics.number import INT64
from ..kernels.address import TRUST, Packed
from ..kernels.mask import TILE, mask_counter, mask_sweeper
from ..kernels.scan import row_scanner
from ..kernels.step import Step
from ..launch import Queue, blocks_for
from .direct import Launcher, in_memory_order, pointwise
from .nest import indexed_nest, mask_nest, plain_nest, points_of
from .words import offset_step

# A block does all the rows of its tile, if they are this many words at most. Wider rows need more
# blocks than there are tiles, and beside them a list of offsets costs little.
_NARROW_WORDS = 8

_OFFSET = np.dtype(np.int64)
_OFFSET_AXIS = IndexAxis(_OFFSET, 0, 1)


def count(queue: Queue, problem: Problem, mask: int) -> Tally:
    form, table, points = mask_nest(problem.entries)
    tiles = blocks_for(points, TILE)
    starts = queue.like.empty((tiles,), _OFFSET)

    def enqueue(total: int) -> None:
        queue.launch(mask_counter(form), tiles, mask, *table, points, starts.address)
        queue.launch(row_scanner(), 1, starts.address, tiles, total)

    return Tally(queue.ask(enqueue), starts)


def sweep(problem: Problem, step: Step, slices: Sequence[Loop]) -> Launcher:
    """Compress or expand."""
    stride = problem.selected_stride
    narrow = all(row.extent <= _NARROW_WORDS and abs(row.dense) < abs(stride) for row in slices)
    if len(slices) <= 1 and narrow:
        return _by_tiles(step, problem.entries, slices, stride)
    list_offsets = _by_tiles(offset_step(INT64), problem.entries, (), _OFFSET.itemsize)

    def launch(queue: Queue, x: int, dense: Packed, mask: Packed, operands: Operands) -> bool:
        assert operands.tally
        listed = queue.like.empty((operands.tally.selected,), _OFFSET)
        list_offsets(queue, 0, (listed.address,), mask, operands)
        entries = Loop(operands.tally.selected, 0, stride, listed.strides)
        loops = in_memory_order(problem, [entries, *slices])
        nest = indexed_nest(loops, [_OFFSET_AXIS], TRUST, False, _OFFSET.itemsize)
        pointwise(step, nest)(queue, x, dense, (listed.address,))
        return True

    return launch


def _by_tiles(step: Step, entries: Sequence[Loop], row: Sequence[Loop], stride: int) -> Launcher:
    form, table, points = mask_nest(entries)
    rows = plain_nest([Loop(TILE, 0, stride, (1,)), *row], columns=1)
    kernel, tiles = mask_sweeper(step, form, rows.form), blocks_for(points, TILE)
    layout = *table, points, *rows.table, points_of(row), stride

    def launch(queue: Queue, x: int, dense: Packed, mask: Packed, operands: Operands) -> bool:
        assert operands.tally
        selected, starts = operands.tally
        queue.launch(kernel, tiles, x, *dense, *mask, *layout, starts.address, selected)
        return True

    return launch
