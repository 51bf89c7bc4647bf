"""`x[index]` for two CUDA tensors, of which all but the addresses has been seen before.

A small gather's time is nearly all Python's, and a card waits idle through it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._arrays import torch as tensors
from .._arrays.buffer import Buffer, Ints, c_strides
from .._lowering.ops import GATHER
from .._lowering.problem import CACHE_SIZE
from .._ops import calls
from .._ops.engines import engine_for
from .._ops.index import as_index
from .._ops.target import Target

# A larger result takes the card longer than the general path takes the host.
_MOST_BYTES = 16 << 20
# Of an address, those that decide how wide a kernel's accesses are.
_LOW_BITS = 15


class Replay(NamedTuple):
    # (address of x, of the result, of the index) -> no index was refused
    launch: Callable[[int, int, int], bool]
    shape: Ints


# `None` marks a call that cannot be replayed.
_known: dict[tuple[Any, ...], Replay | None] = {}


def get(x: Any, index: Any, fill_value: Any, mode: str, wrap: bool) -> Any:
    """For tensors that torch does not watch. Whatever is unusual goes down the general path."""
    key = None
    try:
        address, indices, card = x.data_ptr(), index.data_ptr(), x.get_device()
        if address and indices and not (x.is_conj() or x.is_neg() or index.is_neg()):
            layouts = x.shape, x.stride(), x.dtype, index.shape, index.stride(), index.dtype
            places = card, index.get_device(), tensors.stream_finder()(card)
            key = layouts, places, address & _LOW_BITS, indices & _LOW_BITS, mode, not wrap
        replay = _known.get(key) if key else None
        result = replay and x.new_empty(replay.shape)
    except RuntimeError:  # a sparse tensor, or no memory: the general path says which
        key = replay = None
    if replay and result is not None:
        dense = result.data_ptr()
        if not dense & _LOW_BITS and replay.launch(address, dense, indices):
            return result
    result = calls.get(x, index, None, fill_value, mode, wrap)
    if key and key not in _known:
        if len(_known) >= CACHE_SIZE:
            _known.clear()
        _known[key] = _record(tensors.describe(x), index, mode, wrap)
    return result


def _record(x: Buffer, index: torch.Tensor, mode: str, wrap: bool) -> Replay | None:
    if mode == "drop" or not index.is_cuda or index.dtype == torch.bool:
        return None
    target = Target(x, as_index(index, x.shape, x.device, mode, wrap))
    if not 0 < math.prod(target.shape) * x.dtype.itemsize <= _MOST_BYTES:
        return None
    problem = target.problem(GATHER, x.dtype, c_strides(target.shape, x.dtype.itemsize))
    engine: Any = engine_for(x.device)
    return Replay(engine.bind(problem, x, index.data_ptr()), target.shape)
