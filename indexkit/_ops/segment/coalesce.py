"""Sums of duplicate rows, in sparse form."""

import math

from ..._arrays.buffer import Buffer
from ..._arrays.dtypes import widened
from ..._lowering.ops import SUM
from ..._lowering.problem import REDUCE
from ..move import copy_of
from .direct import distinct_keys
from .edges import Grouped, Rows, group_rows, in_group_order
from .terms import INT64, Reducer, Terms, new_like, offsets_of
from .views import single_stride


def sum_duplicates(
    rows: Rows, values: Buffer, ranks: bool = False
) -> tuple[Buffer, Buffer, Buffer | None]:
    """The sorted distinct rows, their sums, and on request each entry's place among them."""
    rank = len(rows.shape)
    features, dtype = values.shape[rank:], Terms(values, None).dtype(SUM)
    groups = group_rows(rows.checked(values), ranks)
    sums = new_like(values, (groups.length, *features), dtype)
    if 0 not in sums.shape:
        sources = groups.order
        stride = single_stride(rows.shape, values.strides[:rank], 0)
        if stride is None:
            # The entries lie unevenly, so each is named by its offset.
            offsets, stride = offsets_of(rows.shape, values.strides[:rank], values)
            sources = in_group_order(offsets, groups)
        count = math.prod(rows.shape)
        flat = values.restride((count, *features), (stride, *values.strides[rank:]))
        reducer = Reducer(Terms(flat, None), widened(dtype), count)
        reducer.run(REDUCE, SUM, Grouped(groups, sources), sums, keyed=False)
    return copy_of(distinct_keys(groups), INT64, values), sums, groups.ranks
