"""The plain serial `@njit` loops that a Numba user would write: no bounds checks, no threads."""

import math
from functools import cache

import numpy as np
from numba import njit


@njit(inline="always")
def _get(x, at, dense, to):
    dense[to] = x[at]


@njit(inline="always")
def _set(x, at, dense, to):
    x[at] = dense[to]


@njit(inline="always")
def _add(x, at, dense, to):
    x[at] += dense[to]


@njit(inline="always")
def _max(x, at, dense, to):
    x[at] = max(x[at], dense[to])


@cache
def _loops(op):
    step = {"get": _get, "set": _set, "add": _add, "grad": _add, "max": _max}[op]

    def elements(x, dense, i):
        for k in range(len(i)):
            step(x, i[k], dense, k)

    def rows(x, dense, i):
        for k in range(len(i)):
            row = i[k]
            for c in range(x.shape[1]):
                step(x, (row, c), dense, (k, c))

    def columns(x, dense, i):
        for r in range(x.shape[0]):
            for k in range(len(i)):
                step(x, (r, i[k]), dense, (r, k))

    def middle(x, dense, i):
        for r in range(x.shape[0]):
            for k in range(len(i)):
                row = i[k]
                for c in range(x.shape[2]):
                    step(x, (r, row, c), dense, (r, k, c))

    def points2(x, dense, i, j):
        for k in range(len(i)):
            step(x, (i[k], j[k]), dense, k)

    def points3(x, dense, i, j, m):
        for k in range(len(i)):
            step(x, (i[k], j[k], m[k]), dense, k)

    def separated(x, dense, i, j):
        for k in range(len(i)):
            for c in range(x.shape[1]):
                step(x, (i[k], c, j[k]), dense, (k, c))

    def outer(x, dense, i, j):
        for r in range(len(i)):
            row = i[r]
            for c in range(len(j)):
                step(x, (row, j[c]), dense, (r, c))

    def mask_elements(x, dense, mask):
        n = 0
        for k in range(len(mask)):
            if mask[k]:
                step(x, k, dense, n)
                n += 1

    def mask_rows(x, dense, mask):
        n = 0
        for k in range(len(mask)):
            if mask[k]:
                for c in range(x.shape[1]):
                    step(x, (k, c), dense, (n, c))
                n += 1

    found = elements, rows, columns, middle, points2, points3, separated, outer
    return {loop.__name__: njit(loop) for loop in (*found, mask_elements, mask_rows)}


@njit
def _fill(x, mask, value):
    for k in range(len(mask)):
        if mask[k]:
            x[k] = value


@njit
def _count(x, i, value):
    for k in range(len(i)):
        x[i[k]] += value


def loop_call(inputs):
    """A call of the loop for these inputs, or `None` if there is none."""
    op, x, index, value = inputs
    arrays = [item for item in index if isinstance(item, np.ndarray)]
    if not arrays or x.dtype == np.float16:
        return None
    if np.isscalar(value):
        return lambda: (_fill if op == "set" else _count)(x, arrays[0], value)
    form = _form(x, index, arrays)
    if form is None:
        return None
    name, view, shape = form
    loop = _loops(op)[name]
    flat = [array.ravel() for array in arrays]
    if op == "get":
        return lambda: loop(view, np.empty(shape(), x.dtype), *flat)
    whole = value.size == math.prod(shape())
    dense = value.reshape(shape()) if whole else np.broadcast_to(value, shape())
    return lambda: loop(np.zeros(view.shape, x.dtype) if op == "grad" else view, dense, *flat)


def _form(x, index, arrays):
    """The loop's name, x as the loop sees it, and a function that gives the dense shape."""
    first = arrays[0]
    n = first.size
    if len(arrays) > 1:
        if first.shape != arrays[1].shape:
            return "outer", x, lambda: (n, arrays[1].size)
        if len(index) > len(arrays):
            return "separated", x, lambda: (n, x.shape[1])
        return f"points{len(arrays)}", x, lambda: (n,)
    axis = len(index) - 1
    before = (math.prod(x.shape[:axis]),) if axis else ()
    after = x.shape[axis + (first.ndim if first.dtype == bool else 1) :]
    view = x.reshape(*before, -1, *after)
    if first.dtype == bool:
        name = "mask_rows" if after else "mask_elements"
        return None if before else (name, view, lambda: (np.count_nonzero(first), *after))
    name = [["elements", "rows"], ["columns", "middle"]][len(before)][len(after)]
    return name, view, lambda: (*before, n, *after)
