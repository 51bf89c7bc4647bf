"""Bags and sparse gradients of modest size on the CPU, summed by torch's own `embedding_bag`.

On x86 that adds float32 rows in order, as we do, and starts sooner. Each function gives `None` for
a call that is large, unusual or wrong.
"""

import numpy as np
import torch
from torch import Tensor

from ..._arrays.watched import is_in_forward_mode
from ..._ops.small.memory import words
from ..small import TORCH_REFUSALS, has_memory, is_plain

_ADDS_IN_ORDER = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_SUM = 0  # torch's number for that mode
# Beyond so many terms' elements, the general path's time to start no longer shows.
_MOST_ELEMENTS = 1 << 22
# Up to 2**this ids are sorted by NumPy, each with its place in its low bits.
_PLACE_BITS = 16


def bags(weight: Tensor, ids: Tensor, offsets: Tensor, has_end: bool) -> Tensor | None:
    """The sums alone, which autograd does not follow."""
    try:
        if not (_is_table(weight) and has_memory(ids) and ids.ndim == 1 and _is_list(offsets)):
            return None
        starts, count = words(offsets.data_ptr(), offsets.numel()), ids.numel()
        last = starts.item(-1)
        # Torch does not check all of this.
        if starts.item(0) or last > count or (has_end and last < count):
            return None
        if not 0 < count * weight.shape[1] <= _MOST_ELEMENTS or np.count_nonzero(
            starts[1:] < starts[:-1]
        ):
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


def row_sums(
    grad: Tensor, ids: Tensor, offsets: Tensor | None, size: int
) -> tuple[Tensor, Tensor] | None:
    """The sorted rows that are named, and their gradient. `grad` has a row for each id, or bag."""
    ids, count = ids if ids.ndim == 1 else ids.flatten(), ids.numel()
    if count > 1 << _PLACE_BITS or size > 1 << 63 - _PLACE_BITS or not grad.numel():
        return None
    if grad.requires_grad and torch.is_grad_enabled():
        return None
    grad = (grad if grad.ndim == 2 else grad.reshape(-1, grad.shape[-1])).contiguous()
    if not (_is_table(grad) and _is_list(ids) and (offsets is None or _is_list(offsets))):
        return None
    keys = words(ids.data_ptr(), count)
    if keys.item(keys.argmax()) >= size:  # such as the -1 of padding
        return None
    keys = keys.view(np.int64) << _PLACE_BITS
    keys |= np.arange(count)
    keys.sort()
    sources, rows = keys & (1 << _PLACE_BITS) - 1, keys >> _PLACE_BITS
    is_first = np.empty(count, bool)
    is_first[0], is_first[1:] = True, rows[1:] != rows[:-1]
    (starts,) = is_first.nonzero()
    if offsets is not None:
        ends = words(offsets.data_ptr(), offsets.numel()).view(np.int64)
        lengths = ends[1:] - ends[:-1]
        if ends.item(0) or ends.item(-1) != count:
            return None
        sources = np.arange(len(lengths)).repeat(lengths)[sources]
    sums = torch.embedding_bag(grad, torch.from_numpy(sources), torch.from_numpy(starts))[0]
    # Rows with gaps make torch copy the gradient into `.grad`, where it then stays marked as
    # coalesced. That costs far less than the sort that an optimizer would do.
    return torch.from_numpy(rows[starts].repeat(2)[::2]), sums


def _is_table(table: Tensor) -> bool:
    return (
        _ADDS_IN_ORDER
        and is_plain(table)
        and table.dtype is torch.float32
        and table.ndim == 2
        and table.is_contiguous()
        and not (table.is_neg() or is_in_forward_mode())
    )


def _is_list(integers: Tensor) -> bool:
    return (
        has_memory(integers)
        and integers.dtype is torch.int64
        and integers.ndim == 1
        and integers.is_contiguous()
        and not (integers.data_ptr() % 8 or integers.is_neg())
        and integers.numel() > 0
    )
