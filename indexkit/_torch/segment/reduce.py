"""`segment_reduce` and its gradient, as operators."""

from typing import Any

import numpy as np
import torch

from ..._arrays.buffer import AnyArray, ArrayLike
from ..._arrays.torch import numpy_dtype, torch_dtype
from ..._frontend.segments import Options, gradient_dtype, one_for_each
from ..._numerics.rules import Reduction
from ..._ops.segment import calls, replay
from ..._ops.segment.arguments import Arguments
from ..._ops.segment.reduce import parse_fill
from ..keys import value_tensor
from ..operators import BatchAxes, MaybeTensor, Operator, Pair, has_batch, has_tangent
from ..reads import check_fit, check_out, into
from ..replay import TENSORS
from ..tracking import is_watched, needs_grad
from ..write_gradients import stand_in
from .edges import Edges, parse_edges
from .rule import RULE_SCHEMA, Rule, before_edges
from .terms import Terms, has_smooth_form


def tracked_reduce(
    options: Options, arguments: Arguments, fill_value: ArrayLike, out: AnyArray
) -> Any:
    """`calls.reduce`, on torch's route. Each op, and each `q`, is a call of the operator."""
    acc_dtype = None if options.acc is None else torch_dtype(options.acc)
    call, size, edges = parse_edges(options, arguments)
    values, weights = arguments.values, _tensor(arguments.weights)
    given = zip(one_for_each(fill_value, options, "fill_value"), call.recipe.dtypes, strict=True)
    fills, outs = [_fill(*pair) for pair in given], one_for_each(out, options, "out")
    results = []
    for row, fill, own in zip(options.rows, fills, outs, strict=True):
        if row.slope:
            check_out(own, values, weights)
        first = values, weights, fill, size, acc_dtype, options.deterministic
        each = [reduce(*first, *last) for last in _rules(options, row, edges)]
        results.append(torch.stack(each) if options.leading(row) else each[0])
        if isinstance(own, torch.Tensor):  # before any of a tuple is written
            check_fit(own, results[-1])
    found = tuple(map(into, outs, results))
    return found if options.several else found[0]


def tracked_gradients(options: Options, arguments: Arguments, grad: ArrayLike) -> tuple[Any, Any]:
    """`calls.gradients`, on torch's route."""
    incoming, values = _tensor(grad), arguments.values
    if isinstance(values, torch.Tensor):
        arguments = calls.sized_by(incoming.shape, options, arguments, values.ndim)
    rules = _rules(options, options.rows[0], parse_edges(options, arguments)[2])
    weights = _tensor(arguments.weights)
    if not options.leading(options.rows[0]):
        return gradients(incoming, (True, True), values, weights, *rules[0])
    if incoming.shape[:1] != (len(rules),):
        raise ValueError(f"grad has shape {tuple(incoming.shape)}, but q has {len(rules)} entries")
    parts = [gradients(incoming[k], (True, False), values, None, *r) for k, r in enumerate(rules)]
    return sum([part for part, _ in parts[::-1]]), None


def _rules(options: Options, row: Reduction, edges: Edges) -> list[tuple[Any, ...]]:
    each = options.quantiles(row) if row.takes_q else [None]
    return [Rule(*before_edges(options, row), edges, True, q).flat() for q in each]


def _tensor(given: ArrayLike) -> Any:
    return None if given is None else value_tensor(given, torch.float64, assigned=False)


def _fill(given: ArrayLike, dtype: np.dtype) -> MaybeTensor:
    if not is_watched(given) and needs_grad(given):
        raise ValueError("autograd does not follow fill_value; detach it")
    if given is None or isinstance(given, torch.Tensor):
        return given
    number = (
        given
        if isinstance(given, torch.SymInt | torch.SymFloat)
        else parse_fill(given, dtype).item()
    )
    return value_tensor(number, torch_dtype(dtype), assigned=True)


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
        f"ScalarType? acc_dtype, bool ordered, {RULE_SCHEMA}) -> Tensor"
    )
    followed = 2

    @staticmethod
    def kernel(values: torch.Tensor, weights: MaybeTensor, *args: Any) -> torch.Tensor:
        (fill_value, size, acc_dtype, ordered), rule = args[:4], Rule.of(args[4:])
        options = rule._replace(acc_dtype=acc_dtype).options(values, weights, ordered)
        arguments = rule.edges.arguments(values, weights, size)
        dtype = None if rule.group_by else rule.result_dtype(values, weights)
        fill = fill_value if dtype is None else rule.plain_fill(fill_value, dtype)
        if isinstance(fill, torch.Tensor) and fill.is_cpu and not fill.ndim:
            fill = fill.item()
        if (result := replay.reduce(options, arguments, fill, TENSORS)) is None:
            result = calls.reduce(options, arguments, fill)
        return result if dtype is None else result.to(dtype)

    @staticmethod
    def fake(values: torch.Tensor, weights: MaybeTensor, *args: Any) -> torch.Tensor:
        size, rule = args[1], Rule.of(args[4:])
        dtype = rule.result_dtype(values, weights)
        return values.new_empty(rule.edges.result_shape(values, size), dtype=dtype)

    def is_followed(self, *args: Any) -> bool:
        return Rule.of(args[6:]).row.slope is not None

    @staticmethod
    def keep(result: torch.Tensor, values: torch.Tensor, weights: MaybeTensor, *args: Any) -> Any:
        rule = Rule.of(args[4:])
        # If only their shape matters, the values may be freed or changed.
        needs_values = not rule.is_linear or (weights is not None and weights.requires_grad)
        held = values if needs_values else stand_in(values, values.shape)
        return held, weights, *rule.flat(), args[2]

    @staticmethod
    def backward(
        grad: torch.Tensor, wanted: Any, values: torch.Tensor, weights: MaybeTensor, *rule: Any
    ) -> Any:
        return gradients(grad, wanted, values, weights, *rule)

    @staticmethod
    def tangent(
        result: torch.Tensor, tangents: Any, values: torch.Tensor, weights: MaybeTensor, *args: Any
    ) -> torch.Tensor:
        rule = Rule.of(args[4:])._replace(acc_dtype=args[2])
        size = result.shape[rule.edges.axis]
        if not rule.is_linear:
            return Terms(reduce, reduce_grad, values, weights, size, rule).tangent(*tangents)
        return _linear(values, weights, tangents[0], tangents[1], size, rule)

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
    rule: Rule,
) -> torch.Tensor:
    """How a sum or a mean changes with its arguments. It is linear in each."""
    pairs = [(of_values, weights)] * (of_values is not None)
    pairs += [(values, of_weights)] * (of_weights is not None)
    # An empty segment's result is constant.
    fill = torch.zeros((), device="cpu") if rule.row.empty else None
    first, *others = [reduce(*pair, fill, size, None, True, *rule.flat()) for pair in pairs]
    return sum(others, first)


