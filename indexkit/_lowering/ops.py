"""The table of ops. Code asks a row what it needs to know, and never compares names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal, TypeVar

import numpy as np

from .._arrays.dtypes import check_arithmetic, inexact, name_of, promote, widened
from .._numerics import combine, elementary
from .._numerics.combine import Scalar

# When the order of the updates to one element matters: always; only to the rounding of floats;
# or never, as long as they are computed in x's own dtype.
Order = Enum("Order", "MATTERS ROUNDS FREE")


class Gradient(Enum):
    """What each operand gets of the result's gradient."""

    SUM = auto()  # all of it
    DIFFERENCE = auto()  # all of it, negated for each but the first
    PRODUCT = auto()  # that times the other factors
    EXTREME = auto()  # an equal share, if it is the extreme
    SOFTMAX = auto()  # its share of the sum of exponentials
    PICK = auto()  # all of it, if it is the one that was picked
    SPREAD = auto()  # in proportion to its distance from the mean


class State(Enum):
    """What a segment keeps as it takes its terms, and so what its result is."""

    NONE = auto()  # the running result alone
    COUNT = auto()  # that, to be divided by the number of terms
    EDGE = auto()  # the edge whose term stays
    SHARES = auto()  # the largest term, and the sum of each term's share of it
    TERM = auto()  # the term of the edge whose number is the running result
    TALLY = auto()  # the number of terms alone
    TRUTH = auto()  # the running result of whether each term is non-zero
    MOMENTS = auto()  # a centre, and the sums of the terms' distances from it and of their squares


# A variance's centre is the first term. If cancellation then leaves less than 1 in this many parts
# of the squares, that was an outlier, and they are summed again about the mean.
MOST_CANCELLATION = 1024.0


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """What happens to an element of x and its element of the dense array.

    `combine` works in `Problem.compute`, and its result is rounded to that and converted as C
    does. Without it, a written side gets what the other held.
    """

    name: str
    combine: Callable[[Scalar, Scalar], Scalar] | None = None
    identity: Callable[[np.dtype], float] | None = None
    order: Order = Order.MATTERS
    gradient: Gradient | None = None
    # The kinds of dtype that it computes in. With none, it only moves bytes or offsets.
    kinds: str = "biufc"
    reads_x: bool = True
    writes_x: bool = True
    writes_dense: bool = False
    # NumPy's function for the same step, whose `at` then serves small calls.
    ufunc: np.ufunc | None = None
    # What applies a result that started from `identity` to x, where that is another op.
    merged_by: "Op | None" = None

    @property
    def merge(self) -> "Op":
        return self.merged_by or self

    @property
    def moves(self) -> bool:
        """Whether it copies bytes from one side to the other."""
        return not self.kinds and (self.reads_x or self.writes_x)

    def __repr__(self) -> str:
        return self.name  # kernels are cached under it


def _zero(dtype: np.dtype) -> float:
    return 0 if dtype.kind in "biu" else -0.0  # adding 0.0 would change a -0.0


def _one(dtype: np.dtype) -> float:
    return 1


def _largest(dtype: np.dtype) -> float:
    return 1 if dtype.kind == "b" else int(np.iinfo(dtype).max) if dtype.kind in "iu" else np.inf


def _smallest(dtype: np.dtype) -> float:
    return 0 if dtype.kind == "b" else int(np.iinfo(dtype).min) if dtype.kind in "iu" else -np.inf


def _nan_or(identity: Callable[[np.dtype], float]) -> Callable[[np.dtype], float]:
    return lambda dtype: identity(dtype) if dtype.kind in "biu" else np.nan


def _all_ones(dtype: np.dtype) -> float:
    return -1 if dtype.kind == "i" else _largest(dtype)


GATHER = Op("get", kinds="", writes_x=False, writes_dense=True)
SCATTER = Op("set", kinds="", reads_x=False)
# The dense side gets x's offset from `Operands.address`, as an int32 or int64.
LOCATE = Op("locate", kinds="", reads_x=False, writes_x=False, writes_dense=True)
CHECK = Op("check", kinds="", reads_x=False, writes_x=False)
CONVERT = Op("convert", reads_x=False)
SWAP = Op("swap", writes_dense=True)
FETCH_MUL = Op("fetch_mul", combine.multiply, writes_dense=True)
DIVIDE = Op("div", combine.divide, kinds="f")
EQUAL = Op("equal", combine.same)
LESS = Op("less", combine.less, kinds="f")
ROOT = Op("root", combine.root, kinds="f")
SHARE = Op("share", elementary.softmax_share, kinds="f")
PLUS_LOG = Op("plus_log", elementary.plus_log, kinds="f")

