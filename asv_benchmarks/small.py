"""Calls on 100 elements, beside the lines that they replace: `python -m asv_benchmarks.small`.

A unit is a 100-element np.add.at. Each limit is a multiple of the peer's time, plus some units.
"""

import timeit

import numpy as np

import indexkit as ik

from .timing import print_header, print_row

READ, WRITE, SEGMENTS, TENSORS = (1.2, 1), (1.2, 2), (1, 8), (2.5, 0)
UNIT = "np.add.at(x, i, v)"

# Our line, the peer's, and the limit.
ON_ARRAYS = [
    ("ik.getitem(x, i)", "x[i]", READ),
    ("ik.getitem(table, few)", "table[few]", READ),
    ("ik.getitem(table, (i, j))", "table[i, j]", READ),
    ("ik.getitem(table, (every, few))", "table[every, few]", READ),
    ("ik.getitem(v, mask)", "v[mask]", READ),
    ("ik.getitem(x, listed)", "x[listed]", WRITE),
    ("ik.setitem(x, i, v)", "x[i] = v", WRITE),
    ("ik.setitem(table, (i, j), v)", "table[i, j] = v", WRITE),
    ("ik.setitem(v, mask, 1)", "v[mask] = 1", WRITE),
    ("ik.accumulate(x, i, v)", UNIT, WRITE),
    ("ik.accumulate(table, few, 1.0)", "np.add.at(table, few, 1.0)", WRITE),
    ("ik.take(x, i)", "np.take(x, i)", READ),
    ("ik.take_along_axis(table, order, 1)", "np.take_along_axis(table, order, 1)", READ),
    ("ik.gather_nd(table, points)", "table[tuple(points.T)]", READ),
    ("ik.at(x)[i].get()", "x[i]", READ),
    ("ik.at(x)[i].add(v)", "np.add.at(x.copy(), i, v)", WRITE),
    ("ik.segment_reduce(v, i, 10)", "np.bincount(i, v, 10)", SEGMENTS),
    ("ik.segment_reduce(v, i, 10, 'count')", "np.bincount(i, None, 10)", SEGMENTS),
    (
        "ik.segment_reduce(gappy, i, 10, 'mean', skipna=True)",
        "kept = gappy == gappy; np.bincount(i[kept], gappy[kept], 10) / np.bincount(i, kept, 10)",
        SEGMENTS,
    ),
]
ON_TENSORS = [
    ("ik.getitem(x, i)", "x[i]", TENSORS),
    ("ik.setitem(x, i, v)", "x[i] = v", TENSORS),
    ("ik.aten.index_select(x, 0, i)", "torch.index_select(x, 0, i)", TENSORS),
    ("ik.aten.index_add_(x, 0, i, v)", "x.index_add_(0, i, v)", (2.5, 3)),
    ("ik.getitem(leaf, i).backward(v)", "leaf[i].backward(v)", TENSORS),
    (
        "ik.aten.index_add(leaf, 0, i, v).backward(x)",
        "leaf.index_add(0, i, v).backward(x)",
        TENSORS,
    ),
]


def arrays():
    rng = np.random.default_rng(0)
    points, v = rng.integers(0, 10, (100, 2)), rng.random(100)
    table, (i, j) = rng.random((10, 10)), points.T.copy()
    names = {"x": rng.random(1000), "v": v, "mask": v < 0.5, "table": table, "points": points}
    names |= {"i": i, "j": j, "few": i[:10], "listed": i.tolist(), "order": table.argsort()}
    names["gappy"] = np.where(v < 0.1, np.nan, v)
    return names | {"np": np, "ik": ik, "every": slice(None)}


def tensors(names):
    import torch

    x, i, v = (torch.tensor(names[name]) for name in "xiv")
    return {"torch": torch, "ik": ik, "x": x, "i": i, "v": v, "leaf": x.clone().requires_grad_()}


def report(title, rows, names, unit):
    print_header(title, "µs", "peer", "its µs", "limit, µs")
    for ours, theirs, (factor, units) in rows:
        timers = [timeit.Timer(line, globals=names) for line in (ours, theirs)] + [unit]
        rounds = [[timer.timeit(100) * 1e4 for timer in timers] for _ in range(25)]
        own, peer, one = np.min(rounds, axis=0)
        limit = factor * peer + units * one
        print_row(f"`{ours}`", f"{own:.1f}", f"`{theirs}`", f"{peer:.1f}", f"{limit:.1f}")
    print()


def main():
    names = arrays()
    unit = timeit.Timer(UNIT, globals=names)
    report("NumPy arrays", ON_ARRAYS, names, unit)
    report("CPU tensors", ON_TENSORS, tensors(names), unit)


if __name__ == "__main__":
    main()
