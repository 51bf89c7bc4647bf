"""Calls inside `@njit`, beside checked loops: `python -m asv_benchmarks.in_njit [case ...]`.

Each ratio is the loop's time ÷ indexkit's, but for the first compile, where it is the reverse.
A small call is repeated inside a compiled function, so that Numba's dispatcher does not hide it.
The loops check as they go, so unlike indexkit's writes they leave x half done on an error.
"""

import sys
import time

import numpy as np
from numba import njit

import indexkit as ik

from .timing import print_header, print_row, race_in_loops

LARGE, SMALL, REPEATS, WIDTH = 2_000_000, 8, 1000, 32


def read_elements(x, index, value):
    result = np.empty(len(index), x.dtype)
    for k, i in enumerate(index):
        if not 0 <= i < len(x):
            raise IndexError
        result[k] = x[i]
    return result


def read_rows(x, index, value):
    result = np.empty((len(index), x.shape[1]), x.dtype)
    for k, i in enumerate(index):
        if not 0 <= i < len(x):
            raise IndexError
        for j in range(x.shape[1]):
            result[k, j] = x[i, j]
    return result


def read_corners(x, index, value):
    result = np.empty(index.shape, x.dtype)
    for k in range(index.shape[0]):
        for j in range(index.shape[1]):
            if not 0 <= index[k, j] < len(x):
                raise IndexError
            result[k, j] = x[index[k, j]]
    return result


def read_mask(x, mask, value):
    if len(mask) != len(x):
        raise IndexError
    count = 0
    for chosen in mask:
        count += chosen
    result, taken = np.empty(count, x.dtype), 0
    for k, chosen in enumerate(mask):
        if chosen:
            result[taken] = x[k]
            taken += 1
    return result


def set_elements(x, index, value):
    if len(value) != len(index):
        raise ValueError
    for k, i in enumerate(index):
        if not 0 <= i < len(x):
            raise IndexError
        x[i] = value[k]
    return x


def add_elements(x, index, value):
    if len(value) != len(index):
        raise ValueError
    for k, i in enumerate(index):
        if not 0 <= i < len(x):
            raise IndexError
        x[i] += value[k]
    return x


def max_elements(x, index, value):
    if len(value) != len(index):
        raise ValueError
    for k, i in enumerate(index):
        if not 0 <= i < len(x):
            raise IndexError
        x[i] = np.maximum(x[i], value[k])
    return x


def add_rows(x, index, value):
    if value.shape != (len(index), x.shape[1]):
        raise ValueError
    for k, i in enumerate(index):
        if not 0 <= i < len(x):
            raise IndexError
        for j in range(x.shape[1]):
            x[i, j] += value[k, j]
    return x


def add_points(x, index, value):
    rows, columns = index
    if not len(rows) == len(columns) == len(value):
        raise ValueError
    for k, i in enumerate(rows):
        if not (0 <= i < x.shape[0] and 0 <= columns[k] < x.shape[1]):
            raise IndexError
        x[i, columns[k]] += value[k]
    return x


def sum_elements(x, ids, values):
    if len(values) != len(ids):
        raise ValueError
    sums = np.zeros(len(x))
    for k, i in enumerate(ids):
        if not 0 <= i < len(sums):
            raise IndexError
        sums[i] += values[k]
    return sums


def mean_rows(x, ids, values):
    if len(values) != len(ids):
        raise ValueError
    sums, counts = np.zeros(x.shape), np.zeros(len(x), np.int64)
    for k, i in enumerate(ids):
        if not 0 <= i < len(sums):
            raise IndexError
        counts[i] += 1
        for j in range(values.shape[1]):
            sums[i, j] += values[k, j]
    means = np.empty(x.shape, values.dtype)
    for i, count in enumerate(counts):
        for j in range(values.shape[1]):
            means[i, j] = sums[i, j] / count if count else np.nan
    return means


def largest_elements(x, ids, values):
    if len(values) != len(ids):
        raise ValueError
    largest = np.full(len(x), -np.inf)
    for k, i in enumerate(ids):
        if not 0 <= i < len(largest):
            raise IndexError
        largest[i] = np.maximum(largest[i], values[k])
    return largest


