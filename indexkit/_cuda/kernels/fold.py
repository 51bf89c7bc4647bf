"""Kernels that apply grouped entries in order. Each word of x has one thread, so none can race.

They take three nests. `points` gives a word's offsets within the slices, `keys` gives the offset
in x of a run's key, and `entries` gives an entry's offset in the dense array.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numba.cuda.types import int64

from ..intrinsics import advance
from ..jit import BLOCK, Array, Definition, DeviceFunction, device, kernel
from .address import COLUMN, DENSE, INDEXED, Form, Packed, Table, offset_finder
from .group import LONG_COUNT, LONG_RUNS, Runs, run_at, runs_type
from .step import Step, back_hander, performer, updater, value_loader

# Entries of a run whose loads are under way at once.
_BATCH = 4
# Words that each thread stages for a long run. A block's widest fill 32 KB.
_STAGED_ITEMS = 8
_STAGED = _STAGED_ITEMS * BLOCK
# Staged words that are read between branches.
_UNROLLED = 8


class Folding(NamedTuple):
    """What the kernels compile in."""

    step: Step
    points: Form
    keys: Form
    entries: Form
    # The type of the arrays of `Runs`.
    integer: str

    @property
    def signature(self) -> tuple[Any, ...]:
        """Of the arguments that all of them start with."""
        tables = [form.table_type for form in (self.points, self.keys, self.entries)]
        return int64, self.step.dense_type, runs_type(self.integer), *tables, int64


@cache
def _word_finder(wide_points: bool, wide_keys: bool) -> DeviceFunction:
    offset, key_offset = offset_finder(wide_points), offset_finder(wide_keys)

    @device
    def find_word(runs: Runs, points: Table, keys: Table, number: int, position: int) -> Packed:
        """A word's offsets on both sides, and the bounds of its run."""
        key, begin, end = run_at(runs, number)
        indexed = offset(points, position, INDEXED) + key_offset(keys, key, INDEXED)
        return indexed, offset(points, position, DENSE), begin, end

    return find_word


def _finders(folding: Folding) -> tuple[DeviceFunction, ...]:
    """For an offset in `points`, for a word, and for an offset in `entries`."""
    _, points, keys, entries, _ = folding
    find_word = _word_finder(points.wide, keys.wide)
    return offset_finder(points.wide), find_word, offset_finder(entries.wide)


@kernel
def last_writer(folding: Folding) -> Definition:
    """The one column of `points` is the run's number, as in `short_folder`."""
    items, perform = folding.step.items, performer(folding.step, folding.step.items)
    offset, find_word, entry_offset = _finders(folding)

    @cuda.jit
    def write_last(
        x: int, dense: Packed, runs: Runs, points: Table, keys: Table, entries: Table, total: int
    ) -> None:
        indexed, offsets = cuda.local.array(items, np.int64), cuda.local.array(items, np.int64)
        ends, live = cuda.local.array(items, np.int64), cuda.local.array(items, np.bool_)
        first = cuda.blockIdx.x * items * BLOCK + cuda.threadIdx.x
        while first < total:
            for item in range(items):
                position = min(first + item * BLOCK, total - 1)
                found = find_word(runs, points, keys, offset(points, position, COLUMN), position)
                indexed[item], offsets[item], _, ends[item] = found
            for item in range(items):
                live[item] = (ends[item] > 0) & (first + item * BLOCK < total)
                last = runs.order[max(ends[item] - 1, 0)]
                offsets[item] += entry_offset(entries, last, DENSE)
            perform(x, dense, indexed, offsets, live)
            first = advance(first, cuda.gridDim.x * items * BLOCK)

    return write_last, folding.signature


