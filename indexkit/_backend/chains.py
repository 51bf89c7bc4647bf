"""Find the chains that a segment call can replace, and prove that it gives their result."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from . import fused
from .nodes import (
    are_same,
    disturber,
    example,
    is_in_place,
    name_of,
    operand,
    readers,
    storage_of,
)

SCATTERS = "scatter_add", "scatter_reduce", "index_add", "index_reduce"
# Our op for each of torch's, and what a target must hold if its own elements take part.
_OPS = {
    "sum": ("sum", 0),
    "mean": ("scaled_mean", None),
    "amax": ("max", -math.inf),
    "amin": ("min", math.inf),
}
# The place of the value among the arguments of each way to make a constant tensor.
_FILLED = {"full": 1, "full_like": 1, "new_full": 2}
_ZEROS = "zeros", "zeros_like", "new_zeros"
# In elements of the terms. With less, our calls' fixed cost outweighs what they save.
LEAST_WORK = 2_000_000
# An edge's id and its jump in memory cost about as much as this many elements.
_EDGE_WORK = 4
# On one thread Inductor needs no atomic additions, and keeps up for this many times the work.
_WITHOUT_ATOMICS = 3
# The edges that each segment is taken to have, where their number depends on values.
_USUAL_DEGREE = 8


class NearMiss(Exception):
    """Why a chain is left alone."""


class Fusion(NamedTuple):
    call: Callable[..., torch.Tensor]
    arguments: tuple[Any, ...]
    replaces: list[Node]


class Gather(NamedTuple):
    node: Node
    table: Node
    index: Node
    wraps: bool


class Scatter(NamedTuple):
    target: Node
    axis: int
    index: Node
    terms: Node
    op: str
    fill: float


def reduction(end: Node) -> Fusion:
    """``scatter(gather(table) * factors)``, with any number of factors; else a scatter alone."""
    scatter = _scatter(end)
    chain = [end]
    operands: tuple[Any, ...] = scatter.terms, None, False, []
    if found := _scaled_gather(scatter.terms, scatter.axis):
        gather, steps, factors = found
        chain, operands = [gather.node, *steps, end], (*gather[1:], factors)
        if any(map(is_in_place, steps)) and any(factor in chain for factor, _ in factors):
            raise NearMiss("its messages are a factor too, and are changed in place")
    _check_chain(chain, scatter.terms, scatter.target, scatter.axis)
    reduce = scatter.target, scatter.axis, scatter.index, scatter.op, scatter.fill
    return Fusion(fused.segment_reduce, (*operands, *reduce), chain)


def softmax(end: Node) -> Fusion | None:
    """``e / gather(scatter_sum(e) + tiny)``, where ``e = exp(s - gather(scatter_max(s)))``."""
    if name_of(end) != "div":
        return None
    powers, divisor = operand(end, 0), operand(end, 1, "other")
    shifted: Any = operand(powers, 0) if name_of(powers) == "exp" else None
    if name_of(shifted) != "sub":
        return None
    chain, scores = [shifted, powers, end], operand(shifted, 0)
    peaks = _gathered_scatter(operand(shifted, 1, "other"), chain)
    totals = _gathered_scatter(divisor, chain, tiny=torch.finfo(example(end).dtype).eps / 2)
    if peaks is None or totals is None:
        return None
    if name_of(peaks.terms) == "detach" and peaks.terms is not scores:
        peaks = peaks._replace(terms=operand(peaks.terms, 0))
    if (peaks.op, peaks.terms, totals.op, totals.terms) != ("max", scores, "sum", powers):
        raise NearMiss("it is not the softmax of one tensor")
    if peaks.axis != totals.axis or not _are_same_ids(peaks.index, totals.index, peaks.axis):
        raise NearMiss("its maximum and its sum have different ids")
    if not are_same(example(peaks.target).shape, example(totals.target).shape):
        raise NearMiss("its maximum and its sum have different shapes")
    if shifted.kwargs or end.kwargs or is_in_place(shifted) or is_in_place(end):
        raise NearMiss("a step of it has options, or is in place")
    if not example(end).is_contiguous():
        raise NearMiss("its result is not contiguous")
    _check_chain(chain := sorted(chain), powers, totals.target, totals.axis)
    return Fusion(fused.segment_softmax, (scores, totals.target, totals.axis, totals.index), chain)


def dot_product(end: Node) -> Fusion | None:
    """``(gather(a) * gather(b)).sum(-1)``, which scores edges."""
    product: Any = operand(end, 0) if name_of(end) == "sum" else None
    if name_of(product) != "mul" or product.kwargs or end.kwargs.keys() - {"dim"}:
        return None
    one, other = map(_rows_of_floats, product.args)
    if not (one and other) or len(end.args) > 2 or is_in_place(product):
        return None
    a, b = example(one.node), example(other.node)
    if a.ndim < 2 or operand(end, 1, "dim") not in (-1, a.ndim - 1):
        return None
    if a.dtype != b.dtype or not are_same(a.shape, b.shape):
        return None
    _check_chain(chain := sorted([one.node, other.node, product, end]), product, one.table, 0)
    return Fusion(fused.dot_product, (one[1:], other[1:]), chain)


def lone_gather(end: Node) -> Fusion | None:
    gather = _rows_of_floats(end)
    return Fusion(fused.gathered, (gather[1:],), [end]) if gather else None


def _rows_of_floats(node: Any) -> Gather | None:
    """A gather along the first axis, by a 1-d index."""
    gather, rows = _gather(node, 0), example(node)
    if not gather or example(gather.index).ndim != 1 or not rows.is_floating_point():
        return None
    return gather if rows.is_cpu and rows.is_contiguous() else None


def _scatter(node: Node) -> Scatter:
    target, axis = operand(node, 0), operand(node, 1, "dim")
    index, terms = operand(node, 2, "index"), operand(node, 3, "src", "source")
    tensors = [example(part) for part in (target, index, terms)]
    if not all(storage_of(tensor) and tensor.is_cpu and tensor.ndim for tensor in tensors):
        raise NearMiss("it is not on plain CPU tensors that have axes")
    if not tensors[0].is_floating_point() or not isinstance(axis, int):
        raise NearMiss("it is not on floats, along a constant axis")
    reduce = operand(node, 4, "reduce", default="sum")
    if reduce not in _OPS or node.kwargs.get("alpha", 1) != 1 or "out" in node.kwargs:
        raise NearMiss("it is not a plain sum, mean, maximum or minimum")
    (op, identity), fill = _OPS[reduce], _constant_in(target)
    if fill is None or disturber(target, target, node):
        raise NearMiss(f"its target, {target}, is not fresh")
    if node.kwargs.get("include_self", True) and fill != identity:
        raise NearMiss(f"the {fill} in its target takes part")
    axis %= tensors[0].ndim
    shape = list(tensors[0].shape)
    shape[axis] = tensors[1].shape[axis if name_of(node).startswith("scatter") else 0]
    if not are_same(shape, list(tensors[2].shape)) or not example(node).is_contiguous():
        raise NearMiss("its terms do not have its target's rows, or that is not contiguous")
    if name_of(node).startswith("scatter") and not _is_spread(index, shape, axis, node):
        raise NearMiss("its index is not one id for each row")
    return Scatter(target, axis, index, terms, op, fill)


def _constant_in(target: Node) -> float | None:
    name = name_of(target)
    if target.kwargs.get("requires_grad") or "out" in target.kwargs:
        return None
    if name in _FILLED:
        fill = operand(target, _FILLED[name], "fill_value")
        return fill if isinstance(fill, int | float) else None
    return 0 if name in _ZEROS else None


def _is_spread(index: Node, shape: Any, axis: int, user: Node) -> bool:
    """Whether the index has this shape, and varies along the axis alone."""
    ids = example(index)
    if not are_same(list(ids.shape), list(shape)):
        return False
    if name_of(index) == "repeat" and not disturber(index, index, user):
        ids = example(operand(index, 0))
    others = [k for k in range(-ids.ndim, 0) if k != axis - len(shape)]
    return all(are_same(ids.stride(k), 0) or are_same(ids.shape[k], 1) for k in others)


def _gather(node: Any, axis: int) -> Gather | None:
    """A read of whole rows along this axis."""
    name = name_of(node)
    if name not in ("getitem", "index_select", "gather") or node.kwargs.keys() - {"dim", "index"}:
        return None
    table = operand(node, 0)
    if not storage_of(values := example(table)) or not values.ndim:
        return None
    if name == "getitem":
        items = list(node.args[1]) if isinstance(node.args[1], tuple) else [node.args[1]]
        parts = [k for k, item in enumerate(items) if item is not ... and item != slice(None)]
        if len(parts) != 1:
            return None
        own, index = parts[0] - len(items) * (... in items[: parts[0]]), items[parts[0]]
    else:
        own, index = operand(node, 1, "dim"), operand(node, 2, "index")
    if own not in (axis, axis - values.ndim) or not storage_of(ids := example(index)):
        return None
    if ids.dtype not in (torch.int32, torch.int64) or (name != "gather" and ids.ndim != 1):
        return None
    rows = [*values.shape[:axis], example(node).shape[axis], *values.shape[axis + 1 :]]
    if name == "gather" and not _is_spread(index, rows, axis, node):
        return None
    return Gather(node, table, index, wraps=name == "getitem")


def _scaled_gather(node: Any, axis: int) -> tuple[Gather, list[Node], list[Any]] | None:
    """The gather, the steps that scale it, and each one's factor with whether it divides."""
    if gather := _gather(node, axis):
        return gather, [], []
    if name_of(node) not in ("mul", "div") or node.kwargs:
        return None
    divides, pairs = name_of(node) == "div", [node.args, node.args[::-1]]
    for part, factor in pairs[: 1 if divides or is_in_place(node) else 2]:
        is_fit = isinstance(factor, int | float) or storage_of(example(factor))
        if not (is_fit and storage_of(example(part)) and part is not factor):
            continue
        if are_same(example(part).shape, example(node).shape) and (
            found := _scaled_gather(part, axis)
        ):
            return found[0], [*found[1], node], [*found[2], (factor, divides)]
    return None


