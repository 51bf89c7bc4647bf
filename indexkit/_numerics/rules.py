"""What a row of the table of reductions is made of.

A *state* is a tuple of scalars. A segment's state starts as its rule says, takes a step for each
edge, and is finished into the result. All the functions here are scalar functions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from .number import Number
from .primitives import Scalar, ScalarFunction

State = tuple[Scalar, ...]


class Terms(NamedTuple):
    """What a row's functions are made for."""

    # The type that terms and weights have when a step gets them.
    number: Number
    # Whether a step gets a weight. That is never so for a row whose weights scale its terms.
    weighted: bool = False
    # Whether they are dates or durations, as int64. NaT is then the least, and acts as NaN.
    dated: bool = False
    # Whether the edges are cut whatever the rule's `split` says, as Dask's chunks cut them.
    in_parts: bool = False


class Given(NamedTuple):
    """What a finish gets beside the state."""

    # The number of terms, as an int64, if the rule `counts`.
    terms: Scalar
    # A float64, if the row names one.
    parameter: Scalar
    # For a slope's summary: the gradient for the segment's result.
    grad: Scalar = None


class Split(Enum):
    """Where one call may cut a segment's edges, to merge the states of the parts in order."""

    NEVER = auto()
    # Merging rounds otherwise than stepping, so the cuts must be those that the shapes fix. A merge
    # with the start, on either side, must change no bit.
    AT_BLOCKS = auto()
    ANYWHERE = auto()


class Rule(NamedTuple):
    # NumPy scalars, which give each field its type too.
    start: tuple[Any, ...]
    # (state, term, weight or None, the edge's number) -> state
    step: Callable[[State, Scalar, Scalar, Scalar], State]
    # (state, Given) -> the result. A slope's summary gives a tuple of *scales*.
    finish: Callable[[State, Given], Any]
    # (state, that of other edges) -> state. Dask needs it, and so does any `Split` but the first.
    merge: Callable[[State, State], State] | None = None
    split: Split = Split.NEVER
    counts: bool = False
    # The fields that hold an edge's number, or -1. Dask renumbers them before it merges.
    edge_fields: tuple[int, ...] = ()

    # The rest only save time.
    # (state) -> whether it took no term, which spares a count.
    is_empty: ScalarFunction | None = None
    # (state, term) -> a test that mostly holds, and then a step would change nothing.
    ignores: ScalarFunction | None = None
    # (state) -> whether the terms would have given it in any order, and with any repeated.
    is_settled: ScalarFunction | None = None
    # If a step is one ufunc for each field: those, and (term, weight) -> their second operands.
    ufuncs: tuple[np.ufunc, ...] | None = None
    operands: Callable[[Scalar, Scalar], State] | None = None

    @property
    def repeats(self) -> np.ufunc | None:
        """The ufunc whose `at` gives the result from the terms alone, if there is one."""
        is_plain = self.operands is term_itself and self.finish is first_field
        return self.ufuncs[0] if is_plain and self.ufuncs else None


def term_itself(term: Scalar, weight: Scalar) -> State:
    return (term,)


def first_field(state: State, given: Given) -> Scalar:
    return state[0]


class Slope(NamedTuple):
    """A gradient. Complex ones are conjugated, as in torch."""

    # (the segment's scales, term, weight or None, the edge's number) -> the gradient for the term
    of_term: Callable[[State, Scalar, Scalar, Scalar], Scalar]
    # A walk that finds the scales. With none, the only one is the gradient for the result.
    summary: Rule | None = None
    # As `of_term`, for a weight that a step gets.
    of_weight: Callable[[State, Scalar, Scalar, Scalar], Scalar] | None = None


class Precision(Enum):
    """The type that a row computes in, and that of its result."""

    OWN = auto()  # that of the terms
    WIDE = auto()  # 64 bits, or a narrower `acc_dtype`; an integer result keeps them
    DOUBLE = auto()  # double precision; integers give a float64


class Weights(Enum):
    SCALE = auto()  # each multiplies its edge's values
    WEIGH = auto()  # the step gets them
    COUNT = auto()  # likewise, and they are frequencies, so none is negative
    REFUSED = auto()


class Curve(Enum):
    """How the result depends on the terms."""

    LINEAR = auto()  # so that a slope looks at no term
    PIECEWISE = auto()  # linear, but for corners
    SMOOTH = auto()


@dataclass(frozen=True, eq=False, repr=False)
class Reduction:
    """One row. Whatever it lacks is an error where it is needed."""

    name: str
    rule: Callable[[Terms], Rule]
    slope: Callable[[Terms], Slope] | None = None
    # The result for a segment with no terms. An integer type has its limits for the infinities,
    # and 0 for NaN.
    empty: float = np.nan
    # Whether that stands with `skipna` too, where a float result is otherwise NaN.
    has_neutral: bool = False
    # The kinds of dtype that its terms may have.
    kinds: str = "biuf"
    precision: Precision = Precision.DOUBLE
    # The result's type, if that does not follow the terms'.
    result: type[np.generic] | None = None
    weights: Weights = Weights.SCALE
    curve: Curve = Curve.SMOOTH
    # The option of a call that its finish gets, by name. Kernels read it, and do not compile it in.
    parameter: str = ""
    # For a row that ranks its terms, and so has no rule: (low, high, fraction) -> the result.
    between: ScalarFunction | None = None
    takes_q: bool = False

    def __repr__(self) -> str:
        return self.name  # kernels are cached under it
