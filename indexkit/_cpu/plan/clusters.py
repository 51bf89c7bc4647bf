"""Tell from a sample whether neighbouring entries land near each other, as sorted ones do."""

import numpy as np

from ..._arrays.buffer import Buffer
from ..._arrays.numpy import download
from ..._lowering.problem import Problem

# Places in the index, as shares of its length. Uneven steps keep them off any period that it has.
_SAMPLED = np.arange(1, 25) * 0.618034 % 1
# The hardware prefetches within a page.
_NEAR_BYTES = 4096


def is_clustered(problem: Problem, indices: list[Buffer]) -> bool:
    """It only chooses between plans, so a wrong guess costs time and nothing else."""
    jumps = np.zeros(len(_SAMPLED))
    for axis, index in zip(problem.axes, indices, strict=True):
        values = download(index)
        if values.size > 1:
            at = (_SAMPLED * (values.size - 1)).astype(np.intp)
            jumps += (values.flat[at + 1].astype(float) - values.flat[at]) * axis.stride
    return bool(np.count_nonzero(abs(jumps) < _NEAR_BYTES) > len(jumps) * 3 // 4)
