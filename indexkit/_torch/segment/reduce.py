"""`segment_reduce` and its gradient, as operators."""

from typing import Any

import torch

from ..._arrays.buffer import AnyArray, ArrayLike, IndexLike
from ..._arrays.dtypes import inexact, widened
from ..._arrays.libraries import describe_array
from ..._arrays.torch import numpy_dtype, torch_dtype
from ..._lowering.ops import SEGMENT_OPS, Gradient, SegmentOp
from ..._ops.segment import calls
from ..._ops.segment.arguments import parse_axis, parse_ddof
from ..keys import as_torch_dtype, value_tensor
from ..operators import BatchAxes, MaybeTensor, Operator, Pair, has_batch, has_tangent
from ..reads import check_out, into
from ..tracking import is_watched, needs_grad
from ..write_gradients import stand_in
from .edges import EDGES_SCHEMA, Edges, parse_edges
from .terms import Terms

_RULE_SCHEMA = f"str op, bool skipna, float ddof, {EDGES_SCHEMA}"


def tracked_reduce(
    values: AnyArray,
    segment_ids: IndexLike,
    num_segments: Any,
    op: SegmentOp,
    *,
    offsets: IndexLike,
    axis: Any,
    gather: IndexLike,
    weights: ArrayLike,
    fill_value: ArrayLike,
    out: AnyArray,
    acc_dtype: Any,
    skipna: bool,
    ddof: float,
    deterministic: bool,
    mode: str,
    wrap: bool,
) -> torch.Tensor:
    """`calls.reduce`, on torch's route."""
    weights = _beside(values, weights)
    if op.gradient:
        check_out(out, values, weights)
    if not is_watched(fill_value) and needs_grad(fill_value):
        raise ValueError("autograd does not follow fill_value; detach it")
    if fill_value is not None:
        fill_value = value_tensor(fill_value, _result_dtype(values, weights, op), assigned=True)
    size, edges = parse_edges(values, segment_ids, num_segments, offsets, axis, gather, mode, wrap)
    options = size, as_torch_dtype(acc_dtype), bool(deterministic), *_rule(op, skipna, ddof)
    return into(out, reduce(values, weights, fill_value, *options, *edges))


def tracked_gradients(
    grad: ArrayLike,
    values: AnyArray,
    segment_ids: IndexLike,
    op: SegmentOp,
    *,
    offsets: IndexLike,
    axis: Any,
    gather: IndexLike,
    weights: ArrayLike,
    skipna: bool,
    ddof: float,
    mode: str,
    wrap: bool,
) -> tuple[torch.Tensor, MaybeTensor]:
    """`calls.gradients`, on torch's route."""
    weights, incoming = _beside(values, weights), _beside(values, grad)
    axis = parse_axis(axis, describe_array(values, "values"))
    size = incoming.shape[axis] if axis < incoming.ndim and offsets is None else None
    _, edges = parse_edges(values, segment_ids, size, offsets, axis, gather, mode, wrap)
    return gradients(incoming, (True, True), values, weights, *_rule(op, skipna, ddof), *edges)


def _beside(values: AnyArray, other: ArrayLike) -> Any:
    if not isinstance(values, torch.Tensor):
        raise TypeError(
            "another argument requires grad, so values must be a torch tensor, "
            f"not {type(values).__name__}"
        )
    return None if other is None else value_tensor(other, torch.float64, assigned=False)


def _rule(op: SegmentOp, skipna: bool, ddof: float) -> tuple[str, bool, float]:
    symbolic = isinstance(ddof, torch.SymInt | torch.SymFloat)
    return op.name, bool(skipna), float(ddof) if symbolic else parse_ddof(ddof)


def _result_dtype(values: torch.Tensor, weights: MaybeTensor, op: SegmentOp) -> torch.dtype:
    factors = values if weights is None else weights
    terms = op.term_dtype(numpy_dtype(values.dtype), numpy_dtype(factors.dtype))
    return torch_dtype(op.result_dtype(terms))


