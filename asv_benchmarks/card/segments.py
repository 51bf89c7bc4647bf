"""Segment reductions to race, with NumPy's answers and torch's spellings."""

from typing import NamedTuple

import numpy as np

import indexkit as ik

from ..benchmarks.datasets import M, data, points, uniform, zipf

TORCH_NAMES = {"sum": "sum", "mean": "mean", "max": "amax"}


class Reduction(NamedTuple):
    op: str
    size: int
    values: np.ndarray
    ids: np.ndarray
    offsets: np.ndarray | None = None
    gather: np.ndarray | None = None
    weights: np.ndarray | None = None

    def converted(self, convert):
        op, size, *arrays = self
        return Reduction(op, size, *[None if a is None else convert(a) for a in arrays])


def by_ids(op, size, count, *row, draw=uniform):
    """No segment is empty, since the libraries fill those differently."""
    ids = draw(size, count)
    ids[:size] = np.arange(size)
    return Reduction(op, size, data(count, *row), ids)


def by_offsets(*arguments):
    case = by_ids(*arguments)
    ids = np.sort(case.ids)
    return case._replace(ids=ids, offsets=ids.searchsorted(np.arange(case.size + 1)))


def graph(s):
    nodes, edges = 25_000 * s, 250_000 * s
    targets, sources = points((nodes, nodes), edges)
    return Reduction("sum", nodes, data(nodes, 64), targets, None, sources, data(edges))


SEGMENTS = {
    "segment_sum": lambda s: by_ids("sum", 50_000 * s, 2 * M * s),
    "segment_sum_few": lambda s: by_ids("sum", 12, 2 * M * s),
    "segment_mean_rows": lambda s: by_ids("mean", 25_000 * s, M // 8 * s, 64),
    "segment_max_rows": lambda s: by_ids("max", 25_000 * s, M // 8 * s, 64),
    "segment_sum_zipf": lambda s: by_ids("sum", 6000 * s, M // 8 * s, 64, draw=zipf),
    "segment_sum_offsets": lambda s: by_offsets("sum", 25_000 * s, M // 8 * s, 64),
    "segment_graph": graph,
}


def our_call(case):
    op, size, values, ids, offsets, gather, weights = case
    if offsets is not None:
        return lambda: ik.segment_reduce(values, offsets=offsets, op=op)
    return lambda: ik.segment_reduce(values, ids, size, op, gather=gather, weights=weights)


def check(case, found):
    """Against NumPy in double precision, to float32's rounding over the longest segment."""
    op, size, values, ids, _, gather, weights = case
    terms = values if gather is None else values[gather] * weights[:, None]
    counts = np.bincount(ids, minlength=size)
    starts, terms = counts.cumsum() - counts, terms[ids.argsort()]
    expected = np.zeros((size, *values.shape[1:]))
    ufunc = np.maximum if op == "max" else np.add
    expected[counts > 0] = ufunc.reduceat(terms, starts[counts > 0], dtype=float)
    if op == "mean":
        expected = (expected.T / counts).T
    rounding = 0 if op == "max" else 4 * np.finfo("f4").eps * counts.max() ** 0.5
    np.testing.assert_allclose(found, expected.astype("f4"), rounding, strict=True)


def torch_calls(case):
    """`case` holds tensors."""
    import torch

    op, size, values, ids, offsets, gather, weights = case
    shape = size, *values.shape[1:]
    spread = ids.view(-1, *[1] * (values.ndim - 1)).expand(len(ids), *shape[1:])

    def terms():
        return values if gather is None else values.index_select(0, gather) * weights[:, None]

    def scatter():
        start = values.new_zeros(shape)
        return start.scatter_reduce_(0, spread, terms(), TORCH_NAMES[op], include_self=False)

    yield "torch scatter_reduce_", scatter
    if op == "sum":
        yield "torch index_add_", lambda: values.new_zeros(shape).index_add_(0, ids, terms())
    if offsets is not None:
        yield "torch segment_reduce", lambda: torch.segment_reduce(values, op, offsets=offsets)
