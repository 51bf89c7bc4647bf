"""indexkit's call for a case, on either device."""

import numpy as np

import indexkit as ik

from .datasets import CASES, Inputs

SCALE = {"cpu": 1, "cuda": 8}


def converted(inputs, convert, kind=np.ndarray):
    """The inputs with each array of this kind converted."""

    def one(item):
        return convert(item) if isinstance(item, kind) else item

    op, x, index, value = inputs
    return Inputs(op, one(x), tuple(map(one, index)), one(value))


def cuda_torch():
    """Torch, if it has a card. Otherwise the error that makes asv skip a benchmark."""
    try:
        import torch
    except ImportError:
        raise NotImplementedError("needs torch") from None
    if not torch.cuda.is_available():
        raise NotImplementedError("needs a CUDA device")
    return torch


def mover(device):
    """A function that puts a NumPy array on the device."""
    if device == "cpu":
        return lambda array: array
    torch = cuda_torch()
    return lambda array: torch.from_numpy(array).cuda()


def waiter(device):
    """A function that returns once the device is idle."""
    return (lambda: None) if device == "cpu" else cuda_torch().cuda.synchronize


def load(name, device="cpu"):
    move = mover(device)
    return converted(CASES[name](SCALE[device]), move)


def our_call(inputs, deterministic=True):
    op, x, index, value = inputs
    if op == "get":
        return lambda: ik.getitem(x, index)
    if op == "set":
        return lambda: ik.setitem(x, index, value, deterministic=deterministic)
    if op == "grad":
        return lambda: ik.getitem_grad(value, index, x.shape, deterministic=deterministic)
    return lambda: ik.accumulate(x, index, value, op, deterministic=deterministic)


def check(name, expected, found):
    if found.shape != expected.shape or found.tobytes() != expected.tobytes():
        raise SystemExit(f"{name}: indexkit's result differs from NumPy's")


def numpy_answer(inputs):
    op, x, index, value = inputs
    if op == "get":
        return x[index]
    x = np.zeros_like(x) if op == "grad" else x.copy()
    if op == "set":
        x[index] = value
    else:
        (np.maximum if op == "max" else np.add).at(x, index, value)
    return x