def sum_runs(x, offsets, values):
    sums = np.empty(len(offsets) - 1)
    for i in range(len(sums)):
        if not 0 <= offsets[i] <= offsets[i + 1] <= len(values):
            raise ValueError
        total = 0.0
        for k in range(offsets[i], offsets[i + 1]):
            total += values[k]
        sums[i] = total
    return sums


def elements(size):
    def make(rng, entries):
        x = rng.random(min(size, entries))
        return x, rng.integers(0, len(x), entries), rng.random(entries)

    return make


def rows(rng, entries):
    entries = max(SMALL, entries // 10)
    x, value = rng.random((min(10_000, entries), WIDTH), "f4"), rng.random((entries, WIDTH), "f4")
    return x, rng.integers(0, len(x), entries), value


def points(rng, entries):
    return rng.random((500, 500)), tuple(rng.integers(0, 500, (2, entries))), rng.random(entries)


def corners(rng, entries):
    x, index, value = elements(100_000)(rng, entries)
    return x, index.reshape(-1, 4), value


def masked(rng, entries):
    x = rng.random(entries)
    return x, x < 0.5, x


def runs(rng, entries):
    cuts = np.sort(rng.integers(0, entries, entries // 16 + 1))
    return cuts, np.concatenate([[0], cuts, [entries]]), rng.random(entries)


def reducing(op):
    return lambda x, ids, values: ik.segment_reduce(values, ids, len(x), op)


def by_offsets(x, offsets, values):
    return ik.segment_reduce(values, offsets=offsets)


def get(x, index, value):
    return ik.getitem(x, index)


def put(x, index, value):
    return ik.setitem(x, index, value)


def add(x, index, value):
    return ik.accumulate(x, index, value)


def raise_to(x, index, value):
    return ik.accumulate(x, index, value, "max")


# Our call, the loop, and what makes their arguments.
CASES = {
    "read_elements": (get, read_elements, elements(100_000)),
    "read_rows": (get, read_rows, rows),
    "read_corners": (get, read_corners, corners),
    "read_mask": (get, read_mask, masked),
    "set_elements": (put, set_elements, elements(100_000)),
    "add_few_bins": (add, add_elements, elements(1000)),
    "add_many_bins": (add, add_elements, elements(1_000_000)),
    "max_elements": (raise_to, max_elements, elements(1000)),
    "add_rows": (add, add_rows, rows),
    "add_points": (add, add_points, points),
    "sum_few_segments": (reducing("sum"), sum_elements, elements(1000)),
    "sum_more_segments": (reducing("sum"), sum_elements, elements(100_000)),
    "sum_many_segments": (reducing("sum"), sum_elements, elements(1_000_000)),
    "segment_max": (reducing("max"), largest_elements, elements(1000)),
    "mean_rows": (reducing("mean"), mean_rows, rows),
    "sum_runs": (by_offsets, sum_runs, runs),
}


def repeating(call):
    call = njit(call.py_func, forceinline=True)

    @njit
    def repeat(x, index, value):
        total = 0.0
        for _ in range(REPEATS):
            total += call(x, index, value).flat[0]
        return total

    return repeat


def first_call(call, x, *others):
    """The compiled function, its result, and the seconds that it took to compile."""
    compiled, start = njit(call), time.process_time()
    result = compiled(x.copy(), *others)
    return compiled, result, time.process_time() - start


def ratio(ours, loop, arguments):
    times = race_in_loops({call: lambda call=call: call(*arguments) for call in (ours, loop)})
    return f"{times[loop] / times[ours]:.2f}×"


def main(names):
    # The first compile in a process also loads the compiler, and the overloads.
    first_call(lambda x, i: ik.getitem(x, i), np.zeros((1, 1, 1), "i1"), np.zeros(1, "i1"))
    print_header("case", "large", f"{SMALL} entries", "first compile, s", "÷ the loop's")
    for name in names or CASES:
        *calls, make = CASES[name]
        large, small = (make(np.random.default_rng(0), entries) for entries in (LARGE, SMALL))
        (ours, found, own), (loop, expected, theirs) = (first_call(c, *small) for c in calls)
        np.testing.assert_allclose(found, expected, rtol=1e-6)
        ratios = ratio(ours, loop, large), ratio(repeating(ours), repeating(loop), small)
        print_row(name, *ratios, f"{own:.2f}", f"{own / theirs:.1f}×")


if __name__ == "__main__":
    main(sys.argv[1:])
