"""Run a fold over the edges: by NumPy, by runs, by a table of states, or by groups."""

import math
from typing import Any, cast

import numpy as np

from ..._arrays.buffer import HOST, Buffer, Ints
from ..._frontend.segments import NARROW_FEATURES, block_length
from ..._lowering.bounds import INDEX_CHANGED, TRUSTED
from ..._lowering.problem import Folding, Groups, HostEngine, Picks
from ..._numerics.folds import Fold
from ..._numerics.rules import Split
from ..._settings import get_num_threads
from ..engines import engine_for
from ..move import write
from ..small import segments as small
from ..small.memory import window_on
from ..target import Target
from .edges import Edges, Rows, Runs, Segments

# From this length a row fills its cache lines, and reading rows in grouped order is the faster.
WIDE_ROW_BYTES = 64
# With more segments than this for each edge, a state or an offset for each costs more than a sort.
_MOST_SEGMENTS_PER_EDGE, _FREE_SEGMENTS = 4, 1 << 12
# Fewer narrow terms than this are through a table before their ids could be found to be sorted.
_FEWEST_SCANNED = 1 << 14
_SAMPLE = 32
# What grouping holds for each edge: its key, its place in the order and its other end, or so.
_GROUPING_BYTES = 16
# A table of this size stays in the caches, and so many terms need no more than a thread or two.
_TABLE_BYTES, _FEW_ELEMENTS, _COLUMNS_PER_THREAD = 1 << 23, 1 << 22, 16
# Beside wider rows than this, grouping their edges costs nothing.
_WIDEST_TABLE = 64

Buffers = tuple[Buffer, ...]


def walk(
    fold: Fold,
    edges: Edges,
    features: Ints,
    inputs: Buffers,
    extras: Buffers,
    results: Buffers,
    blanks: Buffers = (),
    in_one_block: bool = False,
) -> None:
    """See `Folding`. `blanks` are what the fold gives for no edges, or a map for a dropped one.

    With none, such rows may be left as they are. A bad index raises, and may leave anything.
    """
    (own, other), like = edges, results[0]
    (count,) = own.shape
    if not count or not own.size or 0 in features or (other and not other.size):
        edges.check(like)
        _fill(results, blanks)
        return
    block = count if in_one_block else block_of(fold, own, features)
    folding = Folding(
        fold, count, features, block, end_of(own), end_of(other), inputs, extras, results
    )
    if not fold.finish and edges.drops:
        _fill(results, blanks)
    if like.device == HOST and small.fits(count * math.prod(features), like.shape):
        if small.fold(folding):
            return
        edges.check(like)  # so that a bad index needs no kernel either
    if like.device != HOST and not fold.finish:
        ends = [rows and Rows(rows.index, rows.size) for rows in edges.checked(like)]
        folding = folding._replace(own=end_of(ends[0]), other=end_of(ends[1]))
    elif fold.finish:
        ungrouped = _ungrouped(folding, edges) if like.device == HOST else None
        folding = ungrouped or _grouped(folding, edges, blanks)
        if isinstance(folding.own, Groups):
            if not folding.own.length:
                return
        elif isinstance(other, Rows) and own.drops:
            Edges(other, None).check(like)  # a walk by runs passes over some of it
    if not engine_for(like.device).fold(folding):
        edges.check(like)
        raise IndexError(INDEX_CHANGED)


def block_of(fold: Fold, own: Segments, features: Ints) -> int:
    (edges,), has_blocks = own.shape, fold.split is Split.AT_BLOCKS
    return block_length(edges, own.size, math.prod(features)) if has_blocks else edges


def most_segments(edges: int) -> int:
    return _MOST_SEGMENTS_PER_EDGE * edges + _FREE_SEGMENTS


def is_sparse(segments: Segments) -> bool:
    return segments.size > most_segments(segments.shape[0])


def is_narrow(features: Ints, terms: Buffer) -> bool:
    """Whether few bytes of a term lie nearer to each other than to the next term."""
    pairs = zip(terms.shape[1:], terms.strides[1:], strict=True)
    near = math.prod([extent for extent, step in pairs if abs(step) <= abs(terms.strides[0])])
    return near * terms.dtype.itemsize < WIDE_ROW_BYTES or math.prod(features) < NARROW_FEATURES


