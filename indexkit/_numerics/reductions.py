"""The table of segment reductions. Each is defined here, and nowhere else: see `rules`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from . import combine
from .convert import converter
from .elementary import (
    conjugate,
    exp_of_negative,
    fraction_and_exponent,
    log_of_large,
    product,
    quotient,
    scaled,
    times_power_of_two,
)
from .number import Number
from .primitives import Scalar, ScalarFunction, cast, constant, is_complex, select, sqrt
from .rules import (
    Curve,
    Given,
    Precision,
    Reduction,
    Rule,
    Slope,
    Split,
    State,
    Terms,
    Weights,
    first_field,
    term_itself,
)

_COMBINERS: dict[np.ufunc, ScalarFunction] = {
    np.add: combine.add,
    np.multiply: product,
    np.minimum: combine.minimum,
    np.maximum: combine.maximum,
}
_NO_EDGE = np.int64(-1)


def limit_of(number: Number, value: float) -> Any:
    """A number as a scalar of this type, in which an integer has its limits for the infinities."""
    if number.kind in "fc":
        return number.scalar(value)
    if number.kind == "b":
        return np.bool_(value > 0)
    limits = np.iinfo(number.scalar)
    return number.scalar(0 if value != value else min(max(value, limits.min), limits.max))


def combining(
    ufunc: np.ufunc,
    start: tuple[Any, ...],
    split: Split,
    operands: Callable[[Scalar, Scalar], State] = term_itself,
) -> Rule:
    """The rule that takes an operand into each field by one ufunc. Its result is the first."""

    def merge(state: State, other: State) -> State:
        return tuple(map(_COMBINERS[ufunc], state, other))

    return Rule(
        start,
        lambda state, term, weight, edge: merge(state, operands(term, weight)),
        first_field,
        merge,
        split,
        ufuncs=(ufunc,) * len(start),
        operands=operands,
    )


def _either(condition: Scalar, true: State, false: State) -> State:
    return tuple([select(condition, a, b) for a, b in zip(true, false, strict=True)])


# Sums. Rules that differ only in their finish share a step, and so a state in a tuple of ops.


@cache
def total(terms: Terms) -> Rule:
    split = Split.AT_BLOCKS if terms.number.kind in "fc" else Split.ANYWHERE
    return combining(np.add, (terms.number.scalar(0),), split)


def _total_slope(terms: Terms) -> Slope:
    return Slope(lambda scales, term, weight, edge: scales[0])


def _per_term(amount: Scalar, given: Given) -> Scalar:
    return quotient(amount, cast(given.terms, np.float64))


def _count(terms: Terms) -> Rule:
    nothing = combining(np.add, (), Split.ANYWHERE, lambda term, weight: ())
    return nothing._replace(finish=lambda state, given: given.terms, counts=True)


def _mean(terms: Terms) -> Rule:
    return total(terms)._replace(finish=lambda sums, given: _per_term(sums[0], given), counts=True)


def _mean_slope(terms: Terms) -> Slope:
    summary = _count(terms)._replace(finish=lambda state, given: (_per_term(given.grad, given),))
    return _total_slope(terms)._replace(summary=summary)


def _average(terms: Terms) -> Rule:
    if not terms.weighted:
        return _mean(terms)
    zeros = (terms.number.scalar(0),) * 2
    rule = combining(np.add, zeros, Split.AT_BLOCKS, lambda x, weight: (product(weight, x), weight))
    return rule._replace(finish=lambda sums, given: select(sums[1] == 0, np.nan, quotient(*sums)))


def _average_slope(terms: Terms) -> Slope:
    if not terms.weighted:
        return _mean_slope(terms)

    def scales(sums: State, given: Given) -> State:
        weightless = sums[1] == 0
        scale = quotient(given.grad, conjugate(sums[1]))
        return select(weightless, 0, scale), select(weightless, 0, quotient(*sums))

    return Slope(
        lambda scales, term, weight, edge: times(weight, scales[0]),
        _average(terms)._replace(finish=scales),
        lambda scales, term, weight, edge: times(term - scales[1], scales[0]),
    )


def times(factor: Scalar, slope: Scalar) -> Scalar:
    """A step of the chain rule. A slope of zero passes nothing on, whatever it meets."""
    return select(slope == 0, 0, product(conjugate(factor), slope))


# Products.


def _product(terms: Terms) -> Rule:
    # Cut in two, a float product could be 0 times an overflow.
    split = Split.NEVER if terms.number.kind in "fc" else Split.ANYWHERE
    if terms.in_parts and split is Split.NEVER:
        return _product_in_parts(terms.number)
    return combining(np.multiply, (terms.number.scalar(1),), split)


def _product_in_parts(number: Number) -> Rule:
    """As a fraction and a power of two, so that no part overflows or underflows."""
    double = Number("complex128" if number.kind == "c" else "float64")
    widen, narrow = converter(number, double), converter(double, number)

    def merge(state: State, other: State) -> State:
        fraction, carry = fraction_and_exponent(product(state[0], other[0]))
        return fraction, state[1] + other[1] + carry

    return Rule(
        (double.scalar(1), np.int64(0)),
        lambda state, term, weight, edge: merge(state, fraction_and_exponent(widen(term))),
        lambda state, given: narrow(times_power_of_two(*state)),
        merge,
    )


def _factors(term: Scalar) -> State:
    """A fraction, a power of two, and how many zeros and infinities it is. NaN is one of each."""
    is_finite, is_nan = term - term == 0, term != term
    sign = 1 if is_complex(term) else select(term < 0, constant(np.float64(-1), term), 1)
    ordinary = select(is_finite & (term != 0), term, sign)
    counts = cast((term == 0) | is_nan, np.int64), cast(~is_finite, np.int64)
    return *fraction_and_exponent(ordinary), *counts


def _product_slope(terms: Terms) -> Slope:
    """The product of the others, as that of all without one. In factors, no digit is lost."""

    def step(state: State, term: Scalar, weight: Scalar, edge: Scalar) -> State:
        own = _factors(term)
        fraction, carry = fraction_and_exponent(product(state[0], own[0]))
        return fraction, state[1] + own[1] + carry, state[2] + own[2], state[3] + own[3]

    def of_term(scales: State, term: Scalar, weight: Scalar, edge: Scalar) -> Scalar:
        own = _factors(term)
        fraction = conjugate(quotient(scales[0], own[0]))
        others = times_power_of_two(fraction, scales[1] - own[1])
        has_zero, has_infinity = scales[2] > own[2], scales[3] > own[3]
        infinite = select(has_zero, np.nan, scaled(fraction, constant(np.float64(np.inf), term)))
        others = select(has_infinity, infinite, select(has_zero, 0, others))
        return select(others == 0, 0, product(scales[4], others))

    start = terms.number.scalar(1), *[np.int64(0)] * 3
    return Slope(of_term, Rule(start, step, lambda state, given: (*state, given.grad)))


# Extremes. `sign` is 1 for the greatest and -1 for the least.


def _outranks(terms: Terms, sign: int) -> ScalarFunction:
    """Whether the first is strictly nearer to the extreme, and neither is NaN."""
    if sign < 0:
        return lambda one, other: one < other
    if terms.dated:  # NaT wraps round to be the greatest
        return lambda one, other: other - 1 < one - 1
    return lambda one, other: other < one


def _beats(terms: Terms, sign: int) -> ScalarFunction:
    """Likewise, where NaN is the extreme."""
    outranks = _outranks(terms, sign)
    return lambda one, other: outranks(one, other) | ((one != one) & (other == other))


def _extreme(sign: int, terms: Terms) -> Rule:
    start = limit_of(terms.number, -sign * np.inf)
    if terms.dated and sign > 0:
        beats = _beats(terms, sign)

        def merge(state: State, other: State) -> State:
            return _either(beats(other[0], state[0]), other, state)

        rule = Rule((start + 1,), lambda state, term, *_: merge(state, (term,)), first_field)
        return rule._replace(merge=merge, split=Split.ANYWHERE)
    rule = combining(np.maximum if sign > 0 else np.minimum, (start,), Split.ANYWHERE)
    if terms.number.kind != "f":
        return rule._replace(is_settled=lambda state: state[0] == state[0])
    outranks = _outranks(terms, sign)
    return rule._replace(
        ignores=lambda state, term: outranks(state[0], term),
        # Order decides between two zeros, and between two NaNs.
        is_settled=lambda state: abs(state[0]) > 0,
    )


def _picking(start: Any, replaces: ScalarFunction, keeps: ScalarFunction) -> Rule:
    """One term and its edge. `replaces(term, kept)` is for a later edge, `keeps` for an earlier."""

    def step(state: State, term: Scalar, weight: Scalar, edge: Scalar) -> State:
        return _either(replaces(term, state[0]) | (state[1] < 0), (term, edge), state)

    def merge(state: State, other: State) -> State:
        wins = other[1] > state[1]
        wins = (wins & replaces(other[0], state[0])) | (~wins & keeps(other[0], state[0]))
        return _either((wins | (state[1] < 0)) & (other[1] >= 0), other, state)

    rule = Rule((start, _NO_EDGE), step, first_field, merge, Split.ANYWHERE)
    return rule._replace(edge_fields=(1,), is_empty=lambda state: state[1] < 0)


def _place_of_extreme(sign: int, terms: Terms) -> Rule:
    beats, extreme = _beats(terms, sign), _extreme(sign, terms)
    rule = _picking(extreme.start[0], beats, lambda term, kept: ~beats(kept, term))
    return rule._replace(finish=lambda state, given: state[1], ignores=extreme.ignores)


def _end(is_last: bool, terms: Terms) -> Rule:
    return _picking(
        terms.number.scalar(0),
        lambda term, kept: constant(np.bool_(is_last), term),
        lambda term, kept: constant(np.bool_(not is_last), term),
    )


def _end_slope(is_last: bool, terms: Terms) -> Slope:
    summary = _end(is_last, terms)._replace(finish=lambda state, given: (given.grad, state[1]))
    return Slope(lambda scales, term, _, edge: select(edge == scales[1], scales[0], 0), summary)


def _truth(ufunc: np.ufunc, terms: Terms) -> Rule:
    start = np.bool_(ufunc is np.minimum)
    rule = combining(ufunc, (start,), Split.ANYWHERE, lambda term, weight: (term != 0,))
    return rule._replace(is_settled=lambda state: state[0] == state[0])


# Shares: the extreme so far, as a *pivot*, and the sum of each term's share of it.


def _tie(term: Scalar, pivot: Scalar) -> Scalar:
    return cast((term == pivot) | (term != term), np.float64)


def exponential_share(number: Number) -> ScalarFunction:
    exp = exp_of_negative(number)
    return lambda term, pivot: select(term == pivot, 1, exp(term - pivot))


def _shares(sign: int, share: ScalarFunction, terms: Terms) -> Rule:
    beats, one = _beats(terms, sign), np.float64(1)

    def merge(state: State, other: State) -> State:
        moves = beats(other[0], state[0])
        (pivot, kept), (lesser, rest) = _either(moves, other, state), _either(moves, state, other)
        return pivot, kept + rest * share(lesser, pivot)

    return Rule(
        (np.float64(-sign * np.inf), np.float64(0)),
        lambda state, term, weight, edge: merge(state, (term, constant(one, term))),
        lambda state, given: (given.grad / state[1], state[0]),
        merge,
        Split.ANYWHERE if share is _tie else Split.AT_BLOCKS,
    )


def _share_slope(sign: int, share: ScalarFunction, terms: Terms) -> Slope:
    return Slope(
        lambda scales, term, weight, edge: times(scales[0], share(term, scales[1])),
        _shares(sign, share, terms),
    )


def _logsumexp(terms: Terms) -> Rule:
    log, rule = log_of_large(terms.number), _shares(1, exponential_share(terms.number), terms)
    return rule._replace(finish=lambda state, given: state[0] + log(state[1]))


def _logsumexp_slope(terms: Terms) -> Slope:
    return _share_slope(1, exponential_share(terms.number), terms)


# Spreads: the first term, as a *centre*; the sum of the weights; that of the distances from the
# centre; and that of the squares about the mean. No square is subtracted, so nothing cancels.


def _merged_moments(state: State, other: State) -> State:
    """The heavier keeps its centre, since a term of almost no weight may lie far from the rest."""
    swaps = other[1] > state[1]
    centre, mass, distances, squares = _either(swaps, other, state)
    own_centre, added, own_distances, own_squares = _either(swaps, state, other)
    shift, both = own_centre - centre, mass + added
    gap = shift + own_distances / added - distances / mass
    spread = squares + own_squares + gap * (gap * (mass * (added / both)))
    merged = centre, both, distances + (own_distances + added * shift), spread
    # A term of no weight leaves a trace only if it is NaN or infinite.
    return _either(added == 0, (centre, mass, distances + own_distances, squares), merged)


def _moments_step(state: State, term: Scalar, weight: Scalar, edge: Scalar) -> State:
    if weight is not None:
        return _merged_moments(state, (term, weight, term - term, constant(np.float64(0), term)))
    centre, mass, distances, squares = state
    centre = select(mass == 0, term, centre)
    gap, pairs = mass * (term - centre) - distances, select(mass == 0, 1, mass * (mass + 1))
    return centre, mass + 1, distances + (term - centre), squares + gap * (gap / pairs)


def _variance(state: State, given: Given) -> Scalar:
    _, mass, distances, squares = state
    freedom = mass - given.parameter
    # An infinite term makes it NaN, as in NumPy.
    return select((freedom > 0) & (mass > 0), (squares + (distances - distances)) / freedom, np.nan)


def _spread(is_root: bool, terms: Terms) -> Rule:
    return Rule(
        (np.float64(0),) * 4,
        _moments_step,
        (lambda state, given: sqrt(_variance(state, given))) if is_root else _variance,
        _merged_moments,
        Split.AT_BLOCKS,
        is_empty=None if terms.weighted else lambda state: state[1] == 0,
    )


def _spread_slope(is_root: bool, terms: Terms) -> Slope:
    """Zero where there are too few terms, and at the corner where a standard deviation is 0."""

    def scales(state: State, given: Given) -> State:
        centre, mass, distances, _ = state
        variance, freedom = _variance(state, given), mass - given.parameter
        divisor = freedom * (sqrt(variance) if is_root else 0.5)
        scale = select((freedom <= 0) | (mass == 0) | (divisor == 0), 0, given.grad / divisor)
        return (scale, centre, distances / mass, variance)[: 3 + terms.weighted]

    def of_term(scales: State, term: Scalar, weight: Scalar, edge: Scalar) -> Scalar:
        slope = times(term - scales[1] - scales[2], scales[0])
        return slope if weight is None else times(weight, slope)

    def of_weight(scales: State, term: Scalar, weight: Scalar, edge: Scalar) -> Scalar:
        distance = term - scales[1] - scales[2]
        return times((distance * distance - scales[3]) * 0.5, scales[0])

    return Slope(of_term, _spread(is_root, terms)._replace(finish=scales), of_weight)


# Quantiles: see `quantiles`.


def _no_rule(terms: Terms) -> Rule:
    raise NotImplementedError("a median or a quantile ranks all of its terms, so it has no state")


def _middle(low: Scalar, high: Scalar, fraction: Scalar) -> Scalar:
    return select(fraction == 0, low, (low + high) * 0.5)


def _interpolated(low: Scalar, high: Scalar, fraction: Scalar) -> Scalar:
    """From the nearer end, as NumPy does."""
    gap = high - low
    return select(fraction < 0.5, low + gap * fraction, high + gap * (fraction - 1))


def _quantile_slope(terms: Terms) -> Slope:
    """The terms that tie with an end share its part. The scales are each end and that share."""

    def of_term(scales: State, term: Scalar, weight: Scalar, edge: Scalar) -> Scalar:
        lower, upper = [select(combine.same(term, scales[k]), scales[k + 1], 0) for k in (0, 2)]
        return lower + upper

    return Slope(of_term, combining(np.add, (np.float64(0),) * 2, Split.ANYWHERE))


_NUMBERS, _ORDERED, _ANY = "biufc", "biufmM", "biufcmM"
_exact = partial(Reduction, precision=Precision.OWN, curve=Curve.PIECEWISE)
_wide = partial(Reduction, kinds=_NUMBERS, precision=Precision.WIDE, has_neutral=True)
_spreading = partial(Reduction, weights=Weights.COUNT, parameter="ddof")
_ranking = partial(Reduction, weights=Weights.REFUSED, curve=Curve.PIECEWISE)

SUM = _wide("sum", total, _total_slope, 0, curve=Curve.LINEAR)
SCALED_MEAN = Reduction("scaled_mean", _mean, _mean_slope, kinds=_NUMBERS, curve=Curve.LINEAR)
COUNT = _exact("count", _count, None, 0, kinds=_ANY, result=np.int64)
MIN = _exact("min", partial(_extreme, -1), partial(_share_slope, -1, _tie), np.inf, kinds=_ORDERED)
MAX = _exact("max", partial(_extreme, 1), partial(_share_slope, 1, _tie), -np.inf, kinds=_ORDERED)
REDUCTIONS = {
    row.name: row
    for row in (
        SUM,
        _wide("prod", _product, _product_slope, 1),
        replace(SCALED_MEAN, name="mean", weights=Weights.REFUSED),
        Reduction("average", _average, _average_slope, kinds=_NUMBERS, weights=Weights.WEIGH),
        SCALED_MEAN,
        _spreading("var", partial(_spread, False), partial(_spread_slope, False)),
        _spreading("std", partial(_spread, True), partial(_spread_slope, True)),
        MIN,
        MAX,
        _exact("argmin", partial(_place_of_extreme, -1), None, -1, kinds=_ORDERED, result=np.int64),
        _exact("argmax", partial(_place_of_extreme, 1), None, -1, kinds=_ORDERED, result=np.int64),
        _exact("first", partial(_end, False), partial(_end_slope, False), kinds=_ANY),
        _exact("last", partial(_end, True), partial(_end_slope, True), kinds=_ANY),
        COUNT,
        _exact("any", partial(_truth, np.maximum), None, 0, kinds=_NUMBERS, result=np.bool_),
        _exact("all", partial(_truth, np.minimum), None, 1, kinds=_NUMBERS, result=np.bool_),
        Reduction("logsumexp", _logsumexp, _logsumexp_slope, -np.inf),
        _ranking("median", _no_rule, _quantile_slope, between=_middle),
        _ranking("quantile", _no_rule, _quantile_slope, between=_interpolated, takes_q=True),
    )
}
SegmentName = (
    Literal["sum", "add", "prod", "mul", "mean", "average", "scaled_mean", "var", "std"]
    | Literal["min", "max", "argmin", "argmax", "first", "last", "count", "any", "all", "logsumexp"]
    | Literal["median", "quantile"]
    | np.ufunc
)
