"""The memory limit: the bytes that a case must move, at the machine's measured copy rate."""

import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import indexkit as ik

from .timing import seconds

LINE = 64


def copy_rate(size=1 << 28):
    """Bytes read plus bytes written each second, by NumPy's copy on all of our threads."""
    threads = ik.get_num_threads()
    sources, targets = (np.array_split(np.ones(size, "u1"), threads) for _ in range(2))
    with ThreadPoolExecutor(threads) as pool:
        times = [seconds(lambda: list(pool.map(np.copyto, targets, sources))) for _ in range(7)]
    return 2 * size / statistics.median(times)


def bytes_moved(inputs):
    """Index and dense bytes once, and each distinct cache line of x once in, and once out."""
    op, x, index, value = inputs
    order = "C" if x.flags.c_contiguous else "F"
    lines = (np.arange(x.size, dtype="u4") // (LINE // x.itemsize)).reshape(x.shape, order=order)
    selected = lines[index]
    touched = np.zeros(x.nbytes // LINE + 1, bool)
    touched[selected] = True
    indexed = np.count_nonzero(touched) * LINE
    indices = sum(item.nbytes for item in index if isinstance(item, np.ndarray))
    if op == "get":
        return indices + indexed + selected.size * x.itemsize
    dense = np.asarray(value).nbytes
    if op == "grad":
        return indices + dense + x.nbytes
    overwrites_lines = op == "set" and selected.size * x.itemsize >= 0.99 * indexed
    return indices + dense + indexed * (1 if overwrites_lines else 2)
