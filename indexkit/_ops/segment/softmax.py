"""The softmax of each segment, out of two reductions."""

import math

import numpy as np

from ..._arrays.buffer import HOST, Buffer
from ..._arrays.dtypes import inexact, same_bytes, widened
from ..._lowering.ops import DIVIDE, MAX, REPEATS, SHARE, SUM, check_kind
from ..._lowering.values import assigned_value
from ..move import fill, read, write
from ..target import Target
from .edges import Edges
from .elementwise import BOOL, apply, round_into, write_where
from .reduce import reduce_segments
from .terms import Recipe, Terms
from .views import part_of

# Elements that the CPU takes through two steps at a time, so that no temporary follows the edges.
_CHUNK = 1 << 18


def softmax_dtype(values: np.dtype) -> np.dtype:
    check_kind("softmax", MAX.kinds, values)
    return inexact(values)


def write_softmax(values: Buffer, edges: Edges, out: Buffer) -> None:
    """Each term's share of its segment's largest, over their sum, taken in double precision."""
    if 0 in out.shape:
        edges.check(values)
        return
    segments, compute, count = edges.segments, widened(out.dtype), out.shape[0]
    shares = out if same_bytes(out.dtype, compute) else out.empty(out.shape, compute)
    table = out.empty((segments.size, *out.shape[1:]), compute)
    zero = assigned_value(0, compute)
    step = -(-_CHUNK // math.prod(out.shape[1:])) if out.device == HOST else count
    chunks = [(start, min(start + step, count)) for start in range(0, count, step)]

    # With a finite pivot, `-inf` has no share; and any other segment's shares sum to 1 or more.
    reduce_segments(Terms(values, None), edges, Recipe(REPEATS[MAX], compute), table, zero)
    apply(table, MAX, float(np.finfo(compute).min))
    write(Target(shares), values, in_kernel=True)
    for chunk in chunks:
        apply(part_of(shares, *chunk), SHARE, read(Target(table, segments.ids(*chunk).index)))
    reduce_segments(Terms(shares, None), edges, Recipe(SUM, np.dtype(np.float64)), table, zero)
    apply(table, MAX, 1)
    for chunk in chunks:
        ids = segments.ids(*chunk).index
        part = apply(part_of(shares, *chunk), DIVIDE, read(Target(table, ids)))
        if segments.drops:
            nowhere = fill(out.empty((), BOOL), False).restride((segments.size,), (0,))
            write_where(part, read(Target(nowhere, ids), fill_value=True), 0)
    if shares is not out:
        round_into(out, shares)