@kernel
def short_folder(folding: Folding) -> Definition:
    """A thread for each word of each run that is no longer than `longest`."""
    step = folding.step
    lanes, x_kind, v_kind, move_x = step.x.lanes, step.x.stored, step.v.stored, step.x.move
    load_value, hand_back = value_loader(step.v, step.constant), back_hander(step.x, step.v)
    update, writes_dense = (
        updater(step.op, step.x.number, step.v.number, step.compute),
        step.op.writes_dense,
    )
    offset, find_word, entry_offset = _finders(folding)

    @cuda.jit
    def fold_runs(
        x: int,
        dense: Packed,
        runs: Runs,
        points: Table,
        keys: Table,
        entries: Table,
        total: int,
        longest: int,
    ) -> None:
        word, values = cuda.local.array(lanes, x_kind), cuda.local.array((_BATCH, lanes), v_kind)
        offsets = cuda.local.array(_BATCH, np.int64)
        position = cuda.grid(1)
        while position < total:
            number = offset(points, position, COLUMN)
            indexed, within, begin, end = find_word(runs, points, keys, number, position)
            if 0 < end - begin <= longest:
                move_x(word, x + indexed)
                while begin < end:
                    for k in range(_BATCH):
                        entry = runs.order[min(begin + k, end - 1)]
                        offsets[k] = within + entry_offset(entries, entry, DENSE)
                    for k in range(_BATCH):
                        if begin + k < end:
                            load_value(values[k], dense, offsets[k])
                    for k in range(_BATCH):
                        if begin + k < end:
                            if writes_dense:
                                hand_back(dense[0] + offsets[k], word)
                            for lane in range(lanes):
                                word[lane] = update(word[lane], values[k, lane])
                    begin = advance(begin, _BATCH)
                move_x(x + indexed, word)
            position = advance(position, cuda.gridsize(1))

    return fold_runs, (*folding.signature, int64)


@kernel
def long_folder(folding: Folding) -> Definition:
    """A block for each `2**shift` columns of each long run.

    All its threads load a stretch of the run into shared memory, and then one thread for each
    column applies it in order. `points` covers only the slices.
    """
    step = folding.step
    lanes, x_kind, v_kind, move_x = step.x.lanes, step.x.stored, step.v.stored, step.x.move
    load_value, copy = value_loader(step.v, step.constant), step.v.copy
    update = updater(step.op, step.x.number, step.v.number, step.compute)
    _, find_word, entry_offset = _finders(folding)

    @device
    def fold_staged(word: Array, staged: Array, slot: int) -> None:
        value = cuda.local.array(lanes, v_kind)
        copy(value, staged[np.uint32(slot)])
        for lane in range(lanes):
            word[lane] = update(word[lane], value[lane])

    @cuda.jit
    def fold_long_runs(
        x: int,
        dense: Packed,
        runs: Runs,
        points: Table,
        keys: Table,
        entries: Table,
        total: int,
        shift: int,
    ) -> None:
        staged = cuda.shared.array((_STAGED, lanes), v_kind, alignment=16)
        word = cuda.local.array(lanes, x_kind)
        values = cuda.local.array((_STAGED_ITEMS, lanes), v_kind)
        columns, thread = 1 << shift, int64(cuda.threadIdx.x)
        parts = (total + columns - 1) >> shift
        task, tasks = int64(cuda.blockIdx.x), runs.summary[LONG_COUNT] * parts
        while task < tasks:
            listed = task // parts
            column = ((task - listed * parts) << shift) + (thread & (columns - 1))
            number, folds = runs.summary[LONG_RUNS + listed], thread < columns and column < total
            indexed, within, begin, end = find_word(
                runs, points, keys, number, min(column, total - 1)
            )
            if folds:
                move_x(word, x + indexed)
            while begin < end:
                # Past the end, the last entry is read again. That keeps branches from the loads.
                for item in range(_STAGED_ITEMS):
                    entry = runs.order[min(begin + ((thread + item * BLOCK) >> shift), end - 1)]
                    load_value(values[item], dense, within + entry_offset(entries, entry, DENSE))
                for item in range(_STAGED_ITEMS):
                    copy(staged[thread + item * BLOCK], values[item])
                cuda.syncthreads()
                if folds:
                    slot, last = thread, min((end - begin) << shift, _STAGED)
                    while slot + (_UNROLLED - 1) * columns < last:
                        for k in range(_UNROLLED):
                            fold_staged(word, staged, slot + k * columns)
                        slot = advance(slot, _UNROLLED * columns)
                    while slot < last:
                        fold_staged(word, staged, slot)
                        slot = advance(slot, columns)
                cuda.syncthreads()
                begin = advance(begin, _STAGED >> shift)
            if folds:
                move_x(x + indexed, word)
            task = advance(task, cuda.gridDim.x)

    return fold_long_runs, (*folding.signature, int64)
