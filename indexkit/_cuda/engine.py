"""The CUDA `Engine`."""

import ctypes
from functools import partial

import numpy as np

from .._arrays import driver
from .._arrays.buffer import HOST, Buffer
from .._lowering.ops import LOCATE
from .._lowering.problem import Groups, Launch, Operands, Problem, Tally
from .kernels.numbers import WORD_BYTES, splat
from .launch import Queue, queue_for
from .plan import mask
from .plan.group import empty_groups, find_groups
from .plan.nest import alignment
from .plan.schedule import schedule
from .plan.words import Aligns
from .segment.plan import fold

__all__ = ["count", "fold", "group", "run"]


def run(problem: Problem, operands: Operands) -> bool:
    x, address, dense, arrays, _, _ = operands
    indices = tuple([array.address for array in arrays])
    if problem.op is LOCATE:
        address = 0
    dense_align = None if dense.device == HOST else alignment(dense.address)
    aligns = Aligns(alignment(address), dense_align, alignment(*indices, most=8))
    with queue_for(x, (dense, *arrays)) as queue:
        step, launch = schedule(problem, aligns, queue.capability)
        if dense.device != HOST:
            return launch(queue, address, (dense.address,), indices, operands)
        element = ctypes.string_at(dense.address, problem.dense_dtype.itemsize)
        if step.v.size % len(element) == 0:
            return launch(queue, address, splat(element), indices, operands)
    # An element that takes several words has to be read from device memory.
    uploaded = x.library.upload(np.frombuffer(element, np.uint8), x)
    return run(problem, operands._replace(dense=uploaded))


def bind(problem: Problem, x: Buffer, index: int) -> Launch:
    """For reads alone."""
    queue = Queue(Buffer(0, (), (), x.dtype, x.device, None, x.library))  # this holds no array
    aligns = Aligns(alignment(x.address), WORD_BYTES, alignment(index, most=8))
    _, launch = schedule(problem, aligns, queue.capability)
    unused = Operands(queue.like, 0, queue.like, [], None, None)

    def replay(x: int, dense: int, index: int, entries: int, size: int) -> bool:
        with driver.on_device(queue.like.device):
            return launch(queue, x, (dense,), (index,), unused)

    return replay


def count(problem: Problem, operands: Operands) -> Tally:
    with queue_for(operands.x, operands.indices) as queue:
        return mask.count(queue, problem, operands.indices[0].address)


def group(keys: Buffer, size: int, ranks: bool = False) -> Groups:
    """This waits for the device, to learn the number of groups."""
    groups = empty_groups(keys, size, ranks)
    if not keys.shape[0]:
        return groups._replace(starts=keys.library.upload(np.zeros(1, groups.order.dtype), keys))
    with queue_for(keys) as queue:
        length = queue.ask(partial(find_groups, queue, keys, size, True, groups))
    return groups._replace(length=length)
