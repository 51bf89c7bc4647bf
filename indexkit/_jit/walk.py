"""The loop that runs any fold inside `@njit`. It knows no row and no option."""

# Numba compiles the inner functions.
# mypy: disable-error-code="no-untyped-def, assignment, misc, list-item"

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from .._frontend.segments import block_length
from .._numerics.folds import At, Fold
from .._numerics.number import Number
from .._numerics.rules import Split
from .arguments import OPTIONS
from .bounds import OutOfBounds, placed
from .inlining import each, inlined, size_of

register_jitable(**OPTIONS)(block_length)
# In place of a mode: the own end is given as offsets.
RUNS = "runs"
_ADVICE = '; mode="drop" skips a negative id, such as that of a missing key'


@functools.cache
def walker(fold: Fold, axis: int, modes: tuple[str, str], in_order: bool = False) -> Callable:
    """`walk(own, other, edges, arrays, extras)` gives a tuple of results, new unless `in_place`.

    An end is an index or None, its number of rows, and `wraps`. Each has its mode. The arrays start
    with the values, and end with the fold's inputs; those that are None are left out.
    """
    by_runs, in_blocks = modes[0] == RUNS, fold.split is Split.AT_BLOCKS and not in_order
    pick, allocate, reset, take, merge, finish = map(inlined, _steps(fold, axis, modes))
    after = axis + 1

    def walk(own, other, edges, arrays, extras):
        shape, size = arrays[0].shape, own[1]
        batches, features = shape[:axis], size_of(shape[:axis] + shape[after:])
        block = block_length(edges, size, features) if in_blocks else edges + 1
        # The first block goes to the states of level 0. Each later one goes to 1, and is merged.
        results, states = allocate(arrays, size, 1 + (block < edges))
        for batch in np.ndindex(batches):
            boundary = block
            for run in range(size if by_runs else 1):
                first, stop, level = 0, edges, 0
                if by_runs:
                    # They have been checked, but another thread may have changed them.
                    first, stop = np.int64(own[0][run]), np.int64(own[0][run + 1])
                    if not 0 <= first <= stop <= edges:
                        first = stop = 0
                while level == 0 or first < stop:
                    while boundary <= first:
                        boundary += block
                    end = stop if stop < boundary else boundary
                    reset(states, level)
                    for edge in range(first, end):
                        rows, is_kept, is_valid, report = pick(own, other, run, edge)
                        if not is_valid:
                            raise OutOfBounds(report, _ADVICE)
                        if is_kept:
                            take(states, level, arrays, batch, rows, results)
                    if level:
                        merge(states)
                    first, level = end, 1
                finish(states, batch, run, extras, results)
        return results

    # Its symbol is made of this and its arguments' types, and must tell what it does.
    walk.__qualname__ = f"walk({fold} {axis} {modes} {in_order})"
    return register_jitable(**OPTIONS)(walk)


def _steps(fold: Fold, axis: int, modes: tuple[str, str]) -> tuple[Callable[..., Any], ...]:
    """A state is a table of counts, then one for each field. By runs, a table has a single row."""
    by_runs, starts = modes[0] == RUNS, (np.int64(0), *fold.start)
    in_place = not (by_runs or axis) and Number.of(starts[:2][-1].dtype) == fold.results[0]

    def pick(own, other, run, edge):
        rows, is_kept, is_valid, report = [run, edge, edge], edge == edge, edge == edge, []
        for k, (index, size, wraps) in list(enumerate((own, other)))[by_runs:]:
            if index:
                (rows[k],), inside = placed([(index[edge,], size)], wraps, modes[k])
                if modes[k] == "drop":
                    is_kept &= inside
                else:
                    is_valid &= inside
                    report.append((index[edge,], 0, size, wraps, modes[k] == "raise"))
        return rows, is_kept, is_valid, report

    def allocate(arrays, size, levels):
        values, rows = arrays[0], 1 if by_runs else size
        shape = (*values.shape[:axis], size, *values.shape[axis + 1 :])
        shape = shape if fold.finish else arrays[fold.adds].shape
        dtypes = [np.dtype(result.name) for result in fold.results]
        results = [values.borrowed() if fold.in_place else values.new(shape, d) for d in dtypes]
        for result in () if fold.finish or fold.in_place else results:
            result.assign(result.dtype.type(0))
        shapes = [(levels, rows if fold.counts else 0)]
        shapes += [(levels, rows, *values.shape[axis + 1 :])] * len(fold.start)
        # With one level, the first field can be finished where it lies.
        spares = [None, (results[0], levels == 1) if in_place else None, *[None] * len(starts)]
        tables = list(map(values.scratch, shapes, [start.dtype for start in starts], spares))
        return results, tables

    def reset(states, level):
        for table, start in zip(states, starts, strict=True):
            for at in each(table.shape[1:]):
                table[level, *at] = start

    def take(states, level, arrays, batch, rows, results):
        (counts, *fields), own, edge = states, 0 if by_runs else rows[At.OWN], rows[At.EDGE]
        inputs = [array for array in arrays if array]
        inputs = list(zip(inputs[len(inputs) - len(fold.inputs) :], fold.inputs, strict=True))
        if fold.counts:
            counts[level, own] += 1
        for column in each(arrays[0].shape[axis + 1 :]):

            def position(array, at, column=column):
                if at is At.EDGE:  # the weights
                    return array.broadcast((edge, *batch, *column)[: len(array.shape)])
                return *batch, rows[at], *column

            state = tuple([field[level, own, *column] for field in fields])
            found = fold.step(state, tuple([a[position(a, at)] for a, at in inputs]), edge)
            if fold.adds:
                results[0][position(results[0], At.EDGE)] += found[0]
                continue
            for array, item in zip(fields if fold.finish else results, found, strict=True):
                array[(level, own, *column) if fold.finish else (*batch, edge, *column)] = item

    def merge(states):
        counts, *fields = states
        for row in each(counts.shape[1:]):
            counts[0, *row] += counts[1, *row]
        for at in each(fields[0].shape[1:]) if fold.split is Split.AT_BLOCKS else ():
            merged = fold.merge(*[tuple([field[k, *at] for field in fields]) for k in (0, 1)])
            for field, item in zip(fields, merged, strict=True):
                field[0, *at] = item

    def finish(states, batch, run, extras, results):
        (counts, *fields), shape = states, results[0].shape[axis:]
        for at in each(shape[by_runs:]) if fold.finish else ():
            row, *column = (0, *at) if by_runs else at
            place = *batch, run if by_runs else row, *column
            pairs = zip(extras, fold.extras, strict=False)
            given = tuple([extra if at is At.ONCE else extra[place] for extra, at in pairs])
            state = tuple([field[0, row, *column] for field in fields])
            found = fold.finish(state, counts[0, row] if fold.counts else run, given)
            for result, item in zip(results, found, strict=True):
                result[place] = item

    return pick, allocate, reset, take, merge, finish
