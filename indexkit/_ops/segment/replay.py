"""Segment calls on the host, planned once for each *signature* and then replayed.

A signature is all of a call but its addresses, with its numbers of rows, edges and segments only as
powers of two. The general path runs once with a walk that just takes notes. A replay allocates what
that did, and walks by NumPy or by bound kernels. Whatever it declines, a bad index too, goes the
general way, which so raises every error.
"""

import ctypes
import math
import operator
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy import ndarray

from ..._arrays import numpy as host
from ..._arrays.buffer import HOST, Buffer, Ints
from ..._arrays.libraries import describe_operand
from ..._arrays.numpy import address_of
from ..._frontend.segments import INT64, ONE_BLOCK, Options, block_length, parse_options
from ..._lowering.problem import CACHE_SIZE, Folding, HostEngine, Picks
from ..._numerics.folds import Fold
from ..._numerics.rules import Weights
from ..._settings import get_num_threads
from ..engines import engine_for
from ..index import Selection
from ..small import limits
from ..small import segments as small
from ..small.memory import window_on
from ..small.writes import quietly
from .arguments import Arguments, Parsed, index_array, parse_call
from .edges import Edges, Rows, Runs, Segments
from .grad import segment_gradients
from .reduce import reduce_segments
from .softmax import OPTIONS, segment_softmax
from .walk import Buffers, block_of, end_of, fits_table, looks_sorted

# A replay's numbers stand in *slots*: four extents, the addresses of the arguments, and those of
# what the general path made. The keys are the ids or the offsets.
_SEGMENTS, _ROWS, _EDGES, _BLOCK = range(4)
_VALUES, _WEIGHTS, _GRAD, _KEYS, _GATHER, _FIRST_MADE = range(4, 10)
# Beyond so many, the general path's time no longer shows.
_MOST_SEGMENTS = 1 << 17
_PLAIN_FILLS = frozenset([type(None), int, float])
# The largest of some objects has no `item`. Torch raises the last for a tensor that is not dense.
_DECLINED = *limits.REFUSALS, AttributeError, MemoryError, RuntimeError

Perform = Callable[..., Any]
# The `Options`, or the arguments of `parse_options`.
How = tuple[Any, ...]
Maker = Callable[[Any, Ints, np.dtype], tuple[Any, int]]
# All that a signature holds of an array; the length of its first axis; and its address.
Glance = tuple[Any, int, int]

_known: dict[tuple[Any, ...], "Replay | None"] = {}


class Kind(NamedTuple):
    """How to handle the arrays of one library, in as few steps as can be."""

    # It raises for an array that only the general path can take.
    glance: Callable[[Any], Glance]
    # Takes the values, a shape and a dtype. Gives a new array and its address.
    empty: Maker
    # NumPy's look at an array that is not its own.
    view: Callable[[Any], ndarray]


def glance_at(given: Any) -> Glance:
    if type(given) is ndarray:
        shape = given.shape
        return (given.dtype, shape[1:], given.strides), shape[0], address_of(given)
    if type(given) is not Selection:
        raise TypeError(type(given))
    array, index = index_array(given, "a Selection"), given._index
    if type(array) is not Buffer or array.device != HOST:
        raise TypeError(type(array.owner))
    meaning = given._shape[1:], given._bounds, given._wraps, index.subscripts, index.bounds
    return (array.dtype, array.shape[1:], array.strides, meaning), array.shape[0], array.address


def _empty(values: Any, shape: Ints, dtype: np.dtype) -> tuple[ndarray, int]:
    array = host.allocate(shape, dtype)
    return array, address_of(array)


NUMPY = Kind(glance_at, _empty, lambda given: window_on(index_array(given, "a Selection")))


def reduce(how: How, arguments: Any, fill: Any, kind: Kind = NUMPY) -> Any:
    if type(fill) not in _PLAIN_FILLS:
        return None
    # Zeros of two signs would be one key, and no NaN would ever be found again.
    more = (struct.pack("d", fill) if type(fill) is float else fill,)
    return replayed(_reduce, how, arguments, None, more, kind)


def _reduce(parsed: Parsed, fill: int | bytes | None) -> Any:
    return reduce_segments(parsed, struct.unpack("d", fill)[0] if type(fill) is bytes else fill)


def gradients(how: How, arguments: Any, grad: Any, wanted: Any, kind: Kind = NUMPY) -> Any:
    return None if grad is None else replayed(segment_gradients, how, arguments, grad, wanted, kind)


def softmax(arguments: Any, kind: Kind = NUMPY) -> Any:
    return replayed(segment_softmax, OPTIONS, arguments, None, (), kind)


