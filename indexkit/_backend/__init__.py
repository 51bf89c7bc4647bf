"""``torch.compile(model, backend="indexkit")``: fuse gathers and scatters, then run Inductor.

It rewrites the graph that Dynamo captured, before autograd sees it. A scatter is replaced, and the
nodes that fed it stay: their shapes may still be asked for, and Inductor drops the rest.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor
from torch.fx import GraphModule, Node

from .._api.torch_layer import torch_layer
from . import chains
from .chains import Fusion, NearMiss
from .nodes import hides_facts, is_in_place, name_of, operand

_logger = logging.getLogger("indexkit.backend")


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """The backend. `mode` and `options` are Inductor's."""
    for part in module.modules():  # a checkpointed region has a graph of its own
        if isinstance(part, GraphModule):
            fuse(part)
    settings = torch._inductor.list_mode_options(mode) if mode else {}
    settings |= {key.replace("-", "_"): value for key, value in (options or {}).items()}
    return torch._inductor.compile(module, inputs, settings)


def fuse(module: GraphModule) -> None:
    nodes = list(module.graph.nodes)
    scatters = [node for node in nodes if name_of(node) in chains.SCATTERS]
    if not scatters:
        return
    if obstacle := next(filter(hides_facts, nodes), None):
        _logger.info("left the graph alone: %s changes a shape or starts a transform", obstacle)
        return
    for scatter in filter(is_in_place, scatters):
        _use_result_for_target(scatter)
    fusions: dict[Node, Fusion] = {}
    _match(chains.softmax, nodes, fusions)  # first, since it holds two reductions
    _match(chains.reduction, scatters, fusions)
    if not fusions:
        return
    _match(chains.dot_product, nodes, fusions)
    _match(chains.lone_gather, nodes, fusions)
    # Each call is added before any node goes, since one's result may be another's operand.
    results = {end: _add_call(end, fusion) for end, fusion in fusions.items()}
    for end, result in results.items():
        end.replace_all_uses_with(result)
        module.graph.erase_node(end)
    module.recompile()
    torch_layer()  # registers the operators now, and not in the middle of a trace


def _match(
    rule: Callable[[Node], Fusion | None], ends: list[Node], fusions: dict[Node, Fusion]
) -> None:
    """Add each chain that ends at one of these nodes, unless another chain holds that."""
    taken = {node for fusion in fusions.values() for node in fusion.replaces}
    for end in ends:
        try:
            if end not in taken and (fusion := rule(end)):
                fusions[end] = fusion
                _logger.info("fused %s as a %s", fusion.replaces, rule.__name__.replace("_", " "))
        except NearMiss as reason:
            _logger.info("left %s alone: %s", end, reason)


def _use_result_for_target(scatter: Node) -> None:
    """After ``out.scatter_add_(...)``, `out` and the result are one tensor with two nodes."""
    operand(scatter, 0).replace_all_uses_with(scatter, lambda user: user > scatter)


def _add_call(end: Node, fusion: Fusion) -> Node:
    with end.graph.inserting_before(end):
        result = end.graph.call_function(fusion.call, fusion.arguments)
        # A copy, since the backward pass may keep the result, and the model may write to it.
        if is_in_place(end):
            result = end.graph.call_method("copy_", (operand(end, 0), result))
        else:
            result = end.graph.call_method("clone", (result,))
    result.meta.update(end.meta)
    return result
