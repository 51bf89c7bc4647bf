"""Put a whole call into the graph of `torch.compile`. Imported only while that traces.

The compiler reads all the code here but `_call`, so it is kept to the plainest Python.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from .._arrays import watched
from .._arrays.buffer import Buffer
from .._arrays.dtypes import NUMBERS
from .._lowering.bounds import as_bounds
from .._lowering.ops import WRITES, Op
from .._ops.index import Selection
from .._private import private_api
from . import private
from .keys import Key, key_of_items

_CONSTANTS = (bool, int, float, complex, str, slice, torch.dtype, torch.SymInt, torch.SymFloat)
# Arguments that are numbers, or tuples of them.
_NUMERIC = "axis", "ddof", "dim", "minlength", "num_segments", "padding_idx", "shape", "value_shape"
# What may stand for a dtype or for an op.
_NUMPY_NAMES = [
    *sorted(name for name in NUMBERS if hasattr(np, name)),
    *[op.ufunc.__name__ for op in WRITES.values() if op.ufunc],
]


def add_call(
    function: Callable[..., Any], name: str | None, first: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """A graph calls the function by its name. `first` is the array whose kind the result has."""
    unfit: list[Any] = []
    if name and isinstance(first, torch.Tensor) and not isinstance(kwargs.get("out"), np.ndarray):
        roles = function.__code__.co_varnames[: function.__code__.co_argcount]
        # Not `zip`, which the compiler of torch 2.8 and 2.9 always takes to be strict.
        named = [_as_meant(roles[k], value) for k, value in enumerate(args[: len(roles)])]
        positional = _packed((*named, *args[len(roles) :]), unfit)
        keywords = {key: _packed(_as_meant(key, value), unfit) for key, value in kwargs.items()}
        if not unfit:
            return _call(name, positional, keywords, _is_in_forward_mode())
    return _call_eagerly(function, args, kwargs)


with private_api("torch", "run under torch.compile"):
    _eagerly = torch.compiler.disable(
        reason="indexkit has no operator for this call, or it is not on tensors"
    )


@_eagerly
def _call_eagerly(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def _as_meant(role: str, argument: Any) -> Any:
    """A tensor that stands for a number is read here, where the compiler knows how to."""
    if role not in _NUMERIC:
        return argument
    if isinstance(argument, (tuple, list)):
        return tuple([_as_meant(role, part) for part in argument])
    return argument.item() if isinstance(argument, torch.Tensor) and not argument.ndim else argument


def _packed(argument: Any, unfit: list[Any]) -> Any:
    """An argument in terms that a graph can hold. What has none is added to `unfit`."""
    # `is` comes last, since it would make a constant of a slice that has symbolic parts.
    if isinstance(argument, (torch.Tensor, *_CONSTANTS)):
        return argument
    if isinstance(argument, np.ndarray):
        return torch.as_tensor(argument)
    if isinstance(argument, (tuple, list)):
        parts = [_packed(part, unfit) for part in argument]
        return parts if isinstance(argument, list) else tuple(parts)
    if isinstance(argument, Selection):
        index = argument._index
        convert = _constant if torch.compiler.is_exporting() else _tensor
        compact = argument._tensors or [convert(array) for array in index.arrays]
        tensors = [compact[k].expand(array.shape) for k, array in enumerate(index.arrays)]
        key = key_of_items(index.items(tensors), *index.bounds)
        how = {"bounds": tuple(argument._bounds), "wraps": argument._wraps}
        return {"shape": argument._shape, "key": tuple(key), **how}
    if isinstance(argument, Op):
        return {"op": argument.name}
    if isinstance(argument, range):
        return list(argument)
    if argument is None or argument is ...:
        return argument
    for name in _NUMPY_NAMES:
        if argument is getattr(np, name):
            return {"numpy": name}
    unfit.append(argument)
    return None


def _tensor(array: Buffer) -> torch.Tensor:
    return torch.as_tensor(array.owner)


@torch.compiler.assume_constant_result
def _constant(array: Buffer) -> torch.Tensor:
    """Export would take a NumPy array for an input, and store a fake tensor in its place."""
    return _tensor(array)


@torch.compiler.assume_constant_result
def _is_in_forward_mode() -> bool:
    return watched.is_in_forward_mode()


def _unpacked(argument: Any) -> Any:
    if not isinstance(argument, dict):
        return argument
    if "op" in argument:
        return WRITES[argument["op"]]
    if "numpy" in argument:
        return getattr(np, argument["numpy"])
    shape = tuple(argument["shape"])
    index = Key(*argument["key"]).parsed(shape)
    return Selection(shape, None, index, as_bounds(*argument["bounds"]), argument["wraps"])


@torch.compiler.allow_in_graph
def _call(name: str, args: Any, kwargs: dict[str, Any], in_forward_mode: bool) -> Any:
    keywords = {key: _unpacked(value) for key, value in kwargs.items()}
    with private.tangents_shown(in_forward_mode):
        return resolve_name(name)(*map(_unpacked, args), **keywords)
