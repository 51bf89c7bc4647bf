"""Join a region to the dense side, and merge the loops into as few as will do."""

from functools import lru_cache

import numpy as np

from .._arrays.buffer import Ints
from .ops import CHECK, Op
from .problem import Bounds, IndexAxis, Loop, Problem, merge
from .region import CACHE_SIZE, Region

_BYTE = np.dtype("u1")


@lru_cache(maxsize=CACHE_SIZE)
def lower_problem(
    region: Region,
    op: Op,
    bounds: Bounds,
    indexed_dtype: np.dtype,
    dense_dtype: np.dtype,
    dense_strides: Ints,
    compute: np.dtype | None,
    unordered: bool,
    check_first: bool,
) -> Problem:
    """`dense_strides` has one stride for each axis of the result."""
    first = region.resolved.fancy_position
    last = first + len(region.resolved.broadcast_shape)
    block, others = dense_strides[first:last], dense_strides[:first] + dense_strides[last:]
    selected_stride = block[0] if region.masked else 0
    if region.masked:
        block = (0,) * len(region.entries)
    slices = [Loop(n, step, dense) for (n, step), dense in zip(region.kept, others, strict=True)]
    entries = [
        Loop(n, step, dense, index)
        for (n, step, index), dense in zip(region.entries, block, strict=True)
    ]

    aliased = op.writes_x and region.aliased
    if aliased:
        # Slices that can collide need an order too. NumPy runs them inside the index.
        still = (0,) * len(region.axes)
        ordered = [loop for loop in slices if region.interleaves or not loop.indexed]
        slices = [loop for loop in slices if loop.indexed and not region.interleaves]
        entries += [loop._replace(index=still) for loop in ordered]
    elif not region.masked:
        # Where no index array changes, a read or an `Along` subscript is only a slice in disguise.
        free = [not any(loop.index) and (loop.indexed or not op.writes_x) for loop in entries]
        slices += [Loop(*loop[:3]) for loop, f in zip(entries, free, strict=True) if f]
        entries = [loop for loop, f in zip(entries, free, strict=True) if not f]
    slices.sort(key=lambda loop: (abs(loop.indexed), abs(loop.dense)), reverse=True)

    return Problem(
        op=op,
        slices=merge(slices),
        entries=merge(entries),
        axes=region.axes,
        bounds=bounds,
        indexed_dtype=indexed_dtype,
        dense_dtype=dense_dtype,
        compute=compute,
        masked=region.masked,
        selected_stride=selected_stride,
        aliased=aliased,
        unordered=unordered,
        checks=lower_checks(region, bounds) if check_first else (),
    )


def lower_checks(region: Region, bounds: Bounds) -> tuple[Problem, ...]:
    """One problem for each index array, that visits its stored elements once, in memory's order."""
    checks = []
    for axis, layout in zip(region.axes, region.index_layouts, strict=True):
        loops = [Loop(n, 0, 0, (step,)) for n, step in zip(*layout, strict=True) if step]
        loops.sort(key=lambda loop: abs(loop.index[0]), reverse=True)
        checks.append(_scan(loops, (axis,), bounds))
    return tuple(checks)


@lru_cache(maxsize=CACHE_SIZE)
def lower_count(shape: Ints, strides: Ints) -> Problem:
    """The problem of walking a mask."""
    loops = [Loop(n, 0, 0, (step,)) for n, step in zip(shape, strides, strict=True)]
    return _scan(loops, (), Bounds("raise", True))


def _scan(loops: list[Loop], axes: tuple[IndexAxis, ...], bounds: Bounds) -> Problem:
    return Problem(
        CHECK, (), merge(loops), axes, bounds, _BYTE, _BYTE, None, not axes, 0, False, False, ()
    )
