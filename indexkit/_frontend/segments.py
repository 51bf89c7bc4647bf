"""The one checker of segment calls. It looks at shapes, dtypes and options, and at no element.

An extent may be `None`, if it is not known yet. It then agrees with any other.
"""

import math
import numbers
import operator
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, SupportsIndex

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._arrays.dtypes import (
    as_dtype,
    check_arithmetic,
    check_kind,
    inexact,
    name_of,
    promote,
    widened,
)
from .._arrays.plain import only_numbers
from .._numerics.folds import Fold, Source, Use
from .._numerics.number import Number
from .._numerics.reductions import REDUCTIONS, limit_of
from .._numerics.rules import Precision, Reduction, Weights
from .subscripts import Shape

INT64, DOUBLE = np.dtype(np.int64), np.dtype(np.float64)
_SPELLINGS: dict[Any, str] = {"add": "sum", "mul": "prod", np.add: "sum", np.multiply: "prod"}
_SPELLINGS |= {np.minimum: "min", np.maximum: "max"}
# Only broadcasting gives more edges than this, and a walk over them would never end.
_MOST_EDGES = 2**44
SPARSE_IDS = (
    "ids must count from 0 with few gaps: `pandas.factorize` numbers other keys, such as "
    "timestamps, and `indexkit.coalesce` sums by sparse ids"
)

# The order of a float sum: see `block_length`. From so many features on, threads split those.
NARROW_FEATURES = 8
# A block has at least so many edges, and so many for each segment, to repay its table of states.
_FEWEST_IN_BLOCK, _FEWEST_PER_SEGMENT = 1 << 16, 4
# Enough for any number of threads.
_MOST_BLOCKS = 1 << 10
# Fewer edges than this are always one block.
ONE_BLOCK = 2 * _FEWEST_IN_BLOCK
# A block's length is a multiple of this, so a walk need only look for its end now and then.
BLOCK_UNIT = 1 << 12


