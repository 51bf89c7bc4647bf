"""Measure `indexkit.dask`: `python -m asv_benchmarks.chunked`.

A time covers building the graph and computing every chunk of the result, from inputs in memory.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np

import indexkit.dask as dk

from .timing import fastest, print_header, print_row, race, seconds

CHUNK = 1_000_000
TARGETS = {"read": 5, "assignment": 10}


def lazy(array):
    return da.from_array(array, CHUNK)


def persisted(build):
    return lambda: build().persist(scheduler="threads")


def dasks_assignment(x, index, values):
    x = x.copy()
    x[index] = values
    return x


def indexing(args):
    rng = np.random.default_rng(0)
    x, index = rng.random(16 * CHUNK), rng.integers(0, 16 * CHUNK, 8 * CHUNK)
    values, assigned = rng.random(len(index)), x.copy()
    assigned[index] = values
    expected = {"read": x[index], "assignment": assigned}
    x, values = lazy(x), lazy(values)
    print_header("call", "index", "indexkit, s", "Dask, s", "ratio", "target")
    for kind, own in ("lazy", lazy(index)), ("in memory", index):
        place = dk.at(x)[own]
        calls = {
            "read": (place.get, partial(x.__getitem__, own)),
            "assignment": (partial(place.set, values), partial(dasks_assignment, x, own, values)),
        }
        for name, (ours, theirs) in calls.items():
            np.testing.assert_array_equal(ours().compute(), expected[name])
            mine = race({"ours": persisted(ours)}, {}, args.rounds)["ours"]
            peer = min(seconds(persisted(theirs)) for _ in range(2))
            target = f"{TARGETS[name]}×" if kind == "lazy" else ""
            print_row(name, kind, f"{mine:.2f}", f"{peer:.2f}", f"{peer / mine:.1f}×", target)


def segments(args):
    import flox
    import pandas as pd

    def floxs(values, ids, size, op, engine):
        options = {"expected_groups": pd.RangeIndex(size), "engine": engine, "fill_value": 0}
        return flox.groupby_reduce(values, ids, func=op, **options)[0]

    rng = np.random.default_rng(0)
    values = lazy(rng.standard_normal(16 * CHUNK))
    columns = "op", "segments", "indexkit, ms", "flox, ms", "its engine"
    print_header(*columns, "ratio")
    for size in 1000, 500_000:
        ids = lazy(rng.integers(0, size, len(values)))
        for op in args.ops:
            ours = partial(dk.segment_reduce, values, ids, size, op)
            theirs = partial(floxs, values, ids, size, op)
            np.testing.assert_allclose(ours().compute(), theirs("numpy").compute(), atol=1e-9)
            print_row(op, f"{size:,}", *beside_flox(ours, theirs, args.rounds))


def beside_flox(ours, theirs, rounds):
    peers = {engine: persisted(partial(theirs, engine)) for engine in ("numpy", "flox", "numbagg")}
    times = race({"ours": persisted(ours)}, peers, rounds)
    engine, best = fastest(times, peers)
    return f"{1e3 * times['ours']:.0f}", f"{1e3 * best:.0f}", engine, f"{best / times['ours']:.1f}×"


def daily_cube(years, days):
    """Lazy float32 maps, in chunks of so many days; and the month of each."""
    dates = np.arange("2001", str(2001 + years), dtype="M8[D]")
    shape, rng = (len(dates), 180, 360), da.random.default_rng(0)
    maps = rng.random(shape, np.float32, chunks=(days, -1, -1))
    return maps, dates.astype("M8[M]").astype(int) % 12


def cube(args):
    import flox

    def floxs(maps, months, op, engine):
        return flox.groupby_reduce(da.moveaxis(maps, 0, -1), months, func=op, engine=engine)[0]

    print_header("op", "days in a chunk", "indexkit, ms", "flox, ms", "its engine", "ratio")
    for days in args.days:
        maps, months = daily_cube(3, days)
        maps = maps.persist()
        for op in "mean", "std":
            ours = partial(dk.segment_reduce, maps, months, 12, op)
            theirs = partial(floxs, maps, months, op)
            expected = np.moveaxis(theirs("numpy").compute(), -1, 0)
            np.testing.assert_allclose(ours().compute(), expected, 1e-4)
            print_row(op, str(days), *beside_flox(ours, theirs, args.rounds))


def peak_of_std(years, days):
    maps, months = daily_cube(years, days)
    dk.segment_reduce(maps, months, 12, "std").compute(scheduler="threads")
    return maps.nbytes, peak_bytes()


def growth(args):
    print_header("days in a chunk", "data, MiB", "peak, MiB", "4× the data: peak, MiB", "ratio")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for days in args.days:
            # The first run fills the cache of kernels.
            runs = [pool.apply(peak_of_std, (years, days)) for years in (1, 5, 20)]
            _, (size, less), (_, more) = runs
            figures = [f"{count / 2**20:.0f}" for count in (size, less, more)]
            print_row(str(days), *figures, f"{more / less:.2f}×")


def graphs(args):
    print_header("call", "chunks", "tasks", "seconds to build")
    for name, call in ("getitem", dk.getitem), ("accumulate", lambda x, i: dk.at(x)[i].add(x)):
        for chunks in 10, 100, 1000:
            x = da.zeros(chunks * CHUNK, chunks=CHUNK)
            start = time.perf_counter()
            result = call(x, x.astype(np.int64))
            elapsed = time.perf_counter() - start
            print_row(name, f"{chunks:,}", f"{len(result.dask):,}", f"{elapsed:.2f}")


def peak_bytes():
    """On Linux. `getrusage` would give the peak of the process that started this one."""
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def memory(args):
    import distributed

    workers, limit, size = 2, args.limit * 2**20, 100_000
    count = 4 * workers * limit // 16  # an id and a value for each
    rng = da.random.default_rng(0)
    values, ids = rng.random(count, chunks=CHUNK), rng.integers(0, size, count, chunks=CHUNK)
    print(f"{16 * count / 2**20:,.0f} MiB, on {workers} workers of {args.limit} MiB each\n")
    print_header("call", "seconds", "a worker's peak, MiB", "spilled, MiB", "against np.add.at")
    results = []
    calls = {
        "accumulate": lambda: dk.accumulate(da.zeros(size), ids, values),
        "segment_reduce": lambda: dk.segment_reduce(values, ids, size),
    }
    for name, call in calls.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=limit,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                local_directory=folder,
            ) as cluster,
            distributed.Client(cluster) as client,
        ):
            start = time.perf_counter()
            sums = call().compute()
            elapsed = time.perf_counter() - start
            peak, spilled = max(client.run(peak_bytes).values()), client.run(spilled_bytes)
            figures = (
                f"{elapsed:.1f}",
                f"{peak / 2**20:.0f}",
                f"{sum(spilled.values()) / 2**20:.0f}",
            )
            results.append((name, figures, sums))
    expected = np.zeros(size)
    for chunks in zip(ids.blocks, values.blocks, strict=True):
        np.add.at(expected, *dask.compute(*chunks, scheduler="synchronous"))
    for name, figures, sums in results:
        error = np.abs(sums / expected - 1).max()
        same = np.array_equal(sums, expected)
        print_row(name, *figures, "the same bits" if same else f"within {error:.0e}")


def spilled_bytes(dask_worker):
    return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)


PARTS = {part.__name__: part for part in (indexing, segments, cube, growth, graphs, memory)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ops", nargs="+", default=["sum", "mean", "max", "var"])
    parser.add_argument("--days", type=int, nargs="+", default=[30, 90], help="in a cube's chunk")
    parser.add_argument("--limit", type=int, default=512, help="MiB of memory for each worker")
    args = parser.parse_args()
    if unknown := [name for name in args.parts if name not in PARTS]:
        parser.error(f"unknown part {unknown[0]}")
    for name in args.parts or PARTS:
        PARTS[name](args)
        print()


if __name__ == "__main__":
    main()
