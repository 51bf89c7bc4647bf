"""Choose the stage that applies a nest's op, and what it prefetches."""

from typing import NamedTuple

from ..._lowering.ops import CHECK, GATHER, LOCATE, SCATTER
from ..._numerics.number import Number
from ..emit.loops import Direct
from ..emit.masks import GROUP
from ..emit.transposes import SIDE
from ..emit.vectors import VECTOR_BYTES as LINE
from ..kernels.mask import sweeper
from ..kernels.program import MAX_TILE
from ..kernels.rows import direct_rows, rows, transposing_rows
from .nest import Nest, ceil_div
from .stretch import Stretch, size_of

# Fewer rows than this take the general stages, so that small calls compile little.
SPECIALISE_FROM = 4096
# An array under this size stays in a core's own cache, and prefetching only costs time.
CACHED_BYTES = 512 << 10
# Single elements overlap their misses well enough without help, until they miss every cache.
ELEMENTS_CACHED_BYTES = 2 << 20
# A longer row is a stream that the hardware follows by itself.
LONG_ROW_BYTES = 16 << 10
# The hardware follows a shard through dense rows up to this size. Wider ones are prefetched.
STREAMED_ROW_BYTES = 32
# Cache lines in flight that keep memory busy. A tile's slack must cover as many entries.
LINES_AHEAD = 96
# The hardware fetches most lines of a record this short, whichever of them are wanted.
SHORT_RECORD_BYTES = 128
# Up to this row size, listing the offsets first is a large share of the work.
DIRECT_BYTES = 16
# More index arrays than this would not stay in registers.
DIRECT_AXES = 3
# That loop is called for each line of an index. Shorter lines do better to share a tile.
DIRECT_ENTRIES = 128
# A write this large, to as large a part of x, leaves nothing useful in any cache.
BYPASS_FROM = 24 << 20
# In a narrower row, most lines are shared with its neighbours and must be fetched anyway.
BYPASS_ROW_BYTES = 256


class Stage(NamedTuple):
    """The stage's address, then the fields of `Program` that it needs."""

    apply: int
    direct: bool = False
    distance: int = 0
    slab_offset: int = 0
    slab_bytes: int = 0


def choose_stage(nest: Nest, shards: int, stretch_chunk: int) -> Stage:
    problem, stretch = nest.problem, nest.stretch
    if problem.op is CHECK:
        return Stage(0)
    if _sweeps(nest):
        fills = not problem.selected_stride
        return Stage(sweeper(problem.op, stretch.row_bytes, fills).address, direct=True)
    if _bypasses(nest):
        return Stage(rows(stretch.row, False, "both", True).address, distance=_distance(stretch, 1))
    if shards == 1 and transposes(nest):
        return Stage(transposing_rows(stretch.row_bytes, min(SIDE, nest.length)).address)
    specialise = nest.rows >= SPECIALISE_FROM and problem.op is not LOCATE
    row = stretch.compiled_row(specialise)
    stage = _lookahead(nest, stretch_chunk) if specialise else Stage(0)
    # With several index arrays, finding every place twice costs more than a filter.
    halved = shards == 2 and len(problem.axes) == 1 and not problem.op.writes_dense
    if specialise and (shards == 1 or halved) and _reads_in_place(nest):
        index, inner = Number.of(problem.axes[0].dtype), nest.entries[-1]
        direct = Direct(
            index,
            axes=len(problem.axes),
            adjacent=inner.index[0] == index.itemsize,
            clips=problem.bounds.mode == "clip",
            constant=not inner.dense,
            prefetches=bool(stage.distance),
            halved=halved,
        )
        return stage._replace(apply=direct_rows(row, direct).address, direct=True)
    # A shard skips through the dense rows, which the hardware cannot foresee.
    skips = shards > 1 and stretch.row_bytes * stretch.rows > STREAMED_ROW_BYTES and not row.splat
    prefetched = ("both" if skips else "indexed") if stage.distance else "nothing"
    if not stage.distance and _shares_short_records(nest):
        prefetched = "stretch"
    return stage._replace(apply=rows(row, bool(stretch.loop), prefetched, False).address)


