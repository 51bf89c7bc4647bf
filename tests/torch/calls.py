"""Calls of every kind, for the tests that run each under torch's tracers and transforms.

Each takes a table `x` of shape (rows, 3), values `v` of shape (entries, 3), and ids `i` of shape
(entries,). None changes its arguments.
"""

import numpy as np
import torch

import indexkit as ik
from indexkit import aten

ROWS, ENTRIES = 5, 4
PREPARED = ik.prepare((ROWS, 3), [4, 9, 4, 0], mode="drop")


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
    )


def products(x, v, i):
    return (ik.at(x)[i].mul(v),)


def in_place(x, v, i):
    y = x * v.sum() * i.sum()
    ik.accumulate(y[:, 1:], i, v[:, :2])
    return (ik.setitem(ik.accumulate(y, i, v, "min"), (0, [1]), 2.0),)


def masks(x, v, i):
    mask = (i > 1)[:, None]
    return (
        aten.masked_fill(v, mask, x[0, 0]),
        ik.at(v)[i > 1].add(x[0]),
        aten.masked_select(v, mask).sum(),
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
    )


def prepared(x, v, i):
    return ik.getitem(x, PREPARED), ik.at(x)[PREPARED].add(v)


CALLS = [reads, writes, products, in_place, masks, spellings, torch_names, prepared]


def flat(call):
    """The call with all of its results in one vector, squared so that it has curvature."""
    return lambda x, v, i: torch.cat([part.reshape(-1) for part in call(x, v, i)]).square()
