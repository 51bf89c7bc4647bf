"""A short tour of indexkit. Each result is checked against NumPy.

Run it with ``python quickstart.py``. The first run compiles a few kernels and caches them.
"""

import time

import numpy as np

import indexkit as ik


def show(call: str, got: np.ndarray, want: np.ndarray) -> None:
    np.testing.assert_array_equal(got, want, strict=True)
    print(f"  {call:<58}{got.tolist()}")


def best_time(function) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


x = np.arange(12).reshape(3, 4)
print(f"x = {x.tolist()}")

print("\ngetitem is x[index], for every index that NumPy accepts:")
show("getitem(x, np.s_[[2, 0], 1:3])", ik.getitem(x, np.s_[[2, 0], 1:3]), x[[2, 0], 1:3])
show("getitem(x, x % 5 == 0)", ik.getitem(x, x % 5 == 0), x[x % 5 == 0])

print("\nsetitem is x[index] = value, and the last duplicate wins:")
got, want = np.zeros(4, int), np.zeros(4, int)
ik.setitem(got, [1, 3, 1], [5, 6, 7])
want[[1, 3, 1]] = [5, 6, 7]
show("setitem(zeros, [1, 3, 1], [5, 6, 7])", got, want)

print("\naccumulate is ufunc.at, so every duplicate counts:")
for op, ufunc in ("add", np.add), ("max", np.maximum):
    got, want = np.zeros(4, int), np.zeros(4, int)
    ik.accumulate(got, [1, 3, 1], [5, 6, 7], op)
    ufunc.at(want, [1, 3, 1], [5, 6, 7])
    show(f"accumulate(zeros, [1, 3, 1], [5, 6, 7], {op!r})", got, want)

print("\nA bad index raises before anything is written, unless a mode forgives it:")
try:
    ik.setitem(x, [0, 7], -1)
except IndexError as error:
    print(f"  {'setitem(x, [0, 7], -1)':<58}IndexError: {error}")
show("x[0]", x[0], np.arange(4))
got = ik.getitem(x[1], [0, 7], mode="clip")
show("getitem(x[1], [0, 7], mode='clip')", got, x[1].take([0, 7], mode="clip"))
got = ik.getitem(x[1], [0, 7], mode="drop", fill_value=-1)
show("getitem(x[1], [0, 7], mode='drop', fill_value=-1)", got, np.array([x[1, 0], -1]))

print("\nplan gives shapes without data, and None stands for an unknown extent:")
plan = ik.plan((None, 50, 8), np.s_[:, ik.IntArray((7, 2)), 1:4])
assert plan.final_shape[1:] == np.empty((1, 50, 8))[:, np.zeros((7, 2), int), 1:4].shape[1:]
print(f"  {'plan((None, 50, 8), np.s_[:, IntArray((7, 2)), 1:4])':<58}{plan.final_shape}")

print(f"\nAdding 100,000 rows of 64 floats into 10,000, on {ik.get_num_threads()} thread(s):")
rng = np.random.default_rng(0)
rows = rng.integers(0, 10_000, 100_000)
values = rng.standard_normal((100_000, 64), np.float32)
got, want = np.zeros((2, 10_000, 64), np.float32)
ours = best_time(lambda: ik.accumulate(got, rows, values))
numpys = best_time(lambda: np.add.at(want, rows, values))
assert got.tobytes() == want.tobytes()
print(f"  np.add.at  {numpys * 1e3:6.1f} ms")
print(f"  accumulate {ours * 1e3:6.1f} ms, {numpys / ours:.0f} times as fast, with the same bits")

print("\nprepare checks an index once, for use many times:")
selection = ik.prepare(got.shape, rows)
assert np.array_equal(ik.getitem(got, selection), want[rows])
print(f"  {selection}")

print("\nEvery result matches NumPy.")
