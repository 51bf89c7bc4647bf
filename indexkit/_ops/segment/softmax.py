"""The softmax of each segment: two reductions, each followed by a map over the edges."""

import numpy as np

from ..._arrays.buffer import AnyArray, Buffer
from ..._arrays.dtypes import inexact, widened
from ..._frontend.segments import Options
from ..._lowering.values import assigned_value
from ..._numerics import folds
from ..._numerics.number import Number
from ..._numerics.reductions import MAX
from .arguments import Parsed
from .edges import Edges, Rows, Segments, group_rows, marked
from .views import axis_first, edges_first, new_like
from .walk import as_runs, is_sparse

# A softmax takes the arguments that its first step does.
OPTIONS = Options((MAX,))


def softmax_dtype(values: np.dtype) -> np.dtype:
    if values.kind in "mM":
        raise TypeError(f"'softmax' is not supported: the dtype is {values}")
    return inexact(values)


def without_gaps(segments: Segments, like: Buffer) -> Rows | None:
    """Sparse ids, as their places among the distinct ones. `None` for any others."""
    if not (isinstance(segments, Rows) and is_sparse(segments) and segments.shape[0]):
        return None
    groups = group_rows(segments.checked(like), ranks=True)
    assert groups.ranks
    return marked(groups.ranks, groups.length, segments.drops)


def segment_softmax(parsed: Parsed) -> AnyArray:
    call, (segments, _), (values,), (given,), _ = parsed
    result = new_like(values, given.shape, softmax_dtype(given.dtype))
    # Sparse ids are summed in one block, and renumbering them must not change that.
    in_one_block = bool(renumbered := without_gaps(segments, values))
    segments = renumbered or segments
    edges, working = Edges(as_runs(segments, call.features, values), None), widened(result.dtype)
    shape = call.result_shape(segments.size)
    pivots, sums = [axis_first(values.empty(shape, working), call.axis) for _ in range(2)]

    find_pivots, find_shares, find_sums, divide = folds.softmax(
        call.recipe.source, Number.of(result.dtype)
    )
    out, zero = edges_first(result, values.shape, call.axis), assigned_value(0, result.dtype)
    # Those of a half type wait in singles, so that they are rounded once.
    shares, blanks = (out, ()) if divide.in_place else (out.empty(out.shape, working), (zero,))
    parsed.walk(find_pivots, edges, call.features, (values,), (), (pivots,))
    parsed.walk(find_shares, edges, call.features, (values, pivots), (), (shares,), (zero,))
    parsed.walk(find_sums, edges, call.features, (shares,), (), (sums,), (), in_one_block)
    parsed.walk(divide, edges, call.features, (shares, sums), (), (out,), blanks)
    return result.owner
