"""Rows and options, as the scalar functions that a walk runs. An engine knows no row and no option.

Each edge has two *ends*, which pick rows of arrays. A fold takes the edges into a state for each
row of their *own* end, which is the segment; or going backwards, the row of the values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from .convert import converter
from .elementary import conjugate, product
from .number import FLOAT64, INT64, Number
from .primitives import Scalar, ScalarFunction, constant, select
from .reductions import MAX, SUM, exponential_share, times
from .rules import Curve, Given, Reduction, Rule, Slope, Split, State, Terms, Weights

_ONE = np.int64(1)
_NAT = np.iinfo(np.int64).min


class At(IntEnum):
    """Which row of an array is read for an edge."""

    OWN = 0
    OTHER = 1
    EDGE = 2
    # The array is one number on the host, which only a finish may read.
    ONCE = 3


@dataclass(frozen=True, eq=False, repr=False)
class Fold:
    """Scalars come and go in their arrays' own types. The optional functions are as in a `Rule`.

    A fold with no finish is a *map*: its step gets no state, and gives the results for one edge.
    """

    name: str
    # Of the arrays that a step reads, and of those that a finish reads.
    inputs: tuple[At, ...]
    extras: tuple[At, ...]
    results: tuple[Number, ...]
    start: tuple[Any, ...]
    # (state, inputs, the edge's number) -> state
    step: Callable[[State, State, Scalar], State]
    # (state, the number of edges if it `counts`, extras) -> results
    finish: Callable[[State, Scalar, State], State] | None = None
    merge: Callable[[State, State], State] | None = None
    split: Split = Split.NEVER
    counts: bool = False
    edge_fields: tuple[int, ...] = ()
    ignores: Callable[[State, State], Scalar] | None = None
    is_settled: ScalarFunction | None = None
    ufuncs: tuple[np.ufunc, ...] | None = None
    operands: Callable[[State], State] | None = None
    # For a map with one result: whether that is added to its array, of whatever float type, and so
    # summed along the features' axes that the array lacks.
    adds: bool = False
    # For a map: whether its result may be its first input. No element is then mapped twice.
    in_place: bool = False
    # The options of a call that are among its extras, by name.
    parameters: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return self.name  # kernels are cached under it


class Source(NamedTuple):
    """The first inputs of a fold, and how they make a term."""

    values: Number
    weights: Number | None = None
    skipna: bool = False
    dated: bool = False
    in_parts: bool = False

    def __repr__(self) -> str:
        flags = " skipna" * self.skipna + " dated" * self.dated + " in parts" * self.in_parts
        return f"{self.values}*{self.weights}{flags}"


class Use(NamedTuple):
    """A row in one call."""

    row: Reduction
    # The type that its terms are formed in, which is never a half; and that of its result.
    compute: Number
    result: Number

    def __repr__(self) -> str:
        return f"{self.row} {self.compute} {self.result}"


class _Reader:
    """From the values and the weight of an edge to what one row gets, in one type."""

    def __init__(self, source: Source, use: Use, number: Number) -> None:
        self._source = source
        self._weighs = use.row.weights is not Weights.SCALE and source.weights is not None
        self.terms = Terms(number, self._weighs, source.dated, source.in_parts)
        formed = number if self._weighs else use.compute
        self._value, self._widen = converter(source.values, formed), converter(formed, number)
        self._weight = source.weights and converter(source.weights, formed)

    def factor(self, inputs: State, k: int) -> Scalar:
        """The value or the weight, in the row's type."""
        return converter(self._source[k], self.terms.number)(inputs[k])

    def __call__(self, inputs: State) -> tuple[Scalar, Scalar]:
        if not inputs:
            return None, None
        value = self._value(inputs[0])
        if not self._weight:
            return self._widen(value), None
        weight = self._weight(inputs[1])
        return (value, weight) if self._weighs else (self._widen(product(weight, value)), None)

    def is_missing(self, inputs: State) -> Scalar:
        term, weight = self(inputs)
        if self._source.dated:
            return term == _NAT
        term = term if weight is None else product(weight, term)
        return term != term


