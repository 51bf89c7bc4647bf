"""Bags and sparse gradients of modest size, for float32 on the CPU.

On x86 torch's own `embedding_bag` adds such rows in order, as we do, and starts sooner. Each
function gives `None` for a call that is large, unusual or wrong.
"""

from typing import cast

import torch
from torch import Tensor

from ..._arrays.buffer import HOST
from ..._arrays.watched import is_eager, is_special
from ..._lowering.problem import HostEngine
from ..._ops.engines import engine_for
from ..._ops.small import limits
from ..._ops.small.memory import words
from ..replay import address_of
from ..small import TORCH_REFUSALS

_ADDS_IN_ORDER = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_SUM = 0  # torch's number for that mode
# Beyond so many terms' elements, the general path's time to start no longer shows.
_MOST_ELEMENTS = 1 << 22


def bags(weight: Tensor, ids: Tensor, offsets: Tensor, has_end: bool) -> Tensor | None:
    """The sums alone, which autograd does not follow."""
    try:
        if not (_is_table(weight) and address_of(ids)) or ids.dtype is torch.bool:
            return None
        starts, (count,), (_, width) = words(*_integers(offsets)), ids.shape, weight.shape
        # Torch does not check all of this.
        if starts.item(0) or (starts.item(-1) != count if has_end else starts.item(-1) > count):
            return None
        if not 0 < count * width <= _MOST_ELEMENTS or b"\1" in (starts[1:] < starts[:-1]).tobytes():
            return None
        table = weight.detach() if weight.requires_grad else weight
        return torch.embedding_bag(table, ids, offsets, False, _SUM, False, None, has_end)[0]
    except TORCH_REFUSALS:
        return None


def sparse_sums(grad: Tensor, ids: Tensor, offsets: Tensor | None, size: int) -> Tensor | None:
    """The table's gradient, for a checked call. `grad` has a row for each id, or bag."""
    try:
        terms = (grad if grad.ndim == 2 else grad.flatten(0, -2)).contiguous()
        if torch.is_grad_enabled() or not _is_table(terms):
            return None
        (bags, width), keys = terms.shape, _integers(ids if ids.ndim == 1 else ids.flatten())
        starts_at, listed = (0, bags) if offsets is None else _integers(offsets)
    except TORCH_REFUSALS:
        return None
    engine = cast(HostEngine, engine_for(HOST))
    given = *keys, starts_at, terms.data_ptr(), bags, width, size
    if listed < bags or given[3] % terms.itemsize or not (found := engine.sum_by_id(*given)):
        return None
    # Rows with gaps make torch copy the gradient into `.grad`, where it then stays marked as
    # coalesced. That costs far less than the sort that an optimizer would do.
    rows, sums = torch.from_numpy(found[0].repeat(2)[None, ::2]), torch.from_numpy(found[1])
    shape = size, width
    return torch.sparse_coo_tensor(rows, sums, shape, is_coalesced=True, check_invariants=False)


def _is_table(table: Tensor) -> bool:
    return (
        _ADDS_IN_ORDER
        and limits.enabled
        and address_of(table) != 0
        and table.dtype is torch.float32
        and table.is_contiguous()
        and not is_special(table)
        and is_eager()
    )


def _integers(tensor: Tensor) -> tuple[int, int]:
    """The address and the length of a plain list of int64. It raises for any other tensor."""
    address = address_of(tensor)
    if not (address and tensor.dtype is torch.int64 and tensor.is_contiguous()) or address % 8:
        raise TypeError
    (length,) = tensor.shape
    return address, length
