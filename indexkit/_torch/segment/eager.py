"""Replayed segment calls on CPU tensors that at most autograd follows. They need no operator.

Each function declines as its namesake in `_ops/segment/replay.py` does.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..._arrays.torch import HUGE_PAGES_FROM, torch_dtype
from ..._arrays.watched import PLAIN, is_eager
from ..._frontend.segments import Options, parse_options
from ..._numerics.reductions import SUM
from ..._numerics.rules import Curve
from ..._ops.segment import replay
from ..._ops.segment.arguments import Arguments
from ..._settings import on_tensors
from ..operators import MaybeTensor, attaching
from ..replay import INDICES, TENSORS
from ..tracking import is_compiling, needs_grad
from ..write_gradients import host_stand_in, stand_in
from . import reduce as operators
from .edges import Edges
from .rule import Rule, before_edges
from .softmax import times_jacobian

_KEPT = frozenset([type(None), *PLAIN])


def reduce(how: replay.How, arguments: Any, fill: Any) -> Any:
    values, _, _, _, _, _, weights, mode, wrap = arguments
    if not is_eager():
        return None
    follows_weights = weights is not None and getattr(weights, "requires_grad", False)
    if not ((values.requires_grad or follows_weights) and torch.is_grad_enabled()):
        return replay.reduce(how, arguments, fill, TENSORS)
    if type(how[0]) is not str or not _can_be_kept(arguments):
        return None
    if (result := replay.reduce(how, arguments, fill, TENSORS)) is None:
        return None
    options, rule, acc_dtype = _parsed(how)
    if not (row := options.rows[0]).slope:
        return result
    indices = _copies(arguments)
    if row is SUM and not (options.skipna or acc_dtype) and _is_plain(arguments):
        return _attach_sum(values, None, (result, (), indices[:1]))
    needs_values = row.curve is not Curve.LINEAR or options.skipna or follows_weights
    held = values if needs_values else host_stand_in(values.dtype, values.shape)
    constants = how, rule, acc_dtype, mode, bool(wrap)
    return _attach_reduce(values, weights, (result, (held, weights, *indices), constants))


def gradients(options: Options, arguments: Arguments, grad: Any, wanted: Any) -> Any:
    if not is_eager() or needs_grad(arguments.values, arguments.weights, grad):
        return None
    return replay.gradients(options, arguments, grad, wanted, TENSORS)


def softmax(arguments: Arguments) -> MaybeTensor:
    values, _, size, _, _, _, _, mode, wrap = arguments
    if not is_eager():
        return None
    if not (values.requires_grad and torch.is_grad_enabled()):
        return replay.softmax(arguments, TENSORS)
    if not _can_be_kept(arguments) or (shares := replay.softmax(arguments, TENSORS)) is None:
        return None
    constants = size if size is None else int(size), mode, bool(wrap)
    return _attach_softmax(values, None, (shares, (shares, *_copies(arguments)[:2]), constants))


def _can_be_kept(arguments: Any) -> bool:
    _, ids, size, offsets, _, gather, weights, _, wrap = arguments
    # The backward pass knows the number of segments, and so would wrap an id that this does not.
    wraps_later = wrap and size is None
    return _KEPT.issuperset(map(type, (ids, offsets, gather, weights))) and not wraps_later


def _copies(arguments: Any) -> tuple[MaybeTensor, ...]:
    """The ids, the offsets and `gather`, whose later changes the backward pass must not see."""
    _, ids, _, offsets, _, gather, *_ = arguments
    keys = (None, offsets.clone()) if ids is None else (ids.clone(), None)
    return *keys, gather if gather is None else gather.clone()


def _is_plain(arguments: Any) -> bool:
    """Whether a sum's gradient is just a read of rows, of a size that torch starts sooner."""
    values, ids, _, _, _, gather, weights, mode, wrap = arguments
    if ids is None or not (gather is weights is None and mode == "raise") or wrap:
        return False
    return ids.dtype in INDICES and values.nbytes < HUGE_PAGES_FROM


@lru_cache(maxsize=1024)
def _parsed(how: replay.How) -> tuple[Options, tuple[Any, ...], torch.dtype | None]:
    """The last two are for a `Rule`, as constants that compiled autograd can read."""
    options = parse_options(*how)
    acc_dtype = None if options.acc is None else torch_dtype(options.acc)
    return options, before_edges(options, options.rows[0]), acc_dtype


def _reduce_backward(grad: Tensor, wanted: Any, *kept: Any) -> Any:
    values, weights, ids, offsets, gather, how, rule, acc_dtype, mode, wrap = kept
    if not (is_compiling() or torch.is_grad_enabled()) and is_eager():
        arguments = values, ids, None, offsets, 0, gather, weights, mode, wrap
        if found := on_tensors(replay.gradients, (how, arguments, grad, wanted, TENSORS), {}):
            return found
    flat = Rule.of((*rule, 0, ids, offsets, mode, wrap, gather, mode, wrap, True)).flat()
    return operators.gradients(grad, wanted, values, weights, *flat, acc_dtype)


def _sum_backward(grad: Tensor, wanted: Any, ids: Tensor) -> Any:
    if torch.is_grad_enabled():  # its own derivative is to be our sum
        values = stand_in(grad, (ids.shape[0], *grad.shape[1:]))
        rule = Rule("sum", False, 0.0, Edges(0, ids, None, "raise", False), True)
        return operators.gradients(grad, wanted, values, None, *rule.flat())
    return grad.index_select(0, ids), None


def _softmax_backward(grad: Tensor, wanted: Any, *kept: Any) -> Any:
    shares, ids, offsets, size, mode, wrap = kept
    return times_jacobian(grad, shares, size, 0, ids, offsets, mode, wrap), None


_attach_reduce = attaching("SegmentReduce", _reduce_backward)
_attach_sum = attaching("SegmentReduce", _sum_backward)
_attach_softmax = attaching("SegmentSoftmax", _softmax_backward)