UpdateName = (
    Literal["add", "sum", "sub", "mul", "prod", "min", "max", "fmin", "fmax", "and", "or", "xor"]
    | np.ufunc
)
ADD = Op("add", combine.add, _zero, Order.ROUNDS, Gradient.SUM, ufunc=np.add)
MUL = Op("mul", combine.multiply, _one, Order.ROUNDS, Gradient.PRODUCT, ufunc=np.multiply)
MIN = Op("min", combine.minimum, _largest, Order.FREE, Gradient.EXTREME, "biuf", ufunc=np.minimum)
MAX = Op("max", combine.maximum, _smallest, Order.FREE, Gradient.EXTREME, "biuf", ufunc=np.maximum)
SUB = Op(
    "sub",
    combine.subtract,
    _zero,
    Order.ROUNDS,
    Gradient.DIFFERENCE,
    "iufc",
    ufunc=np.subtract,
    merged_by=ADD,
)
UPDATES = {
    op.name: op
    for op in (
        ADD,
        MUL,
        MIN,
        MAX,
        SUB,
        replace(
            MIN,
            name="fmin",
            combine=combine.least_number,
            identity=_nan_or(_largest),
            ufunc=np.fmin,
        ),
        replace(
            MAX,
            name="fmax",
            combine=combine.greatest_number,
            identity=_nan_or(_smallest),
            ufunc=np.fmax,
        ),
        Op("and", combine.bitwise_and, _all_ones, Order.FREE, kinds="biu", ufunc=np.bitwise_and),
        Op("or", combine.bitwise_or, _zero, Order.FREE, kinds="biu", ufunc=np.bitwise_or),
        Op("xor", combine.bitwise_xor, _zero, Order.FREE, kinds="biu", ufunc=np.bitwise_xor),
    )
}
WRITES = {SCATTER.name: SCATTER, **UPDATES}


@dataclass(frozen=True, eq=False, repr=False)
class SegmentOp:
    """A reduction of a segment's terms: `step` takes each into the running result."""

    name: str
    step: Op
    gradient: Gradient | None
    state: State = State.NONE
    # With `EDGE`: whether the term that is kept stays when it meets a later one.
    stays: Callable[[Scalar, Scalar], Scalar] | None = None
    # With `MOMENTS`: whether the result is the square root.
    root: bool = False
    # The kinds of dtype that its terms may have, if they are not those of its step.
    kinds: str = ""

    def __repr__(self) -> str:
        return self.name

    @property
    def in_double(self) -> bool:
        """Whether it works in double precision: a long sum stalls in single."""
        return self.state in (State.COUNT, State.SHARES, State.MOMENTS)

    def term_dtype(self, values: np.dtype, weights: np.dtype) -> np.dtype:
        dtype = promote(values, weights)
        check_kind(self.name, self.kinds or self.step.kinds, dtype)
        return inexact(dtype) if self.in_double else dtype

    def compute_dtype(
        self, values: np.dtype, weights: np.dtype, acc: np.dtype | None = None
    ) -> np.dtype:
        """The dtype in which terms are formed and combined. It is never a half type."""
        dtype = promote(values, weights)
        if acc is not None:
            check_arithmetic(acc, "acc_dtype")
            if name_of(promote(dtype, acc)) != name_of(acc):
                raise TypeError(
                    f"acc_dtype {name_of(acc)} cannot hold the terms' dtype {name_of(dtype)}"
                )
            dtype = acc
        check_kind(self.name, self.kinds or self.step.kinds, dtype)
        return promote(dtype, np.dtype(np.float64)) if self.in_double else widened(dtype)

    def result_dtype(self, terms: np.dtype) -> np.dtype:
        if self.state in (State.EDGE, State.TALLY):
            return np.dtype(np.int64)
        return np.dtype(bool) if self.state is State.TRUTH else terms

    def start(self, terms: np.dtype) -> float:
        """The running result before the first term. A sum starts from 0.0, as `np.zeros` does."""
        assert self.step.identity
        return self.step.identity(terms) + 0

    def empty(self, terms: np.dtype, skipna: bool = False) -> float:
        """The result for a segment with no terms."""
        if self.state is State.EDGE:
            return -1
        result = self.result_dtype(terms)
        has_neutral = self.state is State.NONE and self.step.order is Order.ROUNDS
        if self.state is State.MOMENTS or (skipna and not has_neutral and result.kind not in "biu"):
            return np.nan
        return 0 if self.state is State.TERM else self.start(result)


