"""Emit what a walk does with one block of columns, so that its states stay in vector registers."""

from collections.abc import Callable
from functools import cache
from itertools import accumulate, islice
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from ..._numerics.convert import converter
from ..._numerics.folds import At
from ..._numerics.number import BOOL, INT64, Number
from ..._numerics.rules import State
from ..emit import numbers
from ..emit.intrinsics import STREAM_LEAD, WORD, Intrinsic, emit_prefetch
from ..emit.lanes import Lanes, filled, register
from ..emit.offsets import load_index
from ..emit.scalars import Word
from ..emit.vectors import I64, VECTOR_BYTES, Builder, Value, Vector
from .job import PLACES, Columns, End, Job, Place, Variant

# Cache lines in flight that keep memory busy, and the most edges to look ahead for them.
_LINES_AHEAD, _MOST_EDGES_AHEAD = 64, 32


class States(NamedTuple):
    """A state for each piece, and the number of edges that they have taken."""

    pieces: list[State]
    edges: Word


class _StatesType(types.Type):
    """`States`, as a kernel's variable."""

    def __init__(self, variant: Variant) -> None:
        parts = [register(field) for field in fields_of(variant) for _ in range(field.parts)]
        vectors = [ir.VectorType(part, variant.lanes) for part in parts]
        self.structure = ir.LiteralStructType([I64, *vectors * variant.pieces])
        super().__init__(f"states {self.structure}")


@register_model(_StatesType)
class _StatesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _StatesType) -> None:
        super().__init__(manager, kind, kind.structure)


def fields_of(variant: Variant) -> tuple[Number, ...]:
    """A map that adds keeps its sums."""
    fold = variant.fold
    return fold.results if fold.adds else tuple([Number.of(field.dtype) for field in fold.start])


@cache
def record_bytes(variant: Variant) -> int:
    """Of a block's states in memory. Short records never straddle two cache lines."""
    size = variant.span * sum(field.itemsize for field in fields_of(variant))
    size += WORD * variant.fold.counts
    return 1 << (size - 1).bit_length() if size < VECTOR_BYTES else size


