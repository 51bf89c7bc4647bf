"""The segment calls inside a user's `@njit` function: check the arguments, and walk some folds."""

# Numba compiles the inner functions.
# mypy: disable-error-code="no-untyped-def, assignment, misc, operator"

import functools
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable
from numba.np.numpy_support import as_dtype

from .._api.segment import bincount, segment_reduce, segment_reduce_grad, segment_softmax
from .._arrays.dtypes import inexact
from .._frontend import segments as frontend
from .._lowering.bounds import MODES
from .._numerics import folds
from .._numerics.number import FLOAT64, INT64, Number
from .._numerics.primitives import cast, select
from .._numerics.reductions import COUNT, MAX, SUM
from .._numerics.rules import Weights
from .._ops.segment.reduce import passes
from .arguments import OPTIONS, Refusal, constant, constant_choice, number_dtype, overloads
from .bounds import broadcasts
from .inlining import assign, borrowed, converted, holds, inlined, shape_of
from .walk import RUNS, walker

_ENTRIES = "gather, or else values, has {} entries, but segment_ids has {}"
_OFFSET = "offsets[{}] is {}, but offsets must not decrease, and must lie within the {} edges"
_WEIGHTS = "weights has shape {}, but each axis must have length 1, or that of the terms' shape {}"
_RESULT = "{} has shape {{}}, but the result has shape {{}}"
_OUT, _GRAD = _RESULT.format("out"), _RESULT.format("grad")


@overloads(segment_reduce)
def _segment_reduce(given):
    call, modes, prepare = _checked(given)
    (source, uses, (dtype,), (empty,)), out = call.recipe, given.out
    has_out, has_fill = out is not None, given.fill_value is not None
    if has_out and _outline(out, "out", None) != ((None,) * given.values.ndim, dtype):
        raise TypeError(f"out is {out}, but the result has {given.values.ndim} axes of {dtype}")
    if has_out and not out.mutable:
        raise TypeError("out is read-only")
    if has_fill:
        number_dtype(given.fill_value, "fill_value", "biufc" if dtype.kind == "c" else "biuf")
    ((_, fold, *_),) = passes(source, uses, (b"" if has_fill else empty.tobytes(),))
    walk = walker(fold, call.axis, modes)
    unused, default = int(not fold.parameters), empty[()]
    as_result = inlined(lambda x: (converted(x, dtype), dtype.kind in "fc" or holds(dtype, x)))
    inexact_fill = f"a result of dtype {dtype} cannot hold fill_value {{}}"

    def reduce(
        values,
        segment_ids,
        num_segments,
        offsets,
        gather,
        weights,
        fill_value,
        out,
        ddof,
        wrap_negative_indices,
    ):
        arrays, indices = borrowed((values, weights), (segment_ids, offsets, gather))
        own, other, edges, shape = prepare(arrays, indices, num_segments, wrap_negative_indices)
        fill, is_exact = as_result(fill_value if has_fill else default)
        if has_fill and not is_exact:
            raise Refusal(ValueError, inexact_fill, fill_value)
        if has_out and out.shape != shape:
            raise Refusal(ValueError, _OUT, out.shape, shape)
        result = walk(own, other, edges, arrays, (np.float64(ddof), fill)[unused:])[0]
        if has_out:
            assign(out, result)
            return out
        return result

    return reduce