SegmentName = (
    Literal["sum", "add", "prod", "mul", "mean", "min", "max", "argmin", "argmax", "logsumexp"]
    | Literal["count", "first", "last", "var", "std", "any", "all"]
    | np.ufunc
)
SUM = SegmentOp("sum", ADD, Gradient.SUM)
COUNT = SegmentOp("count", ADD, None, State.TALLY)
SEGMENT_OPS = {
    op.name: op
    for op in (
        SUM,
        SegmentOp("prod", MUL, Gradient.PRODUCT),
        SegmentOp("mean", ADD, Gradient.SUM, State.COUNT),
        SegmentOp("min", MIN, Gradient.EXTREME),
        SegmentOp("max", MAX, Gradient.EXTREME),
        SegmentOp("argmin", MIN, None, State.EDGE, combine.stays_least),
        SegmentOp("argmax", MAX, None, State.EDGE, combine.stays_greatest),
        SegmentOp("logsumexp", MAX, Gradient.SOFTMAX, State.SHARES),
        COUNT,
        SegmentOp("first", MIN, Gradient.PICK, State.TERM, kinds="biufc"),
        SegmentOp("last", MAX, Gradient.PICK, State.TERM, kinds="biufc"),
        SegmentOp("var", ADD, Gradient.SPREAD, State.MOMENTS, kinds="biuf"),
        SegmentOp("std", ADD, Gradient.SPREAD, State.MOMENTS, root=True, kinds="biuf"),
        SegmentOp("any", MAX, None, State.TRUTH, kinds="biufc"),
        SegmentOp("all", MIN, None, State.TRUTH, kinds="biufc"),
    )
}
# For each op that has one, the reduction that does nothing but repeat it.
REPEATS = {op.step: op for op in SEGMENT_OPS.values() if op.state is State.NONE}
# The two tables' names for one op.
SYNONYMS = {"add": "sum", "sum": "add", "mul": "prod", "prod": "mul"}
_UFUNC_NAMES = {op.ufunc: op.name for op in UPDATES.values()}

AnyOp = TypeVar("AnyOp", Op, SegmentOp)
Need = TypeVar("Need", bound=Enum)
Way = TypeVar("Way")


def named(name: object, table: Mapping[str, AnyOp]) -> AnyOp:
    if isinstance(name, str) and name in table:
        return table[name]
    own = _UFUNC_NAMES.get(name) if isinstance(name, np.ufunc) else name
    if isinstance(own, str):
        for spelling in own, SYNONYMS.get(own, own):
            if spelling in table:
                return table[spelling]
    raise ValueError(f"op must be one of {', '.join(map(repr, table))}; got {name!r}")


def differentiable(table: Mapping[str, AnyOp]) -> dict[str, AnyOp]:
    return {name: op for name, op in table.items() if op.gradient}


def way_for(op: Op | SegmentOp, need: Need | None, ways: Mapping[Need, Way]) -> Way:
    """The code that meets one of an op's needs. Lacking it is an error, never another op."""
    if need is None or need not in ways:
        raise NotImplementedError(f"{op.name!r} is not supported here: nothing implements {need}")
    return ways[need]


def check_kind(name: str, kinds: str, dtype: np.dtype) -> None:
    kind = "f" if dtype.kind == "V" else dtype.kind  # bfloat16
    if kind not in kinds:
        reason = f"the dtype is {name_of(dtype)}"
        if kind == "c" and "f" in kinds:
            reason = "it needs real numbers, and complex numbers have no order"
        raise TypeError(f"{name!r} is not supported: {reason}")
