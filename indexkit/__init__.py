"""NumPy's indexing, faster, with the same bits on any thread count or device."""

from ._api.core import accumulate, getitem, setitem
from ._api.shapes import plan, prepare
from ._frontend.plan import Plan
from ._frontend.terms import BoolArray, IntArray
from ._ops.index import Selection
from ._settings import get_num_threads, set_num_threads

__all__ = [
    "BoolArray",
    "IntArray",
    "Plan",
    "Selection",
    "accumulate",
    "get_num_threads",
    "getitem",
    "plan",
    "prepare",
    "set_num_threads",
    "setitem",
]
