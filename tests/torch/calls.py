"""Calls of every kind, for the tests that run each under torch's tracers and transforms.

Each takes a table `x` of shape (rows, 3), values `v` of shape (entries, 3), and ids `i` of shape
(entries,). None changes its arguments.
"""

import numpy as np
import torch

import indexkit as ik
from indexkit import aten, nn

ROWS, ENTRIES = 5, 4
PREPARED = ik.prepare((ROWS, 3), [4, 9, 4, 0], mode="drop")
SEGMENTS = ik.prepare((3,), [2, -1, 2, 0], mode="drop", wrap_negative_indices=False)


def arguments(rows=ROWS, entries=ENTRIES, seed=0, requires_grad=False):
    generator = torch.Generator().manual_seed(seed)
    x, v = [torch.randn(n, 3, generator=generator, dtype=torch.float64) for n in (rows, entries)]
    i = torch.randint(rows, (entries,), generator=generator)
    i[-1] = i[0]
    return x.requires_grad_(requires_grad), v.requires_grad_(requires_grad), i


def reads(x, v, i):
    return (
        ik.getitem(x, i) * v,
        ik.getitem(x, (i + 2, slice(None, None, -2)), mode="drop", fill_value=7),
        ik.getitem(x, (None, ..., [2, 0])),
        ik.getitem(x, (slice(1, x.shape[0] - 1), 0)),
        ik.at(x)[x.shape[0] - 1, 1].get(),
    )


def writes(x, v, i):
    return (
        ik.at(x)[i].set(v),
        ik.at(x)[i, 1:].add(v[0, 0]),
        ik.at(x)[i - 2].max(v, mode="clip", wrap_negative_indices=False),
        ik.at(x)[i, 0].add(0.1, acc_dtype=np.float64),
        ik.at(x)[i].sub(v),
        ik.at(x)[[i[0], 1], 0].add([v[0, 0], 2.0]),
    )


def products(x, v, i):
    return (ik.at(x)[i].mul(v),)


def in_place(x, v, i):
    y = x * v.sum() * i.sum()
    ik.accumulate(y[:, 1:], i, v[:, :2])
    return (ik.setitem(ik.accumulate(y, i, v, np.fmin), (0, [1]), 2.0),)


def masks(x, v, i):
    mask = (i > 1)[:, None]
    return (
        aten.masked_fill(v, mask, x[0, 0]),
        ik.at(v)[i > 1].add(x[0]),
        aten.masked_select(v, mask).sum(),
        ik.bincount(i, v[:, 0], x.shape[0]).square().sum(),
    )


def spellings(x, v, i):
    columns = (i % 3)[:, None]
    return (
        ik.take(x, i, mode="wrap"),
        ik.index_select(x, i, 0),
        ik.take_along_axis(v, columns, 1),
        ik.gather_nd(x, torch.stack([i, i % 3], -1)),
        ik.getitem_grad(v, i, x.shape),
        *ik.setitem_grad(x, i, v.shape),
    )


def torch_names(x, v, i):
    places = i[:, None].expand(-1, 2)
    return (
        aten.index_add(x, 0, i, v, alpha=2),
        aten.index_put(x, [i], v, accumulate=True),
        aten.gather(x, 0, places),
        aten.scatter(x, 0, places, v),
        aten.scatter_reduce(x, 0, places, v, "amax", include_self=False),
        aten.index_reduce(x, 0, i, v, "mean"),
        aten.put(x.T, places, v[:, :2], accumulate=True),
        aten.masked_scatter(v, (i > 1)[:, None], v.flip(0)),
    )


def prepared(x, v, i):
    return (
        ik.getitem(x, PREPARED),
        ik.at(x)[PREPARED].add(v),
        ik.segment_reduce(x, SEGMENTS, gather=i, weights=v[:, 0]),
    )


def segments(x, v, i):
    offsets = torch.stack([0 * i[0], i[0] % 2 + 1, 0 * i[0] + i.shape[0]])
    return (
        ik.segment_reduce(x, i % 2, 3, gather=i, weights=v),
        ik.segment_reduce(v.T, i, x.shape[0], "max", axis=1, fill_value=0.5),
        ik.segment_reduce(v, offsets=offsets, op="logsumexp"),
        ik.segment_reduce(v, i % 2, 2, "argmin"),
        ik.segment_reduce_grad(x, v, i, "mean")[0],
    )


def statistics(x, v, i):
    halves = torch.ones_like(i).cumsum(0) % 2
    return (
        ik.segment_softmax(v, i),
        ik.segment_softmax(v.T, halves - 1, 1, axis=1, mode="drop", wrap_negative_indices=False),
        ik.segment_reduce(v, halves, 2, "std", ddof=1),
        ik.segment_reduce(v, i, x.shape[0], "last", fill_value=0) * x,
        ik.segment_reduce(v, i, x.shape[0], "count"),
    )


def embeddings(x, v, i):
    return (
        nn.embedding(i, x),
        nn.embedding_bag(i[:, None].expand(-1, 3), x, mode="sum", per_sample_weights=v),
        nn.embedding_bag(i, x, i[:2] * 0, mode="max", padding_idx=1),
    )


CALLS = [
    reads,
    writes,
    products,
    in_place,
    masks,
    spellings,
    torch_names,
    prepared,
    segments,
    statistics,
    embeddings,
]


def flat(call):
    """The call with all of its results in one vector, squared so that it has curvature."""
    return lambda x, v, i: torch.cat([part.reshape(-1) for part in call(x, v, i)]).square()