def _is_linear(op: str, skipna: bool) -> bool:
    return SEGMENT_OPS[op].gradient is Gradient.SUM and not skipna


def gradients(
    grad: torch.Tensor, wanted: Any, values: torch.Tensor, weights: MaybeTensor, *rule: Any
) -> tuple[Any, MaybeTensor]:
    """Those that are wanted, for the values and for the weights."""
    wanted = wanted[0], weights is not None and wanted[1]
    of_values, of_weights = reduce_grad(grad, values, weights, *wanted, *rule)
    if weights is None or not wanted[1]:
        return of_values if wanted[0] else None, None
    return of_values if wanted[0] else None, of_weights.to(weights.device)


class _Reduce(Operator):
    """With no `num_segments` and no offsets, there is a segment up to the largest id."""

    schema = (
        "segment_reduce(Tensor values, Tensor? weights, Tensor? fill_value, SymInt? num_segments, "
        f"ScalarType? acc_dtype, bool ordered, {_RULE_SCHEMA}) -> Tensor"
    )
    followed = 2

    @staticmethod
    def kernel(values: torch.Tensor, weights: MaybeTensor, *args: Any) -> torch.Tensor:
        fill_value, size, acc_dtype, ordered, op, skipna, ddof, *edges = args
        return calls.reduce(
            values,
            num_segments=size,
            op=SEGMENT_OPS[op],
            weights=weights,
            fill_value=fill_value,
            acc_dtype=acc_dtype,
            skipna=skipna,
            ddof=ddof,
            deterministic=ordered,
            **Edges(*edges).keywords(values, size),
        )

    @staticmethod
    def fake(values: torch.Tensor, weights: MaybeTensor, *args: Any) -> torch.Tensor:
        _, size, _, _, op, _, _, *edges = args
        dtype = _result_dtype(values, weights, SEGMENT_OPS[op])
        return values.new_empty(Edges(*edges).result_shape(values, size), dtype=dtype)

    def is_followed(self, *args: Any) -> bool:
        return SEGMENT_OPS[args[6]].gradient is not None

    @staticmethod
    def keep(result: torch.Tensor, values: torch.Tensor, weights: MaybeTensor, *args: Any) -> Any:
        rule = args[4:]
        if _is_linear(*rule[:2]) and (weights is None or not weights.requires_grad):
            # Only their shape matters then, so the values may be freed or changed.
            values = stand_in(values, values.shape)
        return values, weights, *rule

    backward = staticmethod(gradients)

    @staticmethod
    def tangent(
        result: torch.Tensor, tangents: Any, values: torch.Tensor, weights: MaybeTensor, *args: Any
    ) -> torch.Tensor:
        op, skipna, ddof, *rest = args[4:]
        edges = Edges(*rest)
        size = result.shape[edges.axis]
        if not _is_linear(op, skipna):
            rule = op, skipna, ddof
            return Terms(reduce, reduce_grad, values, weights, size, rule, edges).tangent(*tangents)
        return _linear(values, weights, *tangents, size, op, skipna, ddof, *edges)

    def batched(self, size: int, axes: BatchAxes, *args: Any) -> Any:
        if has_batch(*axes[1:]):
            return None
        result = self(args[0].movedim(axes[0], -1), *args[1:])
        return result, result.ndim - 1


def _linear(
    values: torch.Tensor,
    weights: MaybeTensor,
    of_values: MaybeTensor,
    of_weights: MaybeTensor,
    size: int,
    *rule: Any,
) -> torch.Tensor:
    """How a sum or a mean changes with its arguments. It is linear in each."""
    pairs = [(of_values, weights)] * (of_values is not None)
    pairs += [(values, of_weights)] * (of_weights is not None)
    first, *others = [reduce(*pair, None, size, None, True, *rule) for pair in pairs]
    return sum(others, first)


