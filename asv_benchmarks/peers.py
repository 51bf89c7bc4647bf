"""Each peer's spellings of a case. A function here yields (name, call) pairs."""

import importlib.util
from functools import partial

import numpy as np

from .benchmarks.common import converted
from .loops import loop_call


def lone_array(index):
    """The axis and array of an index that is one array after whole axes, else (None, None)."""
    if isinstance(index[-1], slice) or not all(isinstance(i, slice) for i in index[:-1]):
        return None, None
    return len(index) - 1, index[-1]


def is_mask(array):
    return array is not None and "bool" in str(array.dtype)


def array_api_calls(xp, inputs):
    """NumPy's spellings, which are CuPy's too."""
    op, x, index, value = inputs
    name = {"numpy": "NumPy", "cupy": "CuPy"}[xp.__name__]
    axis, lone = lone_array(index)
    if op == "get":
        yield f"{name} []", lambda: x[index]
        if is_mask(lone):
            merged = x.reshape(*x.shape[:axis], -1, *x.shape[axis + lone.ndim :])
            yield f"{name} compress", lambda: xp.compress(lone.ravel(), merged, axis)
        elif lone is not None:
            yield f"{name} take", lambda: xp.take(x, lone, axis)
    elif op == "set":
        yield f"{name} []", lambda: x.__setitem__(index, value)
        if is_mask(lone) and np.isscalar(value):
            yield f"{name} putmask", lambda: xp.putmask(x, lone, xp.asarray(value, x.dtype))
    else:
        at = (xp.maximum if op == "max" else xp.add).at
        where = index[0] if len(index) == 1 else index
        start = partial(xp.zeros, x.shape, x.dtype) if op == "grad" else lambda: x
        yield f"{name} ufunc.at", lambda: at(start(), where, value)


def torch_calls(inputs):
    """`inputs` holds tensors."""
    import torch

    op, x, index, value = inputs
    # Torch reads uint8 as a mask, and has no int16 indices: its users hold wider ones.
    index = tuple(
        i.long() if getattr(i, "dtype", None) in (torch.uint8, torch.int16) else i for i in index
    )
    axis, lone = lone_array(index)
    if op == "get":
        yield "torch []", lambda: x[index]
        if is_mask(lone) and lone.shape == x.shape:
            yield "torch masked_select", lambda: x.masked_select(lone)
        elif lone is not None and not is_mask(lone):
            yield "torch index_select", lambda: x.index_select(axis, lone.view(-1))
        return
    if op == "set":
        yield "torch []", lambda: x.__setitem__(index, value)
        if is_mask(lone) and np.isscalar(value):
            yield "torch masked_fill_", lambda: x.masked_fill_(lone, value)
        elif lone is not None and not is_mask(lone):
            yield "torch index_copy_", lambda: x.index_copy_(axis, lone, value)
        return
    if lone is None:
        yield "torch index_put_", lambda: x.index_put_(index, value, accumulate=True)
        return
    if np.isscalar(value):
        value = x.new_full((1,), value).expand(lone.shape)
    spread = lone.long().view([-1 if d == axis else 1 for d in range(x.ndim)]).expand(value.shape)
    start = partial(torch.zeros_like, x) if op == "grad" else lambda: x
    reduction = "amax" if op == "max" else "sum"
    yield "torch scatter_reduce_", lambda: start().scatter_reduce_(axis, spread, value, reduction)
    if op != "max":
        yield "torch index_add_", lambda: start().index_add_(axis, lone, value)


def jax_calls(inputs):
    """Jitted, with x donated. A mask's result has no static shape, so JAX cannot jit that read."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    op, x, index, value = converted(inputs, jnp.array)
    arrays = [item for item in index if not isinstance(item, slice)]
    masked = any(map(is_mask, arrays))
    if masked and (op != "set" or np.shape(value) != x.shape[arrays[0].ndim :]):
        return

    def apply(x, arrays, value):
        given = iter(arrays)
        at = tuple(item if isinstance(item, slice) else next(given) for item in index)
        if masked:
            return jnp.where(at[0].reshape(at[0].shape + (1,) * jnp.ndim(value)), value, x)
        if op == "get":
            return x[at]
        return jnp.zeros_like(x).at[at].add(value) if op == "grad" else getattr(x.at[at], op)(value)

    in_place = op not in ("get", "grad")
    jitted = jax.jit(apply, donate_argnums=(0,) if in_place else ())

    def call():
        nonlocal x
        result = jitted(x, arrays, value).block_until_ready()
        if in_place:
            x = result

    yield "JAX", call


def polars_calls(inputs):
    """A masked read of a vector. Polars holds its mask as packed bits, which is not timed."""
    import polars as pl

    op, x, index, _ = inputs
    lone = lone_array(index)[1]
    if op == "get" and is_mask(lone) and lone.shape == x.shape and x.flags.c_contiguous:
        yield "Polars filter", partial(pl.Series(x.ravel()).filter, pl.Series(lone.ravel()))


def cpu_peers(inputs, with_jax=True):
    """The peers that are installed. They share the inputs' memory where they can."""
    yield from array_api_calls(np, inputs)
    if loop := loop_call(inputs):
        yield "@njit loop", loop
    if importlib.util.find_spec("torch"):
        import torch

        yield from torch_calls(converted(inputs, torch.from_numpy))
    if importlib.util.find_spec("polars"):
        yield from polars_calls(inputs)
    # JAX has no strides: it would be timed on a copy in a layout that suits the case better.
    if with_jax and importlib.util.find_spec("jax") and inputs.x.flags.c_contiguous:
        yield from jax_calls(inputs)


def cupy_calls(inputs):
    import cupy

    yield from array_api_calls(cupy, converted(inputs, cupy.asarray))
