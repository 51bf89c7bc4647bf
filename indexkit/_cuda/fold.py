"""Kernels that apply grouped entries in order. Each word of x has one thread, so none can race.

They take three nests. `points` gives a word's offsets within the slices, `keys` gives the offset
in x of a run's key, and `entries` gives an entry's offset in the dense array.
"""

from collections.abc import Callable
from typing import NamedTuple

from .address import Form, Packed, offsets
from .group import LONG_COUNT, LONG_RUNS, entry_at, run_at
from .intrinsics import (
    BLOCK,
    Parts,
    Shared,
    advance,
    block_count,
    block_number,
    load_integer,
    load_shared,
    minimum,
    select,
    store_shared,
    sync_block,
    thread_number,
)
from .jit import kernel
from .step import Place, Step, words_per_thread
from .tracing import SIMULATED, Int, inline

# Entries of a run whose loads are under way at once.
_BATCH = 4
# Words that each thread stages for a long run. A block's widest fill 32 KB.
_STAGED_ITEMS = 2 if SIMULATED else 8
_STAGED = _STAGED_ITEMS * BLOCK
# Staged words that are read between branches.
_UNROLLED = 8


class Folding(NamedTuple):
    """What the kernels compile in."""

    step: Step
    points: Form
    keys: Form
    entries: Form
    # Of the integers in `Runs`.
    width: int

    def dense_offset(self, runs: Packed, entries: Packed, place: Int, when: Int) -> Int:
        if self.step.constant:
            return 0
        return offsets(self.entries, entries, entry_at(runs, place, self.width, when))[1]

    def locate(
        self, runs: Packed, points: Packed, keys: Packed, position: Int, total: Int
    ) -> tuple[Int, Int, Int, Int]:
        """For a nest whose one column is the run's number: both offsets, and the run's bounds."""
        indexed, dense, number = offsets(self.points, points, minimum(position, total - 1))
        key, begin, end = run_at(runs, number, self.width, position < total)
        return indexed + offsets(self.keys, keys, key)[0], dense, begin, end


@kernel
def last_writer(folding: Folding) -> Callable[..., None]:
    items = words_per_thread(folding.step)

    @inline
    def write_words(
        x: Int,
        dense: Packed,
        runs: Packed,
        points: Packed,
        keys: Packed,
        entries: Packed,
        first: Int,
        total: Int,
    ) -> None:
        found = [folding.locate(runs, points, keys, first + k * BLOCK, total) for k in range(items)]
        places = [
            Place(indexed, offset + folding.dense_offset(runs, entries, end - 1, end > 0), end > 0)
            for indexed, offset, _, end in found
        ]
        folding.step.perform(x, dense, places)

    def write_last(
        x: int,
        dense: Packed,
        runs: Packed,
        points: Packed,
        keys: Packed,
        entries: Packed,
        total: int,
    ) -> None:
        first = block_number() * items * BLOCK + thread_number()
        while first < total:
            write_words(x, dense, runs, points, keys, entries, first, total)
            first = advance(first, block_count() * items * BLOCK)

    return write_last


def _accessors(step: Step) -> tuple[Callable[..., Parts], Callable[..., None]]:
    return (
        inline(lambda address, when: step.x.load(address, when)),
        inline(lambda address, word, when: step.x.store(address, word, when)),
    )


