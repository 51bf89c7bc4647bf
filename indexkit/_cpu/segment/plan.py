"""Choose the kernel for a step of a gradient, and share its groups between threads."""

import ctypes
from array import array

from ..._lowering.problem import WEIGHTS_GRAD, Reduction
from ..._numerics.number import Number
from ..._settings import get_num_threads
from ..emit.vectors import VECTOR_BYTES
from ..threads import STEP_BYTES, share, threads_for
from .emit.block import Job, Variant
from .kernels import Tasks, runner, segment_stage

# Of a block's running results: four AVX-512 registers, or half of AVX2's sixteen.
_BLOCK_BYTES = 256
# Scattered columns are loaded one by one, so a wider block is only more code.
_SCATTERED_LANES = 8
# Tasks for each thread: enough to even out their speeds and a few long segments.
_TASKS_PER_THREAD = 8


def reduce(reduction: Reduction) -> None:
    step, op, _, groups = reduction[:4]
    width = reduction.values.shape[1]
    compute, number = Number.of(reduction.compute), Number.of(groups.order.dtype)
    widest = _SCATTERED_LANES if reduction.columns else _BLOCK_BYTES // compute.itemsize
    variant = Variant(
        step=step,
        op=op,
        values=Number.of(reduction.values.dtype),
        compute=compute,
        out=Number.of(reduction.out.dtype),
        groups=number,
        sources=Number.of(reduction.sources.dtype),
        weighted=reduction.weights is not None,
        scattered=reduction.columns is not None,
        lanes=min(widest, 1 << (width - 1).bit_length()),
    )
    word = ctypes.c_int32 if number.itemsize == 4 else ctypes.c_int64
    edges = word.from_address(groups.starts.address + groups.length * number.itemsize).value
    job = Job(
        keys=groups.keys.address,
        starts=groups.starts.address,
        order=groups.order.address,
        sources=reduction.sources.address,
        last_place=edges - 1,
        values=reduction.values.address,
        stride=reduction.values.strides[0],
        columns=reduction.columns.address if reduction.columns else 0,
        column_stride=reduction.values.strides[1],
        width=width,
        weights=reduction.weights.address if reduction.weights else 0,
        out=reduction.out.address,
        grad=reduction.grad.address if reduction.grad else 0,
        pivots=reduction.pivots.address if reduction.pivots else 0,
    )

    # A rough time in nanoseconds. It only decides how many threads to wake.
    cost = edges * (1 + width * reduction.compute.itemsize / 30)
    threads = threads_for(cost, get_num_threads())
    wanted = threads * _TASKS_PER_THREAD if threads > 1 else 1
    blocks = -(-width // variant.lanes)
    # Columns are split only when groups are few or long, and never those of one dot product.
    steps = max(wanted, edges * width * compute.itemsize // STEP_BYTES)
    strips = 1 if step == WEIGHTS_GRAD else min(blocks, -(-steps // groups.length))
    strip = -(-blocks // strips) * variant.lanes
    chunk = min(-(-edges // wanted), -(-STEP_BYTES // max(strip * compute.itemsize, VECTOR_BYTES)))
    total = strips * -(-edges // chunk)
    tasks = Tasks(total, strips, strip, chunk, segment_stage(variant).address, groups.length)
    words = array("q", tasks), array("q", job)
    share(runner(number.name), words[0].buffer_info()[0], words[1].buffer_info()[0], threads)
