"""Sums of duplicate rows, in sparse form."""

import math
from typing import SupportsIndex

from ..._arrays.buffer import HOST, ArrayLike, Buffer, IndexLike
from ..._arrays.dtypes import widened
from ..._arrays.libraries import describe_operand
from ..._frontend.segments import INT64, Options, check_integers, recipe_for, row_count
from ..._lowering.bounds import TRUSTED, as_bounds
from ..._lowering.problem import Folding, Groups, Picks
from ..._numerics.folds import forward
from ..._numerics.reductions import SUM
from ..engines import engine_for
from ..move import copy_of
from .arguments import has_signed_sums, index_array, parse_rows
from .edges import Rows, distinct_keys, group_rows, numbers_to
from .views import merge_axes, new_like, part_of


def parse_sparse(
    index: IndexLike, values: ArrayLike, size: SupportsIndex, mode: str, wrap: bool
) -> tuple[Rows, Buffer]:
    """The arguments of `coalesce`."""
    entries, array = describe_operand(values, "values"), index_array(index, "index")
    check_integers(array.dtype, "index")
    if entries.shape[: len(array.shape)] != array.shape:
        raise ValueError(
            f"values has shape {entries.shape}, which does not start with the index's {array.shape}"
        )
    features, bounds = entries.shape[len(array.shape) :], as_bounds(mode, wrap)
    return parse_rows(index, array, row_count(size, "size"), (), features, entries, bounds), entries


def sum_duplicates(
    rows: Rows, values: Buffer, ranks: bool = False
) -> tuple[Buffer, Buffer, Buffer | None]:
    """The sorted distinct rows, their sums, and on request each entry's place among them."""
    rank, count = len(rows.shape), math.prod(rows.shape)
    own = widened(values.dtype) if values.dtype.kind in "fcV" else None
    options = Options((SUM,), acc=own, signed_sums=has_signed_sums(values))
    source, uses, (dtype,), _ = recipe_for(options, values.dtype, None)
    groups, features = group_rows(rows.checked(values), ranks), values.shape[rank:]
    sums = new_like(values, (groups.length, *features), dtype)
    if 0 not in sums.shape:
        # Each group's own row is its number, and not its key.
        starts = part_of(groups.starts, 0, groups.length + 1)
        runs: Buffer | Groups
        if sums.device == HOST:
            runs = copy_of(starts, INT64)
        else:
            runs = groups._replace(keys=copy_of(numbers_to(groups.length, values), starts.dtype))
        ends, terms = (runs, Picks(groups.order, TRUSTED, count)), merge_axes(values, 0, rank)
        folding = Folding(
            forward(source, uses, False), count, features, count, *ends, (terms,), (), (sums,)
        )
        engine_for(sums.device).fold(folding)
    return copy_of(distinct_keys(groups), INT64, values), sums, groups.ranks
