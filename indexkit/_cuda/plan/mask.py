"""Masks: count each tile, scan the counts, then let each block do the entries of its tile."""

from collections.abc import Sequence

import numpy as np

from ..._lowering.problem import IndexAxis, Loop, Operands, Problem, Tally
from ..._numerics.number import INT64
from ..kernels.address import MASK, TRUST, Packed
from ..kernels.mask import TILE, mask_counter, mask_sweeper
from ..kernels.scan import row_scanner
from ..kernels.step import Step
from ..launch import Queue, blocks_for
from .direct import Direct, in_memory_order
from .nest import Nest, indexed_nest, plain_nest
from .words import offset_step

# A block does all the rows of its tile, if they are this many words at most. Wider rows need more
# blocks than there are tiles, and beside them a list of offsets costs little.
_NARROW_WORDS = 8

_OFFSET = np.dtype(np.int64)
_MASK_AXIS = IndexAxis(np.dtype(np.uint8), 0, 0)
_OFFSET_AXIS = IndexAxis(_OFFSET, 0, 1)


def mask_nest(loops: Sequence[Loop]) -> Nest:
    return indexed_nest(loops, [_MASK_AXIS], MASK, False, 0)


def count(queue: Queue, problem: Problem, mask: int) -> Tally:
    form, table, points = mask_nest(problem.entries)
    tiles = blocks_for(points, TILE)
    starts = queue.like.empty((tiles,), _OFFSET)

    def enqueue(total: int) -> None:
        queue.launch(mask_counter(form), tiles, mask, *table, points, starts.address)
        queue.launch(row_scanner(), 1, starts.address, tiles, total)

    return Tally(queue.ask(enqueue), starts)


class Sweep:
    """Compress or expand, for narrow rows."""

    def __init__(
        self, step: Step, entries: Sequence[Loop], row: Sequence[Loop], stride: int
    ) -> None:
        self.nest = mask_nest(entries)
        self.rows = plain_nest([Loop(TILE, 0, stride, (1,)), *row], columns=1)
        self.stride = stride
        self.kernel = mask_sweeper(step, self.nest.form, self.rows.form)

    def launch(self, queue: Queue, x: int, dense: Packed, mask: Packed, operands: Operands) -> bool:
        tally = operands.tally
        assert tally is not None
        _, table, points = self.nest
        rows = *self.rows.table, self.rows.points // TILE, self.stride
        counted = tally.starts.address, tally.selected
        tiles = blocks_for(points, TILE)
        queue.launch(self.kernel, tiles, x, *dense, *mask, *table, points, *rows, *counted)
        return True


class ListedSweep:
    """For wide rows: list the offsets of the selected entries, and use those as an index."""

    def __init__(self, problem: Problem, step: Step, slices: Sequence[Loop]) -> None:
        self.problem, self.step, self.slices = problem, step, slices
        self.lister = Sweep(offset_step(INT64), problem.entries, (), _OFFSET.itemsize)

    def launch(self, queue: Queue, x: int, dense: Packed, mask: Packed, operands: Operands) -> bool:
        tally = operands.tally
        assert tally is not None
        listed = queue.like.empty((tally.selected,), _OFFSET)
        self.lister.launch(queue, 0, (listed.address,), mask, operands)
        entries = Loop(tally.selected, 0, self.problem.selected_stride, (_OFFSET.itemsize,))
        loops = in_memory_order(self.problem, [entries, *self.slices])
        nest = indexed_nest(loops, [_OFFSET_AXIS], TRUST, False, 0)
        Direct(self.step, nest).launch(queue, x, dense, (listed.address,))
        return True


def choose_sweep(problem: Problem, step: Step, slices: Sequence[Loop]) -> Sweep | ListedSweep:
    stride = problem.selected_stride
    narrow = all(row.extent <= _NARROW_WORDS and abs(row.dense) < abs(stride) for row in slices)
    if len(slices) <= 1 and narrow:
        return Sweep(step, problem.entries, slices, stride)
    return ListedSweep(problem, step, slices)