class Described(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype: ...


class Outline(NamedTuple):
    """A `Described`, for an array whose own shape or dtype would not do."""

    shape: Shape
    dtype: np.dtype


class Options(NamedTuple):
    """All of a call's arguments that are neither arrays nor about them."""

    rows: tuple[Reduction, ...]
    # Whether the ops came as a tuple, and so the results go as one.
    several: bool = False
    acc: np.dtype | None = None
    skipna: bool = False
    ddof: float = 0.0
    deterministic: bool = True
    # For sums that must have the bits of `np.add.at`.
    in_one_block: bool = False
    # Whether sums of unsigned integers are int64 too, as torch's are.
    signed_sums: bool = False
    q: float | tuple[float, ...] | None = None

    def parameters(self, fold: Fold) -> tuple[np.ndarray, ...]:
        return tuple([np.array(getattr(self, name)) for name in fold.parameters])

    def quantiles(self, row: Reduction) -> tuple[float, ...]:
        """Those of a row that ranks its terms."""
        q: Any = self.q if row.takes_q else 0.5
        return q if isinstance(q, tuple) else (q,)

    def leading(self, row: Reduction) -> tuple[int, ...]:
        """The axis that a sequence of quantiles puts before a result's others."""
        return (len(self.q),) if row.takes_q and isinstance(self.q, tuple) else ()


class Recipe(NamedTuple):
    """What the dtypes make of the options. The last two have an entry for each use."""

    source: Source
    uses: tuple[Use, ...]
    dtypes: tuple[np.dtype, ...]
    # The default results for no terms, as from `checked_fill`.
    empties: tuple[np.ndarray, ...]


class Call(NamedTuple):
    options: Options
    recipe: Recipe
    # The axes of the values from `axis` up to `stop` are reduced, and the others are the features.
    axis: int
    stop: int
    edges: tuple[Any, ...]
    features: tuple[Any, ...]
    # The number of segments, unless only the ids' values can tell.
    size: int | None

    def result_shape(self, size: Any) -> tuple[Any, ...]:
        return (*self.features[: self.axis], size, *self.features[self.axis :])


def parse_options(
    op: Any,
    acc_dtype: Any = None,
    skipna: object = False,
    ddof: Any = 0,
    deterministic: object = True,
    q: Any = None,
) -> Options:
    if not isinstance(ddof, int | numbers.Real | np.bool_) and not hasattr(ddof, "__sym_float__"):
        raise TypeError(f"ddof must be a real number, got {ddof!r}")
    names = op if isinstance(op, tuple | list) else (op,)
    if not names:
        raise ValueError("op must name at least one reduction")
    acc = None if acc_dtype is None else as_dtype(acc_dtype)
    rows = tuple([row_named(name) for name in names])
    if any(row.takes_q for row in rows):
        q = _checked_q(q)
    elif q is not None:
        raise ValueError(f'q is for op="quantile", but op is {op!r}')
    return Options(rows, names is op, acc, bool(skipna), float(ddof), bool(deterministic), q=q)


def _checked_q(given: Any) -> float | tuple[float, ...]:
    if getattr(given, "requires_grad", False):
        raise ValueError("autograd does not follow q; detach it")
    q = only_numbers(given, "q").tolist() if hasattr(given, "tolist") else given
    each = q if isinstance(q, list | tuple | range) else [q]
    if not each or not all(
        isinstance(k, numbers.Real) or hasattr(k, "__sym_float__") for k in each
    ):
        raise TypeError(f"'quantile' needs q, a number or a sequence of numbers; got {given!r}")
    if not all(0 <= k <= 1 for k in each):
        raise ValueError(f"q must be from 0 to 1, got {given!r}")
    return tuple(map(float, each)) if each is q else float(q)


def row_named(name: Any) -> Reduction:
    own: Any = _SPELLINGS.get(name, name) if isinstance(name, str | np.ufunc) else None
    if own in REDUCTIONS:
        return REDUCTIONS[own]
    raise ValueError(f"op must be one of {', '.join(map(repr, REDUCTIONS))}; got {name!r}")


def check_differentiable(options: Options) -> None:
    if options.several or not options.rows[0].slope:
        names = ", ".join([repr(name) for name, row in REDUCTIONS.items() if row.slope])
        given = options.rows if options.several else options.rows[0].name
        raise ValueError(f"for a gradient, op must be one of {names}; got {given!r}")


def one_for_each(given: Any, options: Options, role: str) -> tuple[Any, ...]:
    """`fill_value` or `out`, which may be a tuple if the ops are."""
    count = len(options.rows)
    if not (options.several and isinstance(given, tuple | list)):
        if role == "out" and options.several and given is not None:
            raise TypeError("with a tuple of ops, out must be a tuple too")
        return (given,) * count
    if len(given) != count:
        raise ValueError(f"{role} has {len(given)} entries, but there are {count} ops")
    return tuple(given)


def row_count(count: SupportsIndex, role: str) -> int:
    try:
        number = operator.index(count)
    except TypeError:
        raise TypeError(f"{role} must be an integer, got {count!r}") from None
    if not 0 <= number < 2**63:
        raise ValueError(f"{role} must be from 0 to 2**63 - 1, got {number}")
    return number


def checked_axis(axis: Any, rank: int) -> int:
    if not rank:
        raise ValueError("values must have at least one axis")
    if not hasattr(axis, "__index__"):
        raise TypeError(
            f"axis must be one integer, got {axis!r}; to reduce several adjacent axes, give the "
            "first, and segment_ids with that many axes"
        )
    return normalize_axis_index(operator.index(axis), rank)


def check_call(
    options: Options,
    values: Described,
    segment_ids: Described | None,
    num_segments: SupportsIndex | None,
    offsets: Described | None,
    axis: SupportsIndex,
    gather: Described | None,
    weights: Described | None,
) -> Call:
    """Check all but the values of the ids, of `gather` and of the offsets."""
    arrays: tuple[Any, ...] = values, segment_ids, offsets, gather, weights
    return _checked(
        options,
        None if num_segments is None else row_count(num_segments, "num_segments"),
        checked_axis(axis, len(values.shape)),
        *[a and (a.shape, a.dtype) for a in arrays],
    )


@lru_cache(maxsize=1024)
def _checked(options: Options, size: int | None, axis: int, *arrays: Any) -> Call:
    values, ids, offsets, gather, weights = [array and Outline(*array) for array in arrays]
    recipe = recipe_for(options, values.dtype, weights and weights.dtype)
    if (ids is None) == (offsets is None):
        raise TypeError("give either segment_ids or offsets")
    if gather:
        check_integers(gather.dtype, "gather")
    if ids:
        check_integers(ids.dtype, "segment_ids")
        if not (edges := ids.shape):
            raise ValueError("segment_ids must have at least one axis")
    else:
        size = _count_runs(offsets, size)
        edges = gather.shape if gather else values.shape[axis : axis + 1]
        if len(edges) != 1:
            raise ValueError(f"with offsets, gather must have one axis; got shape {edges}")

    stop = axis + (1 if gather else len(edges))
    own = gather.shape if gather else values.shape[axis:stop]
    if not _agree(own, edges):
        if gather:
            raise ValueError(f"gather has shape {own}, but segment_ids has shape {edges}")
        stacked = len(edges) > 1 and _agree(own[: len(edges) - 1], edges[1:])
        raise ValueError(
            f"values has {' × '.join(map(str, own))} rows at axis {axis}, but segment_ids has "
            f"shape {edges}; without gather they must match" + f". {SEVERAL_KEYS}" * stacked
        )
    edges = tuple([m if n is None else n for n, m in zip(edges, own, strict=True)])
    features = values.shape[:axis] + values.shape[stop:]
    if math.prod([n or 1 for n in edges]) > _MOST_EDGES and 0 not in edges:
        raise MemoryError(f"there are too many edges: shape {edges}")
    if weights:
        _check_weights(weights.shape, edges, features, "segment_ids" if ids else "the edges")
    if size is not None:
        check_size(size, features)
    return Call(options, recipe, axis, stop, edges, features, size)


SEVERAL_KEYS = "To group by several keys, make one of them with `np.ravel_multi_index`"


def check_integers(dtype: np.dtype, role: str) -> None:
    """Bool ids are the segments 0 and 1."""
    if dtype.kind not in ("biu" if role == "segment_ids" else "iu"):
        advice = "; `pandas.factorize` numbers other keys" if role == "segment_ids" else ""
        raise NotIntegersError(f"{role} must hold integers, got dtype {name_of(dtype)}{advice}")


class NotIntegersError(TypeError, IndexError):
    """An index of another dtype: Python's TypeError, and NumPy's IndexError."""


def check_size(size: int, features: Shape) -> None:
    if size * math.prod([1 if n is None else n for n in features]) >= 2**63 // 16:
        raise ValueError(
            f"the result is too large: {size} segments of shape {features}; {SPARSE_IDS}"
        )


def _count_runs(offsets: Outline, size: int | None) -> int | None:
    if len(offsets.shape) != 1 or offsets.shape == (0,):
        raise ValueError(f"offsets must have one axis and at least one entry, got {offsets.shape}")
    if offsets.dtype.kind not in "iu":
        raise TypeError(f"offsets must be integers, got dtype {name_of(offsets.dtype)}")
    if (entries := offsets.shape[0]) is None:
        return size
    if size not in (None, entries - 1):
        raise ValueError(
            f"offsets has {entries} entries, so it describes {entries - 1} segments, not {size}"
        )
    return entries - 1


def _agree(one: Shape, other: Shape) -> bool:
    pairs = zip(one, other, strict=False)
    return len(one) == len(other) and all(n == m or None in (n, m) for n, m in pairs)


def _check_weights(weights: Shape, edges: Shape, features: Shape, owner: str) -> None:
    whole = edges + features
    fits = all(n in (1, m, None) or m is None for n, m in zip(weights, whole, strict=False))
    if not (fits and len(edges) <= len(weights) <= len(whole)):
        raise ValueError(
            f"weights has shape {weights}, but it needs the shape {edges} of {owner}, and after "
            f"that only leading axes of a term, whose shape is {features}; "
            "any axis may have length 1"
        )


@lru_cache(maxsize=1024)
def recipe_for(options: Options, values: np.dtype, weights: np.dtype | None) -> Recipe:
    dated = values.kind in "mM"
    if dated and (weights is not None or options.acc is not None):
        raise TypeError(f"values of dtype {values} take neither weights nor acc_dtype")
    stored = INT64.newbyteorder(values.byteorder) if dated else values
    check_arithmetic(stored, "values")
    if weights is not None:
        check_arithmetic(weights, "weights")
    terms = promote(stored, stored if weights is None else weights)
    if (acc := options.acc) is not None:
        check_arithmetic(acc, "acc_dtype")
        if name_of(promote(terms, acc)) != name_of(acc):
            raise TypeError(
                f"acc_dtype {name_of(acc)} cannot hold the terms' dtype {name_of(terms)}"
            )

    skips = options.skipna and (dated or terms.kind not in "biu")
    uses, dtypes, empties = [], [], []
    for row in options.rows:
        check_kind(row.name, row.kinds, values if dated else terms)
        if weights is not None and row.weights is Weights.REFUSED:
            advice = (
                ': ask for "average", which divides by their sum, '
                'or "scaled_mean", which divides by the number of edges'
            )
            raise ValueError(f"{row.name!r} takes no weights{'' if row.between else advice}")
        compute, dtype = _precision(row, terms, options)
        use = Use(row, Number.of(compute), Number.of(dtype))
        gives_nan = options.skipna and use.result.kind in "fc" and not row.has_neutral
        empty = limit_of(use.result, np.nan if gives_nan else row.empty)
        if dated and not row.result:
            dtype, empty = values.newbyteorder("="), limit_of(use.result, -np.inf)
        uses.append(use)
        dtypes.append(dtype)
        empties.append(np.array(empty))
    source = Source(
        Number.of(stored), None if weights is None else Number.of(weights), skips, dated
    )
    return Recipe(source, tuple(uses), tuple(dtypes), tuple(empties))


def _precision(row: Reduction, terms: np.dtype, options: Options) -> tuple[np.dtype, np.dtype]:
    """The dtype that a row computes in, and that of its result."""
    acc, is_whole = options.acc, terms.kind in "biu"
    compute, result = widened(terms), terms
    if row.precision is Precision.DOUBLE:
        compute, result = promote(terms, DOUBLE), inexact(terms)
    elif row.precision is Precision.WIDE and is_whole:
        unsigned = terms.kind == "u" and not options.signed_sums
        compute = result = np.dtype(np.uint64) if unsigned else INT64
    elif row.precision is Precision.WIDE and acc is None:
        compute = promote(terms, DOUBLE)
    # A float would cost integers their digits, and complex numbers add nothing to real ones.
    if acc is not None and (compute.kind in "biu") == (acc.kind in "biu"):
        part = np.finfo(acc).dtype if acc.kind == "c" and compute.kind != "c" else widened(acc)
        wider = promote(compute, part)
        compute = wider if (wider.kind in "biu") == (compute.kind in "biu") else compute
    return compute, result if row.result is None else np.dtype(row.result)


def checked_fill(given: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`fill_value`, as a fold holds this dtype: a half is a float32, and a date an int64."""
    if given.shape:
        raise ValueError(f"fill_value must be a scalar, got shape {given.shape}")
    refusal = ValueError(f"a result of dtype {name_of(dtype)} cannot hold fill_value {given[()]}")
    if dtype.kind in "mM":
        if hasattr(given[()], "to_numpy"):  # NumPy loses pandas' nanoseconds, and refuses its NaT
            given = np.array("NaT" if given != given else given[()].to_numpy())
        if given.dtype.kind not in f"{dtype.kind}UO":
            raise refusal
        exact = given.astype(dtype.kind + "8")
        # There and back, since a cast to a finer unit wraps round, and so would a comparison.
        if (fill := exact.astype(dtype)).astype(exact.dtype) != exact and not np.isnat(exact):
            raise refusal
        return fill.view(INT64)
    number = given.item()
    if given.dtype.kind in "mM" or not hasattr(number, "imag"):
        raise TypeError(f"fill_value must be a number, got {given[()]!r}")
    if dtype.kind != "c" and number.imag:
        raise refusal
    if dtype.kind in "biu":
        own = Number.of(dtype)
        low, high = int(limit_of(own, -np.inf)), int(limit_of(own, np.inf))
        if not low <= number.real <= high or number.real != int(number.real):
            raise refusal
    rounded = np.array(
        number if dtype.kind == "c" else number.real, "f4" if dtype.kind == "V" else dtype
    )
    return rounded.astype(widened(dtype))


def block_length(edges: int, segments: int, features: int) -> int:
    """A float sum takes each block of so many edges in order, and then adds the blocks in order.

    Any thread may take any block, and they are a power of two, so that threads get equal shares.
    This is also compiled, for `@njit`.
    """
    fewest = max(_FEWEST_IN_BLOCK, _FEWEST_PER_SEGMENT * segments)
    blocks = 1
    while features < NARROW_FEATURES and blocks < _MOST_BLOCKS and edges // blocks >= 2 * fewest:
        blocks *= 2
    return (edges // (blocks * BLOCK_UNIT) + 1) * BLOCK_UNIT


def gradient_dtype(own: np.dtype, terms: np.dtype) -> np.dtype:
    """That for values or weights of this dtype. `terms` is the result's."""
    if own.kind in "biu":
        return np.finfo(widened(inexact(terms))).dtype
    return own if own.kind == "V" else inexact(own)