class _ReduceGrad(Operator):
    """A gradient that is not asked for has no elements."""

    schema = (
        "segment_reduce_grad(Tensor grad, Tensor values, Tensor? weights, bool for_values, "
        f"bool for_weights, {_RULE_SCHEMA}) -> (Tensor, Tensor)"
    )
    followed = 3

    @staticmethod
    def kernel(grad: torch.Tensor, values: torch.Tensor, weights: MaybeTensor, *args: Any) -> Any:
        for_values, for_weights, op, skipna, ddof, *rest = args
        edges = Edges(*rest)
        found = calls.gradients(
            grad,
            values,
            op=SEGMENT_OPS[op],
            weights=weights,
            skipna=skipna,
            ddof=ddof,
            for_values=for_values,
            for_weights=for_weights,
            **edges.keywords(values, grad.shape[edges.axis] if edges.axis < grad.ndim else None),
        )
        return tuple([values.new_empty(0) if part is None else part for part in found])

    @staticmethod
    def fake(grad: torch.Tensor, values: torch.Tensor, weights: MaybeTensor, *args: Any) -> Any:
        terms = numpy_dtype(_result_dtype(values, weights, SEGMENT_OPS[args[2]]))
        for_integers = torch_dtype(widened(inexact(terms))).to_real()

        def like(array: MaybeTensor, wanted: bool) -> torch.Tensor:
            if array is None or not wanted:
                return values.new_empty(0)
            is_inexact = array.is_floating_point() or array.is_complex()
            return values.new_empty(array.shape, dtype=array.dtype if is_inexact else for_integers)

        return like(values, args[0]), like(weights, args[1])

    def is_followed(self, *args: Any) -> bool:
        return True

    def differentiated(self, *args: Any) -> Pair:
        grad, values, weights, _, _, op, skipna, ddof, *rest = args
        if _is_linear(op, skipna) and not has_tangent(grad, values, weights):
            return super().differentiated(*args)
        # This checks the arguments too.
        plain = self(*[t if t is None else t.detach() for t in args[:3]], *args[3:])
        edges, rule = Edges(*rest), (op, skipna, ddof)
        terms = Terms(reduce, self, values, weights, grad.shape[edges.axis], rule, edges)
        found = terms.gradients(grad)
        return tuple(
            [
                own.to(like.dtype) if wanted and own is not None else like
                for own, like, wanted in zip(found, plain, args[3:5], strict=True)
            ]
        )

    @staticmethod
    def keep(result: Pair, *args: Any) -> Any:
        return args

    @staticmethod
    def backward(of_values: MaybeTensor, of_weights: MaybeTensor, wanted: Any, *args: Any) -> Any:
        """Of a linear op: swapping one argument for what arrives gives each derivative."""
        grad, values, weights, for_values, for_weights, *rule = args
        of_values = of_values if for_values else None
        of_weights = of_weights if for_weights and weights is not None else None
        to_grad = to_values = to_weights = None
        if wanted[0] and (of_values is not None or of_weights is not None):
            size = grad.shape[Edges(*rule[3:]).axis]
            to_grad = _linear(values, weights, of_values, of_weights, size, *rule).to(grad.device)
        if wanted[1] and of_weights is not None:
            to_values = gradients(grad, (True, False), values, of_weights, *rule)[0]
        if weights is not None and wanted[2] and of_values is not None:
            to_weights = gradients(grad, (False, True), of_values, weights, *rule)[1]
        found = to_grad, to_values, to_weights
        if not torch.compiler.is_compiling():
            return found
        # Compiled autograd adds up whatever is wanted, and takes no `None` for zeros.
        return [
            torch.zeros_like(array) if own is None and needed else own
            for own, needed, array in zip(found, wanted, args[:3], strict=True)
        ]


reduce = _Reduce()
reduce_grad = _ReduceGrad()
