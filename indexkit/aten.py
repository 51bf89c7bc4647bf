"""PyTorch's indexing operators, with its names and argument order, on any supported array.

A name that ends in an underscore writes to `x` and returns it. The others return a new array.
An index may have any integer dtype. A value of another dtype is treated as `setitem` or
`accumulate` treats it.

As in torch, a negative index counts from the end only in `index`, `index_put`, `index_fill`,
`take`, `put`, and `take_along_dim` with a `dim`. Elsewhere it is an `IndexError`.
"""

from ._api.aten.advanced import index, index_put, index_put_
from ._api.aten.elements import (
    gather,
    scatter,
    scatter_,
    scatter_add,
    scatter_add_,
    scatter_reduce,
    scatter_reduce_,
    take_along_dim,
)
from ._api.aten.flat import put, put_, take
from ._api.aten.masks import (
    masked_fill,
    masked_fill_,
    masked_scatter,
    masked_scatter_,
    masked_select,
)
from ._api.aten.slices import (
    index_add,
    index_add_,
    index_copy,
    index_copy_,
    index_fill,
    index_fill_,
    index_reduce,
    index_reduce_,
    index_select,
)

__all__ = [
    "gather",
    "index",
    "index_add",
    "index_add_",
    "index_copy",
    "index_copy_",
    "index_fill",
    "index_fill_",
    "index_put",
    "index_put_",
    "index_reduce",
    "index_reduce_",
    "index_select",
    "masked_fill",
    "masked_fill_",
    "masked_scatter",
    "masked_scatter_",
    "masked_select",
    "put",
    "put_",
    "scatter",
    "scatter_",
    "scatter_add",
    "scatter_add_",
    "scatter_reduce",
    "scatter_reduce_",
    "take",
    "take_along_dim",
]
