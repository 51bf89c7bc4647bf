"""What a node of Dynamo's graph does, whichever way the model spelled it."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.multiprocessing.reductions import StorageWeakRef

_NAMESPACES = torch, torch.Tensor, torch.nn.functional, operator
_SYNONYMS = {"multiply": "mul", "imul": "mul", "truediv": "div", "itruediv": "div", "divide": "div"}
# These look at a tensor's shape and kind alone. `expand_as` and its like do so for their second.
_METADATA = "size dim numel stride new_zeros new_ones new_full new_empty zeros_like ones_like"
_LIKE_SECOND = "expand_as", "view_as", "reshape_as", "type_as"
# These may give their operand's memory back, and leave it as it is.
_VIEWS = (
    "broadcast_to chunk contiguous detach expand expand_as flatten float getitem narrow permute "
    "reshape select split squeeze t to transpose unbind unflatten unsqueeze view view_as"
)
# These may write to an operand that they do not return.
_HIDDEN_WRITES = "batch_norm", "instance_norm", "embedding", "embedding_bag", "setitem"
_RESHAPING = "as_strided resize resize_as set squeeze swapaxes swapdims t transpose unsqueeze"
_SWITCHES = "_set_grad_enabled", "_enter_inference_mode", "_exit_inference_mode"


def _spelling(node: Any) -> str:
    """The name of one of torch's functions, methods or operators, and else nothing."""
    if not isinstance(node, Node) or node.op not in ("call_method", "call_function"):
        return ""
    if node.op == "call_method":
        return node.target
    name = getattr(node.target, "__name__", "")
    return name if any(getattr(space, name, None) is node.target for space in _NAMESPACES) else ""


def name_of(node: Any) -> str:
    """One name for each form of an operation, the one in place among them."""
    name = _spelling(node).removesuffix("_")
    return _SYNONYMS.get(name, name)


def is_in_place(node: Node) -> bool:
    return _spelling(node).endswith("_") or node.target in (operator.imul, operator.itruediv)


def hides_facts(node: Node) -> bool:
    """Whether it makes the shapes that Dynamo noted untrue, or starts one of the transforms."""
    if is_in_place(node):
        return name_of(node) in _RESHAPING.split()
    return getattr(node.target, "__name__", "").endswith(("increment_nesting", "dual_level"))


def operand(node: Node, place: int, *keywords: str, default: Any = None) -> Any:
    if place < len(node.args):
        return node.args[place]
    keywords = keywords if place else ("input",)
    return next((node.kwargs[key] for key in keywords if key in node.kwargs), default)


def example(node: Any) -> Any:
    """The fake tensor or the symbol that stood for a node's value. A constant stands for itself."""
    return node.meta.get("example_value") if isinstance(node, Node) else node


def are_same(one: Any, other: Any) -> bool:
    """Whether two extents, or two tuples of them, are equal for every input."""
    return statically_known_true(sym_eq(one, other))


def storage_of(value: Any) -> StorageWeakRef | None:
    is_dense = type(value).__name__ == "FakeTensor" and value.layout is torch.strided
    return StorageWeakRef(value.untyped_storage()) if is_dense else None


def readers(node: Node) -> list[Node]:
    """The nodes that use its elements."""
    return [user for user in node.users if not _uses_metadata(user, node)]


def _uses_metadata(user: Node, node: Node) -> bool:
    if name_of(user) in _LIKE_SECOND:
        return operand(user, 0) is not node
    return name_of(user) in _METADATA.split() and operand(user, 0) is node


def disturber(tensor: Node, start: Node, end: Node) -> Node | None:
    """A node between two others that may write to the tensor, or that switches autograd."""
    storage, node = storage_of(example(tensor)), start.next
    while node is not end:
        if getattr(node.target, "__name__", "") in _SWITCHES or _may_write(node, storage):
            return node
        node = node.next
    return None


def _may_write(node: Node, storage: StorageWeakRef | None) -> bool:
    if not any(storage in _storages(source) for source in node.all_input_nodes):
        return False
    name = name_of(node)
    if not name or name in _HIDDEN_WRITES or "out" in node.kwargs or example(node) is None:
        return True
    # Torch's other writes all return what they wrote to.
    return storage in _storages(node) and (is_in_place(node) or name not in _VIEWS.split())


def _storages(node: Node) -> list[StorageWeakRef]:
    value = example(node)
    parts = value if isinstance(value, tuple | list) else [value]
    return [storage for part in parts if (storage := storage_of(part)) is not None]
