"""The inputs. Each case is a function of `s`, the factor on its large extents (8 on a GPU)."""

from typing import Any, NamedTuple

import numpy as np

M = 2**20
ALL = slice(None)


class Inputs(NamedTuple):
    # "get", "set", "add", "max", or "grad" (the gradient of "get", whose `x` gives only a shape).
    op: str
    x: np.ndarray
    index: tuple
    value: Any = None


def rng():
    return np.random.default_rng(0)


def data(*shape, dtype="f4"):
    values = rng().random(shape, np.float32)
    return (values * 100 if np.dtype(dtype).kind in "iu" else values).astype(dtype, copy=False)


def uniform(size, *shape, seed=1, dtype="i8"):
    return np.random.default_rng(seed).integers(0, size, shape, dtype)


def zipf(size, count):
    weights = 1 / np.arange(1, size + 1)
    return rng().choice(size, count, p=weights / weights.sum())


def mask(share, *shape):
    return np.random.default_rng(2).random(shape, np.float32) < share


def _selected_shape(x, index):
    return np.empty(x.shape, "V0")[index].shape


def get(x, *index):
    return Inputs("get", x, index)


def put(op, x, *index):
    return Inputs(op, x, index, data(*_selected_shape(x, index), dtype=x.dtype))


def points(shape, count):
    return [uniform(size, count, seed=axis) for axis, size in enumerate(shape)]


def separated(s):
    i, j = points((256 * s, 256), 32768 * s)
    return get(data(256 * s, 64, 256), i, ALL, j)


