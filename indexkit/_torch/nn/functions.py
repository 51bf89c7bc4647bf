"""`embedding` and `embedding_bag`, with the arguments of `torch.nn.functional`'s."""

import operator
from sys import modules
from typing import Any, Literal

import torch
from torch.fx import Proxy
from torch.overrides import handle_torch_function

from ..._arrays.watched import PLAIN, is_eager
from ..._frontend.subscripts import Along
from .. import private, small
from ..extents import are_equal, is_met
from ..keys import along, key_of_items
from ..operators import MaybeTensor
from ..reads import getitem
from ..segment.reduce import reduce
from ..tracking import is_watched, traceable
from ..write_gradients import stand_in
from . import operators
from . import small as small_bags


@traceable
def embedding(
    input: torch.Tensor,
    weight: torch.Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> torch.Tensor:
    """Look up rows of a table, as `torch.nn.functional.embedding` does.

    The gradient sums duplicates in order, and half types in float32, so it has the same bits on
    every run.

    Parameters
    ----------
    input : Tensor
        Ids, of any shape, or jagged. One that is negative or too large raises `IndexError`.
    weight : Tensor
        The table, of shape ``(rows, width)``.
    padding_idx : int, optional
        A row that gets no gradient.
    max_norm : float, optional
        Each row that is named and has a larger norm is first scaled to this one, in place.
    norm_type : float
        The ``p`` of that norm.
    scale_grad_by_freq : bool
        Whether to divide each row's gradient by the number of times that it is named.
    sparse : bool
        Whether the gradient is a sparse tensor. Its rows are sorted and distinct, and its time
        and memory follow `input`, not the table.

    Returns
    -------
    Tensor
        Of shape ``(*input.shape, width)``.

    Examples
    --------
    >>> import torch
    >>> from indexkit import nn
    >>> table = torch.ones(4, 1, requires_grad=True)
    >>> nn.embedding(torch.tensor([3, 0, 3]), table, padding_idx=0).sum().backward()
    >>> table.grad.flatten()
    tensor([0., 0., 0., 2.])
    """
    is_usual = padding_idx is max_norm is None and not scale_grad_by_freq
    if is_usual and (result := _small_embedding(input, weight, sparse)) is not None:
        return result
    options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
    if isinstance(input, Proxy) or isinstance(weight, Proxy):  # `torch.fx.symbolic_trace`
        return handle_torch_function(embedding, (input, weight), input, weight, *options)
    if _is_sharded(input, weight):
        return torch.nn.functional.embedding(input, weight, *options)
    ids, padding = _arguments(input, weight, padding_idx)
    if ids.is_nested:
        return private.jagged_like(ids, embedding(_jagged_values(ids), weight, *options))
    if max_norm is not None:
        _renorm(weight, ids, max_norm, norm_type)
    if not (scale_grad_by_freq or sparse):
        if padding < 0:
            return getitem(weight, None, *along(0, ids, "raise", False))
        if (result := small.embedding(weight, ids, padding)) is not None:
            return result
    return operators.embedding(weight, ids, padding, bool(scale_grad_by_freq), bool(sparse))


@traceable
def embedding_bag(
    input: torch.Tensor,
    weight: torch.Tensor,
    offsets: MaybeTensor = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: Literal["sum", "mean", "max"] = "mean",
    sparse: bool = False,
    per_sample_weights: MaybeTensor = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> torch.Tensor:
    """Reduce bags of a table's rows, as `torch.nn.functional.embedding_bag` does.

    Parameters
    ----------
    input : Tensor
        Ids: one bag in each row if it is 2-d or jagged, else all the bags one after another.
    weight : Tensor
        The table, of shape ``(rows, width)``.
    offsets : Tensor, optional
        Where each bag starts, for a 1-d `input`. The first is 0.
    max_norm, norm_type, scale_grad_by_freq, sparse
        As in `embedding`. "max" takes neither of the last two.
    mode : {"sum", "mean", "max"}
        An empty bag gives zeros. The gradient of a maximum goes to the first row that has it.
    per_sample_weights : Tensor, optional
        A factor for each id, for "sum" only.
    include_last_offset : bool
        Whether `offsets` ends with the end of the last bag, as CSR's does.
    padding_idx : int, optional
        An id that is left out of its bag.

    Returns
    -------
    Tensor
        Of shape ``(bags, width)``.

    Examples
    --------
    >>> import torch
    >>> from indexkit import nn
    >>> table = torch.tensor([[1.0], [2.0], [6.0]])
    >>> nn.embedding_bag(torch.tensor([0, 1, 2]), table, torch.tensor([0, 1]))
    tensor([[1.],
            [4.]])
    """
    is_plain_sum = mode == "sum" and per_sample_weights is None
    is_usual = is_plain_sum and padding_idx is max_norm is None and not scale_grad_by_freq
    if (
        is_usual
        and (result := _small_bags(input, weight, offsets, sparse, include_last_offset)) is not None
    ):
        return result
    first = input, weight, offsets, max_norm, norm_type, scale_grad_by_freq, mode, sparse
    last = per_sample_weights, include_last_offset, padding_idx
    if isinstance(input, Proxy) or isinstance(weight, Proxy):
        return handle_torch_function(embedding_bag, (input, weight), *first, *last)
    if _is_sharded(input, weight):
        return torch.nn.functional.embedding_bag(*first, *last)
    _check_mode(mode, scale_grad_by_freq, sparse, per_sample_weights)
    ids, offsets, factors = _bags(input, offsets, per_sample_weights, include_last_offset)
    ids, padding = _arguments(ids, weight, padding_idx)
    if factors is not None and factors.dtype != weight.dtype:
        raise TypeError(f"per_sample_weights is {factors.dtype}, but weight is {weight.dtype}")
    if is_usual and (result := _small_bags(ids, weight, offsets, sparse, True)) is not None:
        return result  # now that the bags are in one form
    if max_norm is not None:
        # Bags of no columns check all else, before a row changes.
        empty, terms = weight.detach()[:, :0], None if factors is None else factors.detach()
        operators.embedding_bag(empty, terms, ids, offsets, "sum", False, False, False)
        _renorm(weight, ids, max_norm, norm_type)
    padded = bool(padding >= 0)
    if padded:
        ids = _checked(ids, weight).where(ids != padding, -1)
    if mode != "max":
        options = mode, padded, bool(scale_grad_by_freq), bool(sparse)
        return operators.embedding_bag(weight, factors, ids, offsets, *options)
    firsts = reduce(*operators.as_reduction(weight.detach(), None, ids, offsets, "argmax", padded))
    rows = getitem(ids, torch.full((), -1, device="cpu"), *along(0, firsts, "drop", False))
    return getitem(weight, None, *key_of_items([rows, Along(weight.shape[1], 0)], "drop", False))


def _small_embedding(ids: torch.Tensor, weight: torch.Tensor, sparse: bool) -> MaybeTensor:
    if not (sparse and type(weight) in PLAIN and weight.requires_grad and torch.is_grad_enabled()):
        return small.embedding(weight, ids, -1)
    if not is_eager() or (rows := small.embedding(weight.detach(), ids, -1)) is None:
        return None
    made = rows if ids.ndim == 1 else rows.detach(), (ids, None), (weight.shape[0], True)
    return operators.attach(weight, None, made)


def _small_bags(
    ids: torch.Tensor, weight: torch.Tensor, offsets: Any, sparse: bool, has_end: bool
) -> MaybeTensor:
    result = small_bags.bags(weight, ids, offsets, has_end)
    if result is None or not (weight.requires_grad and torch.is_grad_enabled()):
        return result
    kept = ids, offsets if has_end else offsets.clone()  # as the operator gets them
    return operators.attach(weight, None, (result, kept, (weight.shape[0], bool(sparse))))


def _is_sharded(ids: object, weight: object) -> bool:
    """Whether either is a `DTensor`. Only torch's own operators have rules for its placements."""
    kind = getattr(modules.get("torch.distributed.tensor"), "DTensor", ())
    return isinstance(ids, kind) or isinstance(weight, kind)


def _arguments(
    ids: torch.Tensor, weight: torch.Tensor, padding_idx: int | None
) -> tuple[torch.Tensor, int]:
    """Signed ids, and the padding row or -1."""
    _check_tensor(ids, "input")
    _check_tensor(weight, "weight")
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"input must hold integers, not {ids.dtype}")
    if weight.ndim != 2:
        raise ValueError(f"weight must have two axes, got shape {tuple(weight.shape)}")
    if ids.dtype not in (torch.int32, torch.int64):
        ids = ids.long()
    if padding_idx is None:
        return ids, -1
    size = weight.shape[0]
    if not isinstance(padding_idx, torch.SymInt):
        padding_idx = operator.index(padding_idx)
    if not -size <= padding_idx < size:
        raise ValueError(f"padding_idx {padding_idx} is out of bounds for {size} rows")
    return ids, padding_idx + size if padding_idx < 0 else padding_idx


def _check_tensor(argument: object, role: str) -> None:
    if not isinstance(argument, torch.Tensor):
        raise TypeError(f"{role} must be a tensor, not {type(argument).__name__}")


def _jagged_values(nested: torch.Tensor) -> torch.Tensor:
    if nested.layout is not torch.jagged:
        raise TypeError("a nested tensor must have layout=torch.jagged")
    return nested.values()


def _checked(ids: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """The ids, by way of a check that no compiler can leave out."""
    return ids + getitem(stand_in(ids, weight.shape[:1]), None, *along(0, ids, "raise", False))


def _renorm(weight: torch.Tensor, ids: torch.Tensor, max_norm: float, norm_type: float) -> None:
    torch.embedding_renorm_(
        weight.detach(), _checked(ids, weight).contiguous(), max_norm, norm_type
    )


def _check_mode(mode: str, by_frequency: bool, sparse: bool, factors: MaybeTensor) -> None:
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be one of 'sum', 'mean', 'max'; got {mode!r}")
    if mode == "max" and (by_frequency or sparse):
        raise ValueError("mode 'max' supports neither scale_grad_by_freq nor sparse")
    if factors is not None and mode != "sum":
        raise NotImplementedError(f"per_sample_weights needs mode 'sum', got {mode!r}")


def _bags(
    ids: torch.Tensor, offsets: MaybeTensor, factors: MaybeTensor, has_end: bool
) -> tuple[torch.Tensor, torch.Tensor, MaybeTensor]:
    """The ids and their factors on one axis, and offsets that end with the last bag's end."""
    _check_tensor(ids, "input")
    values = _jagged_values(ids) if ids.is_nested else ids
    if factors is not None:
        _check_tensor(factors, "per_sample_weights")
        if not are_equal(factors.shape, ids.shape, is_met):
            raise ValueError(
                f"per_sample_weights has shape {tuple(factors.shape)}, "
                f"but input has {tuple(ids.shape)}"
            )
    if ids.is_nested:
        if ids.ndim != 2 or ids.lengths() is not None:
            raise ValueError("a jagged input must be 2-d, with no gaps between its bags")
        return values, ids.offsets(), None if factors is None else factors.values()
    if ids.ndim == 2 and offsets is None:
        starts = torch.arange(ids.shape[0] + 1, device=ids.device) * ids.shape[1]
        return ids.flatten(), starts, None if factors is None else factors.flatten()
    if ids.ndim != 1 or not isinstance(offsets, torch.Tensor) or offsets.ndim != 1:
        raise ValueError("input must be 2-d with no offsets, or 1-d with 1-d offsets")
    if is_watched(offsets):  # it has no values to read here, so have the kernel refuse it
        offsets = offsets.where((offsets[:1] == 0).all(), -1)
    elif len(offsets) and (first := offsets[0].item()):
        raise ValueError(f"offsets must start at 0, got {first}")
    if not has_end:
        end = torch.full((1,), ids.shape[0], dtype=torch.int64, device=offsets.device)
        offsets = torch.cat([offsets, end])
    return ids, offsets, factors
