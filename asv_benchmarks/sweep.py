"""Every size from 10 to 10**8, and first calls: `python -m asv_benchmarks.sweep`."""

import argparse
import statistics

import numpy as np

from .benchmarks import datasets
from .benchmarks.common import converted, our_call
from .benchmarks.suites import FirstCall
from .peers import array_api_calls, torch_calls
from .timing import print_header, print_row, race_in_loops

# float32, with as many index entries as elements.
OPERATIONS = {
    "gather": lambda n: datasets.get(datasets.data(n), datasets.uniform(n, n)),
    "mask": lambda n: datasets.get(datasets.data(n), datasets.mask(0.5, n)),
    "accumulate": lambda n: datasets.put("add", datasets.data(n), datasets.uniform(n, n)),
}
TOOLS = "indexkit", "NumPy", "torch"


def best_times(inputs):
    """Seconds for each tool's fastest spelling."""
    import torch

    calls = {"indexkit": our_call(inputs._replace(index=inputs.index[0]))}
    calls |= array_api_calls(np, inputs)
    calls |= torch_calls(converted(inputs, torch.from_numpy))
    times = race_in_loops(calls, rounds=7 if inputs.x.size < 10**7 else 3)
    return [min(t for name, t in times.items() if name.startswith(tool)) for tool in TOOLS]


def save_plot(sizes, times, path):
    import matplotlib.pyplot as plt

    figure, row = plt.subplots(1, len(times), figsize=(11, 3.4), sharey=True, layout="constrained")
    for axes, (operation, found) in zip(row, times.items(), strict=True):
        each = np.array(found) / np.array(sizes)[:, None] * 1e9
        axes.loglog(sizes, each, marker=".", label=TOOLS)
        axes.set(title=operation, xlabel="elements")
        axes.grid(alpha=0.3)
    row[0].set_ylabel("ns for each element")
    row[0].legend()
    figure.savefig(path, dpi=100)


def print_first_calls():
    first = FirstCall()
    cold = statistics.median(first.track_empty_cache() for _ in range(5))
    print(f"\nImport, first gather and first accumulate: {cold:.2f} s")
    later = first.track_warm_cache_beyond_trivial_njit()
    print(f"With a warm cache, beyond a trivial cached @njit function: {later:+.2f} s\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=8, help="the last size, as a power of ten")
    parser.add_argument("--plot", metavar="PNG")
    args = parser.parse_args()
    print_first_calls()
    sizes = [round(10 ** (half / 2)) for half in range(2, 2 * args.largest + 1)]
    times = {operation: [] for operation in OPERATIONS}
    print_header("elements", *[f"{name}: µs (× NumPy, × torch)" for name in OPERATIONS])
    for size in sizes:
        for operation, make in OPERATIONS.items():
            times[operation].append(best_times(make(size)))
        last = [found[-1] for found in times.values()]
        print_row(f"{size:,}", *[f"{t * 1e6:,.1f} ({a / t:.2f}, {b / t:.2f})" for t, a, b in last])
    if args.plot:
        save_plot(sizes, times, args.plot)


if __name__ == "__main__":
    main()
