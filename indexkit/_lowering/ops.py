"""The table of ops. Code asks a row what it needs to know, and never compares names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Literal

import numpy as np

from .._arrays.dtypes import name_of
from .._numerics import combine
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

    def combines_first(self, indexed: np.dtype, compute: np.dtype, ordered: bool) -> bool:
        """Whether consecutive updates of an element may be combined before they reach it."""
        same = name_of(compute) == name_of(indexed)
        if self.order is not Order.ROUNDS:
            return same and self.order is Order.FREE
        if indexed.kind in "biu":
            return same or (indexed.kind != "b" and compute.kind in "iu")  # wrapping commutes
        return not ordered and (same or compute.kind == indexed.kind)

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
_SPELLINGS: dict[Any, Any] = {"sum": "add", "prod": "mul"} | {
    op.ufunc: op.name for op in UPDATES.values()
}


def named(name: object, table: Mapping[str, Op]) -> Op:
    if isinstance(name, str | np.ufunc) and (own := _SPELLINGS.get(name, name)) in table:
        return table[own]
    raise ValueError(f"op must be one of {', '.join(map(repr, table))}; got {name!r}")


def differentiable(table: Mapping[str, Op]) -> dict[str, Op]:
    return {name: op for name, op in table.items() if op.gradient}
