"""The CPU time of large ordered writes, by thread count: `python -m asv_benchmarks.threads`.

Total work should not grow with the threads, so this needs no more cores than the machine has.
"""

import statistics
import time

import indexkit as ik

from .benchmarks.common import our_call
from .benchmarks.datasets import CASES, M, data, put, uniform
from .timing import print_header, print_row

THREADS = 1, 2, 8, 64
NAMES = "set_elements", "add_narrow", "add_rows", "add_rows_zipf", "deposit_3d"
WRITES = {name: CASES[name] for name in NAMES}
WRITES["set_elements, 512 MB"] = lambda s: put("set", data(128 * M), uniform(128 * M, 8 * M))


def cpu_seconds(call, threads):
    ik.set_num_threads(threads)
    start = time.process_time()
    call()
    return time.process_time() - start


def main():
    print_header("case", *[f"{n}: CPU ms" for n in THREADS], f"{THREADS[-1]} ÷ {THREADS[0]}")
    for name, make in WRITES.items():
        call = our_call(make(1))
        rounds = [[cpu_seconds(call, n) for n in THREADS] for _ in range(8)][1:]
        times = [statistics.median(found) for found in zip(*rounds, strict=True)]
        print_row(name, *[f"{t * 1e3:.0f}" for t in times], f"{times[-1] / times[0]:.2f}×")


if __name__ == "__main__":
    main()