def replayed(perform: Perform, how: How, arguments: Any, grad: Any, more: Any, kind: Kind) -> Any:
    """`perform(parsed, *more)`, with `grad` before those if there is one; or else `None`.

    `arguments` are the fields of `Arguments`. Each line here shows in a call, and a loop would.
    """
    values, ids, stated, offsets, axis, gather, weights, mode, wrap = arguments
    glance, keys = kind.glance, ids if offsets is None else offsets
    of_gather = of_weights = of_grad = None
    gather_at = weights_at = grad_at = 0
    try:
        of_values, rows, values_at = glance(values)
        of_keys, length, keys_at = glance(keys)
        edges = weighed = rows
        if gather is not None:
            of_gather, edges, gather_at = glance(gather)
            if type(gather) is Selection and gather._shape[0] != rows:
                return None
        if weights is not None:
            of_weights, weighed, weights_at = glance(weights)
        if not (type(axis) is int and rows and edges):
            return None
        if stated is not None:
            stated = operator.index(stated)
        if grad is not None:
            of_grad, stated, grad_at = glance(grad)
        if offsets is not None:
            size = length - 1 if ids is None else 0
        elif length != edges:
            return None
        elif type(ids) is Selection:
            size = ids._shape[0]
        else:
            size = ids.max().item() + 1 if stated is None and edges < ONE_BLOCK else stated
        if not (type(size) is int and 0 < size < _MOST_SEGMENTS and stated in (size, None)):
            return None
        if weights is not None and weighed != edges:
            return None
        block = edges
        if edges >= ONE_BLOCK:
            # The general path gains more from sorted ids, and from what a Selection keeps.
            if Selection in (type(ids), type(gather)):
                return None
            if ids is not None and looks_sorted(ids if type(ids) is ndarray else kind.view(ids)):
                return None
            block = block_length(edges, size, 1)

        signature = (
            (perform, how, more, axis, mode, wrap, stated is None, ids is None),
            (of_values, of_weights, of_grad, of_keys, of_gather),
            (size.bit_length(), rows.bit_length(), edges.bit_length(), (edges - 1) // block),
            get_num_threads(),
            limits.enabled,
        )
        if (replay := _known.get(signature, ...)) is ...:
            options = how if type(how) is Options else parse_options(*how)
            parsed = parse_call(options, Arguments(values, ids, stated, *arguments[3:]))
            if len(_known) >= CACHE_SIZE:
                _known.clear()
            replay = _known[signature] = _recorded(perform, parsed, keys, grad, more, kind)
        if replay is None:
            return None

        at = [size, rows, edges, block, values_at, weights_at, grad_at, keys_at, gather_at]
        held = [None, None, None, None, values, weights, grad, keys, gather]
        for counted, shape, dtype, make, needs_zeros in replay.made:
            array, address = make(values, (at[counted], *shape), dtype)
            if needs_zeros:
                ctypes.memset(address, 0, array.nbytes)
            held.append(array)
            at.append(address)
    except _DECLINED:
        return None
    return replay.results(held) if replay.run(held, at) else None


class Made(NamedTuple):
    """The result of a walk, or a constant that one reads."""

    counted: int
    shape: Ints
    dtype: Any
    make: Maker
    # A map may add to it, or pass over the rows of dropped edges.
    needs_zeros: bool = False


class Step(NamedTuple):
    folding: Folding
    # The slots of its ends' addresses and sizes, and then those of its arrays.
    slots: list[int]


class Replay(NamedTuple):
    """It holds no array of the call that was recorded."""

    made: list[Made]
    # These take the slots' arrays. The first takes their numbers too, and is false at a bad index.
    run: Callable[[list[Any], list[int]], bool]
    results: Callable[[list[Any]], Any]


def _recorded(
    perform: Perform, parsed: Parsed, keys: Any, grad: Any, more: Any, kind: Kind
) -> Replay | None:
    call, (segments, gather), _, given, _ = parsed
    if not _is_replayable(parsed, index_array(keys, "segment_ids")):
        return None
    (edges,), grads = call.edges, [] if grad is None else [describe_operand(grad, "grad")]
    # An argument is known by its buffer, and any other array by its owner.
    slots = {id(a): k for k, a in enumerate(given, _VALUES)} | {id(g): _GRAD for g in grads}
    made: list[Made] = []
    steps: list[Step] = []

    def note(fold: Fold, ends: Edges, features: Ints, *groups: Buffers) -> None:
        (inputs, extras, results), backwards = groups[:3], ends.own is gather
        counted = _ROWS if backwards else _SEGMENTS if fold.finish else _EDGES
        zeroed = fold.adds or (parsed.edges.drops and not fold.finish)
        for array in *[extra for extra in extras if not extra.shape], *results[fold.in_place :]:
            slots[id(array.owner)] = _FIRST_MADE + len(made)
            new = Made(counted, array.shape[1:], array.dtype, NUMPY.empty, zeroed)
            made.append(new if array.shape else Made(counted, (), array.owner, _constant))
        pairs = [(end_of(segments), _KEYS, _SEGMENTS), (end_of(gather), _GATHER, _ROWS)]
        (own, *own_slots), (other, *other_slots) = reversed(pairs) if backwards else pairs
        arrays = [slots.get(id(a)) or slots[id(a.owner)] for a in inputs + extras + results]
        block = edges if call.options.in_one_block else block_of(fold, segments, features)
        folding = Folding(fold, edges, features, block, own, other, inputs, extras, results)
        steps.append(Step(folding, own_slots + other_slots + arrays))

    # With no edge in any run, the general path has nothing else to try.
    runs = Runs(np.zeros(segments.size + 1, INT64), edges, given[0])
    found = perform(Parsed(call, Edges(runs, gather), given, given, note), *grads, *more)
    each = found if type(found) is tuple else [found]
    results = [_SEGMENTS if array is None else slots.get(id(array), -1) for array in each]
    if -1 in results:  # it took more than walks
        return None
    for k in {k - _FIRST_MADE for k in results if k >= _FIRST_MADE}:
        made[k] = made[k]._replace(make=kind.empty)
    is_small = all(_is_small(step.folding) for step in steps)
    run = _by_numpy(steps, parsed.edges, kind) if is_small else _by_kernels(steps, segments)
    pick = operator.itemgetter(*results)
    is_lone_tuple = each is found and len(each) == 1
    return run and Replay(made, run, (lambda held: (pick(held),)) if is_lone_tuple else pick)


def _is_replayable(parsed: Parsed, keys: Buffer) -> bool:
    """Whether the general path walks the arrays as they lie, and looks at none of them itself."""
    call, is_weighted = parsed.call, len(parsed.given) > 1
    if call.axis or len(call.edges) > 1 or 0 in call.features or call.recipe.source.dated:
        return False
    for row in call.options.rows:
        if row.between or (row.weights is Weights.COUNT and is_weighted):
            return False
    if type(parsed.edges.own) is Runs:
        return (keys.dtype, keys.strides) == (INT64, (INT64.itemsize,))
    return keys.dtype.kind != "b"


def _constant(values: Any, shape: Ints, array: Any) -> tuple[ndarray, int]:
    return array, address_of(array)


def _is_small(folding: Folding) -> bool:
    """If the least call of its signature is."""
    edges, rows = [1 << n.bit_length() - 1 for n in (folding.edges, folding.results[0].shape[0])]
    fits = small.fits(edges * math.prod(folding.features), (rows, *folding.features))
    return fits and small.serves(folding)


def _by_kernels(steps: list[Step], segments: Segments) -> Callable[..., bool] | None:
    for (fold, edges, features, _, own, *_), _ in steps:
        if fold.finish and type(own) is Picks and not fits_table(fold, own.size, edges, features):
            return None
    engine, has_runs = cast(HostEngine, engine_for(HOST)), type(segments) is Runs
    launches = [
        (engine.bind_fold(s.folding), operator.itemgetter(_EDGES, _BLOCK, *s.slots)) for s in steps
    ]

    def run(held: list[Any], at: list[int]) -> bool:
        if has_runs and not engine.covers(at[_KEYS], at[_SEGMENTS], at[_EDGES]):
            return False
        for launch, pick in launches:  # noqa: SIM110
            if not launch(*pick(at)):
                return False
        return True

    return run


def _by_numpy(steps: list[Step], edges: Edges, kind: Kind) -> Callable[..., bool]:
    bounds, gathering = [rows.index.bounds if type(rows) is Rows else None for rows in edges]
    walks = [
        (small.evaluator(folding.fold, folding.features), own, other, operator.itemgetter(0, *rest))
        for folding, (own, _, other, _, *rest) in steps
    ]

    def run(held: list[Any], at: list[int]) -> bool:
        arrays: Any = [a if a is None or type(a) is ndarray else kind.view(a) for a in held]
        try:
            if bounds:
                arrays[_KEYS] = small.picked(arrays[_KEYS], bounds, at[_SEGMENTS])
            else:
                arrays[_KEYS] = small.listed(arrays[_KEYS], at[_EDGES])
                if arrays[_KEYS][1] is not None:  # the offsets leave some edges out
                    return False
            if gathering:
                arrays[_GATHER] = small.picked(arrays[_GATHER], gathering, at[_ROWS])
            for evaluate, own, other, pick in walks:
                quietly().run(evaluate, arrays[own], arrays[other], pick(arrays)[1:])
        except limits.REFUSALS:
            return False
        return True

    return run