def _places(source: Source) -> tuple[At, ...]:
    return (At.OTHER, At.EDGE) if source.weights else (At.OTHER,)


def _joined(
    name: str,
    source: Source,
    members: Sequence[tuple[Rule, _Reader]],
    counts: bool,
    finish: Callable[[list[State], Scalar, State], State],
) -> Fold:
    """One walk for several rules. `finish` gets each one's state, the number of terms, and extras.

    With `skipna` that number differs by column, so it is a last field, and not the walk's to keep.
    """
    keys = [(rule.step, reader.terms) for rule, reader in members]
    distinct = dict(zip(keys, members, strict=True))
    rules, readers = zip(*distinct.values(), strict=True)
    ends = list(accumulate([len(rule.start) for rule in rules], initial=0))
    spans = list(map(slice, ends, ends[1:]))
    tallies = counts and source.skipna
    start = sum([rule.start for rule in rules], ()) + (np.int64(0),) * tallies

    def unless_missing(inputs: State, usual: Sequence[Scalar], otherwise: State) -> State:
        if not source.skipna:
            return tuple(usual)
        missing = readers[0].is_missing(inputs)
        return tuple([select(missing, a, b) for a, b in zip(otherwise, usual, strict=True)])

    def step(state: State, inputs: State, edge: Scalar) -> State:
        new: list[Scalar] = []
        for rule, read, span in zip(rules, readers, spans, strict=True):
            new += rule.step(state[span], *read(inputs), edge)
        return unless_missing(inputs, [*new, state[-1] + 1] if tallies else new, state)

    def operands(inputs: State) -> State:
        new: list[Scalar] = []
        for rule, read in zip(rules, readers, strict=True):
            new += rule.operands(*read(inputs))
        return unless_missing(inputs, [*new, _ONE] if tallies else new, start)

    def merge(state: State, other: State) -> State:
        new: list[Scalar] = []
        for rule, span in zip(rules, spans, strict=True):
            new += rule.merge(state[span], other[span])
        return (*new, state[-1] + other[-1]) if tallies else tuple(new)

    own_spans = [spans[list(distinct).index(key)] for key in keys]
    fold = Fold(
        name,
        _places(source) if start else (),
        (),
        (),
        start,
        step,
        lambda state, edges, extras: finish(
            [state[span] for span in own_spans], state[-1] if tallies else edges, extras
        ),
        merge if all(rule.merge for rule in rules) else None,
        min([rule.split for rule in rules], key=lambda split: split.value),
        counts and not tallies,
        tuple([end + k for rule, end in zip(rules, ends, strict=False) for k in rule.edge_fields]),
    )
    if all(rule.operands for rule in rules):
        ufuncs = sum([rule.ufuncs for rule in rules], ()) + (np.add,) * tallies
        fold = replace(fold, ufuncs=ufuncs, operands=operands)
    (rule, *others), (read, *_) = rules, readers
    if rule.is_settled and not (others or any(rule.counts for rule, _ in members)):
        fold = replace(fold, is_settled=lambda state: rule.is_settled(state[spans[0]]))
    if rule.ignores and not others and not any(rule.counts for rule, _ in members):
        fold = replace(fold, ignores=lambda state, x: rule.ignores(state[spans[0]], read(x)[0]))
    return fold


@cache
def rule_of(source: Source, use: Use) -> tuple[Rule, _Reader]:
    reader = _Reader(source, use, use.compute)
    return use.row.rule(reader.terms), reader


