"""Who serves the small and the replayed calls on each type of array."""

from collections.abc import Callable
from sys import modules
from typing import Any, NamedTuple

from numpy import ndarray

from .._loading import importing
from .._ops import replay
from .._ops.segment import replay as segment_replay
from .._ops.small import reads, spellings, writes

# The ranks of an index that a spelling takes.
ANY_RANK, AT_MOST_1D, ONLY_1D = range(65), range(2), range(1, 2)
# The default of several arguments. Any other object, even an equal one, takes the general path.
DEFAULT_ZERO = 0

# Gives a result or true; or else, having changed nothing, `None` or false.
Serve = Callable[..., Any]


class Route(NamedTuple):
    read: Serve
    assign: Serve
    update: Serve
    copy: Serve
    take: Serve
    put: Serve
    gather: Serve
    scatter: Serve
    # For a call that is known to be neither small nor watched.
    replayed_read: Serve
    replayed_write: Serve
    # A module with `reduce`, `gradients` and `softmax`.
    segments: Any = segment_replay


def _decline(*arguments: Any) -> Any:
    return None


_NO_ROUTE = Route(*[_decline] * (len(Route._fields) - 1))


class _Routes(dict[type, Route]):
    def __missing__(self, kind: type) -> Route:
        torch = modules.get("torch")
        if torch is None or kind not in (torch.Tensor, torch.nn.Parameter):
            return _NO_ROUTE
        with importing():  # it registers operators
            from .._torch import replay, small
            from .._torch.segment import eager

        served = [getattr(small, name) for name in Route._fields[:-3]]
        self[kind] = Route._make([*served, replay.take, replay.put, eager])
        return self[kind]


# Keyed by the exact type, since a subclass may mean something else by a read or a write.
routes = _Routes()
routes[ndarray] = Route(
    reads.read,
    writes.assign,
    writes.update,
    spellings.copy,
    spellings.take,
    spellings.put,
    spellings.gather,
    spellings.scatter,
    replay.take,
    replay.put,
)
