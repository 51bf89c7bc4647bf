"""What dealers do with entries, and the tasks that carry those to their cells."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import getitem as item
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from .._api.core import getitem, setitem
from .._arrays import numpy as host
from .._arrays.buffer import HOST
from .._lowering.problem import Groups
from .._ops.engines import engine_for
from ._graph import Graph
from ._grid import Packing
from ._routes import Digit, Parcel, Routes

# Which entries: their numbers, ascending, or all of them.
Choice = np.ndarray | slice
# Addresses, and then arrays with a row for each.
Entries = tuple[np.ndarray, ...]
# A function that gives entries, and its first arguments.
Step = tuple[Any, ...]

# The parcels in a branch of a tree. More make it shallower, and its longest chain of tasks longer.
_BRANCH = 16
# Among k * sqrt(n) entries out of n, about k**2 pairs are equal if each entry has two duplicates.
_SAMPLE = 4
# Addresses up to this many times their number are marked in a table, which is faster than sorting.
_DENSE = 4


def shuffled(
    graph: Graph,
    routes: Routes,
    packing: Packing,
    axis: int,
    batches: Sequence[Step],
    merge: Step,
) -> dict[Parcel, TaskRef]:
    """Add the tasks of each dealer. Rows lie along `axis`, and `merge` joins parcels."""
    sent: dict[Parcel, TaskRef] = {}
    for number, (parcels, digit) in enumerate(routes.dealers):
        if not digit.values:
            continue
        step = (*merge, *[sent[parcel] for parcel in parcels]) if parcels else batches[number]
        dealt = graph.add(_deal, packing, digit, axis, *step)
        sent |= {(number, k): graph.add(item, dealt, k) for k in range(len(digit.values))}
    return sent


def merged_in_a_tree(graph: Graph, merge: Step, runs: list[list[TaskRef]]) -> list[TaskRef]:
    """One parcel, or none. A branch takes its own in turn, so each level keeps only one waiting."""
    parcels = [graph.add(*merge, *run) if run[1:] else run[0] for run in runs]
    while len(parcels) > 1:
        branches = [parcels[k : k + _BRANCH] for k in range(0, len(parcels), _BRANCH)]
        parcels = [reduce(partial(graph.add, *merge), branch) for branch in branches]
    return parcels


def _deal(
    packing: Packing, digit: Digit, axis: int, step: Callable[..., Entries], *arguments: object
) -> list[Entries]:
    (addresses, *arrays), before = step(*arguments), (slice(None),) * axis
    return [
        (getitem(addresses, choice), *[getitem(rows, (*before, choice)) for rows in arrays])
        for choice in partition(addresses, packing, digit)
    ]


def joined(parcels: Sequence[Entries], axis: int = 0) -> Entries:
    filled = [parcel for parcel in parcels if len(parcel[0])] or parcels[:1]
    addresses, *arrays = zip(*filled, strict=True)
    return concatenated(addresses), *[concatenated(rows, axis) for rows in arrays]


def concatenated(arrays: Sequence[np.ndarray], axis: int = 0) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)


def partition(addresses: np.ndarray, packing: Packing, digit: Digit) -> list[Choice]:
    """The entries for each of the digit's values. Those that are dropped go nowhere."""
    if not len(addresses) or (len(digit.values) == 1 and addresses.min() >= 0):
        return [slice(None)] * len(digit.values)
    values = addresses >> packing.bits
    if digit.stride > 1 or digit.ways < packing.cells:
        table = np.arange(packing.cells, dtype=np.int32) // digit.stride % digit.ways
        values = getitem(table, values, fill_value=-1, mode="drop", wrap_negative_indices=False)
    if values.min() == values.max():
        return [slice(None) if value == values[0] else np.empty(0, int) for value in digit.values]
    groups = _group(values, digit.ways)
    firsts = np.searchsorted(groups.keys.owner[: groups.length], [*digit.values, digit.ways])
    return [groups.order.owner[start:stop] for start, stop in pairwise(groups.starts.owner[firsts])]


def repeats_often(addresses: np.ndarray) -> bool:
    """Whether combining duplicates would repay its cost. A retry gets the same answer."""
    n = len(addresses)
    size = min(n, _SAMPLE * math.isqrt(n))
    sample = addresses[np.random.default_rng(0).choice(n, size, replace=False, shuffle=False)]
    repeats = int(np.count_nonzero(np.diff(np.sort(sample[sample >= 0])) == 0))
    return repeats > min(_SAMPLE**2, size // _SAMPLE)


def distinct(addresses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct addresses, and each entry's place among them."""
    if least := int(addresses.min()):
        found, places = distinct(addresses - least)
        return found.astype(addresses.dtype) + least, places
    span = int(addresses.max()) + 1
    if span > _DENSE * len(addresses):
        groups = _group(addresses, span, ranks=True)
        assert groups.ranks is not None
        return groups.keys.owner[: groups.length].copy(), groups.ranks.owner
    found = np.flatnonzero(setitem(np.zeros(span, bool), addresses, True)).astype(addresses.dtype)
    if len(found) == span:
        return found, addresses
    places = setitem(np.empty(span, found.dtype), found, np.arange(len(found), dtype=found.dtype))
    return found, getitem(places, addresses)


def _group(keys: np.ndarray, size: int, ranks: bool = False) -> Groups:
    return engine_for(HOST).group(host.describe(np.require(keys, None, ["C", "A"])), size, ranks)
