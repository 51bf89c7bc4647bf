"""Build one layer of a Dask graph."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, GraphNode, Task, TaskRef
from dask.typing import DaskCollection, Key

from .._arrays.buffer import Ints
from .._private import private_api
from .._settings import one_thread
from ._chunks import Chunks

Array = TypeVar("Array", bound=da.Array | np.ndarray)


class _Layer(MaterializedLayer):
    """Tasks of ours, whose chunks are what their array declares."""


def is_ours(array: da.Array) -> bool:
    return isinstance(array.dask.layers.get(array.name), _Layer)


class Graph:
    """The tasks that make one array. `identity` is all that they depend on, and names them."""

    def __init__(self, label: str, *identity: object) -> None:
        self._label, self._token = label, tokenize(label, *identity)
        self._name = f"{label}-{self._token}"
        self._tasks: dict[Key, GraphNode] = {}
        self._inputs: dict[str, da.Array] = {}
        self._numbers = itertools.count()

    def chunk(self, array: da.Array, block: Ints) -> TaskRef:
        """The array may be broadcast: it may lack leading axes, or have one chunk along any."""
        self._inputs[array.name] = array
        pairs = zip(array.numblocks, ((0,) * array.ndim + block)[len(block) :], strict=True)
        return TaskRef((array.name, *[k if count > 1 else 0 for count, k in pairs]))

    def add(self, function: Callable[..., object], *arguments: object, **named: Any) -> TaskRef:
        # Dask groups tasks by the words of their names. None may have that of the result.
        name = f"{self._label}-{function.__name__.strip('_')}-{self._token}"
        key = name, next(self._numbers)
        self._tasks[key] = Task(key, _run, function, *arguments, **named)
        return TaskRef(key)

    def put(self, block: Ints, source: TaskRef) -> None:
        """Make a chunk of an input, or a task that nothing else uses, a chunk of the result."""
        key = cast(Key, (self._name, *block))
        task = self._tasks.pop(source.key, None)
        if isinstance(task, Task):
            self._tasks[key] = Task(key, _run, *task.args, **task.kwargs)
        else:
            self._tasks[key] = Alias(key, source.key)

    def array(self, chunks: Chunks, dtype: np.dtype) -> da.Array:
        inputs = cast(list[DaskCollection], list(self._inputs.values()))
        graph = HighLevelGraph.from_collections(self._name, _Layer(self._tasks), inputs)
        return da.Array(graph, self._name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _run(function: Callable[..., object], *arguments: object, **named: object) -> object:
    with one_thread():  # Dask fills the cores
        return function(*arguments, **named)


def mapped(
    function: Callable[..., np.ndarray], array: Array, dtype: np.dtype, *arguments: object
) -> Array:
    """`function(chunk, *arguments)` for each chunk, which keeps its shape; at once if in memory."""
    if isinstance(array, np.ndarray):
        return cast(Array, function(array, *arguments))
    graph = Graph(function.__name__.strip("_"), array.name, array.chunks, function, arguments)
    for block in np.ndindex(array.numblocks):
        graph.put(block, graph.add(function, graph.chunk(array, block), *arguments))
    return cast(Array, graph.array(array.chunks, dtype))


def rebound(x: da.Array, result: da.Array) -> da.Array:
    """Make `x` stand for a result with the same chunks and dtype, as Dask's `x[i] = v` does."""
    with private_api("dask", "write to a Dask array"):
        x.dask, x._name = result.dask, result.name
    return x
