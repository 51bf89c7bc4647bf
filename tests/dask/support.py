"""Lazy operands with awkward chunks, and a look at what each task holds."""

import itertools

import numpy as np
import pytest

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dk = pytest.importorskip("indexkit.dask")


def random_chunks(rng, shape, most=4):
    """Uneven, and now and then empty."""
    chunks = []
    for extent in shape:
        cuts = np.sort(rng.integers(0, extent + 1, rng.integers(0, most)))
        chunks.append(tuple(np.diff([0, *cuts, extent]).tolist()))
    return tuple(chunks)


def lazy(array, chunks):
    """With read-only chunks, so that a task fails if it changes one."""
    array = np.array(array, order="C")
    array.flags.writeable = False
    chunks = da.core.normalize_chunks(chunks, array.shape)
    name = f"input-{dask.base.tokenize(array, array.dtype, chunks)}"
    blocks = itertools.product(*[range(len(sizes)) for sizes in chunks])
    pairs = zip(blocks, da.core.slices_from_chunks(chunks), strict=True)
    graph = {(name, *block): array[(*where, ...)] for block, where in pairs}
    return da.Array(graph, name, chunks, dtype=array.dtype)


def maybe_lazy(rng, item, most=4):
    if isinstance(item, tuple):
        return tuple(maybe_lazy(rng, part, most) for part in item)
    if isinstance(item, np.ndarray) and rng.random() < 0.6:
        return lazy(item, random_chunks(rng, item.shape, most))
    return item


def computed(array):
    """The array's value, once each chunk is seen to be as the array declares."""
    blocks = list(np.ndindex(array.numblocks))
    chunks = dask.get(array.dask, [(array.name, *block) for block in blocks])
    nested = np.empty(array.numblocks, object)
    for block, chunk in zip(blocks, chunks, strict=True):
        declared = [sizes[k] for sizes, k in zip(array.chunks, block, strict=True)]
        assert all(np.isnan(n) or n == m for n, m in zip(declared, chunk.shape, strict=True))
        assert chunk.dtype == array.dtype
        nested[block] = chunk
    return np.asarray(np.block(nested.tolist()), array.dtype)


def bytes_in(item):
    if isinstance(item, dict):
        item = list(item.values())
    return (
        sum(map(bytes_in, item)) if isinstance(item, tuple | list) else getattr(item, "nbytes", 0)
    )


def most_held(array):
    """The value, and the most bytes of arrays that any task was given or gave."""
    held = [0]

    def before(key, graph, state):
        held.append(bytes_in([state["cache"][other] for other in state["dependencies"][key]]))

    def after(key, result, *_):
        held.append(bytes_in(result))

    with dask.callbacks.Callback(pretask=before, posttask=after):
        return computed(array), max(held)
