"""Sums of duplicate rows, in sparse form."""

from ..._arrays.buffer import HOST, Buffer
from ..._arrays.dtypes import widened
from ..._lowering.bounds import TRUSTED
from ..._lowering.ops import SUM
from ..._lowering.problem import REDUCE, Picks
from ..._lowering.values import assigned_value
from ..move import copy_of
from .direct import distinct_keys
from .edges import Grouped, Rows, group_rows
from .host import fold
from .terms import INT64, Recipe, Reducer, Terms, new_like
from .views import merge_axes, part_of


def sum_duplicates(
    rows: Rows, values: Buffer, ranks: bool = False
) -> tuple[Buffer, Buffer, Buffer | None]:
    """The sorted distinct rows, their sums, and on request each entry's place among them."""
    rank = len(rows.shape)
    features, dtype = values.shape[rank:], Terms(values, None).dtype(SUM)
    groups = group_rows(rows.checked(values), ranks)
    sums = new_like(values, (groups.length, *features), dtype)
    if 0 not in sums.shape:
        terms, compute = Terms(merge_axes(values, 0, rank), None), widened(dtype)
        if sums.device == HOST:
            offsets = copy_of(part_of(groups.starts, 0, groups.length + 1), INT64)
            zero = assigned_value(0, sums.dtype)
            fold(terms, Picks(groups.order, TRUSTED), offsets, Recipe(SUM, compute), sums, zero)
        else:
            reducer = Reducer(terms, compute, terms.values.shape[0])
            reducer.run(REDUCE, SUM, Grouped(groups, groups.order), sums, keyed=False)
    return copy_of(distinct_keys(groups), INT64, values), sums, groups.ranks
