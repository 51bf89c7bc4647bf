"""The kernel that does every point of a nest at once."""

import numpy as np
from numba import cuda
from numba.cuda.types import int64

from ..intrinsics import advance
from ..jit import BLOCK, Definition, Pointer, kernel, pointer_to
from .address import DENSE, INDEXED, Form, Packed, Table, index_follower, int64s, offset_finder
from .step import Step, performer


@kernel
def point_doer(step: Step, form: Form, serial: bool, marks_dropped: bool) -> Definition:
    items = 1 if serial else step.items
    per_block = 1 if serial else items * BLOCK
    offset, follow, perform = offset_finder(form.wide), index_follower(form), performer(step, items)
    raises, mark = form.mode == "raise", -1 if form.mode == "drop" else 0

    @cuda.jit
    def pointwise(
        x: int, dense: Packed, indices: Packed, flag: Pointer, table: Table, points: int
    ) -> None:
        indexed, offsets = cuda.local.array(items, np.int64), cuda.local.array(items, np.int64)
        live = cuda.local.array(items, np.bool_)
        first = cuda.blockIdx.x * per_block + cuda.threadIdx.x
        while first < points:
            all_inside = True
            for item in range(items):
                position = first + item * BLOCK
                # Past the end, the last point is read again. That keeps branches from the loads.
                point = min(position, points - 1)
                picked, inside = follow(table, indices, point)
                indexed[item] = offset(table, point, INDEXED) + picked
                offsets[item] = offset(table, point, DENSE)
                live[item] = (inside | marks_dropped) & (position < points)
                if marks_dropped and not inside:
                    indexed[item] = mark - x
                all_inside &= inside
            perform(x, dense, indexed, offsets, live)
            if raises and not all_inside:
                flag[0] = 1
            first = advance(first, cuda.gridDim.x * per_block)

    indices = int64s(len(form.indices))
    return pointwise, (int64, step.dense_type, indices, pointer_to("int64"), form.table_type, int64)
