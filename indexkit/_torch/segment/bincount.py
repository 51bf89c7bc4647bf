"""`bincount`, as an operator."""

import operator
from typing import Any

import torch

from ..._arrays.buffer import AnyArray, ArrayLike
from ..._ops.segment.bincount import count_bins
from ..keys import along, value_tensor
from ..operators import MaybeTensor, Operator
from ..reads import getitem, getitem_grad
from ..shapes import unknown_extent
from ..write_gradients import check_tensor


def tracked_bincount(x: AnyArray, weights: ArrayLike, minlength: Any) -> torch.Tensor:
    check_tensor(x, "x")
    if weights is not None:
        weights = value_tensor(weights, torch.float64, assigned=False)
    least = minlength if isinstance(minlength, torch.SymInt) else operator.index(minlength)
    return bincount(x, weights, least)


class _Bincount(Operator):
    schema = "bincount(Tensor x, Tensor? weights, SymInt minlength) -> Tensor"
    followed = 2

    kernel = staticmethod(count_bins)

    @staticmethod
    def fake(x: torch.Tensor, weights: MaybeTensor, minlength: int) -> torch.Tensor:
        dtype = torch.float64 if _has_sums(x, weights) else torch.int64
        return x.new_empty(unknown_extent("the number of bins"), dtype=dtype)

    def is_followed(self, *args: Any) -> bool:
        return _has_sums(*args[:2])

    @staticmethod
    def keep(result: torch.Tensor, x: torch.Tensor, weights: torch.Tensor, minlength: int) -> Any:
        return x, weights.device

    @staticmethod
    def backward(grad: torch.Tensor, wanted: Any, x: torch.Tensor, device: torch.device) -> Any:
        return None, getitem(grad, None, *along(0, x.long(), "clip")).to(device)

    @staticmethod
    def tangent(result: torch.Tensor, tangents: Any, x: torch.Tensor, *others: Any) -> Any:
        changes = tangents[1].to(result)
        return getitem_grad(changes, list(result.shape), True, *along(0, x.long(), "clip"))


def _has_sums(x: torch.Tensor, weights: MaybeTensor) -> bool:
    """As in NumPy, an empty x gives integers. An extent that depends on values counts as not 0."""
    return weights is not None and (x.numel() == 0) is not True


bincount = _Bincount()
