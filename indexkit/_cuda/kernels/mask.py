"""Kernels in which a block takes one tile of a mask."""

from functools import cache

import numpy as np
from numba import cuda
from numba.cuda.types import int64

from ..jit import BLOCK, Definition, DeviceFunction, Pointer, device, kernel, pointer_to
from .address import (
    COLUMN,
    DENSE,
    INDEXED,
    Form,
    Packed,
    Table,
    index_follower,
    int64s,
    offset_finder,
)
from .scan import count_flags, rank_flag, tile_bounds, tile_position
from .step import Step, performer

# Flags that each thread counts. A thread's byte loads must be many to keep memory busy.
_FLAGS = 16
TILE = _FLAGS * BLOCK


@cache
def _flag_reader(form: Form) -> DeviceFunction:
    follow = index_follower(form)

    @device
    def read_flags(mask: Packed, table: Table, points: int) -> int:
        start, length = tile_bounds(points, _FLAGS)
        flags = 0
        for item in range(_FLAGS):
            own = tile_position(item, _FLAGS)
            _, is_set = follow(table, mask, start + min(own, length - 1))
            flags |= (is_set & (own < length)) << item
        return flags

    return read_flags


@kernel
def mask_counter(form: Form) -> Definition:
    read_flags = _flag_reader(form)

    @cuda.jit
    def count_mask(mask: Packed, table: Table, points: int, counts: Pointer) -> None:
        _, count = count_flags(read_flags(mask, table, points), _FLAGS)
        if cuda.threadIdx.x == 0:
            counts[cuda.blockIdx.x] = count

    return count_mask, (int64s(1), form.table_type, int64, pointer_to("int64"))


@kernel
def mask_sweeper(step: Step, form: Form, row_form: Form) -> Definition:
    """`rows` covers the words of a tile's selected rows. Its one column is a row's rank."""
    items, read_flags, perform = step.items, _flag_reader(form), performer(step, step.items)
    offset, row_offset = offset_finder(form.wide), offset_finder(row_form.wide)

    @cuda.jit
    def sweep_mask(
        x: int,
        dense: Packed,
        mask: Packed,
        table: Table,
        points: int,
        rows: Table,
        width: int,
        selected_stride: int,
        starts: Pointer,
        selected: int,
    ) -> None:
        listed = cuda.shared.array(TILE, np.uint16)
        flags = read_flags(mask, table, points)
        earlier, count = count_flags(flags, _FLAGS)
        for item in range(_FLAGS):
            rank, earlier = rank_flag(flags & (1 << item), earlier)
            if flags & (1 << item):
                listed[rank] = tile_position(item, _FLAGS)
        cuda.syncthreads()

        indexed, offsets = cuda.local.array(items, np.int64), cuda.local.array(items, np.int64)
        live = cuda.local.array(items, np.bool_)
        # The mask may have changed since it was counted. The tile still fills its own share of the
        # dense array, if need be with its first entry, and no more.
        tile = cuda.blockIdx.x
        start, end = starts[tile], starts[tile + 1] if tile + 1 < cuda.gridDim.x else selected
        first, words = int64(cuda.threadIdx.x), (end - start) * width
        while first < words:
            for item in range(items):
                word = min(first + item * BLOCK, words - 1)
                slot = np.uint32(row_offset(rows, word, COLUMN))
                position = tile * TILE + (listed[slot] if slot < count else 0)
                indexed[item] = offset(table, position, INDEXED) + row_offset(rows, word, INDEXED)
                offsets[item] = start * selected_stride + row_offset(rows, word, DENSE)
                live[item] = first + item * BLOCK < words
            perform(x, dense, indexed, offsets, live)
            first += items * BLOCK

    arrays, nests = (
        (int64, step.dense_type, int64s(1)),
        (form.table_type, int64, row_form.table_type),
    )
    return sweep_mask, (*arrays, *nests, int64, int64, pointer_to("int64"), int64)
