"""indexkit's calls for Dask arrays. Each builds a graph, with the same bits on any scheduler."""

from ._api import accumulate, at, getitem, getitem_grad, setitem, take, take_along_axis
from ._segment_api import bincount, segment_reduce

__all__ = [
    "accumulate",
    "at",
    "bincount",
    "getitem",
    "getitem_grad",
    "segment_reduce",
    "setitem",
    "take",
    "take_along_axis",
]