def _sweeps(nest: Nest) -> bool:
    problem, stretch = nest.problem, nest.stretch
    if not (problem.masked and nest.entries and problem.op.moves):
        return False
    size, inner = stretch.row_bytes, nest.entries[-1]
    adjacent = inner.indexed == size and inner.index == (1,) and inner.extent >= GROUP
    plain = not stretch.loop and not stretch.row.splat and problem.selected_stride in (0, size)
    narrow = size in (1, 2, 4, 8) or (size <= DIRECT_BYTES and nest.rows >= SPECIALISE_FROM)
    return adjacent and plain and narrow


def transposes(nest: Nest) -> bool:
    """Whether this reads, say, columns of a Fortran array, and no entry can be left out."""
    problem, loop, size = nest.problem, nest.stretch.loop, nest.stretch.row_bytes
    if problem.op is not GATHER or not loop or len(nest.entries) != 1:
        return False
    every_entry = bool(problem.axes) and problem.bounds.mode != "drop"
    crossed = loop.indexed == nest.entries[0].dense == size and size in (1, 2, 4, 8)
    blocks = loop.extent >= SIDE and (nest.length >= SIDE or loop.dense == nest.length * size)
    return every_entry and crossed and blocks and nest.rows >= SPECIALISE_FROM


def _bypasses(nest: Nest) -> bool:
    stretch = nest.stretch
    copies = nest.problem.op is SCATTER and not stretch.loop and not stretch.row.splat
    span = max(nest.reach, stretch.row_bytes) * size_of(nest.slab_loops)
    large = min(span, nest.rows * stretch.row_bytes) >= BYPASS_FROM
    return copies and large and stretch.row_bytes >= BYPASS_ROW_BYTES


def _reads_in_place(nest: Nest) -> bool:
    problem, stretch = nest.problem, nest.stretch
    mends_little = problem.bounds.mode in ("raise", "clip")
    if not (0 < len(problem.axes) <= DIRECT_AXES and nest.entries and mends_little):
        return False
    axis, inner = problem.axes[-1], nest.entries[-1]
    dense_bytes = 0 if stretch.row.splat else stretch.width * stretch.row.dense.itemsize
    return (
        not stretch.loop
        and axis.stride == stretch.row_bytes <= DIRECT_BYTES
        and all(other.dtype == axis.dtype for other in problem.axes)
        and len(set(inner.index)) == 1
        and inner.dense in (0, dense_bytes)
        and not inner.indexed
        and inner.extent >= DIRECT_ENTRIES
    )


def _shares_short_records(nest: Nest) -> bool:
    """Whether a few entries pick from each record along the stretch, and want most of its lines.

    The first entry would wait for them all, and memory would stand idle during the others.
    """
    step = abs(nest.stretch.loop.indexed) if nest.stretch.loop else 0
    few = 1 < nest.length <= step // 4  # more would spend their time on prefetches
    is_short = max(nest.reach, LINE // 2) <= step <= SHORT_RECORD_BYTES
    return few and is_short and step * nest.stretch.rows > ELEMENTS_CACHED_BYTES


def _distance(stretch: Stretch, chunk: int) -> int:
    # Wide rows run faster with half as many lines in flight.
    rows_ahead = LINES_AHEAD // (2 * ceil_div(stretch.row_bytes, LINE) - 1)
    return max(2, rows_ahead // chunk) if stretch.loop else max(1, rows_ahead)


def _lookahead(nest: Nest, chunk: int) -> Stage:
    problem, stretch, reach = nest.problem, nest.stretch, nest.reach
    if not (problem.axes or problem.masked) or stretch.row_bytes > LONG_ROW_BYTES or nest.spread:
        return Stage(0)
    slabs = stretch.rows if stretch.loop and abs(stretch.loop.indexed) >= reach else 1
    cached = CACHED_BYTES if stretch.row_bytes > 8 else ELEMENTS_CACHED_BYTES
    streamable = nest.length <= MAX_TILE or _reads_in_place(nest)
    if nest.slab_loops and not streamable and stretch.row_bytes > 8:
        slabs = nest.points  # each slab starts cold
    if reach * slabs > cached and nest.length >= GROUP:
        return Stage(0, distance=_distance(stretch, chunk))
    most_lines_wanted = reach <= min(cached, nest.length * max(LINE, stretch.row_bytes))
    if nest.slab_loops and streamable and most_lines_wanted and not stretch.loop:
        return Stage(0, slab_offset=nest.slab_loops[-1].indexed, slab_bytes=reach)
    return Stage(0)