TWENTY = {
    "get_rows": lambda s: get(data(200_000 * s, 128), uniform(200_000 * s, M // 4 * s)),
    "get_narrow": lambda s: get(data(M * s, 3), uniform(M * s, M * s, 3)),
    "get_elements": lambda s: get(data(16 * M * s), uniform(16 * M * s, 4 * M * s)),
    "get_lookup": lambda s: get(data(65536), uniform(65536, 8 * M * s, dtype="i4")),
    "get_columns": lambda s: get(data(4096 * s, 4096), ALL, uniform(4096, 2048)),
    "get_points": lambda s: get(data(4096 * s, 4096), *points((4096 * s, 4096), 4 * M * s)),
    "get_separated": separated,
    "get_mask": lambda s: get(data(16 * M * s), mask(0.5, 16 * M * s)),
    "get_row_mask": lambda s: get(data(M * s, 16), mask(0.3, M * s)),
    "set_slice": lambda s: put("set", data(4096 * s, 4096), slice(None, None, 2), slice(1, -1)),
    "set_rows": lambda s: put(
        "set", data(200_000 * s, 128), rng().permutation(200_000 * s)[: M // 8 * s]
    ),
    "set_elements": lambda s: put("set", data(16 * M * s), uniform(16 * M * s, 4 * M * s)),
    "set_mask": lambda s: Inputs("set", data(16 * M * s), (mask(0.5, 16 * M * s),), 0),
    "add_rows": lambda s: put("add", data(100_000 * s, 64), uniform(100_000 * s, M // 2 * s)),
    "add_rows_zipf": lambda s: put("add", data(50_000, 256), zipf(50_000, M // 8 * s)),
    "add_narrow": lambda s: put("add", data(M * s, 3), uniform(M * s, 2 * M * s)),
    "add_elements": lambda s: put("add", data(M), uniform(M, 8 * M * s)),
    "add_points": lambda s: put("add", data(1024, 1024), *points((1024, 1024), 4 * M * s)),
    "max_rows": lambda s: put("max", data(100_000 * s, 64), uniform(100_000 * s, M // 4 * s)),
    "grad_middle": lambda s: put("grad", data(64 * s, 4096, 32), ALL, uniform(4096, 8192)),
}


def sorted_ids(size, count):
    return np.sort(uniform(size, count, dtype="i4"))


def slots(s):
    """New keys go into their slots of an attention cache: (batch, head, slot, feature)."""
    cache = data(32 * s, 8, 1024, 64, dtype="f2")
    return put("set", cache, ALL, ALL, rng().permutation(1024)[:256])


def masked_values(s):
    return put("set", data(6 * M * s, dtype="f8"), mask(0.4, 6 * M * s))


# Shapes from real programs, with other dtypes, widths and axes.
OTHERS = {
    "half_embedding": lambda s: get(
        data(50_000 * s, 384, dtype="f2"), uniform(50_000 * s, 128 * s, 512, dtype="i4")
    ),
    "odd_rows": lambda s: get(data(300_000 * s, 19, dtype="f8"), uniform(300_000 * s, 400_000 * s)),
    "palette": lambda s: get(data(256, 3, dtype="u1"), uniform(256, 2160 * s, 3840, dtype="u1")),
    "tone_curve": lambda s: get(data(4096, dtype="u1"), uniform(4096, 12 * M * s, dtype="i2")),
    "submatrix": lambda s: get(
        data(5000 * s, 5000, dtype="f8"), *np.ix_(uniform(5000 * s, 1500 * s), uniform(5000, 1500))
    ),
    "middle_axis": lambda s: get(data(96 * s, 3000, 24), ALL, uniform(3000, 2500)),
    "few_columns": lambda s: get(data(M * s, 12, dtype="f8"), ALL, np.array([7, 0, 3])),
    "voxels": lambda s: get(
        data(200 * s, 200, 200, dtype="i2"), *points((200 * s, 200, 200), 3 * M * s)
    ),
    "fortran_rows": lambda s: get(data(16, 500_000 * s).T, uniform(500_000 * s, 250_000 * s)),
    "sparse_mask": lambda s: get(data(24 * M * s, dtype="f8"), mask(0.002, 24 * M * s)),
    "pixels": lambda s: get(data(2160 * s, 3840, 3, dtype="u1"), mask(0.35, 2160 * s, 3840)),
    "column_mask": lambda s: get(data(3000 * s, 3000), ALL, mask(0.5, 3000)),
    "paint_pixels": lambda s: Inputs(
        "set",
        data(2160 * s, 3840, 3, dtype="u1"),
        (mask(0.35, 2160 * s, 3840),),
        np.array([255, 0, 128], "u1"),
    ),
    "masked_values": masked_values,
    "cache_slots": slots,
    "set_columns": lambda s: put("set", data(3000 * s, 3000), ALL, rng().permutation(3000)[:1000]),
    "deposit_3d": lambda s: put(
        "add", data(160 * s, 160, 160, dtype="f8"), *points((160 * s, 160, 160), 3 * M * s)
    ),
    "histogram": lambda s: Inputs(
        "add", data(1000, dtype="i8"), (uniform(1000, 8 * M * s, dtype="i4"),), 1
    ),
    "sorted_rows": lambda s: put(
        "add", data(50_000 * s, 20, dtype="f8"), sorted_ids(50_000 * s, 600_000 * s)
    ),
    "add_columns": lambda s: put("add", data(2000 * s, 1500), ALL, uniform(1500, 4000)),
    "max_elements": lambda s: put(
        "max", data(200_000, dtype="i4"), uniform(200_000, 6 * M * s, dtype="i4")
    ),
}

CASES = TWENTY | OTHERS


def graph(nodes=100_000, edges=1_000_000, features=64):
    """Node features, and each edge's target, source and weight."""
    return data(nodes, features), *points((nodes, nodes), edges), data(edges)


def embedding(rows=50_000, width=256, count=131_072):
    """A table, the ids to look up, and the gradient of the result."""
    return data(rows, width), zipf(rows, count), data(count, width)


def along_axis(rows=4096, columns=2048):
    """A matrix, a column number for each of its elements, and a value for each."""
    return data(rows, columns), uniform(columns, rows, columns), data(rows, columns)