@cache
def forward(source: Source, uses: tuple[Use, ...], fills: bool) -> Fold:
    """It reads the values and any weights, and gives a result for each use.

    Its extras are the rows' parameters; and with `fills`, each use's result for no terms.
    """
    members = [rule_of(source, use) for use in uses]
    narrow = [converter(use.result if use.row.result else use.compute, use.result) for use in uses]
    names = tuple({use.row.parameter: None for use in uses if use.row.parameter})

    def finish(states: list[State], count: Scalar, extras: State) -> State:
        results = []
        for k, state in enumerate(states):
            name = uses[k].row.parameter
            given = Given(count, extras[names.index(name)] if name else None)
            result = narrow[k]((rule := members[k][0]).finish(state, given))
            if fills:
                is_empty = rule.is_empty(state) if rule.is_empty else count == 0
                result = select(is_empty, extras[len(names) + k], result)
            results.append(result)
        return tuple(results)

    counts = any(rule.counts or (fills and not rule.is_empty) for rule, _ in members)
    fold = _joined(f"forward({source} {uses} {fills})", source, members, counts, finish)
    extras = (At.ONCE,) * (len(names) + fills * len(uses))
    results = tuple([use.result for use in uses])
    return replace(fold, extras=extras, results=results, parameters=names)


@cache
def unfinished(fold: Fold) -> Fold:
    """It gives the fields of the states, and then the number of edges if it counts them."""
    return replace(
        fold,
        name=f"unfinished({fold})",
        extras=(),
        parameters=(),
        results=tuple([Number.of(field.dtype) for field in fold.start]) + (INT64,) * fold.counts,
        finish=lambda state, count, extras: (*state, count) if fold.counts else state,
    )


@cache
def merging(fold: Fold) -> Fold:
    """Its edges are rows of what `unfinished(fold)` gives, and it gives such rows too."""
    merge, size, start = fold.merge, len(fold.start), fold.start + (np.int64(0),) * fold.counts
    if merge is None:
        raise NotImplementedError(f"a row has no merge, which parts of the edges need: {fold}")

    def step(state: State, other: State, edge: Scalar) -> State:
        merged = merge(state[:size], other[:size])
        return (*merged, state[size] + other[size]) if fold.counts else merged

    return Fold(
        f"merging({fold})",
        (At.OTHER,) * len(start),
        (),
        unfinished(fold).results,
        start,
        step,
        lambda state, count, extras: state,
        ufuncs=None if fold.ufuncs is None else fold.ufuncs + (np.add,) * fold.counts,
        operands=None if fold.ufuncs is None else tuple,
    )