def _gathered_scatter(node: Any, chain: list[Node], tiny: float = 0) -> Scatter | None:
    """A scatter that is read back by its own ids, but for `tiny`. Its nodes join the chain."""
    read = _without_tiny(node, tiny, chain)
    if name_of(read) not in ("getitem", "index_select", "gather"):
        return None
    if name_of(reduced := _without_tiny(operand(read, 0), tiny, chain)) not in SCATTERS:
        return None
    scatter = _scatter(reduced)
    gather = _gather(read, scatter.axis)
    if not gather or not _are_same_ids(gather.index, scatter.index, scatter.axis):
        raise NearMiss(f"{read} does not read by the ids of {reduced}")
    chain += [read, reduced]
    return scatter


def _without_tiny(node: Any, tiny: float, chain: list[Node]) -> Any:
    """A softmax's sum is at least 1, so adding less than half its last place changes nothing."""
    addend = operand(node, 1) if name_of(node) == "add" and not node.kwargs else None
    if not (isinstance(addend, float) and 0 <= addend < tiny):
        return node
    chain.append(node)
    return operand(node, 0)


def _are_same_ids(one: Node, other: Node, axis: int) -> bool:
    """Whether their lines along the axis lie in the same memory, however they were viewed."""
    places = []
    for ids in example(one), example(other):
        own = axis if ids.ndim > 1 else 0
        places.append([ids.storage_offset(), ids.stride(own), ids.shape[own], ids.element_size()])
    return storage_of(example(one)) == storage_of(example(other)) and are_same(*places)


def _check_chain(chain: list[Node], edges: Node, segments: Node, axis: int) -> None:
    """The last node must be able to do the work of all, and do it faster."""
    for node in chain[:-1]:
        if others := [user for user in readers(node) if user not in chain]:
            raise NearMiss(f"{node} is also used by {others[0]}")
    for node in chain[:-1]:
        for source in node.all_input_nodes:
            is_own = source in chain or (name_of(node) in SCATTERS and source is operand(node, 0))
            if not is_own and (found := disturber(source, node, chain[-1])):
                raise NearMiss(f"{found} may change {source}, or its gradient, on the way")
    terms, count = example(edges).numel(), example(edges).shape[axis]
    if isinstance(terms, torch.SymInt) and not terms.node.has_hint():
        nodes = example(segments)
        terms, count = nodes.numel() * _USUAL_DEGREE, nodes.shape[axis] * _USUAL_DEGREE
    least = LEAST_WORK * (_WITHOUT_ATOMICS if torch.get_num_threads() == 1 else 1)
    # On symbols this is a guard, so the other side gets its own graph.
    if not guard_or_false(terms + count * _EDGE_WORK >= least):
        raise NearMiss("it is too small to gain, or only values can tell its size")
