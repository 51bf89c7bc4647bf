"""A fold's device functions, for one word of columns.

`layout` is a flat tuple: the extents of the features' axes, fastest first and in words; then for
each array its address, and its strides along the rows and along those axes. A number from the host
has its bytes in place of the first two. A walk *fetches* an edge's inputs in any order, as int64s,
and *absorbs* them in the order of the edges.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._numerics.convert import converter
from ..._numerics.folds import At, Fold
from ..._numerics.number import Number
from ..._numerics.rules import State
from ..jit import DeviceFunction
from ..kernels.numbers import Word
from .tracing import Source, Traced


class Variant(NamedTuple):
    """What the kernels compile in."""

    fold: Fold
    # For its inputs, extras and results. A word has all the lanes, or one that they share.
    words: tuple[Word, ...]
    places: tuple[At, ...]
    lanes: int
    rank: int
    # The types of the own end's arrays, and of the other's.
    own: str
    other: str | None

    @property
    def fetched(self) -> int:
        """The int64s that an edge's inputs take, with its number first."""
        return 1 + sum(
            word.lanes * word.number.parts for word in self.words[: len(self.fold.inputs)]
        )


def locator(variant: Variant) -> DeviceFunction:
    """`origins(layout, column)` gives each array's address for a word of columns."""
    source = Source("origins", "layout, column")
    positions, rest = [], "column"
    for axis in range(variant.rank - 1):
        quotient = source.bind(f"{rest} // layout[{axis}]")
        positions.append(source.bind(f"{rest} - {quotient} * layout[{axis}]"))
        rest = quotient
    origins = []
    for k in range(len(variant.words)):
        at = _place(variant, k)
        steps = [f" + {p} * layout[{at + 2 + axis}]" for axis, p in enumerate([*positions, rest])]
        origins.append(f"layout[{at}]{''.join(steps)}")
    return source.compiled(origins)


def starter(variant: Variant) -> DeviceFunction:
    """A state is each lane's fields in turn."""
    source = Source("start", "")
    return source.compiled([source.constant(field) for field in variant.fold.start] * variant.lanes)


def fetcher(variant: Variant) -> DeviceFunction:
    source = Source("fetch", "fetched, layout, origins, own, other, edge")
    loaded = [lane for k in range(len(variant.fold.inputs)) for lane in _load(source, variant, k)]
    parts = [p for x in loaded for p in ((x.real, x.imag) if x.number.kind == "c" else (x,))]
    for k, part in enumerate(["edge", *[_bits(part).cast(np.int64) for part in parts]]):
        source.run(f"fetched[{k}] = {part}")
    return source.compiled()


def stepper(variant: Variant) -> DeviceFunction:
    source = Source("step", "state, fetched")
    slots = (source.value(f"fetched[{k}]") for k in range(variant.fetched))
    edge, words = next(slots), variant.words[: len(variant.fold.inputs)]
    inputs = _by_lane(
        variant, [[_unpacked(slots, w.number) for _ in range(w.lanes)] for w in words]
    )
    pairs = zip(_states(source, variant, "state"), inputs, strict=True)
    return source.compiled([field for pair in pairs for field in variant.fold.step(*pair, edge)])


def merger(variant: Variant) -> DeviceFunction:
    source, merge = Source("merge", "state, later"), variant.fold.merge
    assert merge
    merged = map(merge, _states(source, variant, "state"), _states(source, variant, "later"))
    return source.compiled([field for state in merged for field in state])


def finisher(variant: Variant) -> DeviceFunction:
    source, fold = Source("finish", "state, count, layout, origins, own"), variant.fold
    assert fold.finish
    extras = [_load(source, variant, len(fold.inputs) + k) for k in range(len(fold.extras))]
    pairs = zip(_states(source, variant, "state"), _by_lane(variant, extras), strict=True)
    _store(
        source, variant, [fold.finish(state, source.value("count"), own) for state, own in pairs]
    )
    return source.compiled()


def mapper(variant: Variant) -> DeviceFunction:
    """It stores an edge's results; or if the map adds, gives the sum of its lanes as a tuple."""
    source, fold = Source("apply", "layout, origins, own, other, edge"), variant.fold
    inputs = _by_lane(variant, [_load(source, variant, k) for k in range(len(fold.inputs))])
    results = [fold.step((), own, source.value("edge")) for own in inputs]
    if fold.adds:
        return source.compiled([sum([result for (result,) in results[1:]], results[0][0])])
    _store(source, variant, results)
    return source.compiled([source.constant(np.float32(0))])


def adder(variant: Variant) -> DeviceFunction:
    """For a map that adds."""
    source, (number,) = Source("add", "total, layout, origins, edge"), variant.fold.results
    (held,) = _load(source, variant, len(variant.words) - 1)
    total = converter(held.number, number)(held) + source.value("total", number)
    _store(source, variant, [(total,)])
    return source.compiled()


def _place(variant: Variant, k: int) -> int:
    return variant.rank + k * (2 + variant.rank)


def _address(variant: Variant, k: int) -> str:
    at, row = _place(variant, k), variant.places[k]
    if row is At.ONCE:
        return f"(layout[{at}], layout[{at + 1}])"
    return f"origins[{k}] + {row.name.lower()} * layout[{at + 1}]"


def _load(source: Source, variant: Variant, k: int) -> list[Traced]:
    return source.load(variant.words[k], _address(variant, k))


def _store(source: Source, variant: Variant, lanes: list[State]) -> None:
    first = len(variant.words) - len(lanes[0])
    for k, results in enumerate(zip(*lanes, strict=True), first):
        source.store(variant.words[k], _address(variant, k), list(results))


def _by_lane(variant: Variant, words: list[list[Traced]]) -> list[State]:
    return [tuple([word[lane % len(word)] for word in words]) for lane in range(variant.lanes)]


def _states(source: Source, variant: Variant, name: str) -> list[State]:
    numbers = [Number.of(field.dtype) for field in variant.fold.start]
    return [
        tuple([source.value(f"{name}[{k}]", n) for k, n in enumerate(numbers, lane * len(numbers))])
        for lane in range(variant.lanes)
    ]


def _bits(part: Traced) -> Traced:
    return part.view(np.dtype(f"u{part.number.itemsize}").type) if part.number.kind == "f" else part


def _unpacked(slots: Iterator[Traced], number: Number) -> Traced:
    if number.kind == "c":
        return _unpacked(slots, number.part).with_imaginary(_unpacked(slots, number.part))
    if number.kind == "f":
        return next(slots).cast(np.dtype(f"u{number.working.itemsize}").type).view(number.scalar)
    return next(slots) != 0 if number.kind == "b" else next(slots).cast(number.scalar)