class Backward:
    """The folds of one gradient. `result` is the type of that for the values.

    `summary`, if there is one, finds each segment's scales; its extras are the result's gradient
    and any parameter. Otherwise that gradient is the only scale. The other three read the values,
    any weights, and the scales; but `to_edges` and `to_rows` skip the values unless `reads_values`.
    """

    def __init__(self, source: Source, use: Use, grad: Number, result: Number) -> None:
        row = use.row
        if row.slope is None:
            raise NotImplementedError(f"{row.name!r} has no gradient")
        self._source, self._name = source, f"{source} {use} {grad}"
        self._is_linear, self._parameter = row.curve is Curve.LINEAR, row.parameter
        double = Number("complex128") if use.compute.kind == "c" else FLOAT64
        self.number = use.compute if self._is_linear and use.compute.kind in "fc" else double
        self._read = _Reader(source, use, self.number)
        self._slope: Slope = row.slope(self._read.terms)
        self._arriving = converter(grad, self.number)
        self.summary = self._slope.summary and self._summary(self._slope.summary)
        self.reads_values = source.skipna or not self._is_linear
        self.to_edges, self.to_rows = self._to_edges(result), self._to_rows(result)
        self.to_weights = self._to_weights()

    def _summary(self, rule: Rule) -> Fold:
        def scales(state: State, count: Scalar, extras: State) -> State:
            parameter = extras[1] if self._parameter else None
            return rule.finish(state, Given(count, parameter, self._arriving(extras[0])))

        with np.errstate(all="ignore"):
            sample = rule.finish(
                rule.start, Given(np.int64(1), np.float64(0), self.number.scalar())
            )
        fold = _joined(
            f"summary({self._name})",
            self._source,
            [(rule, self._read)],
            rule.counts,
            lambda states, count, extras: scales(states[0], count, extras),
        )
        return replace(
            fold,
            extras=(At.OWN, At.ONCE) if self._parameter else (At.OWN,),
            parameters=(self._parameter,) if self._parameter else (),
            results=tuple([Number.of(scale.dtype) for scale in sample]),
        )

    def _part(self, inputs: State, edge: Scalar, for_weight: bool) -> Scalar:
        """One edge's part in the gradient for its values, or for its weight."""
        source, read, slope = self._source, self._read, self._slope
        if not (for_weight or self.reads_values):
            inputs = constant(source.values.scalar(0), edge), *inputs
        first = len(_places(source))
        given, scales = inputs[:first], inputs[first:]
        scales = scales if self.summary else (self._arriving(scales[0]),)
        if read.terms.weighted:
            function = slope.of_weight if for_weight else slope.of_term
            if function is None:
                raise NotImplementedError(f"the row has no gradient for weights: {self._name}")
            part = function(scales, *read(given), edge)
        else:
            part = slope.of_term(scales, *read(given), edge)
            if source.weights:
                factor = read.factor(given, 0 if for_weight else 1)
                part = product(conjugate(factor), part) if self._is_linear else times(factor, part)
        return select(read.is_missing(given), 0, part) if source.skipna else part

    def _inputs(self, reads_values: bool, values: At, scales: At) -> tuple[At, ...]:
        count = len(self.summary.results) if self.summary else 1
        weights = (At.EDGE,) if self._source.weights else ()
        return (values,) * reads_values + weights + (scales,) * count

    def _to_edges(self, result: Number) -> Fold:
        """For values with a row for each edge."""
        narrow = converter(self.number, result)
        return _map(
            f"to_edges({self._name} {result})",
            self._inputs(self.reads_values, At.OTHER, At.OWN),
            result,
            lambda inputs, edge: narrow(self._part(inputs, edge, False)),
        )

    def _to_rows(self, result: Number) -> Fold:
        """For gathered values. The own end is the row."""
        narrow = converter(self.number, result)
        plain = self._is_linear  # then the edge's number does not matter
        return Fold(
            f"to_rows({self._name} {result})",
            self._inputs(self.reads_values, At.OWN, At.OTHER),
            (),
            (result,),
            (self.number.scalar(0),),
            lambda state, inputs, edge: (state[0] + self._part(inputs, edge, False),),
            lambda state, count, extras: (narrow(state[0]),),
            ufuncs=(np.add,) if plain else None,
            operands=(lambda inputs: (self._part(inputs, np.int64(0), False),)) if plain else None,
        )

    def _to_weights(self) -> Fold:
        fold = _map(
            f"to_weights({self._name})",
            self._inputs(True, At.OTHER, At.OWN),
            self.number,
            lambda inputs, edge: self._part(inputs, edge, True),
        )
        return replace(fold, adds=True)


backward = cache(Backward)


def _map(name: str, inputs: tuple[At, ...], result: Number, function: ScalarFunction) -> Fold:
    return Fold(name, inputs, (), (result,), (), lambda state, x, edge: (function(x, edge),))


@cache
def softmax(source: Source, result: Number) -> tuple[Fold, Fold, Fold, Fold]:
    """Each segment's largest value; each one's share of that; their sum; and each one's part."""
    values, number = source.values, result.working
    widen, exp_share = converter(values, number), exponential_share(number)
    lowest, places = np.finfo(number.scalar).min, (At.OTHER, At.OWN)

    def share(inputs: State, edge: Scalar) -> Scalar:
        # With a finite pivot, `-inf` has no share; and any other segment's sum is 1 or more.
        return exp_share(widen(inputs[0]), select(inputs[1] < lowest, lowest, inputs[1]))

    def part(inputs: State, edge: Scalar) -> Scalar:
        return inputs[0] / select(inputs[1] < 1, 1, inputs[1])

    return (
        forward(source, (Use(MAX, number, number),), False),
        _map(f"softmax_shares({values} {number})", places, number, share),
        forward(Source(number), (Use(SUM, FLOAT64, number),), False),
        replace(_map(f"softmax_parts({result})", places, result, part), in_place=result == number),
    )
