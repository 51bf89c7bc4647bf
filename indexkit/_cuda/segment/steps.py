"""A fold's device functions, for one word of columns.

`rows` has, for each array, the word's address in its first row, and its stride along the rows. A
number from the host has its bytes in place of those two. `ends` are the rows for each `At`.
A walk *fetches* an edge's inputs in any order, as int64s, and *absorbs* them in the edges' order.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ..._lowering.ops import Op
from ..._numerics.convert import converter
from ..._numerics.folds import At, Fold
from ..._numerics.number import INT64, Number
from ..._numerics.rules import State
from ..jit import DeviceFunction
from ..kernels.address import Form, offset_finder
from ..kernels.numbers import BYTES, Word, decoded, encoded
from ..kernels.tracing import Source, Traced, traced

# Something for each lane, or for each array.
States = Sequence[State]

_ENDS = INT64, INT64, INT64


class Variant(NamedTuple):
    """What the kernels compile in."""

    fold: Fold
    # For its inputs, extras and results. A word has all the lanes, or one that they share.
    words: tuple[Word, ...]
    places: tuple[At, ...]
    lanes: int
    # The types of the own end's arrays, and of the other's.
    own: str
    other: str | None
    # Whether there are more edges than one block takes.
    in_blocks: bool = False
    # The op of an ordered write. Its state starts as the result, and only the card knows how many
    # groups it has. If it writes the dense side, its step gives the new input too.
    write: Op | None = None

    @property
    def fetched(self) -> int:
        """The int64s that an edge's inputs take, with its number first."""
        return 1 + sum(word.int64s for word in self.words[: len(self.fold.inputs)])


def locator(variant: Variant, words: Form) -> DeviceFunction:
    """`locate(job, position)` gives the `rows` for a position in the job's words."""
    source = Source("locate", "job, position")
    offset = source.name_of(offset_finder(words.wide))
    rows = [
        (f"job.rows[{2 * k}] + {offset}(job.words, position, {k})", f"job.rows[{2 * k + 1}]")
        for k in range(len(variant.words))
    ]
    return source.compiled(rows)


def fold_steps(variant: Variant) -> tuple[DeviceFunction, ...]:
    """`start`, `fetch`, `step`, `merge` and `finish`, on a state for each lane."""
    fold, write, arrays = variant.fold, variant.write, len(variant.words)
    inputs = range(len(fold.inputs))

    def start(rows: States, own: Traced) -> States:
        if write and write.reads_x:
            return _load(variant, [arrays - 1], rows, (own,))
        return [tuple(map(own.constant, fold.start))] * variant.lanes

    def fetch(fetched: State, rows: States, ends: State) -> None:
        found = [ends[At.EDGE], *_fetch(variant, inputs, rows, ends)]
        for slot, value in zip(fetched, found, strict=True):
            slot.source.run(f"{slot} = {value}")

    def step(states: States, fetched: State, rows: States) -> States:
        edge, lanes = fetched[0], _unpack(variant, inputs, fetched[1:])
        states = [fold.step(*pair, edge) for pair in zip(states, lanes, strict=True)]
        if write and write.writes_dense:
            _store(variant, 0, rows, edge, [state[-1:] for state in states])
        return [state[: len(fold.start)] for state in states]

    def merge(states: States, later: States) -> States:
        return list(map(fold.merge, states, later)) if fold.merge else states

    def finish(states: States, count: Traced, rows: States, own: Traced) -> None:
        assert fold.finish
        first = len(inputs) + len(fold.extras)
        extras = _load(variant, range(len(inputs), first), rows, (own,))
        results = [fold.finish(state, count, extras[lane]) for lane, state in enumerate(states)]
        _store(variant, first, rows, own, results)

    rows, fetched = [BYTES] * arrays, [INT64] * variant.fetched
    states = [[Number.of(field.dtype) for field in fold.start]] * variant.lanes
    return (
        traced(start, rows, INT64),
        traced(fetch, fetched, rows, _ENDS),
        traced(step, states, fetched, rows),
        traced(merge, states, states),
        traced(finish, states, INT64, rows, INT64),
    )


def map_steps(variant: Variant, total: Number) -> tuple[DeviceFunction, DeviceFunction]:
    """`apply` stores an edge's results. If the map adds, it gives a sum for `add` instead."""
    fold, last = variant.fold, len(variant.words) - 1

    def apply(rows: States, ends: State) -> Traced:
        edge, inputs = ends[At.EDGE], _load(variant, range(len(fold.inputs)), rows, ends)
        results = [fold.step((), lane, edge) for lane in inputs]
        if fold.adds:
            return sum([result for (result,) in results[1:]], results[0][0])
        _store(variant, len(fold.inputs), rows, edge, results)
        return edge.constant(total.scalar(0))

    def add(amount: Traced, rows: States, ends: State) -> None:
        if fold.adds:
            (held,) = _load(variant, [last], rows, ends)[0]
            amount = converter(held.number, total)(held) + amount
            _store(variant, last, rows, ends[At.EDGE], [(amount,)])

    rows = [BYTES] * len(variant.words)
    return traced(apply, rows, _ENDS), traced(add, total, rows, _ENDS)


def _fetch(variant: Variant, arrays: Sequence[int], rows: States, ends: State) -> State:
    fetched: State = ()
    for k in arrays:
        word, place, (first, stride) = variant.words[k], variant.places[k], rows[k]
        if place is At.ONCE:
            fetched += rows[k][: word.int64s]
        else:
            fetched += word.fetch(first + ends[place] * stride)
    return fetched


def _unpack(variant: Variant, arrays: Sequence[int], fetched: State) -> States:
    """For each lane, its number from each array."""
    slots, numbers = iter(fetched), []
    for word in [variant.words[k] for k in arrays]:
        elements = word.unpack(tuple(islice(slots, word.int64s)))
        numbers.append([decoded(element, word.number, word.number) for element in elements])
    return [tuple([own[lane % len(own)] for own in numbers]) for lane in range(variant.lanes)]


def _load(variant: Variant, arrays: Sequence[int], rows: States, ends: State) -> States:
    return _unpack(variant, arrays, _fetch(variant, arrays, rows, ends))


def _store(variant: Variant, array: int, rows: States, row: Traced, lanes: States) -> None:
    """Each lane's numbers go to the arrays from this one on."""
    for k, numbers in enumerate(zip(*lanes, strict=True), array):
        word, (first, stride) = variant.words[k], rows[k]
        word.store(first + row * stride, [encoded(x, x.number, word.number) for x in numbers])
