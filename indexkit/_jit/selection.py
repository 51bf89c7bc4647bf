"""An index inside `@njit`: its form is chosen by its type, and its loops at run time."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import register_jitable

from .._cpu.address import keeper, resolver
from .._cpu.intrinsics import smaller
from .._cpu.mask import mask_counter, mask_walker
from .._cpu.numbers import Number
from .._cpu.program import DENSE_AT, INDEX_AT, INDEXED_AT, TALLY_AT
from .._cpu.rows import PREFETCHED_BYTES, Row, rows
from .._cpu.schedule import TILE
from .._cpu.stages import CACHED_BYTES, ELEMENTS_CACHED_BYTES, LINES_AHEAD
from .._cpu.vectors import VECTOR_BYTES as LINE
from .._cpu.walk import outer_visitor, walker
from .._lowering.problem import READS, SCATTER
from .launch import AXIS_WORDS, FIELD, HEADER_WORDS, find_row, new_program, run
from .loops import add_dense, add_indices, add_mask, name_bad_index, new_loops, points
from .support import keep_alive, linked

SUPPORTED = (
    "inside @njit, the index must be an integer array, a tuple of integer arrays for the leading "
    "axes, or a boolean mask for the leading axes"
)

# Where each address is among a call's kernels.
WALK, COUNTER, VISIT, CACHED, UNCACHED, KEEP, RESOLVERS = range(7)


class Form(NamedTuple):
    """What an index's type says."""

    # The dtype of each integer array. None stands for a mask.
    dtypes: tuple[str, ...] | None
    # The axes of x that it uses up, and the rank of the broadcast index or of the mask.
    used_axes: int
    rank: int
    # Whether x has further axes.
    has_rows: bool


def form_of(x: Any, index: Any) -> Form:
    arrays = list(index) if isinstance(index, types.BaseTuple) else [index]
    if not arrays or not all(isinstance(array, types.Array) for array in arrays):
        raise TypingError(f"{SUPPORTED}; got {index}")
    rank = max(array.ndim for array in arrays)
    if len(arrays) == 1 and arrays[0].dtype == types.boolean:
        form = Form(None, rank, rank, rank < x.ndim)
    elif all(isinstance(array.dtype, types.Integer) for array in arrays):
        form = Form(
            tuple(array.dtype.name for array in arrays), len(arrays), rank, len(arrays) < x.ndim
        )
    else:
        raise TypingError(f"{SUPPORTED}; got {index}")
    if not x.ndim or form.used_axes > x.ndim:
        raise TypingError(f"{SUPPORTED}; this one needs more axes than the {x.ndim} of x")
    return form


def kernels_for(form: Form, mode: str, row: Row) -> Any:
    """An intrinsic that gives the addresses which `select` and `launch` need."""
    masked = form.dtypes is None
    return linked(
        [
            mask_walker() if masked else walker(),
            mask_counter() if masked else None,
            outer_visitor() if form.has_rows else None,
            rows(row, False, "nothing"),
            rows(row, False, "indexed"),
            keeper() if mode == "drop" and not masked else None,
            *[resolver(Number(name), mode) for name in form.dtypes or ()],
        ]
    )


@functools.cache
def selector(form: Form) -> Any:
    """`select(x, arrays, kernels)` gives the loops, the frame, and a mask's count or else -1."""
    used_axes, rank = form.used_axes, form.rank

    def select_indices(x: Any, arrays: Any, kernels: Any) -> Any:
        loops = new_loops(x, used_axes, rank, used_axes)
        frame = np.zeros(INDEX_AT + used_axes, np.int64)
        add_indices(loops, rank, frame, 0, arrays)
        return loops, frame, -1

    def select_mask(x: Any, arrays: Any, kernels: Any) -> Any:
        loops = new_loops(x, used_axes, rank, 1)
        add_mask(loops, x, arrays[0])
        # The tally of the only chunk follows the frame.
        frame = np.zeros(INDEX_AT + 3, np.int64)
        frame[INDEX_AT] = arrays[0].ctypes.data
        frame[TALLY_AT] = np.int64(frame.ctypes.data) + (INDEX_AT + 1) * frame.itemsize
        run(kernels[COUNTER], new_program(loops, rank, rank, 0), frame)
        return loops, frame, frame[-1]

    return register_jitable(select_mask if form.dtypes is None else select_indices)


@functools.cache
def launcher(form: Form, mode: str, row: Row, itemsize: int, dense_itemsize: int) -> Any:
    """`launch(x, arrays, selection, dense, wraps, kernels)` applies the row's op.

    A bad index or shape raises, and leaves x as it was.
    """
    rank, axes = form.rank, len(form.dtypes or ())
    cached_bytes = ELEMENTS_CACHED_BYTES if row.width else CACHED_BYTES
    units = itemsize // row.indexed.itemsize
    dense_step = 0 if row.splat else dense_itemsize
    drops_ones = row.op in (SCATTER, "convert")
    raises, drops = mode == "raise", mode == "drop"
    checks, writes = raises and axes > 0, row.op not in READS

    @register_jitable
    def launch(x: Any, arrays: Any, selection: Any, dense: Any, wraps: bool, kernels: Any) -> None:
        loops, frame, selected = selection
        selected_stride = add_dense(loops, rank, selected, dense, drops_ones)
        entries = points(loops, 0, rank)
        if not entries or not selected:
            return
        outer_stop, width = find_row(loops, rank, itemsize, dense_step)
        words = new_program(loops, rank, outer_stop, axes)
        good = True
        for axis in range(axes):
            size, at = x.shape[axis], HEADER_WORDS + axis * AXIS_WORDS
            words[at], words[at + 1] = kernels[RESOLVERS + axis], size
            words[at + 2], words[at + 3] = x.strides[axis], size * wraps
            good &= size > 0 or drops
        frame[INDEXED_AT], frame[DENSE_AT] = x.ctypes.data, dense.ctypes.data
        empty = not x.size
        # With no stage yet, a walk only checks. A lone tile is checked before it is applied.
        if good and checks and (empty or (writes and (entries > TILE or rank > 1))):
            good = run(kernels[WALK], words, frame)
        if good and not empty:
            stage = kernels[CACHED]
            if x.size * itemsize > cached_bytes:
                stage = kernels[UNCACHED]
                lines = (smaller(width * itemsize, PREFETCHED_BYTES) + LINE - 1) // LINE
                words[FIELD.distance] = LINES_AHEAD // lines
            words[FIELD.apply], words[FIELD.keep] = stage, kernels[KEEP]
            words[FIELD.visit] = kernels[VISIT] if outer_stop > rank else stage
            words[FIELD.run] = words[FIELD.run_chunk] = width * units
            words[FIELD.selected_stride] = selected_stride
            good = run(kernels[WALK], words, frame)
        if not good:
            name_bad_index(x, 0, arrays, wraps, raises)
        keep_alive((arrays, dense))

    return launch
