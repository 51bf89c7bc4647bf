"""NumPy's indexing, faster, with the same bits on any thread count or device."""

from . import aten
from ._api import pickling as _pickling
from ._api.at import at
from ._api.core import accumulate, getitem, setitem
from ._api.grad import accumulate_grad, getitem_grad, index_select_grad, setitem_grad
from ._api.segment import bincount, coalesce, segment_reduce, segment_reduce_grad, segment_softmax
from ._api.shapes import plan, prepare
from ._api.spellings import (
    gather_nd,
    index_select,
    put_along_axis,
    scatter_nd,
    take,
    take_along_axis,
)
from ._frontend.plan import Plan
from ._frontend.subscripts import BoolArray, IntArray
from ._jit import register_when_needed as _register_when_needed
from ._ops.index import Selection
from ._settings import get_num_threads, set_num_threads

_pickling.register()

_register_when_needed()

__version__ = "0.2.0"

__all__ = [
    "BoolArray",
    "IntArray",
    "Plan",
    "Selection",
    "accumulate",
    "accumulate_grad",
    "at",
    "aten",
    "bincount",
    "coalesce",
    "gather_nd",
    "get_num_threads",
    "getitem",
    "getitem_grad",
    "index_select",
    "index_select_grad",
    "plan",
    "prepare",
    "put_along_axis",
    "scatter_nd",
    "segment_reduce",
    "segment_reduce_grad",
    "segment_softmax",
    "set_num_threads",
    "setitem",
    "setitem_grad",
    "take",
    "take_along_axis",
]