def edges_ahead(variant: Variant) -> int:
    lines = -(-variant.span * variant.arrays[0].number.itemsize // VECTOR_BYTES)
    return min(_LINES_AHEAD // lines + 1, _MOST_EDGES_AHEAD)


class Keeping:
    """What needs no array."""

    def __init__(self, variant: Variant, builder: Builder) -> None:
        self.variant, self.fold, self.builder = variant, variant.fold, builder
        self.fields, self.zero = fields_of(variant), Word(builder, I64(0))

    def start(self) -> States:
        starts = self.fold.start or [field.scalar(0) for field in self.fields]
        state = tuple([filled(self.builder, field, self.variant.lanes) for field in starts])
        return States([state] * self.variant.pieces, self.zero)

    def merge(self, states: States, later: States) -> States:
        assert self.fold.merge
        pieces = list(map(self.fold.merge, states.pieces, later.pieces))
        return States(pieces, states.edges + later.edges)

    def across_lanes(self, states: States) -> States:
        """The lanes of one piece, merged into the first."""
        (state,), lanes = states.pieces, self.variant.lanes
        merge = self.fold.merge or (lambda low, high: (low[0] + high[0],))
        while lanes := lanes // 2:
            halves = [[*range(k, k + lanes)] for k in (0, lanes)]
            state = merge(*[tuple([_picked(field, half) for field in state]) for half in halves])
        return States([state], states.edges)

    def is_settled(self, states: States) -> Word:
        assert self.fold.is_settled
        return Word(self.builder, self.fold.is_settled(states.pieces[0]).parts[0].bits())

    def load(self, record: Word) -> States:
        lanes, places = self.variant.lanes, self._places_in(record)
        pieces = [tuple([self._loaded(at, field, lanes) for at, field in own]) for own in places]
        return States(pieces, record[0] if self.fold.counts else self.zero)

    def store(self, states: States, record: Word) -> None:
        for state, places in zip(states.pieces, self._places_in(record), strict=True):
            for value, (at, field) in zip(state, places, strict=True):
                numbers.store(value.parts, at.value, field)
        if self.fold.counts:
            record[0] = states.edges

    def load_each(self, table: Word) -> States:
        """The first records of a table of lone states, as lanes. They count their edges anew."""
        lone = Keeping(self.variant._replace(lanes=1), self.builder)
        each = [
            lone.load(table + k * record_bytes(lone.variant)) for k in range(self.variant.lanes)
        ]
        return States([_joined([states.pieces[0] for states in each])], self.zero)

    def store_each(self, states: States, table: Word) -> None:
        lone = Keeping(self.variant._replace(lanes=1), self.builder)
        for k in range(self.variant.lanes):
            record, own = table + k * record_bytes(lone.variant), states.pieces[0]
            edges = lone.load(record).edges + states.edges
            lone.store(States([tuple([_picked(field, [k]) for field in own])], edges), record)

    def packed(self, states: States) -> Value:
        parts = [part.value for state in states.pieces for field in state for part in field.parts]
        return cgutils.make_anonymous_struct(self.builder, [states.edges.value, *parts])

    def unpacked(self, structure: Value) -> States:
        edges, *values = cgutils.unpack_tuple(self.builder, structure)
        parts = (Vector(self.builder, value) for value in values)
        pieces = [
            tuple([Lanes(tuple(islice(parts, field.parts)), field) for field in self.fields])
            for _ in range(self.variant.pieces)
        ]
        return States(pieces, Word(self.builder, edges))

    def _places_in(self, record: Word) -> list[list[tuple[Word, Number]]]:
        sizes = [field.itemsize * self.variant.lanes for field in self.fields]
        offsets = list(accumulate(sizes, initial=WORD * self.fold.counts))
        return [
            [
                (record + (k * sum(sizes) + at), f)
                for at, f in zip(offsets, self.fields, strict=False)
            ]
            for k in range(self.variant.pieces)
        ]

    def _loaded(self, at: Word, number: Number, lanes: int) -> Lanes:
        parts = numbers.load(self.builder, at.value, number, lanes)
        return Lanes(parts, Number(number.working.name))


class Block(Keeping):
    """The last piece, and the last block, move back as far as they must to end within the row.

    Columns that overlap are computed twice to the same bits, so any width needs only whole vectors.
    """

    def __init__(self, variant: Variant, builder: Builder, view: Value, column: Value) -> None:
        super().__init__(variant, builder)
        words = (Word(builder, word) for word in cgutils.unpack_tuple(builder, view))
        records: list[Any] = [Job, End, End, *[Place] * len(variant.arrays)]
        self._job, own, other, *self._places = [r(*islice(words, len(r._fields))) for r in records]
        self._ends = {At.OWN: (own, variant.own), At.OTHER: (other, variant.other)}
        self._column, span = Word(builder, column), self._job.width.at_most(variant.span)
        first = self._column.at_most(self._job.width - span) if variant.span > 1 else self.zero
        self._columns = [first + k * variant.lanes for k in range(variant.pieces - 1)]
        self._columns.append(first + (span - variant.lanes) if variant.pieces > 1 else first)

    def take(self, states: States, place: Word, own: Word, other: Word) -> States:
        edge = Lanes((self._edge(place).splat(self.variant.lanes),), INT64)
        pairs = zip(states.pieces, self._inputs(place, own, other), strict=True)
        return States([self.fold.step(*pair, edge) for pair in pairs], states.edges + 1)

    def take_each(self, states: States, places: Word, step: Word) -> States:
        """For a lone column: each lane takes the edge that is so many steps on from its place."""
        each, arrays = [], self.variant.arrays[: len(self.fold.inputs)]
        for lane in range(self.variant.lanes):
            place = places[lane] + step
            at = [self._address(k, place, self.zero) for k in range(len(arrays))]
            inputs = [self._loaded(own, a.number, 1) for own, a in zip(at, arrays, strict=True)]
            each.append((*inputs, Lanes((place.splat(1),), INT64)))
        *inputs, edge = _joined(each)
        return States([self.fold.step(states.pieces[0], tuple(inputs), edge)], states.edges + 1)

    def ignores(self, states: States, place: Word, own: Word, other: Word) -> Word:
        """Whether a lone column's term is not worth a step. A branch on this is mostly foreseen."""
        if not self.fold.ignores or self.variant.span > 1:
            return self.zero
        holds = self.fold.ignores(states.pieces[0], self._inputs(place, own, other)[0])
        return Word(self.builder, holds.parts[0].bits())

    def finish(self, states: States, own: Word) -> None:
        assert self.fold.finish
        count, first = (
            Lanes((states.edges.splat(self.variant.lanes),), INT64),
            len(self.fold.inputs),
        )
        for state, column in zip(states.pieces, self._columns, strict=True):
            extras = [self._read(first + k, own, column) for k in range(len(self.fold.extras))]
            self._write(self.fold.finish(state, count, tuple(extras)), own, column)

    def map(self, sums: States, place: Word, own: Word, other: Word) -> States:
        """Store an edge's results, or take them into the sums. There is one piece."""
        (results,) = self.take(States([()], self.zero), place, own, other).pieces
        (column,), lanes = self._columns, self.variant.lanes
        numbered = Vector(self.builder, ir.VectorType(I64, lanes)(list(range(lanes))))
        repeated = Lanes((numbered.compare("<", (self._column - column).splat(lanes)),), BOOL)
        if self.fold.adds:
            return States([(sums.pieces[0][0] + repeated.select(0, results[0]),)], self.zero)
        if self.fold.in_place:
            results = (repeated.select(self._read(-1, place, column), results[0]),)
        self._write(results, place, column)
        return sums

    def add_sums(self, sums: States, place: Word) -> None:
        stored, (number,) = self.variant.arrays[-1].number, self.fields
        at = self._address(-1, place, self.zero)
        total = converter(stored, number)(self._loaded(at, stored, 1))
        total += self.across_lanes(sums).pieces[0][0]
        numbers.store(converter(number, stored)(total).parts, at.value, stored)

    def prefetch(self, place: Word, later: Word) -> None:
        """`later` has picks to read. It may be in a later segment, which keeps short ones fast."""
        variant = self.variant
        for k, (number, at, columns) in enumerate(variant.arrays[: len(self.fold.inputs)]):
            size, stream = variant.span * number.itemsize, self._places[k]
            if at in variant.far:
                row, lead = self._pick(at, later), self.zero
            elif at is not At.EDGE or (columns is Columns.SHARED and not variant.grouped):
                continue
            elif variant.grouped:
                row, lead = self._edge(later), self.zero
            elif columns is Columns.ADJACENT and size < VECTOR_BYTES:
                row, lead, size = place, self.zero + STREAM_LEAD, number.itemsize
            else:
                row, lead = place, stream.lead
            start = self._address(k, row, self._columns[0]) + lead
            if columns is Columns.SPACED:
                start += (place & (variant.lanes - 1)) * stream.column_stride
            elif columns is Columns.ADJACENT and size > number.itemsize:
                for offset in range(VECTOR_BYTES, size, VECTOR_BYTES):
                    emit_prefetch(self.builder, (start + offset).value)
                # It may well straddle one more line.
                end = self._address(k, row, self._columns[-1] + variant.lanes) + lead
                emit_prefetch(self.builder, (end - 1).value)
            emit_prefetch(self.builder, start.value)

    def _inputs(self, place: Word, own: Word, other: Word) -> list[State]:
        rows = own, other, self._edge(place)
        arrays = list(enumerate(self.variant.arrays[: len(self.fold.inputs)]))
        return [tuple([self._read(k, rows[a.at], c) for k, a in arrays]) for c in self._columns]

    def _read(self, k: int, row: Word, column: Word) -> Lanes:
        (number, _, columns), lanes = self.variant.arrays[k], self.variant.lanes
        if columns is Columns.ADJACENT:
            return self._loaded(self._address(k, row, column), number, lanes)
        if columns is Columns.SHARED:
            return _picked(self._loaded(self._address(k, row, column), number, 1), [0] * lanes)
        places = [self._address(k, row, column + lane) for lane in range(lanes)]
        return _joined([(self._loaded(at, number, 1),) for at in places])[0]

    def _write(self, results: State, row: Word, column: Word) -> None:
        for k, result in enumerate(results, -len(results)):
            number, _, columns = self.variant.arrays[k]
            if columns is Columns.ADJACENT:
                numbers.store(result.parts, self._address(k, row, column).value, number)
                continue
            for lane in range(self.variant.lanes):
                at = self._address(k, row, column + lane)
                numbers.store(_picked(result, [lane]).parts, at.value, number)

    def _address(self, k: int, row: Word, column: Word) -> Word:
        (number, at, columns), place = self.variant.arrays[k], self._places[k]
        step = (number.itemsize, place.column_stride, 0)[columns]
        return (
            place.address if at is At.ONCE else place.address + column * step + row * place.stride
        )

    def _pick(self, at: At, place: Word) -> Word:
        end, number = self._ends[at]
        assert number
        return load_index(number, end.address + place * end.stride)

    def _edge(self, place: Word) -> Word:
        number = self.variant.own
        grouped = self.variant.grouped
        return load_index(number, self._job.order + place * number.itemsize) if grouped else place


def _picked(value: Lanes, lanes: list[int]) -> Lanes:
    return Lanes(tuple([part.pick(lanes) for part in value.parts]), value.number)


def _joined(each: list[State]) -> State:
    """Tuples of one lane, as one tuple of them all."""
    return tuple(
        Lanes(
            tuple(map(Vector.join, map(list, zip(*[x.parts for x in lanes], strict=True)))),
            lanes[0].number,
        )
        for lanes in zip(*each, strict=True)
    )


@cache
def viewer(arrays: int) -> Intrinsic:
    """`view_of(job_at)` loads all of a job's words, which a `Block` can then keep in registers."""
    count = PLACES // WORD + arrays * len(Place._fields)

    def codegen(context: Any, builder: Builder, signature: Any, args: Any) -> Value:
        return cgutils.pack_array(builder, [Word(builder, args[0])[k].value for k in range(count)])

    return intrinsic(lambda context, at: (types.UniTuple(types.int64, count)(types.int64), codegen))


def compiled(
    variant: Variant, method: Callable[..., Any], gives: Variant | None = None
) -> Intrinsic:
    """A method as an intrinsic. One of a `Block` takes a view and a column first.

    It gives the states of the variant `gives`, or else an integer.
    """
    owner: Any = Keeping if hasattr(Keeping, method.__name__) else Block
    leading, result = 2 * (owner is Block), _StatesType(gives) if gives else types.int64

    def codegen(context: Any, builder: Builder, signature: Any, args: Any) -> Value:
        values = cgutils.unpack_tuple(builder, args[0])
        block = owner(variant, builder, *values[:leading])
        given = [Word(builder, v) if v.type == I64 else block.unpacked(v) for v in values[leading:]]
        found = method(block, *given)
        return block.packed(found) if gives else (found or block.zero).value

    def typer(context: Any, *given: Any) -> Any:
        kinds = [types.int64 if isinstance(kind, types.Integer) else kind for kind in given]
        return result(types.StarArgTuple.from_types(kinds)), codegen

    return intrinsic(typer)
