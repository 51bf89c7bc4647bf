"""Emit what every walk does with one block of columns: take a term, and store the results."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cache
from itertools import accumulate
from typing import Generic, TypeVar

from numba.core import cgutils

from ....._lowering.ops import MUL
from ....._numerics.number import INT64, Number
from ....emit import numbers
from ....emit.intrinsics import STREAM_LEAD, emit_prefetch
from ....emit.lanes import Parts
from ....emit.scalars import Variable, Word, when
from ....emit.vectors import I64, VECTOR_BYTES, Vector
from ...emit.math import choose, joined
from ..job import CLIP, RAISE, WRAP, Frame, Job, Variant
from .folds import Kept, constant, fold_for, pick

# Cache lines in flight that keep memory busy, and the most edges to look ahead for them.
_LINES_AHEAD, _MOST_EDGES_AHEAD = 64, 32

# What a fold keeps for each piece of a block, with the count last if there is one.
States = list[Kept]
Record = TypeVar("Record", Job, Frame)


class Words(Generic[Record]):
    """A record's fields, loaded once."""

    def __init__(self, record: type[Record], address: Word) -> None:
        self._fields = {name: address[k] for k, name in enumerate(record._fields)}

    def __getattr__(self, name: str) -> Word:
        return self._fields[name]


def fields_of(variant: Variant) -> tuple[Number, ...]:
    return fold_for(variant).fields() + (INT64,) * variant.counted


@cache
def record_bytes(variant: Variant) -> int:
    """Of a block's states in memory. Short records never straddle two cache lines."""
    size = variant.pieces * variant.lanes * sum(field.itemsize for field in fields_of(variant))
    return 1 << (size - 1).bit_length() if size < VECTOR_BYTES else size


