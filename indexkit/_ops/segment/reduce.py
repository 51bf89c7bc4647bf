"""`segment_reduce` on users' own arrays: describe them, walk the edges, hand back arrays."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import HOST, AnyArray, ArrayLike, Buffer, Ints
from ..._arrays.dtypes import is_placeholder, promote, same_bytes, widened
from ..._arrays.libraries import describe_operand, describe_out
from ..._frontend.segments import (
    INT64,
    SPARSE_IDS,
    block_length,
    checked_fill,
    one_for_each,
)
from ..._lowering.bounds import TRUSTED
from ..._numerics.folds import Fold, Source, Use, forward, rule_of
from ..._numerics.rules import Split
from ..index import Index, index_of
from ..move import check_out, copy_of, fill, takes_result, write
from ..small import segments as small
from ..target import Target
from ..update import update
from .arguments import Parsed
from .edges import Runs, numbers_to
from .quantiles import reduce_quantiles
from .views import axis_first, new_like, stretched
from .walk import as_runs, is_narrow, is_sparse

# Ops in one pass. The states of more would not stay in registers anyway.
_MOST_AT_ONCE = 8


class Pass(NamedTuple):
    """One walk, for some of a call's ops."""

    members: tuple[int, ...]
    fold: Fold
    fills: bool
    # The `Op` that a write could repeat to the same effect, for one op of plain values.
    repeats: Any


def reduce_segments(parsed: Parsed, fill_value: ArrayLike = None, out: AnyArray = None) -> Any:
    """The result, or a tuple of them."""
    call, edges, factors, *_ = parsed
    options, recipe, shape = call.options, call.recipe, parsed.result_shape
    empties = recipe.empties
    if fill_value is not None:
        given = zip(
            one_for_each(fill_value, options, "fill_value"), recipe.dtypes, empties, strict=True
        )
        empties = tuple([own if v is None else parse_fill(v, dtype) for v, dtype, own in given])
    outs = one_for_each(out, options, "out")
    shapes = [options.leading(row) + shape for row in options.rows]
    wanted = [array if array is None else describe_out(array) for array in outs]
    results = [
        _result_in(own, shape, dtype, parsed, wanted)
        for own, shape, dtype in zip(wanted, shapes, recipe.dtypes, strict=True)
    ]
    if out is not None:
        edges.check(factors[0])

    if any(row.between for row in options.rows):
        reduce_quantiles(parsed, results, empties)
    numbers = [axis_first(result, call.axis) for result in results]
    if recipe.source.dated:
        numbers = [own.view(INT64) for own in numbers]
    for one in passes(recipe.source, recipe.uses, tuple([empty.tobytes() for empty in empties])):
        blanks = tuple([host.describe(empties[k]) for k in one.members])
        own = tuple([numbers[k] for k in one.members])
        if not (one.repeats and _scatter(parsed, one, own[0])):
            extras = *map(host.describe, options.parameters(one.fold)), *blanks * one.fills
            inputs = factors if one.fold.inputs else ()
            parsed.walk(
                one.fold, edges, call.features, inputs, extras, own, blanks, options.in_one_block
            )

    for array, destination, result in zip(outs, wanted, results, strict=True):
        if destination:
            if destination is not result:
                write(Target(destination), result)
            destination.library.mark_written(array, destination)
    found = [
        result.owner if array is None else array
        for array, result in zip(outs, results, strict=True)
    ]
    return tuple(found) if options.several else found[0]


def _result_in(
    out: Buffer | None, shape: Ints, dtype: np.dtype, parsed: Parsed, outs: list[Buffer | None]
) -> Buffer:
    """`out`, if kernels may write straight into it; or else a new array."""
    if out:
        check_out(out, parsed.factors[0].device, shape, dtype)
        ends = [e.buffer if isinstance(e, Runs) else e.index.arrays[0] for e in parsed.edges if e]
        others = [other for other in outs if other and other is not out]
        if takes_result(out, dtype, [*ends, *parsed.factors, *others]):
            return out
    try:
        return new_like(parsed.given[0], shape, dtype)
    except MemoryError as error:
        size = parsed.edges.own.size
        raise MemoryError(f"there is no room for {size} segments; {SPARSE_IDS}") from error


