"""Calls shaped so that, between them, they take each way that an engine has of running one.

Each function takes a generator and a number of elements to select, roughly. It returns the shape
of x, its layout and an index. From about a million elements, the work is shared between threads.
"""

import math

import numpy as np

S = np.s_


def spread(rng, size, count):
    """Random entries that start with the last place and end with both ends of the axis."""
    index = rng.integers(-size, size, count)
    index[0], index[-2:] = size - 1, (0, size - 1)
    return index


def skewed(rng, size, count):
    """A few places take most of the entries, as common words do."""
    return np.where(rng.random(count) < 0.9, rng.zipf(1.3, count) % size, spread(rng, size, count))


def mask(rng, shape, density):
    chosen = rng.random(shape) < density
    chosen.flat[0] = chosen.flat[-1] = True
    return chosen


def short_axes(n):
    return (5, *[3, 2] * round(math.log(n / 5, 6)))


def rows(width, entries=spread, table=1.0):
    def make(rng, n):
        size = max(3, int(n * table) // width)
        return (size, width), "c", entries(rng, size, n // width + 3)

    return make


WORKLOADS = {
    "elements": lambda r, n: ((n,), "c", spread(r, n, n + 3)),
    "histogram": lambda r, n: ((101,), "c", spread(r, 101, n + 3).astype("i1")),
    "skewed elements": lambda r, n: ((n // 4,), "c", skewed(r, n // 4, n).astype("i4")),
    "one place": lambda r, n: ((n,), "c", np.full(n, n - 1)),
    "sorted": lambda r, n: ((n // 9,), "c", np.sort(spread(r, n // 9, n) % (n // 9))),
    "rows of 3": rows(3),
    "rows of 16": rows(16, table=0.01),
    "rows of 67": rows(67),
    "skewed rows": rows(64, skewed, table=0.25),
    "long rows": lambda r, n: ((5, n // 7), "c", spread(r, 5, 7)),
    "strided rows": lambda r, n: ((n // 90, 37), "strided", spread(r, n // 90, n // 37)),
    "fortran rows": lambda r, n: ((n // 90, 37), "fortran", spread(r, n // 90, n // 37)),
    "reversed": lambda r, n: ((n // 50, 21), "reversed", spread(r, n // 50, n // 21)[::-1]),
    "columns": lambda r, n: ((n // 301, 301), "c", S[:, spread(r, 301, 333)]),
    "two columns": lambda r, n: ((n // 2, 3), "c", S[:, np.array([2, 0])]),
    "few columns": lambda r, n: ((n // 4, 12), "c", S[:, np.array([11, 0, 3, 11])]),
    "long inner index": lambda r, n: ((3, n // 5), "c", S[:, spread(r, n // 5, n // 3)]),
    "middle axis": lambda r, n: ((n // 999, 50, 19), "c", S[:, spread(r, 50, 53)]),
    "pairs": lambda r, n: ((n // 70, 53), "c", (spread(r, n // 70, n), skewed(r, 53, n))),
    "separated": lambda r, n: (
        (40, 9, 30),
        "c",
        S[spread(r, 40, n // 9), :, spread(r, 30, n // 9)],
    ),
    "outer product": lambda r, n: (
        (n // 900, 700),
        "c",
        np.ix_(spread(r, n // 900, n // 1001), spread(r, 700, 1001)),
    ),
    "along an axis": lambda r, n: (
        (n // 45, 45),
        "c",
        (np.arange(n // 45)[:, None], r.integers(0, 45, (n // 45, 45))),
    ),
    "half mask": lambda r, n: ((2 * n + 1,), "c", mask(r, 2 * n + 1, 0.5)),
    "full mask": lambda r, n: ((n // 128 * 128,), "c", np.ones(n // 128 * 128, bool)),
    "sparse mask": lambda r, n: ((2 * n + 63,), "c", mask(r, 2 * n + 63, 0.002)),
    "padded mask": lambda r, n: ((n // 100, 131), "padded", mask(r, (n // 100, 131), 0.7)),
    "strided mask": lambda r, n: ((n,), "strided", mask(r, 2 * n, 0.8)[::-2]),
    "row mask": lambda r, n: ((n // 11, 23), "c", mask(r, n // 11, 0.5)),
    "column mask": lambda r, n: ((n // 100, 203), "c", S[:, mask(r, 203, 0.5)]),
    "mask and array": lambda r, n: ((n, 3), "c", S[mask(r, n, 0.6), np.array([2])]),
    "copy": lambda r, n: ((n + 5,), "c", S[...]),
    "block": lambda r, n: ((n // 200, 211), "c", S[:, 2:]),
    "steps": lambda r, n: ((n // 100, 201), "c", S[::-1, ::2]),
    "transpose": lambda r, n: ((n // 333, 333), "fortran", S[:, :]),
    "short axes": lambda r, n: (short_axes(n), "fortran", spread(r, 5, 3)),
    "short axes copied": lambda r, n: (short_axes(n), "fortran", S[...]),
    "short axes under a mask": lambda r, n: (short_axes(n), "fortran", mask(r, 5, 0.5)),
    "mask of short axes": lambda r, n: (short_axes(n), "fortran", mask(r, short_axes(n), 0.6)),
    "product of short axes": lambda r, n: (
        short_axes(n),
        "c",
        np.ix_(*[spread(r, size, size) for size in short_axes(n)]),
    ),
    "strided index": lambda r, n: ((n // 3,), "c", spread(r, n // 3, 3 * n + 1)[::3]),
    "narrow fortran index": lambda r, n: ((n,), "c", spread(r, n, n // 3 * 3).reshape(3, -1).T),
}
