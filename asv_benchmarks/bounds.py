"""Race indexkit against bare loops: `python -m asv_benchmarks.bounds`.

A bare loop makes a case's memory accesses on every thread, prefetches them, and does nothing else.
It checks no index and keeps no order, so its writes are wrong: it measures the machine.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

import indexkit as ik

from .benchmarks.common import our_call
from .benchmarks.datasets import TWENTY
from .timing import print_header, print_row, race

# Cache lines that a loop asks for ahead of their use.
LINES_AHEAD = 96
LINE_ELEMENTS = 16


@intrinsic
def prefetch(typingctx, address):
    def codegen(context, builder, signature, args):
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 2, 1)]
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, *hints])

    return types.void(types.int64), codegen


@cache
def _rows(op, width, columns):
    """Rows of `width` elements, at `i`; or at `i, j` if there are `columns`."""
    ahead = LINES_AHEAD // -(-width // LINE_ELEMENTS)
    reads, adds = op == "get", op == "add"

    @njit(nogil=True)
    def loop(x, dense, i, j, start, stop):
        address = np.int64(x.ctypes.data)
        for k in range(np.uint64(start), np.uint64(stop)):
            later = min(k + np.uint64(ahead), np.uint64(stop - 1))
            far = i[later] * columns + j[later] if columns else i[later] * width
            for c in range(0, width, LINE_ELEMENTS):
                prefetch(address + (far + c) * 4)
            row = np.uint64(i[k] * columns + j[k] if columns else i[k] * width)
            for c in range(np.uint64(width)):
                at = k * np.uint64(width) + c
                if reads:
                    dense[at] = x[row + c]
                else:
                    x[row + c] = x[row + c] + dense[at] if adds else dense[at]

    return loop


@njit(nogil=True)
def _fill(x, mask, start, stop):
    x, mask = x[start:stop], mask[start:stop]
    for k in range(len(x)):
        if mask[k]:
            x[k] = 0


@njit(nogil=True)
def _planes(x, dense, order, i, j, start, stop):
    for k in order[start:stop]:
        column, row = x[i[k], :, j[k]], dense[k]
        for c in range(len(row)):
            row[c] = column[c]


def bare_call(inputs, pool, threads):
    op, x, index, value = inputs

    def shared(loop, count, *operands):
        cuts = [count * part // threads for part in range(threads + 1)]
        helpers = [pool.submit(loop, *operands, *cuts[k : k + 2]) for k in range(1, threads)]
        loop(*operands, *cuts[:2])
        for helper in helpers:
            helper.result()

    first, last = index[0], index[-1]
    if isinstance(first, slice):
        return lambda: shared(lambda a, b: np.copyto(x[index][a:b], value[a:b]), len(value))
    if first.dtype == bool:
        return lambda: shared(_fill, x.size, x, first)
    count = first.size
    if len(index) == 3:
        order = np.lexsort((last, first))  # not timed: each line of x is then fetched once
        shape = count, x.shape[1]
        return lambda: shared(_planes, count, x, np.empty(shape, x.dtype), order, first, last)
    width, columns = (1, x.shape[1]) if len(index) == 2 else (x[0].size, 0)
    loop = _rows(op, width, columns)

    def call():
        dense = np.empty(count * width, x.dtype) if op == "get" else value.ravel()
        shared(loop, count, x.ravel(), dense, first.ravel(), last.ravel())
        return dense

    return call


# These walk x in some other way, and no bare loop here fits them.
_UNFIT = ("get_columns", "get_mask", "get_row_mask", "max_rows", "grad_middle")
CASES = [name for name in TWENTY if name not in _UNFIT]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    if unknown := set(args.names) - set(CASES):
        parser.error(f"no bare loop for {', '.join(sorted(unknown))}")
    threads = ik.get_num_threads()
    print_header("case", "indexkit, ms", "bare loop, ms", "share of bound")
    with ThreadPoolExecutor(threads) as pool:
        for name in args.names or CASES:
            inputs = TWENTY[name](1)
            calls = {"ours": our_call(inputs), "bare": bare_call(inputs, pool, threads)}
            ours, bare = race(calls, {}, args.rounds).values()
            print_row(name, f"{ours * 1e3:.2f}", f"{bare * 1e3:.2f}", f"{bare / ours:.0%}")


if __name__ == "__main__":
    main()
