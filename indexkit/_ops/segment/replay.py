"""Segment calls of modest size on the host, planned once for each *signature* and then replayed.

A signature is all of a call but its addresses and its numbers of rows, edges and segments. The
general path runs once with a walk that only takes notes. A replay allocates what that did, and
walks by NumPy or by a bound kernel. Whatever it declines, a bad index too, goes the general way.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy import ndarray

from ..._arrays import numpy as host
from ..._arrays.buffer import HOST, Buffer, Ints
from ..._arrays.libraries import describe_operand, known_library
from ..._arrays.numpy import address_of
from ..._frontend.segments import INT64, ONE_BLOCK, Options
from ..._lowering.problem import CACHE_SIZE, Folding, HostEngine
from ..._numerics.folds import Fold
from ..._numerics.rules import Weights
from ..engines import engine_for
from ..index import Selection
from ..small import segments as small
from ..small.limits import REFUSALS, SURELY_SMALL
from ..small.memory import window_on
from ..small.writes import quietly
from .arguments import Arguments, Parsed, index_array, parse_call
from .edges import Edges, Rows, Runs
from .walk import Buffers, end_of, fits_table

# A replay's arrays stand in *slots*: these arguments, then the constants, and what it allocates.
_ROLES = "values", "weights", "grad", "segment_ids", "offsets", "gather"
_VALUES, _WEIGHTS, _GRAD, _IDS, _OFFSETS, _GATHER = range(len(_ROLES))
# What the first axis of a new array counts.
_SEGMENTS, _ROWS, _EDGES = range(3)

Perform = Callable[..., Any]
Held = Any  # an `ndarray`, or the `Buffer` of another library's array
_known: dict[tuple[Any, ...], "Replay | None"] = {}


def replayed(
    perform: Perform, options: Options, arguments: Arguments, grad: Any, *more: Any
) -> Any:
    """`perform(parsed, *more)`, with `grad` before those if there is one; or else `None`."""
    values, ids, size, offsets, axis, gather, weights, mode, wrap = arguments
    signature = [perform, options, more, axis, type(axis), mode, wrap, size is None, type(values)]
    slots: list[Held] = []
    for given in values, weights, grad, ids, offsets, gather:
        if given is None:
            signature.append(None)
        else:
            if type(given) is Selection:
                signature += given._shape, given._bounds, given._wraps, size, np.shape(slots[0])
                signature += given._index.subscripts, given._index.bounds
            if type(given) is not ndarray and (given := _held(given, _ROLES[len(slots)])) is None:
                return None
            signature += given.dtype, given.shape[1:], given.strides
        slots.append(given)
    listed = slots[_GATHER if gather is not None else _VALUES]
    if listed is None or listed.shape[:1] >= (ONE_BLOCK,):
        return None
    try:
        replay = _known[key := tuple(signature)]
    except TypeError:
        return None
    except KeyError:
        parsed = parse_call(options, arguments)
        # NumPy gives an empty array strides that no other has.
        if not 0 < parsed.edges.own.size < ONE_BLOCK or 0 in parsed.call.edges + slots[0].shape:
            return None
        if len(_known) >= CACHE_SIZE:
            _known.clear()
        leading = () if grad is None else (describe_operand(grad, "grad"),)
        replay = _known[key] = _recorded(perform, parsed, slots, leading, more)
    if replay and type(ids) is Selection:
        size = replay.size
    return replay and replay(slots, int(size) if isinstance(size, np.integer) else size)


def _held(given: Any, role: str) -> Held:
    buffer = None
    if type(given) is list and len(given) <= SURELY_SMALL and role in ("values", "weights", "grad"):
        return describe_operand(given, role).owner
    if type(given) is Selection or (type(given) is list and len(given) <= SURELY_SMALL):
        buffer = index_array(given, role) if role in ("segment_ids", "gather") else None
    elif library := known_library(given):
        buffer = library.describe(given)
    return buffer if type(buffer) is Buffer and buffer.device == HOST else None


class Step(NamedTuple):
    """One walk. Its inputs, extras and results are slots, and its `Folding` holds no array."""

    folding: Folding
    arrays: tuple[Ints, Ints, Ints]
    # Whether its own end is the rows of the values.
    backwards: bool


def _recorded(
    perform: Perform, parsed: Parsed, slots: list[Held], grad: Buffers, more: tuple[Any, ...]
) -> "Replay | None":
    call, (segments, gather), _, given, _ = parsed
    rows, offsets = call.options.rows, slots[_OFFSETS]
    if call.axis or len(call.edges) > 1 or call.recipe.source.dated:
        return None
    if any(row.between or (row.weights is Weights.COUNT and len(given) > 1) for row in rows):
        return None
    if (
        slots[_IDS].dtype.kind == "b"
        if offsets is None
        else (offsets.dtype, offsets.strides) != (INT64, (8,))
    ):
        return None
    replay = Replay(parsed)
    numbers = {id(array): k for k, array in [*enumerate(given), *[(_GRAD, g) for g in grad]]}
    held: list[Buffer] = []  # so that no `id` comes twice

    def slot_of(array: Buffer, counted: int) -> int:
        if id(array) in numbers:
            return numbers[id(array)]
        if id(array.owner) not in numbers:
            numbers[id(array.owner)] = len(_ROLES) + len(held)
            held.append(array)
            new = New(counted, array.shape[1:], array.dtype, None if array.shape else array.owner)
            replay.news.append(new)
        return numbers[id(array.owner)]

    def note(fold: Fold, edges: Edges, features: Ints, *groups: Any) -> None:
        backwards = edges.own is gather
        counted = _EDGES if fold.adds else _SEGMENTS if fold.finish and not backwards else _ROWS
        ends = [end_of(segments), end_of(gather)][:: -1 if backwards else 1]
        folding = Folding(
            fold, 0, features, 0, *map(_bare, ends), *[tuple(map(_bare, g)) for g in groups[:3]]
        )
        arrays: Any = [tuple([slot_of(array, counted) for array in group]) for group in groups[:3]]
        replay.steps.append(Step(folding, tuple(arrays), backwards))

    # With no edge in any run, the general path has nothing else to try.
    runs = Runs(np.zeros(segments.size + 1, INT64), segments.shape[0], given[0])
    found = perform(Parsed(call, Edges(runs, gather), given, given, note), *grad, *more)
    replay.several = type(found) is tuple
    replay.results = [
        r if r is None else numbers.get(id(r), -1) for r in (found if replay.several else [found])
    ]
    return None if -1 in replay.results else replay


def _bare(held: Any) -> Any:
    """An array or an end, as a layout alone."""
    if type(held) is Buffer:
        return Buffer(0, held.shape, held.strides, held.dtype, HOST, None, held.library)
    return held and held._replace(array=_bare(held.array))


class New(NamedTuple):
    counted: int
    shape: Ints
    dtype: np.dtype
    constant: ndarray | None


class Replay:
    def __init__(self, parsed: Parsed) -> None:
        self.steps: list[Step] = []
        self.news: list[New] = []
        self.results: list[Any] = []
        self.several, self.size, self._features = False, parsed.edges.own.size, parsed.call.features
        self._bounds = [rows.index.bounds if type(rows) is Rows else None for rows in parsed.edges]
        self._drops = any(bounds and bounds.mode == "drop" for bounds in self._bounds)
        self._width = math.prod(self._features)

    def __call__(self, slots: list[Held], size: Any) -> Any:
        values, weights, grad, ids, offsets, gather = slots
        rows, drops = values.shape[0], self._drops
        edges = rows if gather is None else gather.shape[0]
        if not rows or not edges or (ids is not None and ids.shape[0] != edges):
            return None
        if offsets is not None:
            runs, stated, size = _array(offsets), size, offsets.shape[0] - 1
            if size < 1 or (stated is not None and (type(stated), stated) != (int, size)):
                return None
            first, last = runs.item(0), runs.item(-1)
            if first < 0 or last > edges or np.count_nonzero(runs[1:] < runs[:-1]):
                return None
            if first or last < edges:
                if gather is not None:  # a walk would pass over some of it
                    return None
                drops = True
        elif size is None:
            size = (keys := _array(ids)).item(keys.argmax()) + 1
        if type(size) is not int or not 0 < size < ONE_BLOCK:
            return None
        if (weights is not None and weights.shape[0] != edges) or (
            grad is not None and grad.shape[0] != size
        ):
            return None

        counts = size, rows, edges
        in_numpy = self._in_numpy and small.fits(
            edges * self._width, (max(size, rows), *self._features)
        )
        if not (in_numpy or self._fits_tables(counts, offsets is None)):
            return None
        library = None if type(values) is ndarray else values.library
        for k, (counted, shape, dtype, constant) in enumerate(self.news, len(_ROLES)):
            if constant is not None:
                slots.append(constant)
            elif library and k in self.results:
                slots.append(library.empty((counts[counted], *shape), dtype, values))
            else:
                slots.append(host.allocate((counts[counted], *shape), dtype))
        for folding, (_, _, results), _ in self.steps if drops or weights is not None else ():
            if folding.fold.adds or (drops and not folding.fold.finish):
                result = slots[results[0]]
                ctypes.memset(_address(result), 0, math.prod(result.shape) * result.dtype.itemsize)
        try:
            if not (
                quietly().run(self._by_numpy, slots, counts)
                if in_numpy
                else self._by_kernels(slots, counts)
            ):
                return None
        except REFUSALS:
            if in_numpy:
                return None
            raise
        found = [k if k is None else slots[k].owner if library else slots[k] for k in self.results]
        return tuple(found) if self.several else found[0]

    @cached_property
    def _in_numpy(self) -> bool:
        return all(small.serves(step.folding) for step in self.steps)

    @cached_property
    def _launchers(self) -> list[Callable[..., bool]]:
        return [cast(HostEngine, engine_for(HOST)).bind_fold(step.folding) for step in self.steps]

    def _fits_tables(self, counts: Ints, by_ids: bool) -> bool:
        for folding, _, backwards in self.steps:
            has_table = folding.fold.finish and (by_ids or backwards)
            if has_table and not fits_table(
                folding.fold, counts[backwards], counts[_EDGES], self._features
            ):
                return False
        return True

    def _by_numpy(self, slots: list[Held], counts: Ints) -> bool:
        arrays: list[Any] = [
            held if held is None or type(held) is ndarray else window_on(held) for held in slots
        ]
        (size, rows, edges), (bounds, gathering) = counts, self._bounds
        own = (
            small.picked(arrays[_IDS], bounds, size)
            if bounds
            else small.listed(arrays[_OFFSETS], edges)
        )
        other = small.picked(arrays[_GATHER], gathering, rows) if gathering else (None, None)
        for folding, groups, backwards in self.steps:
            ends = (other, own) if backwards else (own, other)
            given = [[arrays[k] for k in group] for group in groups]
            small.evaluate(folding.fold, edges, self._features, *ends, *given)
        return True

    def _by_kernels(self, slots: list[Held], counts: Ints) -> bool:
        at = [0 if held is None else _address(held) for held in slots]
        size, rows, edges = counts
        own, other = (at[_IDS] or at[_OFFSETS], size), (at[_GATHER], rows if at[_GATHER] else 0)
        for (_, (inputs, extras, results), backwards), launch in zip(
            self.steps, self._launchers, strict=True
        ):
            ends = other + own if backwards else own + other
            if not launch(edges, edges, *ends, [at[k] for k in inputs + extras + results]):
                return False
        return True


def _array(held: Held) -> ndarray:
    return held if type(held) is ndarray else window_on(held)


def _address(held: Held) -> int:
    return address_of(held) if type(held) is ndarray else held.address
