"""Group the entries of an index by their destination."""

import math

from .._arrays.buffer import c_strides
from .._frontend.subscripts import Along, Indices
from .._lowering.problem import Groups
from .engines import engine_for
from .index import Index
from .move import fill
from .target import Target, locate, position_dtype


def group_entries(target: Target, ranks: bool = False) -> Groups:
    """Group the broadcast entries of integer index arrays, in C order. This checks the bounds.

    A key is the C-order position among the indexed axes. Dropped entries are left out.
    """
    x, index, resolved = target.x, target.index, target.region.resolved
    memo = {} if index.memo is None else index.memo
    if (Groups, ranks) not in memo:
        sizes = tuple([x.shape[axis] for _, axis in resolved.advanced])
        subscripts = tuple([t for t in index.subscripts if isinstance(t, Indices | Along | bool)])
        first = resolved.fancy_position
        block = target.shape[first : first + len(resolved.broadcast_shape)]
        keys = x.empty(block, position_dtype(math.prod(sizes)))
        if index.bounds.mode == "drop":
            fill(keys, -1)
        locate(
            Index(subscripts, [], index.arrays, index.bounds), sizes, c_strides(sizes, 1), x, keys
        )
        flat = keys.restride((math.prod(block),), (keys.dtype.itemsize,))
        memo[Groups, ranks] = engine_for(x.device).group(flat, math.prod(sizes), ranks)
    return memo[Groups, ranks]
