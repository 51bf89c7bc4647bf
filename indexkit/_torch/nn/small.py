"""Bags and sparse gradients of modest size on the CPU, summed by torch's own `embedding_bag`.

On x86 that adds float32 rows in order, as we do, and starts sooner. Each function gives `None` for
a call that is large, unusual or wrong.
"""

import numpy as np
import torch
from torch import Tensor

from ..._arrays.watched import PLAIN, is_eager, is_special
from ..._ops.small import limits
from ..._ops.small.memory import words
from ..replay import WIDEST_ITEM
from ..small import TORCH_REFUSALS, has_memory

_ADDS_IN_ORDER = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_SUM = 0  # torch's number for that mode
# Beyond so many terms' elements, the general path's time to start no longer shows.
_MOST_ELEMENTS = 1 << 22
# Up to 2**this ids are sorted by NumPy, each with its row of the gradient in its low bits.
_PLACE_BITS = 16


def bags(weight: Tensor, ids: Tensor, offsets: Tensor, has_end: bool) -> Tensor | None:
    """The sums alone, which autograd does not follow."""
    try:
        if not (_is_table(weight) and has_memory(ids)):
            return None
        starts, (count,), (_, width) = _integers(offsets), ids.shape, weight.shape
        # Torch does not check all of this.
        if starts.item(0) or (starts.item(-1) != count if has_end else starts.item(-1) > count):
            return None
        if not 0 < count * width <= _MOST_ELEMENTS or b"\1" in (starts[1:] < starts[:-1]).tobytes():
            return None
        table = weight.detach() if weight.requires_grad else weight
        return torch.embedding_bag(table, ids, offsets, False, _SUM, False, None, has_end)[0]
    except TORCH_REFUSALS:
        return None


def with_end(offsets: Tensor, end: int) -> Tensor:
    """For offsets that `bags` has taken."""
    ends = np.empty(offsets.numel() + 1, np.int64)
    ends[:-1], ends[-1] = words(offsets.data_ptr(), len(ends) - 1), end
    return torch.from_numpy(ends)


def sparse_sums(grad: Tensor, ids: Tensor, offsets: Tensor | None, size: int) -> Tensor | None:
    """The table's gradient, for a checked call. `grad` has a row for each id, or bag."""
    count, width = ids.numel(), grad.shape[-1]
    if count > 1 << _PLACE_BITS or size > 1 << 63 - _PLACE_BITS or torch.is_grad_enabled():
        return None
    try:
        if not _is_table(
            grad := (grad if grad.ndim == 2 else grad.reshape(-1, width)).contiguous()
        ):
            return None
        keys = _integers(ids if ids.ndim == 1 else ids.flatten())
    except TORCH_REFUSALS:
        return None
    if not count or keys.item(keys.argmax()) >= size:  # only `Tensor.data` can have changed them
        return None
    sources = np.arange(count if offsets is None else len(grad))
    if len(sources) > 1 << _PLACE_BITS:
        return None
    if offsets is not None:
        ends = _integers(offsets).view(np.int64)
        sources = sources.repeat(ends[1:] - ends[:-1])
    keys = keys.view(np.int64) << _PLACE_BITS
    keys |= sources
    keys.sort()
    sources, rows = keys & (1 << _PLACE_BITS) - 1, keys >> _PLACE_BITS
    is_first = np.empty(count, bool)
    is_first[0], is_first[1:] = True, rows[1:] != rows[:-1]
    (starts,) = is_first.nonzero()
    sums = torch.embedding_bag(grad, torch.from_numpy(sources), torch.from_numpy(starts))[0]
    # Rows with gaps make torch copy the gradient into `.grad`, where it then stays marked as
    # coalesced. That costs far less than the sort that an optimizer would do.
    named = torch.from_numpy(rows[starts].repeat(2)[None, ::2])
    return torch.sparse_coo_tensor(
        named, sums, (size, width), is_coalesced=True, check_invariants=False
    )


def _is_table(table: Tensor) -> bool:
    return (
        _ADDS_IN_ORDER
        and limits.enabled
        and has_memory(table)
        and table.dtype is torch.float32
        and table.is_contiguous()
        and not (is_special(table) or table.is_neg())
        and is_eager()
    )


def _integers(tensor: Tensor) -> np.ndarray:
    """Those of a plain list of int64, as unsigned. It raises for any other tensor."""
    if not (type(tensor) in PLAIN and tensor.is_cpu and tensor.dtype is torch.int64):
        raise TypeError
    address, (length,) = tensor.data_ptr(), tensor.shape
    is_plain = address > tensor.storage_offset() * WIDEST_ITEM and not tensor.is_neg()
    if not (is_plain and tensor.is_contiguous() and not address % 8):
        raise TypeError
    return words(address, length)
