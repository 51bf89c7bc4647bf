"""Plan a stable shuffle from batches of entries to cells. Nothing here knows Dask.

It is a radix partition. A *dealer* joins some consecutive parcels and deals their entries by one
digit of the cell's number. The lowest digit comes first, which spreads a sorted index evenly.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

# Parcels that a dealer makes. Each is a task, and each stage is a pass over the entries: more ways
# give a larger graph, and fewer move the data more often.
_WAYS = 8
# A shuffle takes one stage if that needs at most so many parcels for each batch and cell.
_DIRECT_PARCELS = 6
# A dealer may take this much over its limit, lest uneven digits cost it a whole parcel.
_SLACK = 1.25
# A cell allows for this many times its expected share: so for all, if there are no more cells.
_SKEW = 8


class Load(NamedTuple):
    """How many entries go to which cells: exactly, or else as expected of an even spread."""

    cells: np.ndarray
    counts: np.ndarray
    # The most entries that there can be in all, if the counts are only expected.
    bound: float | None

    @property
    def most(self) -> float:
        return float(self.counts.sum()) if self.bound is None else self.bound

    @property
    def allowance(self) -> float:
        return min(self.most, _SKEW * float(self.counts.sum()))


# A dealer's number, and the place of one of its digit's values.
Parcel = tuple[int, int]


class Digit(NamedTuple):
    """Of a cell's number: `cell // stride % ways`."""

    stride: int
    ways: int
    # Those that it may have among one dealer's entries, ascending.
    values: tuple[int, ...]


class Dealer(NamedTuple):
    # Without parcels, it takes the batch of its own number.
    parcels: list[Parcel]
    digit: Digit


class Routes:
    """Dealers, each after those that it takes from, and what reaches each cell, in order."""

    def __init__(self, loads: Sequence[Load], cells: int, limit: int) -> None:
        self.dealers: list[Dealer] = []
        # With each parcel, the entries to allow for.
        self.arrivals: dict[int, list[tuple[Parcel, float]]] = defaultdict(list)
        self._cells, self._limit = cells, limit
        self._route([([], load) for load in loads], 1)

    def _route(self, senders: list[tuple[list[Parcel], Load]], stride: int) -> None:
        loads = {id(load): load for _, load in senders}  # lazy batches of one size share theirs
        reached = len(np.unique(np.concatenate([load.cells for load in loads.values()])))
        pairs = sum(len(load.cells) for _, load in senders)
        direct = pairs <= _DIRECT_PARCELS * (len(senders) + reached)
        ways = -(-self._cells // stride) if direct else _balanced_ways(reached)
        shares = {key: _split(load, stride, ways) for key, load in loads.items()}
        onward: dict[int, list[tuple[Parcel, Load]]] = defaultdict(list)
        for parcels, load in senders:
            for place, (value, share) in enumerate(shares[id(load)].items()):
                parcel = len(self.dealers), place
                if direct:
                    self.arrivals[int(share.cells[0])].append((parcel, share.allowance))
                else:
                    onward[value].append((parcel, share))
            self.dealers.append(Dealer(parcels, Digit(stride, ways, tuple(shares[id(load)]))))
        for group in onward.values():
            sizes = [float(share.counts.sum()) for _, share in group]
            runs = [group[run] for run in bundles(sizes, _SLACK * self._limit)]
            joined = [([p for p, _ in run], _joined([share for _, share in run])) for run in runs]
            self._route(joined, stride * ways)


def bundles(sizes: Sequence[float], limit: float) -> Iterator[slice]:
    """Runs of consecutive items, each within the limit unless it is a single item."""
    start, total = 0, 0.0
    for place, size in enumerate(sizes):
        if place > start and total + size > limit:
            yield slice(start, place)
            start, total = place, 0.0
        total += size
    yield slice(start, len(sizes))


def _balanced_ways(cells: int) -> int:
    stages = max(2, math.ceil(math.log(cells, _WAYS)))
    return math.ceil(cells ** (1 / stages))


def _split(load: Load, stride: int, ways: int) -> dict[int, Load]:
    values = load.cells // stride % ways
    order = np.argsort(values, kind="stable")
    values, cells, counts = values[order], load.cells[order], load.counts[order]
    starts = np.flatnonzero(np.diff(values, prepend=-1)).tolist()
    return {
        int(values[start]): Load(cells[start:stop], counts[start:stop], load.bound)
        for start, stop in zip(starts, [*starts[1:], len(values)], strict=False)
    }


def _joined(loads: list[Load]) -> Load:
    cells, ranks = np.unique(np.concatenate([load.cells for load in loads]), return_inverse=True)
    counts = np.bincount(ranks, np.concatenate([load.counts for load in loads]))
    exact = all(load.bound is None for load in loads)
    return Load(cells, counts, None if exact else sum(load.most for load in loads))