def edges_ahead(variant: Variant) -> int:
    lines = -(-variant.pieces * variant.lanes * variant.values.itemsize // VECTOR_BYTES)
    return min(_LINES_AHEAD // lines + 1, _MOST_EDGES_AHEAD)


def integer(array: Word, offset: Word, number: Number) -> Word:
    (loaded,) = numbers.load(array.builder, (array + offset).value, number, 1)
    wide = loaded.cast("sext" if number.kind == "i" else "zext", I64)
    return Word(array.builder, array.builder.extract_element(wide.value, I64(0)))


class Block:
    """The last piece, and the last block, move back as far as they must to end within the row.

    Columns that overlap are computed twice to the same bits, so any width needs only whole vectors.
    """

    def __init__(self, variant: Variant, job_at: Word, frame_at: Word) -> None:
        self.variant, self.fold, self.builder = variant, fold_for(variant), job_at.builder
        self.job, self.frame, self._job_at = Words(Job, job_at), Words(Frame, frame_at), job_at
        self._fields = fields_of(variant)
        self.move_to(self.frame.column)

    def move_to(self, column: Word) -> None:
        pieces, lanes, width = self.variant.pieces, self.variant.lanes, self.job.width
        span = width.at_most(pieces * lanes)
        self._first = column.at_most(width - span)
        self._columns = [column.like(k * lanes) for k in range(pieces - 1)]
        self._columns.append(span - lanes if pieces > 1 else column.like(0))

    def along_run(self, lanes: int) -> "Block":
        """For a lone column: a block whose lanes are consecutive terms."""
        wide = copy(self)
        wide.variant = self.variant._replace(lanes=lanes)
        return wide

    def initial(self) -> States:
        starts = self.fold.starts() + (0,) * self.variant.counted
        pairs = zip(starts, self._fields, strict=True)
        kept = tuple(constant(self.builder, *pair, self.variant.lanes) for pair in pairs)
        return [kept] * self.variant.pieces

    def load(self, record: Word) -> States:
        lanes = self.variant.lanes
        return [
            tuple(numbers.load(self.builder, at.value, field, lanes) for at, field in places)
            for places in self._places_in(record)
        ]

    def store(self, states: States, record: Word) -> None:
        for kept, places in zip(states, self._places_in(record), strict=True):
            for parts, (at, field) in zip(kept, places, strict=True):
                numbers.store(parts, at.value, field)

    def _places_in(self, record: Word) -> list[list[tuple[Word, Number]]]:
        sizes = [field.itemsize * self.variant.lanes for field in self._fields]
        return [
            [
                (record + (k * sum(sizes) + offset), field)
                for offset, field in zip(accumulate([0, *sizes]), self._fields, strict=False)
            ]
            for k in range(self.variant.pieces)
        ]

    @contextmanager
    def picked(self, index: Word, number: Number, role: str, size: Word) -> Iterator[Word]:
        """Run the body with the row that an index picks, if any. `role` names it in the job."""
        builder, row = self.builder, Variable(index)
        body, end = builder.append_basic_block(), builder.append_basic_block()
        with when(index.compare(">=", size, signed=False), likely=False):
            # Read here, these take no register in the loop.
            at = Job._fields.index(f"{role}_mode")
            mode, wraps = self._job_at[at], self._job_at[at + 1]
            negative = index.compare("<", 0) & (number.kind == "i")
            row.set(index + (negative & wraps) * size)
            with when(row.compare(">=", size, signed=False)):
                with when(mode.compare("==", RAISE)):
                    self._job_at[0] = 1
                with when(mode.compare("!=", WRAP) & mode.compare("!=", CLIP)):
                    builder.branch(end)
                row.set(negative.where(0, size - 1))
                with when(mode.compare("==", WRAP)):
                    mirrored = negative.where(index.like(-1) - index, index)
                    rest = Word(builder, builder.urem(mirrored.value, size.value))
                    row.set(negative.where(size - 1 - rest, rest))
        builder.branch(body)
        builder.position_at_end(body)
        yield row
        builder.branch(end)
        builder.position_at_end(end)

    @contextmanager
    def row_of(self, place: Word) -> Iterator[Word]:
        """Run the body with the address of a place's row of values, unless that is dropped."""
        job, sources = self.job, self.variant.sources
        if not sources:
            yield self._row_at(place)
            return
        with self.picked(self._source(place), sources, "source", job.rows) as row:
            yield self._row_at(row)

    def prefetch(self, place: Word) -> None:
        """For a later place. This runs on into later segments, which keeps short ones fast."""
        variant, job, itemsize = self.variant, self.job, self.variant.values.itemsize
        size = variant.pieces * variant.lanes * itemsize
        if variant.sources:
            later = (place + edges_ahead(variant)).at_most(job.places - 1)
            start = self._row_at(self._source(later))
            if variant.grouped and variant.weights:
                emit_prefetch(self.builder, self._weight_at(self._edge(later)).value)
        elif variant.spaced or size >= VECTOR_BYTES:
            start = self._row_at(place) + job.lead
        else:
            emit_prefetch(self.builder, (self._row_at(place) + STREAM_LEAD).value)
            return
        if variant.spaced:
            start += (place & (variant.lanes - 1)) * job.column_stride
            emit_prefetch(self.builder, start.value)
            return
        last = self._columns[-1] * itemsize + (variant.lanes * itemsize - 1)
        for offset in range(0, size, VECTOR_BYTES):
            emit_prefetch(self.builder, (start + offset).value)
        if size > itemsize:  # it may well straddle one more line
            emit_prefetch(self.builder, (start + last).value)

    def absorbed(self, states: States, row: Word, place: Word, again: bool = False) -> States:
        variant, edge = self.variant, self._edge(place)
        step, edges = self.fold.step_again if again else self.fold.step, edge.splat(variant.lanes)
        found = []
        for kept, term in zip(states, self._terms(row, edge), strict=True):
            if variant.counted:
                new = (*step(kept[:-1], term, edges), (kept[-1][0] + 1,))
            else:
                new = step(kept, term, edges)
            if variant.skipna:
                new = pick(term[0].is_nan() | term[-1].is_nan(), kept, new)
            found.append(new)
        return found

    def may_change(self, states: States, row: Word, place: Word) -> Word:
        """Whether a lone column's term is worth a step. A branch on this is mostly foreseen."""
        variant = self.variant
        if variant.pieces * variant.lanes == 1 and not variant.counted:
            (term,) = self._terms(row, self._edge(place))
            if outranked := self.fold.outranks(states[0], term):
                return Word(self.builder, outranked.bits()).compare("==", 0)
        return place.like(1)

    def merged(self, states: States, later: States) -> States:
        if not self.variant.counted:
            return [self.fold.merged(a, b) for a, b in zip(states, later, strict=True)]
        return [
            (*self.fold.merged(a[:-1], b[:-1]), (a[-1][0] + b[-1][0],))
            for a, b in zip(states, later, strict=True)
        ]

    def unsettled(self, states: States, length: Word) -> Word:
        found = length.like(0)
        for kept, count in self._with_counts(states, length):
            found |= Word(self.builder, self.fold.unsettled(kept, count).bits())
        return found

    def turned(self, states: States, length: Word) -> States:
        return [
            self.fold.turned(kept, count) + ((count.like(0),),) * self.variant.counted
            for kept, count in self._with_counts(states, length)
        ]

    def finish(self, states: States, length: Word, segment: Word) -> None:
        """Store the results. `length` is the number of terms, where states do not count them."""
        variant, job, out = self.variant, self.job, self.variant.out
        step = job.out_column_stride if variant.spaced_out else length.like(out.itemsize)
        start = self.frame.out + segment * job.out_stride + self._first * step
        empty = self._splat(job.empty, out)
        for (kept, count), column in zip(
            self._with_counts(states, length), self._columns, strict=True
        ):
            result = numbers.convert(*self.fold.result(kept, count, job.ddof_bits), out)
            result = choose(self.fold.is_empty(kept, count), empty, result)
            if not variant.spaced_out:
                numbers.store(result, (start + column * step).value, out)
                continue
            for lane in range(variant.lanes):
                one = tuple(part.pick([lane]) for part in result)
                numbers.store(one, (start + (column + lane) * step).value, out)

    def _with_counts(self, states: States, length: Word) -> list[tuple[Kept, Vector]]:
        if self.variant.counted:
            return [(kept[:-1], kept[-1][0]) for kept in states]
        return [(kept, length.splat(self.variant.lanes)) for kept in states]

    def _terms(self, row: Word, edge: Word) -> list[Parts]:
        variant, job, compute = self.variant, self.job, self.variant.compute
        terms = self._pieces(row, variant.values, job.column_stride if variant.spaced else None)
        if not variant.weights:
            return terms
        at = self._weight_at(edge)
        if variant.spaced_weights:
            step = job.weight_column_stride
            weights = self._pieces(at + self._first * step, variant.weights, step)
        else:
            weights = [numbers.convert(self._splat(at, variant.weights), variant.weights, compute)]
            weights *= variant.pieces
        return [numbers.combine(MUL, w, x, compute) for w, x in zip(weights, terms, strict=True)]

    def _pieces(self, start: Word, number: Number, step: Word | None) -> list[Parts]:
        """In the compute type. With no step, columns are adjacent."""
        b, lanes, found = self.builder, self.variant.lanes, []
        for column in self._columns:
            if step is None:
                piece = numbers.load(b, (start + column * number.itemsize).value, number, lanes)
            else:
                places = [start + (column + lane) * step for lane in range(lanes)]
                piece = joined([numbers.load(b, at.value, number, 1) for at in places])
            found.append(numbers.convert(piece, number, self.variant.compute))
        return found

    def _splat(self, at: Word, number: Number) -> Parts:
        one = numbers.load(self.builder, at.value, number, 1)
        return tuple(part.pick([0] * self.variant.lanes) for part in one)

    def _row_at(self, row: Word) -> Word:
        step = self.job.column_stride if self.variant.spaced else self.variant.values.itemsize
        return self.frame.values + self._first * step + row * self.job.stride

    def _weight_at(self, edge: Word) -> Word:
        return self.frame.weights + edge * self.job.weight_stride

    def _source(self, place: Word) -> Word:
        assert self.variant.sources
        return integer(self.job.sources, place * self.job.source_stride, self.variant.sources)

    def _edge(self, place: Word) -> Word:
        number = self.variant.segments
        grouped = self.variant.grouped
        return integer(self.job.order, place * number.itemsize, number) if grouped else place


class Registers:
    """States that a loop carries."""

    def __init__(self, block: Block, states: States) -> None:
        self._builder = block.builder
        self._slots = [
            [[cgutils.alloca_once_value(block.builder, v.value) for v in parts] for parts in kept]
            for kept in states
        ]

    def get(self) -> States:
        b = self._builder
        return [
            tuple(tuple(Vector(b, b.load(slot)) for slot in parts) for parts in kept)
            for kept in self._slots
        ]

    def set(self, states: States) -> None:
        for kept, kept_slots in zip(states, self._slots, strict=True):
            for parts, slots in zip(kept, kept_slots, strict=True):
                for part, slot in zip(parts, slots, strict=True):
                    self._builder.store(part.value, slot)
