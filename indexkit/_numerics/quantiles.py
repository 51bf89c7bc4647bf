"""The arithmetic of medians and quantiles. Each lies between two terms, which are its *ends*.

Terms are ranked as integers of their own width, so every type shares the code, and -0.0 comes
before 0.0 on any device.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from .combine import same
from .convert import converter
from .folds import At, Backward, Fold, Use
from .number import FLOAT64, INT64, Number
from .primitives import Scalar, cast, select
from .rules import Rule, State

_FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


class Ranking(NamedTuple):
    """Of a type whose bits are read as a signed integer, and widened to an int64."""

    # For a float, all the bits but the sign, which make a NaN; and those of an infinity.
    magnitude: int
    infinity: int
    # For an unsigned type, the sign bit.
    bias: int

    @classmethod
    def of(cls, number: Number) -> "Ranking":
        sign, fraction = 1 << number.bits - 1, _FRACTION_BITS.get(number.name)
        if fraction:
            return cls(sign - 1, sign - (1 << fraction), 0)
        return cls(0, 0, 0 if number.kind == "i" else -sign)


def key_of(bits: Scalar, ranking: Ranking) -> Scalar:
    """An integer that sorts as the term does. The key of a key is the term again."""
    return bits ^ ((bits >> 63) & ranking.magnitude) ^ ranking.bias


def is_nan(bits: Scalar, ranking: Ranking) -> Scalar:
    return (bits & ranking.magnitude) > ranking.infinity


def ranks_of(count: Scalar, q: Scalar) -> State:
    """Those of the two ends among so many terms, and how far from the first the quantile lies."""
    place = cast(count - 1, np.float64) * q
    low = cast(place, np.int64)
    return low, select(low + 1 < count, low + 1, low), place - cast(low, np.float64)


@cache
def interpolation(ends: Number, use: Use) -> Fold:
    """A map over the segments: from both ends, the count, `q` and the result for no terms."""
    widen, narrow = converter(ends, FLOAT64), converter(FLOAT64, use.result)

    def step(state: State, inputs: State, edge: Scalar) -> State:
        low, high, count, q, empty = inputs
        assert use.row.between
        result = narrow(use.row.between(widen(low), widen(high), ranks_of(count, q)[2]))
        # The bits of a NaN would depend on the device.
        return (select(count == 0, empty, select(result != result, np.nan, result)),)

    inputs = (At.EDGE,) * 3 + (At.OWN,) * 2
    return Fold(f"interpolation({ends} {use})", inputs, (), (use.result,), (), step)


@cache
class QuantileBackward(Backward):
    """Its summary reads the ends too. Its extras are those, the count, `q` and the gradient."""

    def _summary(self, rule: Rule) -> Fold:
        widen = converter(self._source.values, FLOAT64)

        def ties(inputs: State) -> State:
            term, *ends = map(widen, inputs)
            return tuple([cast(same(term, end), np.float64) for end in ends])

        def scales(state: State, edges: Scalar, extras: State) -> State:
            low, high, count, q, grad = extras
            fraction, grad = ranks_of(count, q)[2], self._arriving(grad)
            upper = select(fraction == 0, 0, grad * fraction / state[1])
            return widen(low), grad * (-fraction + 1) / state[0], widen(high), upper

        assert rule.merge
        merge = rule.merge
        return Fold(
            f"summary({self._name})",
            (At.OTHER, At.OWN, At.OWN),
            (At.OWN, At.OWN, At.OWN, At.ONCE, At.OWN),
            (FLOAT64,) * 4,
            rule.start,
            lambda state, inputs, edge: merge(state, ties(inputs)),
            scales,
            merge,
            rule.split,
            ufuncs=rule.ufuncs,
            operands=ties,
        )


@cache
def sort_keys(bits: Number, ranking: Ranking) -> Fold:
    """A map from a term and its cell's number to the term, its key's 32-bit digits, and its *pile*.

    Each cell of the result has two piles, of which the second is for NaNs.
    """
    shifts = range(0, bits.bits, 32)

    def step(state: State, inputs: State, edge: Scalar) -> State:
        term = cast(inputs[0], np.int64)
        key = key_of(term, ranking) ^ -(1 << bits.bits - 1)
        digits = [(key >> shift) & (2 ** min(bits.bits, 32) - 1) for shift in shifts]
        return inputs[0], *digits, inputs[1] * 2 + cast(is_nan(term, ranking), np.int64)

    results = bits, *[INT64] * (len(shifts) + 1)
    return Fold(f"sort_keys({bits} {ranking})", (At.OTHER, At.OWN), (), results, (), step)


@cache
def sorted_places(skipna: bool) -> Fold:
    """A map from where a cell's piles start and stop, and `q`, to its ends' places and count."""

    def step(state: State, inputs: State, edge: Scalar) -> State:
        start, stop, first_nan, last_nan, q = inputs
        count, is_spoilt = stop - start, (last_nan > first_nan) & (not skipna)
        places = [select(is_spoilt, first_nan, start + rank) for rank in ranks_of(count, q)[:2]]
        return *places, select(is_spoilt, 1, count)

    return Fold(f"sorted_places({skipna})", (At.EDGE,) * 4 + (At.OWN,), (), (INT64,) * 3, (), step)