class _ReduceGrad(Operator):
    """A gradient that is not asked for has no elements."""

    schema = (
        "segment_reduce_grad(Tensor grad, Tensor values, Tensor? weights, bool for_values, "
        f"bool for_weights, {RULE_SCHEMA}, ScalarType? acc_dtype=None) -> (Tensor, Tensor)"
    )
    followed = 3
    placed_by = 1

    @staticmethod
    def kernel(grad: torch.Tensor, values: torch.Tensor, weights: MaybeTensor, *args: Any) -> Any:
        rule = Rule.of(args[2:])
        size = grad.shape[rule.edges.axis] if rule.edges.axis < grad.ndim else None
        call = rule.options(values, weights), rule.edges.arguments(values, weights, size), grad
        found = replay.gradients(*call, args[:2], TENSORS) or calls.gradients(*call, *args[:2])
        return tuple([values.new_empty(0) if part is None else part for part in found])

    @staticmethod
    def fake(grad: torch.Tensor, values: torch.Tensor, weights: MaybeTensor, *args: Any) -> Any:
        terms = numpy_dtype(Rule.of(args[2:]).result_dtype(values, weights))

        def like(array: MaybeTensor, wanted: bool) -> torch.Tensor:
            if array is None or not wanted:
                return values.new_empty(0)
            dtype = torch_dtype(gradient_dtype(numpy_dtype(array.dtype), terms))
            return values.new_empty(array.shape, dtype=dtype)

        return like(values, args[0]), like(weights, args[1])

    def differentiated(self, *args: Any) -> Pair:
        """The values are the kernels' own, however they are asked for."""
        (grad, values, weights), rule = args[:3], Rule.of(args[5:])
        if (rule.is_linear and not has_tangent(grad, values, weights)) or not has_smooth_form(rule):
            return super().differentiated(*args)
        plain = self(*[t if t is None else t.detach() for t in args[:3]], *args[3:])
        terms = Terms(reduce, self, values, weights, grad.shape[rule.edges.axis], rule)
        return terms.gradients(grad, plain, args[3:5])

    @staticmethod
    def tangent(result: Pair, tangents: Any, *args: Any) -> Any:
        raise _no_second_derivative(Rule.of(args[5:]))

    @staticmethod
    def keep(result: Pair, *args: Any) -> Any:
        return args

    @staticmethod
    def backward(of_values: MaybeTensor, of_weights: MaybeTensor, wanted: Any, *args: Any) -> Any:
        """Of a linear op: swapping one argument for what arrives gives each derivative."""
        grad, values, weights, for_values, for_weights, *rule = args
        if not (own := Rule.of(rule)).is_linear:
            raise _no_second_derivative(own)
        of_values = of_values if for_values else None
        of_weights = of_weights if for_weights and weights is not None else None
        to_grad = to_values = to_weights = None
        if wanted[0] and (of_values is not None or of_weights is not None):
            size = grad.shape[own.edges.axis]
            to_grad = _linear(values, weights, of_values, of_weights, size, own).to(grad.device)
        if wanted[1] and of_weights is not None:
            to_values = gradients(grad, (True, False), values, of_weights, *rule)[0]
        if weights is not None and wanted[2] and of_values is not None:
            to_weights = gradients(grad, (False, True), of_values, weights, *rule)[1]
        found = to_grad, to_values, to_weights
        if not torch.compiler.is_compiling():
            return found
        # Compiled autograd adds up whatever is wanted, and takes no `None` for zeros.
        return [
            torch.zeros_like(array) if part is None and needed else part
            for part, needed, array in zip(found, wanted, args[:3], strict=True)
        ]


def _no_second_derivative(rule: Rule) -> NotImplementedError:
    return NotImplementedError(f"{rule.op!r} has no second derivative")


reduce = _Reduce()
reduce_grad = _ReduceGrad()