@overloads(segment_reduce_grad)
def _segment_reduce_grad(given):
    call, modes, prepare = _checked(given)
    frontend.check_differentiable(call.options)
    (source, (use,), (natural,), _), along = call.recipe, call.axis
    incoming = _outline(given.grad, "grad", given.values.ndim).dtype
    dtypes = [frontend.gradient_dtype(np.dtype(n.name), natural) for n in source[:2] if n]
    way = folds.backward(source, use, Number.of(incoming), Number.of(dtypes[0]))
    summarises, gathers, weighted = (
        bool(way.summary),
        given.gather is not None,
        bool(source.weights),
    )
    by_runs = modes[0] == RUNS
    summary = way.summary and walker(way.summary, along, modes)
    to_edges, to_weights = walker(way.to_edges, along, modes), walker(way.to_weights, along, modes)
    to_rows = walker(way.to_rows, along, (modes[1], "drop" if by_runs else modes[0]))

    @inlined
    def narrowed(sums):
        (result := sums.new(sums.shape, dtypes[-1])).assign(sums)
        return result

    def gradients(grad, values, segment_ids, offsets, gather, weights, ddof, wrap_negative_indices):
        arrays, indices = borrowed((values, weights), (segment_ids, offsets, gather))
        size = None if by_runs else grad.shape[along]
        own, other, edges, shape = prepare(arrays, indices, size, wrap_negative_indices)
        if grad.shape != shape:
            raise Refusal(ValueError, _GRAD, grad.shape, shape)
        extras = grad, np.float64(ddof)
        inputs = arrays + (summary(own, other, edges, arrays, extras) if summarises else (grad,))
        if not gathers:
            of_values = to_edges(own, other, edges, inputs, ())[0]
        elif by_runs:
            ids = np.searchsorted(offsets, np.arange(edges), "right") - 1
            of_values = to_rows(other, (ids, own[1], False), edges, inputs, ())[0]
        else:
            of_values = to_rows(other, own, edges, inputs, ())[0]
        if weighted:
            return of_values, narrowed(to_weights(own, other, edges, inputs, ())[0])
        return of_values, None

    return gradients


@overloads(segment_softmax)
def _segment_softmax(given):
    vars(given).update(op=MAX.name, gather=None, weights=None, skipna=False, ddof=0)
    call, modes, prepare = _checked(given)
    source = call.recipe.source
    steps = folds.softmax(source, Number.of(inexact(np.dtype(source.values.name))))
    find_pivots, find_shares, find_sums, divide = [walker(fold, call.axis, modes) for fold in steps]

    def softmax(values, segment_ids, num_segments, offsets, wrap_negative_indices):
        arrays, indices = borrowed((values, None), (segment_ids, offsets, None))
        own, other, edges, _ = prepare(arrays, indices, num_segments, wrap_negative_indices)
        pivots = find_pivots(own, other, edges, arrays, ())
        shares = find_shares(own, other, edges, arrays + pivots, ())
        divide(own, other, edges, shares + find_sums(own, other, edges, shares, ()), ())
        return shares[0]

    return softmax


@overloads(bincount)
def _bincount(given):
    frontend.check_integers(_outline(given.x, "x", 1).dtype, "segment_ids")
    number_dtype(given.minlength, "minlength", "iu")
    weighted = given.weights is not None
    row, number, terms = COUNT, INT64, INT64
    if weighted:
        row, number, terms = SUM, FLOAT64, Number.of(_outline(given.weights, "weights", 1).dtype)
    if terms.kind == "c":
        raise TypeError(f"weights of dtype {terms} cannot be cast to float64 safely")
    fold = folds.forward(folds.Source(terms), (folds.Use(row, number, number),), False)
    walk = walker(fold, 0, ("raise", "raise"), in_order=True)

    def count(x, weights, minlength):
        ids, terms = borrowed(x, weights if weighted else x)
        if len(terms) != len(ids):
            raise Refusal(ValueError, "weights has {} entries, but x has {}", len(terms), len(ids))
        if minlength < 0 or _negatives(ids):
            raise ValueError("x must have no negative elements, and minlength must not be negative")
        size, least = _largest(ids) + 1, np.int64(minlength)
        own = ids, size if size > least else least, False
        return walk(own, (None, 0, False), len(ids), (terms,), ())[0]

    return count


def _outline(array: Any, role: str, rank: int | None) -> Any:
    """What the one checker needs of an array whose extents are not yet known."""
    if array is None:
        return None
    if not isinstance(array, types.Array) or rank not in (None, array.ndim):
        raise TypeError(f"inside @njit, {role} must be {f'a {rank}-d' if rank else 'an'} array")
    if (dtype := as_dtype(array.dtype)).kind not in "biufc":
        raise TypeError(f"inside @njit, {role} must hold numbers; got {array}")
    return frontend.Outline((None,) * array.ndim, dtype)