def parse_fill(value: ArrayLike, dtype: np.dtype) -> np.ndarray:
    given = describe_operand(value, "fill_value")
    if is_placeholder(given.dtype):
        given = copy_of(given, widened(given.dtype))
    return checked_fill(
        given.owner if given.library is host else given.library.download(given), dtype
    )


@lru_cache(maxsize=1024)
def passes(source: Source, uses: tuple[Use, ...], empties: tuple[bytes, ...]) -> tuple[Pass, ...]:
    """Ops that take all their edges in order cannot share a walk with those that go by blocks."""
    rules = {k: rule_of(source, use)[0] for k, use in enumerate(uses) if not use.row.between}
    serial = [k for k, rule in rules.items() if rule.split is Split.NEVER]
    found = []
    for kind in serial, [k for k in rules if k not in serial]:
        for first in range(0, len(kind), _MOST_AT_ONCE):
            members = tuple(kind[first : first + _MOST_AT_ONCE])
            own = tuple([uses[k] for k in members])
            fills = _results_of_nothing(forward(source, own, False)) != [
                empties[k] for k in members
            ]
            fold, repeats = forward(source, own, fills), None
            if len(uses) == 1 and not (fills or source.weights or source.skipna):
                repeats = small.OPS.get(rules[0].repeats)
            found.append(Pass(members, fold, fills, repeats))
    return tuple(found)


def _results_of_nothing(fold: Fold) -> list[bytes] | None:
    """Unless they depend on an option, or on the device, as the bits of a NaN do."""
    assert fold.finish
    if fold.extras:
        return None
    with np.errstate(all="ignore"):
        results = fold.finish(fold.start, np.int64(0), ())
    return None if np.isnan(results).any() else [result.tobytes() for result in results]


def _scatter(parsed: Parsed, one: Pass, out: Buffer) -> bool:
    """Apply the values as a write does, where that spares a sort or a wait, to the same bits."""
    (call, (ids, gather), (values,), *_), (start,) = parsed, one.fold.start
    if gather or type(ids) is Runs or 0 in values.shape or 0 in out.shape:
        return False
    if promote(values.dtype, start.dtype) != start.dtype:  # torch sums uint64 in int64
        return False
    if values.device == HOST and small.fits(math.prod(values.shape), out.shape):
        return False
    options, features = call.options, call.features
    narrow, in_place = is_narrow(features, values), same_bytes(start.dtype, out.dtype)
    if values.device == HOST and not (in_place and (is_sparse(ids) or not narrow)):
        return False
    if ids.index.memo is not None and not narrow:
        return False
    if type(as_runs(ids, features, values)) is Runs:
        return False
    table = fill(out if in_place else out.empty(out.shape, start.dtype), start)
    (count,), index = ids.shape, ids.index
    block = block_length(count, ids.size, math.prod(features))
    in_blocks = one.fold.split is Split.AT_BLOCKS and options.deterministic
    if in_blocks and block < count and not options.in_one_block:
        if values.device == HOST:
            return False
        # Each block goes to a table of its own, and those to the one, so no run is long.
        parsed.edges.check(values)
        blocks = numbers_to(-(-count // block), values)
        each = copy_of(stretched(blocks, (*blocks.shape, block))).reshaped((count,))
        parts = fill(out.empty((*blocks.shape, *out.shape), start.dtype), start)
        pair = Index(index.subscripts * 2, [], [each, *index.arrays], index.bounds)
        update(Target(parts, pair), values, one.repeats)
        lone = table.restride((1, *table.shape), (0, *table.strides))
        update(Target(lone, index_of(fill(blocks, 0), TRUSTED)), parts, one.repeats)
    else:
        update(Target(table, index), values, one.repeats, not options.deterministic)
    if not in_place:
        write(Target(out), table, in_kernel=True)
    return True