def as_runs(ids: Segments, features: Ints, terms: Buffer) -> Segments:
    """The same segments as offsets, if the ids are sorted and that is worth finding out."""
    if isinstance(ids, Runs) or is_sparse(ids) or terms.device != HOST:
        return ids
    elements = ids.shape[0] * math.prod(features)
    few = elements < (_FEWEST_SCANNED if is_narrow(features, terms) else 1)
    if few or not ids.size or small.fits(elements, (ids.size, *features)):
        return ids
    memo = {} if ids.index.memo is None else ids.index.memo
    if Runs not in memo:
        memo[Runs] = _offsets(ids)
    return ids if memo[Runs] is None else Runs(memo[Runs], ids.shape[0], terms)


def looks_sorted(ids: np.ndarray) -> bool:
    """From a sample, which spares most unsorted ids a scan."""
    sample = ids.flat[:: ids.size // _SAMPLE + 1].tolist()
    return sample == sorted(sample)


def _offsets(ids: Rows) -> np.ndarray | None:
    """If the ids are sorted, and any that are out of range are dropped."""
    (array,), bounds = ids.index.arrays, ids.index.bounds
    engine = cast(HostEngine, engine_for(HOST))
    found = looks_sorted(window_on(array)) and engine.offsets_of_sorted(array, ids.size)
    if not found:
        return None
    offsets = found.owner[: ids.size + 1]
    if ids.drops:
        return None if offsets[0] and bounds.wrap_negative else offsets
    return None if offsets[0] or offsets[-1] < array.shape[0] else offsets


def _ungrouped(folding: Folding, edges: Edges) -> Folding | None:
    """A way for the CPU that sorts nothing, unless sorting is the faster and its memory is fair."""
    own, other = edges
    if isinstance(own, Runs):
        return folding
    if is_sparse(own):
        return None
    terms = max((*folding.inputs, *folding.results), key=lambda array: len(array.shape))
    narrow = not folding.fold.start or is_narrow(folding.features, terms)
    if isinstance(other, Runs):
        result = folding.results[0]
        is_cheap = (
            folding.edges * _GROUPING_BYTES <= math.prod(result.shape) * result.dtype.itemsize
        )
        return folding if narrow or not (is_cheap or own.index.memo is not None) else None
    if isinstance(runs := as_runs(own, folding.features, terms), Runs):
        return folding._replace(own=runs.buffer)
    is_prepared = own.index.memo is not None
    fits = not is_prepared and fits_table(folding.fold, own.size, folding.edges, folding.features)
    return folding if narrow or fits else None


def fits_table(fold: Fold, size: int, edges: int, features: Ints) -> bool:
    """Whether any terms are through a table of states sooner than they could be grouped."""
    width = math.prod(features)
    if size > _MOST_SEGMENTS_PER_EDGE * edges + _FREE_SEGMENTS // width:
        return False
    if size * width * sum([field.itemsize for field in fold.start]) > _TABLE_BYTES:
        return False
    if width < NARROW_FEATURES:
        return True
    if width > _WIDEST_TABLE:  # its strips would each read a little of every row
        return edges * width <= _FEW_ELEMENTS // 4
    # Threads share a table by its columns.
    return edges * width <= _FEW_ELEMENTS or width >= _COLUMNS_PER_THREAD * get_num_threads()


def _grouped(folding: Folding, edges: Edges, blanks: Buffers) -> Folding:
    like = folding.results[0]
    groups, sources = edges.checked(like).grouped(like)
    if groups.length < like.shape[0]:
        _fill(folding.results, blanks)
    rows = edges.other.size if edges.other else folding.edges
    return folding._replace(own=groups, other=Picks(sources, TRUSTED, rows))


def end_of(rows: Segments | None) -> Any:
    """As a `Folding` has it."""
    if rows is None:
        return None
    if type(rows) is Runs:
        return rows.buffer
    return Picks(rows.index.arrays[0], rows.index.bounds, rows.size)


def _fill(results: Buffers, blanks: Buffers) -> None:
    for result, blank in zip(results, blanks, strict=False):
        write(Target(result), blank)