def _checked(given: Any) -> tuple[frontend.Call, tuple[str, str], Any]:
    """What the types say; each end's mode; and what checks the shapes when the call runs."""
    op, axis, skipna = map(constant, (given.op, given.axis, given.skipna))
    acc, q = getattr(given, "acc_dtype", None), getattr(given, "q", None)
    if not (isinstance(op, str | np.ufunc) and isinstance(axis, int) and isinstance(skipna, bool)):
        raise TypeError(
            "inside @njit, op must be one constant string, and axis and skipna constants"
        )
    if not isinstance(acc, types.DTypeSpec | None):
        raise TypeError(f"inside @njit, acc_dtype must be a type, such as np.float64; got {acc}")
    number_dtype(given.ddof, "ddof", "biuf")
    number_dtype(given.wrap_negative_indices, "wrap_negative_indices")
    if (size := getattr(given, "num_segments", types.int64)) is not None:
        number_dtype(size, "num_segments", "iu")
    ids, offsets, gather = [
        _outline(getattr(given, role), role, 1) for role in ("segment_ids", "offsets", "gather")
    ]
    values, weights = (
        _outline(given.values, "values", None),
        _outline(given.weights, "weights", None),
    )
    if frontend.row_named(op).between or q is not None:
        raise TypeError("inside @njit there are no medians or quantiles")
    options = frontend.parse_options(op, None if acc is None else as_dtype(acc.dtype), skipna)
    call = frontend.check_call(options, values, ids, None, offsets, axis, gather, weights)
    mode, infers = constant_choice(given.mode, "mode", MODES), size is None and not offsets
    # Where the largest id gives the number of segments, a negative one has no end to wrap to.
    own = RUNS if offsets else "raise" if infers and mode != "drop" else mode
    counts = bool(weights) and options.rows[0].weights is Weights.COUNT
    return call, (own, mode), _preparer(call.axis, bool(offsets), infers, bool(gather), counts)


@functools.cache
def _preparer(axis: int, by_runs: bool, infers: bool, gathers: bool, counts: bool) -> Any:
    after = axis + 1

    def prepare(arrays, indices, num_segments, wraps):
        """The two ends, the number of edges, and the result's shape."""
        (values, weights), (ids, offsets, gather) = arrays, indices
        edges = len(gather) if gathers else values.shape[axis]
        if by_runs:
            size, reached = len(offsets) - 1, 0
            if size < 0 or (num_segments is not None and num_segments != size):
                raise ValueError("offsets must have one more entry than there are segments")
            for k in range(size + 1):
                if not reached <= np.int64(offsets[k]) <= edges:
                    raise Refusal(ValueError, _OFFSET, k, offsets[k], edges)
                reached = np.int64(offsets[k])
        else:
            if len(ids) != edges:
                raise Refusal(ValueError, _ENTRIES, edges, len(ids))
            size = _largest(ids) + 1 if infers else np.int64(num_segments)
            if size < 0:
                raise ValueError("num_segments must be from 0 to 2**63 - 1")
        terms = (edges,) + values.shape[:axis] + values.shape[after:]
        if not _fits(weights, terms):
            raise Refusal(ValueError, _WEIGHTS, shape_of(weights), terms)
        if counts and _negatives(weights):
            raise ValueError("the weights of a variance are frequencies, but one is negative")
        own = offsets if by_runs else ids, size, False if infers else wraps
        shape = values.shape[:axis] + (size,) + values.shape[after:]
        return own, (gather, values.shape[axis], wraps), edges, shape

    prepare.__qualname__ = f"prepare{axis, by_runs, infers, gathers, counts}"
    return register_jitable(**OPTIONS)(prepare)


@inlined
def _largest(ids):
    """Or -1, if that is larger. It stops at a size that no array can have."""

    def step(largest, item):
        own = cast(item, np.int64)
        own = select((own > 2**62) | ((own < 0) & (item.number.kind == "u")), 2**62, own)
        return select(own > largest, own, largest)

    return ids.reduce(step, -1)


_fits = inlined(
    lambda weights, terms: not weights or broadcasts(weights.shape, terms[: weights.kind.ndim])
)
_negatives = inlined(lambda array: array.reduce(lambda count, x: count + cast(x < 0, np.int64)))