@kernel
def short_folder(folding: Folding) -> Callable[..., None]:
    """A thread for each word of each run that is no longer than `longest`."""
    step = folding.step
    load_word, store_word = _accessors(step)
    locate = inline(lambda *arguments: folding.locate(*arguments))

    @inline
    def fold_batch(
        word: Parts, dense: Packed, offset: Int, runs: Packed, entries: Packed, first: Int, end: Int
    ) -> Parts:
        lives = [first + k < end for k in range(_BATCH)]
        places = [
            offset + folding.dense_offset(runs, entries, first + k, live)
            for k, live in enumerate(lives)
        ]
        values = [step.load_value(dense, *pair) for pair in zip(places, lives, strict=True)]
        for place, live, value in zip(places, lives, values, strict=True):
            step.hand_back(word, dense, place, live)
            pairs = zip(step.updated(word, value), word, strict=True)
            word = tuple([select(live, new, old) for new, old in pairs])
        return word

    def fold_runs(
        x: int,
        dense: Packed,
        runs: Packed,
        points: Packed,
        keys: Packed,
        entries: Packed,
        total: int,
        longest: int,
    ) -> None:
        position = block_number() * BLOCK + thread_number()
        while position < total:
            indexed, offset, begin, end = locate(runs, points, keys, position, total)
            if 0 < end - begin <= longest:
                word = load_word(x + indexed, 1)
                while begin < end:
                    word = fold_batch(word, dense, offset, runs, entries, begin, end)
                    begin += _BATCH
                store_word(x + indexed, word, 1)
            position = advance(position, block_count() * BLOCK)

    return fold_runs


@kernel
def long_folder(folding: Folding) -> Callable[..., None]:
    """A block for each few columns of each long run.

    All its threads load a stretch of the run into shared memory, and then one thread for each
    column applies it in order. `points` covers only the slices.
    """
    step = folding.step
    staged = Shared("staged", _STAGED, step.v.number.bits // 8, step.v.parts)
    load_word, store_word = _accessors(step)

    @inline
    def count_long(runs: Packed) -> Int:
        return load_integer(runs[0], LONG_COUNT)

    @inline
    def locate(runs: Packed, points: Packed, keys: Packed, listed: Int, column: Int) -> Parts:
        number = load_integer(runs[0], LONG_RUNS + listed)
        key, begin, end = run_at(runs, number, folding.width, 1)
        indexed, dense = offsets(folding.points, points, column)
        return indexed + offsets(folding.keys, keys, key)[0], dense, begin, end

    @inline
    def stage(
        dense: Packed, offset: Int, runs: Packed, entries: Packed, first: Int, end: Int, shift: Int
    ) -> None:
        slots = [thread_number() + item * BLOCK for item in range(_STAGED_ITEMS)]
        places = [first + (slot >> shift) for slot in slots]
        found = [offset + folding.dense_offset(runs, entries, p, p < end) for p in places]
        values = [step.load_value(dense, at, p < end) for at, p in zip(found, places, strict=True)]
        for slot, value in zip(slots, values, strict=True):
            store_shared(staged, slot, value)

    def folder_of(count: int) -> Callable[..., Parts]:
        def fold_staged(word: Parts, slot: Int, columns: Int) -> Parts:
            for value in [load_shared(staged, slot + k * columns) for k in range(count)]:
                word = step.updated(word, value)
            return word

        return inline(fold_staged)

    fold_many, fold_one = folder_of(_UNROLLED), folder_of(1)

    def fold_long_runs(
        x: int,
        dense: Packed,
        runs: Packed,
        points: Packed,
        keys: Packed,
        entries: Packed,
        total: int,
        shift: int,
    ) -> None:
        columns, thread = 1 << shift, thread_number()
        parts = (total + columns - 1) >> shift
        task, tasks = block_number(), count_long(runs) * parts
        while task < tasks:
            listed = task // parts
            column = ((task - listed * parts) << shift) + (thread & (columns - 1))
            indexed, offset, begin, end = locate(runs, points, keys, listed, min(column, total - 1))
            folds = thread < columns and column < total
            word = load_word(x + indexed, folds)
            while begin < end:
                stage(dense, offset, runs, entries, begin, end, shift)
                sync_block()
                if folds:
                    slot, last = thread, min((end - begin) << shift, _STAGED)
                    while slot + (_UNROLLED - 1) * columns < last:
                        word = fold_many(word, slot, columns)
                        slot = advance(slot, _UNROLLED * columns)
                    while slot < last:
                        word = fold_one(word, slot, columns)
                        slot = advance(slot, columns)
                sync_block()
                begin = advance(begin, _STAGED >> shift)
            store_word(x + indexed, word, folds)
            task = advance(task, block_count())

    return fold_long_runs
