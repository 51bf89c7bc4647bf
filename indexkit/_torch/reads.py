"""Reads and their gradient, as operators. Each is the derivative of the other."""

from collections.abc import Sequence
from typing import Any

import torch

from .._arrays.buffer import AnyArray, ArrayLike, IndexLike
from .._arrays.libraries import describe_array
from .._ops import calls, gradients
from .._ops.move import read
from .._ops.target import Target
from . import replay
from .keys import KEY_SCHEMA, Key, axis_of, key_of, value_tensor
from .operators import BatchAxes, MaybeTensor, Operator, batch_last, has_batch
from .shapes import selected_shape, structure
from .tracking import needs_grad


def get(
    x: AnyArray, index: IndexLike, out: AnyArray, fill_value: ArrayLike, mode: str, wrap: bool
) -> torch.Tensor:
    check_out(out, x, fill_value)
    if not isinstance(x, torch.Tensor):
        raise RuntimeError("fill_value gets no gradient, but it requires grad; detach it")
    key = key_of(index, x.shape, mode, wrap)
    if not key.arrays and out is None and (view := _view(x, key)) is not None:
        return view
    is_zero = type(fill_value) is int and fill_value == 0
    ignored = key.mode != "drop" and not isinstance(fill_value, torch.Tensor)
    fill = None if is_zero or ignored else value_tensor(fill_value, x.dtype, assigned=True)
    return into(out, getitem(x, fill, *key))


def _view(x: torch.Tensor, key: Key) -> MaybeTensor:
    items = key.items()
    backwards = any(isinstance(item, slice) and (item.step or 1) < 0 for item in items)
    return x[items] if structure(x.ndim, items).is_view and not backwards else None


def check_out(out: AnyArray, *inputs: Any) -> None:
    if out is not None and needs_grad(out, *inputs):
        raise RuntimeError(
            "out= does not support automatic differentiation, but an argument requires grad"
        )


def into(out: AnyArray, result: torch.Tensor) -> torch.Tensor:
    if out is None:
        return result
    if not isinstance(out, torch.Tensor):  # which a tracer refuses, and a mere mode does not
        return calls.get(result, ..., out, 0, "raise", True)
    check_fit(out, result)
    return out.copy_(result)


def check_fit(out: torch.Tensor, result: torch.Tensor) -> None:
    if out.shape != result.shape:
        raise ValueError(
            f"out has shape {tuple(out.shape)}, but the result has shape {tuple(result.shape)}"
        )
    if out.dtype != result.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has {result.dtype}")


def get_grad(
    grad: torch.Tensor, index: IndexLike, shape: Sequence[int], ordered: bool, mode: str, wrap: bool
) -> torch.Tensor:
    return getitem_grad(grad, list(shape), ordered, *key_of(index, shape, mode, wrap))


class _Getitem(Operator):
    schema = f"getitem(Tensor x, Tensor? fill_value, {KEY_SCHEMA}) -> Tensor"

    @staticmethod
    def kernel(x: torch.Tensor, fill_value: MaybeTensor, *key: Any) -> torch.Tensor:
        if fill_value is None and (axis := axis_of(key[0])) is not None:
            result = replay.take(x, axis, key[1][0], key[3:])
            if result is not None:
                return result
        source = describe_array(x, "x")
        target = Target(source, Key(*key).parsed(source.shape))
        return read(target, 0 if fill_value is None else fill_value).owner

    @staticmethod
    def fake(x: torch.Tensor, fill_value: MaybeTensor, *key: Any) -> torch.Tensor:
        return x.new_empty(selected_shape(x.shape, Key(*key).items()))

    @staticmethod
    def keep(result: torch.Tensor, x: torch.Tensor, fill_value: MaybeTensor, *key: Any) -> Any:
        return list(x.shape), *Key(*key).trusted()

    @staticmethod
    def backward(grad: torch.Tensor, wanted: Any, shape: list[int], *key: Any) -> Any:
        return (getitem_grad(grad, shape, True, *key),)

    @staticmethod
    def tangent(result: torch.Tensor, tangents: Any, x: torch.Tensor, fill: Any, *key: Any) -> Any:
        return getitem(tangents[0], None, *key)

    def batched(self, size: int, axes: BatchAxes, *args: Any) -> Any:
        x, fill_value, *key = args
        if fill_value is not None and fill_value.ndim:  # it would broadcast along the batch
            return None
        if key[0] == "a" and axes[0] is None and key[1][0].dtype != torch.bool:
            return self(*args), axes[3][0]  # rows, for ids that have one more axis
        if has_batch(*axes[1:]):
            return None
        whole = Key(*key).with_last_axis_whole(x.ndim - 1)
        result = self(batch_last(x, axes[0], size), fill_value, *whole)
        return result, result.ndim - 1


class _GetitemGrad(Operator):
    schema = f"getitem_grad(Tensor grad, SymInt[] shape, bool ordered, {KEY_SCHEMA}) -> Tensor"
    is_linear = True

    @staticmethod
    def kernel(grad: torch.Tensor, shape: list[int], ordered: bool, *key: Any) -> torch.Tensor:
        if ordered and (axis := axis_of(key[0])) is not None:
            result = replay.take_grad(grad, shape, axis, key[1][0], key[3:])
            if result is not None:
                return result
        index = Key(*key).parsed(tuple(shape))
        source = describe_array(grad, "grad")
        return gradients.read_grad(source, index, tuple(shape), not ordered).owner

    @staticmethod
    def fake(grad: torch.Tensor, shape: list[int], ordered: bool, *key: Any) -> torch.Tensor:
        return grad.new_empty(shape)

    @staticmethod
    def keep(result: torch.Tensor, grad: torch.Tensor, shape: Any, ordered: bool, *key: Any) -> Any:
        return Key(*key).trusted()

    @staticmethod
    def backward(grad: torch.Tensor, wanted: Any, *key: Any) -> Any:
        return (getitem(grad, None, *key),)

    def batched(self, size: int, axes: BatchAxes, *args: Any) -> Any:
        grad, shape, ordered, *key = args
        if has_batch(*axes[1:]):
            return None
        whole = Key(*key).with_last_axis_whole(len(shape))
        return self(batch_last(grad, axes[0], size), [*shape, size], ordered, *whole), len(shape)


getitem = _Getitem()
getitem_grad = _GetitemGrad()
