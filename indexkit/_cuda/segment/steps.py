"""A fold's device functions, for one word of columns.

`rows` is a flat tuple of each array's address and its stride along the rows. A number from the host
has its bytes in place of those two. `origins` has the word's offset within a row of each array.
A walk *fetches* an edge's inputs in any order, as int64s, and *absorbs* them in the edges' order.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._lowering.ops import Op
from ..._numerics.convert import converter
from ..._numerics.folds import At, Fold
from ..._numerics.number import Number
from ..._numerics.rules import State
from ..jit import DeviceFunction
from ..kernels.address import Form, offset_finder
from ..kernels.numbers import Word, decoded, encoded
from ..kernels.tracing import Source, Traced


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
        return 1 + sum(
            word.lanes * word.number.parts for word in self.words[: len(self.fold.inputs)]
        )


def locator(variant: Variant, words: Form) -> DeviceFunction:
    """`origins(table, position)`, for a nest with a stride in each array."""
    source = Source("origins", "table, position")
    offset = source.name_of(offset_finder(words.wide))
    return source.compiled([f"{offset}(table, position, {k})" for k in range(len(variant.words))])


def starter(variant: Variant) -> DeviceFunction:
    """A state is each lane's fields in turn."""
    source = Source("start", "rows, origins, own")
    if variant.write and variant.write.reads_x:
        return source.compiled(_load(source, variant, len(variant.words) - 1))
    return source.compiled([source.constant(field) for field in variant.fold.start] * variant.lanes)


def fetcher(variant: Variant) -> DeviceFunction:
    source = Source("fetch", "fetched, rows, origins, own, other, edge")
    loaded = [lane for k in range(len(variant.fold.inputs)) for lane in _load(source, variant, k)]
    parts = [p for x in loaded for p in ((x.real, x.imag) if x.number.kind == "c" else (x,))]
    for k, part in enumerate(["edge", *[_bits(part).cast(np.int64) for part in parts]]):
        source.run(f"fetched[{k}] = {part}")
    return source.compiled()


def stepper(variant: Variant) -> DeviceFunction:
    source = Source("step", "state, fetched, rows, origins")
    slots = (source.value(f"fetched[{k}]") for k in range(variant.fetched))
    edge, words = next(slots), variant.words[: len(variant.fold.inputs)]
    inputs = _by_lane(
        variant, [[_unpacked(slots, w.number) for _ in range(w.lanes)] for w in words]
    )
    pairs = zip(_states(source, variant, "state"), inputs, strict=True)
    states = [variant.fold.step(*pair, edge) for pair in pairs]
    if variant.write and variant.write.writes_dense:
        source.run(f"edge = {edge}")
        _store_word(source, variant, 0, [state[-1] for state in states])
    return source.compiled(
        [field for state in states for field in state[: len(variant.fold.start)]]
    )


def merger(variant: Variant) -> DeviceFunction:
    source, merge = Source("merge", "state, later"), variant.fold.merge
    assert merge
    merged = map(merge, _states(source, variant, "state"), _states(source, variant, "later"))
    return source.compiled([field for state in merged for field in state])


def finisher(variant: Variant) -> DeviceFunction:
    source, fold = Source("finish", "state, count, rows, origins, own"), variant.fold
    assert fold.finish
    extras = [_load(source, variant, len(fold.inputs) + k) for k in range(len(fold.extras))]
    pairs = zip(_states(source, variant, "state"), _by_lane(variant, extras), strict=True)
    _store(
        source, variant, [fold.finish(state, source.value("count"), own) for state, own in pairs]
    )
    return source.compiled()


def mapper(variant: Variant) -> DeviceFunction:
    """It stores an edge's results; or if the map adds, gives the sum of its lanes."""
    source, fold = Source("apply", "rows, origins, own, other, edge"), variant.fold
    inputs = _by_lane(variant, [_load(source, variant, k) for k in range(len(fold.inputs))])
    results = [fold.step((), own, source.value("edge")) for own in inputs]
    if fold.adds:
        return source.compiled(sum([result for (result,) in results[1:]], results[0][0]))
    _store(source, variant, results)
    return source.compiled(source.constant(np.float32(0)))


def adder(variant: Variant) -> DeviceFunction:
    """For a map that adds."""
    source, (number,) = Source("add", "total, rows, origins, edge"), variant.fold.results
    (held,) = _load(source, variant, len(variant.words) - 1)
    total = converter(held.number, number)(held) + source.value("total", number)
    _store(source, variant, [(total,)])
    return source.compiled()


def _address(variant: Variant, k: int) -> str:
    first, stride, row = f"rows[{2 * k}]", f"rows[{2 * k + 1}]", variant.places[k]
    if row is At.ONCE:
        return f"({first}, {stride})"
    return f"{first} + origins[{k}] + {row.name.lower()} * {stride}"


def _local_array(source: Source, word: Word) -> str:
    return source.bind(f"cuda.local.array({word.lanes}, {source.name_of(word.stored)})")


def _load(source: Source, variant: Variant, k: int) -> list[Traced]:
    word = variant.words[k]
    array = _local_array(source, word)
    source.run(f"{source.name_of(word.move)}({array}, {_address(variant, k)})")
    elements = [source.value(f"{array}[{lane}]", word.element) for lane in range(word.lanes)]
    return [decoded(element, word.number, word.number) for element in elements]


def _store_word(source: Source, variant: Variant, k: int, lanes: Sequence[Traced]) -> None:
    word = variant.words[k]
    array = _local_array(source, word)
    for lane, value in enumerate(lanes):
        source.run(f"{array}[{lane}] = {encoded(value, value.number, word.number)}")
    source.run(f"{source.name_of(word.move)}({_address(variant, k)}, {array})")


def _store(source: Source, variant: Variant, lanes: list[State]) -> None:
    first = len(variant.words) - len(lanes[0])
    for k, results in enumerate(zip(*lanes, strict=True), first):
        _store_word(source, variant, k, results)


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
