"""Masks: count each tile, scan the counts, then let each block do the entries of its tile."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._lowering.problem import IndexAxis, Loop, Problem, Tally
from .._numerics.number import INT64
from .address import MASK, TRUST, Form, Nest, Packed, indexed_nest, locate, offsets, plain_nest
from .direct import Direct, in_memory_order
from .intrinsics import (
    BLOCK,
    Shared,
    block_number,
    load_integer,
    load_shared,
    minimum,
    store_integer,
    store_shared,
    sync_block,
    thread_number,
)
from .jit import kernel
from .launch import blocks_for
from .scan import TILE, row_scanner, tile_bounds, tile_positions, tile_ranks
from .step import Place, Step, offset_step, words_per_thread
from .tracing import Int, inline

# A block does all the rows of its tile, if they are this many words at most. Wider rows need more
# blocks than there are tiles, and beside them a list of offsets costs little.
_NARROW_WORDS = 8

_OFFSET = np.dtype(np.int64)
_MASK_AXIS = IndexAxis(np.dtype(np.uint8), 0, 0)
_OFFSET_AXIS = IndexAxis(_OFFSET, 0, 1)
_SELECTED = Shared("selected", TILE, 2)


def mask_nest(loops: Sequence[Loop]) -> Nest:
    return indexed_nest(loops, [_MASK_AXIS], MASK, False, 0)


def _tile_flags(form: Form, table: Packed, mask: Packed, points: Int) -> list[Int]:
    start, length = tile_bounds(points)
    return [
        locate(form, table, mask, start + minimum(own, length - 1))[2] & (own < length)
        for own in tile_positions()
    ]


@kernel
def _counter(form: Form) -> Callable[..., None]:
    @inline
    def count_tile(mask: Packed, table: Packed, points: Int, counts: Int) -> None:
        _, count = tile_ranks(_tile_flags(form, table, mask, points))
        store_integer(counts, block_number(), count, when=thread_number() == 0)

    def count_mask(mask: Packed, table: Packed, points: int, counts: int) -> None:
        count_tile(mask, table, points, counts)

    return count_mask


@lru_cache(maxsize=1024)
def _counting_nest(problem: Problem) -> Nest:
    return mask_nest(problem.entries)


def count(queue: Any, problem: Problem, mask: int) -> Tally:
    form, table, points = _counting_nest(problem)
    tiles = blocks_for(points, TILE)
    starts = queue.like.empty((tiles,), _OFFSET)

    def enqueue(total: int) -> None:
        queue.launch(_counter(form), tiles, (mask,), table, points, starts.address)
        queue.launch(row_scanner(), 1, starts.address, tiles, total)

    return Tally(queue.ask(enqueue), starts)


@kernel
def _sweeper(step: Step, form: Form, row_form: Form) -> Callable[..., None]:
    items = words_per_thread(step)

    @inline
    def list_selected(mask: Packed, table: Packed, points: Int) -> Int:
        flags = _tile_flags(form, table, mask, points)
        ranks, count = tile_ranks(flags)
        for own, rank, flag in zip(tile_positions(), ranks, flags, strict=True):
            store_shared(_SELECTED, rank, (own,), flag)
        return count

    @inline
    def start_of_tile(starts: Int) -> Int:
        return load_integer(starts, block_number())

    @inline
    def do_words(
        x: Int, dense: Packed, table: Packed, rows: Packed, start: Int, first: Int, words: Int
    ) -> None:
        places = []
        for item in range(items):
            word = first + item * BLOCK
            within, offset, rank = offsets(row_form, rows, minimum(word, words - 1))
            position = block_number() * TILE + load_shared(_SELECTED, rank)[0]
            indexed = offsets(form, table, position)[0] + within
            places.append(Place(indexed, start + offset, word < words))
        step.perform(x, dense, places)

    def sweep_mask(
        x: int,
        dense: Packed,
        mask: Packed,
        table: Packed,
        points: int,
        rows: Packed,
        width: int,
        selected_stride: int,
        starts: int,
        selected: int,
    ) -> None:
        count = list_selected(mask, table, points)
        sync_block()
        start = start_of_tile(starts)
        # A mask that has changed since it was counted must not lead past the dense array's end.
        words = min(count, selected - start) * width
        first = thread_number()
        while first < words:
            do_words(x, dense, table, rows, start * selected_stride, first, words)
            first += items * BLOCK

    return sweep_mask


class Sweep:
    """Compress or expand, for narrow rows."""

    def __init__(
        self, step: Step, entries: Sequence[Loop], row: Sequence[Loop], stride: int
    ) -> None:
        self.nest = mask_nest(entries)
        self.rows = plain_nest([Loop(TILE, 0, stride, (1,)), *row], columns=1)
        self.stride = stride
        self.kernel = _sweeper(step, self.nest.form, self.rows.form)

    def launch(self, queue: Any, x: int, dense: Packed, mask: Packed, tally: Tally) -> None:
        _, table, points = self.nest
        rows = self.rows.table, self.rows.points // TILE, self.stride
        counted = tally.starts.address, tally.selected
        tiles = blocks_for(points, TILE)
        queue.launch(self.kernel, tiles, x, dense, mask, table, points, *rows, *counted)


class ListedSweep:
    """For wide rows: list the offsets of the selected entries, and use those as an index."""

    def __init__(self, problem: Problem, step: Step, slices: Sequence[Loop]) -> None:
        self.problem, self.step, self.slices = problem, step, slices
        self.lister = Sweep(offset_step(INT64), problem.entries, (), _OFFSET.itemsize)

    def launch(self, queue: Any, x: int, dense: Packed, mask: Packed, tally: Tally) -> None:
        listed = queue.like.empty((tally.selected,), _OFFSET)
        self.lister.launch(queue, 0, (listed.address,), mask, tally)
        entries = Loop(tally.selected, 0, self.problem.selected_stride, (_OFFSET.itemsize,))
        loops = in_memory_order(self.problem, [entries, *self.slices])
        nest = indexed_nest(loops, [_OFFSET_AXIS], TRUST, False, 0)
        Direct(self.step, nest).launch(queue, x, dense, (listed.address,))


def choose_sweep(problem: Problem, step: Step, slices: Sequence[Loop]) -> Sweep | ListedSweep:
    stride = problem.selected_stride
    narrow = all(row.extent <= _NARROW_WORDS and abs(row.dense) < abs(stride) for row in slices)
    if len(slices) <= 1 and narrow:
        return Sweep(step, problem.entries, slices, stride)
    return ListedSweep(problem, step, slices)
